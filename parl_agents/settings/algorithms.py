"""Which algorithm has which settings, and a run's settings as plain data."""

from collections.abc import Mapping
from typing import Any

import msgspec

from parl_agents.errors import UserError, suggestion
from parl_agents.settings.policy_schema import (
    A2CConfig,
    A3CConfig,
    IPPOConfig,
    MAPPOConfig,
    PPOConfig,
)
from parl_agents.settings.schema import DQNConfig, RunConfig
from parl_agents.settings.team_schema import (
    COMAConfig,
    IQLConfig,
    QMIXConfig,
    QTRANConfig,
    VDNConfig,
)
from parl_agents.settings.values import canonical_name, convert, settings_of

SCHEMAS: dict[str, type[RunConfig]] = {
    schema().algorithm: schema
    for schema in (
        DQNConfig, A2CConfig, A3CConfig, PPOConfig, IQLConfig, VDNConfig, QMIXConfig, QTRANConfig,
        COMAConfig, IPPOConfig, MAPPOConfig,
    )
}  # fmt: skip
BASE = (
    "base"  # Beside a user's own algorithm: the built-in one that it extends, unless that is dqn.
)


def base_of(config: RunConfig) -> str:
    return type(config)().algorithm


def schema_named(name: Any) -> type[RunConfig]:
    if (word := str(name).strip().lower()) not in SCHEMAS:
        raise UserError(
            f"Unknown algorithm '{name}'.{suggestion(word, SCHEMAS)} This release has "
            f"{', '.join(SCHEMAS)}, or name your subclass as FILE.py:Class."
        )
    return SCHEMAS[word]


def whose_setting(key: Any) -> str:
    """A sentence that names the algorithms with this setting, or nothing if none has it."""
    owners = [name for name, one in SCHEMAS.items() if canonical_name(key) in settings_of(one)]
    return f" It is only for {', '.join(owners)}." if owners else ""


def stored_settings(plain: Mapping[str, Any], origin: str) -> RunConfig:
    values = dict(plain)
    name = values.get("algorithm")
    schema = schema_named(values.pop(BASE, name if name in list(SCHEMAS) else "dqn"))
    return schema(**convert(values, schema, origin))


def plain_settings(config: RunConfig) -> dict[str, Any]:
    try:
        plain = msgspec.to_builtins(config, enc_hook=lambda value: value.tolist())
    except (TypeError, AttributeError):
        raise UserError(
            "env_kwargs is saved with the run, so it must be plain data. For anything else, "
            "pass a factory: env=lambda: MyEnv(...)."
        ) from None
    plain = {name: value for name, value in plain.items() if name not in config.WITHOUT}
    base = base_of(config)
    return plain if base in (config.algorithm, "dqn") else {BASE: base, **plain}
