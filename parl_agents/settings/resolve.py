"""Combines, lowest first: defaults, the environment's preset, a file, a named preset, flags."""

import fnmatch
import functools
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec

from parl_agents.errors import UserError, suggestion
from parl_agents.settings.files import parse_yaml, read_settings_file
from parl_agents.settings.schema import TARGET_SYNCS, DQNConfig
from parl_agents.settings.values import canonical_name, convert
from parl_agents.user_code import short_name

# What noise replaces, unless the user sets it too.
_WITH_NOISE = {"epsilon_start": 0.0, "epsilon_end": 0.0, "epsilon_schedule": "linear"}


def user_settings(
    given: Mapping[str, Any], config_file: str | Path | None = None, preset: str | None = None
) -> dict[str, Any]:
    """What the user chose, through a named preset, a file and flags, in the declared types."""
    stored = read_settings_file(Path(config_file)) if config_file else {}
    in_file = next((stored.pop(k) for k in list(stored) if canonical_name(k) == "preset"), None)
    return _layered(
        convert(_named_preset(in_file), DQNConfig),
        convert(stored, DQNConfig, f" in {config_file}"),
        convert(_named_preset(preset), DQNConfig),
        convert(given, DQNConfig),
    )


def resolve(chosen: Mapping[str, Any]) -> DQNConfig:
    preset = environment_preset(chosen.get("env", DQNConfig().env))
    values = _layered(preset, chosen)
    if values.get("noisy") and not chosen.keys() & _WITH_NOISE.keys():
        values |= _WITH_NOISE
    if "lr" in chosen and "lr_end" not in chosen and preset.get("lr_end"):
        values["lr_end"] *= chosen["lr"] / DQNConfig(**preset).lr  # It falls by the same share.
    if values.get("quantiles") and "td_loss" not in chosen:
        values["td_loss"] = "huber"
    config = DQNConfig(**values)
    _refuse_idle(config, DQNConfig(**preset))
    config.check()
    return config


def environment_preset(env: str) -> dict[str, Any]:
    for patterns, values in _presets()["environments"].items():
        if any(fnmatch.fnmatchcase(short_name(env), one) for one in patterns.split()):
            return _layered(convert(values, DQNConfig))
    return {}


def _named_preset(preset: str | None) -> dict[str, Any]:
    named, name = _presets()["named"], str(preset).lower()
    if preset is not None and name not in named:
        raise UserError(
            f"Unknown preset '{preset}'.{suggestion(name, named)} There is: {', '.join(named)}."
        )
    return named.get(name, {})


@functools.cache
def _presets() -> dict[str, Any]:
    file = resources.files("parl_agents").joinpath("presets/dqn.yaml")
    return parse_yaml(file.read_text(encoding="utf-8"), file.name)


def amend(stored: DQNConfig, chosen: Mapping[str, Any]) -> DQNConfig:
    """The settings of a resumed run."""
    for name, value in chosen.items():
        if name not in stored.RESUMABLE and value != getattr(stored, name):
            raise UserError(
                f"A resumed run keeps its {name} ({getattr(stored, name)}), so it cannot be "
                f"{value}. To go on from its weights with other settings, use --init."
            )
    return msgspec.structs.replace(stored, **chosen)


def _layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Choosing one way to sync the target turns the other ways off."""
    values: dict[str, Any] = {}
    for layer in layers:
        syncs = [name for name in TARGET_SYNCS if layer.get(name) is not None]
        if len(syncs) > 1:
            raise UserError(f"{' and '.join(syncs)} both sync the target. Set only one.")
        values |= dict.fromkeys(TARGET_SYNCS if syncs else ()) | dict(layer)
    return values


def _refuse_idle(config: DQNConfig, preset: DQNConfig) -> None:
    for name, switch in config.NEEDS.items():
        usual = (getattr(preset, name), getattr(DQNConfig(), name))
        if getattr(config, name) not in usual and not getattr(config, switch):
            raise UserError(
                f"{name} does nothing without {switch}. Set {switch} too, or drop {name}."
            )
