"""Combines, lowest first: defaults, the environment's preset, a file, a named preset, flags."""

import fnmatch
import functools
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from parl_agents.errors import UserError, suggestion
from parl_agents.settings.algorithms import BASE, whose_setting
from parl_agents.settings.files import parse_yaml, read_settings_file
from parl_agents.settings.schema import RunConfig
from parl_agents.settings.values import canonical_name, convert, settings_of
from parl_agents.user_code import short_name

Schema = type[RunConfig]


class SettingsFile(NamedTuple):
    values: dict[Any, Any]
    path: str | Path | None

    @classmethod
    def read(cls, path: str | Path | None) -> "SettingsFile":
        return cls(read_settings_file(Path(path)) if path else {}, path)

    def get(self, name: str) -> Any:
        return next((v for k, v in self.values.items() if canonical_name(k) == name), None)


def user_settings(
    schema: Schema, given: Mapping[str, Any], file: SettingsFile, preset: str | None = None
) -> dict[str, Any]:
    """What the user chose, through a named preset, a file and flags, in the declared types."""
    stored = {k: v for k, v in file.values.items() if canonical_name(k) not in ("preset", BASE)}
    for key in (*stored, *given):
        if canonical_name(key) not in settings_of(schema) and (hint := whose_setting(key)):
            raise UserError(f"Unknown setting '{key}' for {schema().algorithm}.{hint}")
    return _layered(
        schema,
        convert(_named_preset(schema, file.get("preset")), schema),
        convert(stored, schema, f" in {file.path}"),
        convert(_named_preset(schema, preset), schema),
        convert(given, schema),
    )


def resolve(schema: Schema, chosen: Mapping[str, Any]) -> RunConfig:
    preset = environment_preset(schema, chosen.get("env", schema().env))
    values = _layered(schema, preset, chosen)
    if "lr" in chosen and "lr_end" not in chosen and preset.get("lr_end"):
        values["lr_end"] *= chosen["lr"] / schema(**preset).lr  # It falls by the same share.
    config = schema(**values | schema.implied(values, chosen))
    _refuse_idle(config, schema(**preset))
    config.check()
    return config


def environment_preset(schema: Schema, env: str) -> dict[str, Any]:
    for patterns, values in _presets(schema.FAMILY)["environments"].items():
        if any(fnmatch.fnmatchcase(short_name(env), one) for one in patterns.split()):
            only = values.get("only", {})
            layers = [{name: value for name, value in values.items() if name != "only"}]
            layers += [only[names] for names in only if schema().algorithm in names.split()]
            return _layered(schema, *(convert(layer, schema) for layer in layers))
    return {}


def _named_preset(schema: Schema, preset: str | None) -> dict[str, Any]:
    named, name = _presets(schema.FAMILY).get("named", {}), str(preset).lower()
    if preset is not None and name not in named:
        raise UserError(
            f"Unknown preset '{preset}'.{suggestion(name, named)} "
            f"For {schema().algorithm} there is: {', '.join(named) or 'none'}."
        )
    return named.get(name, {})


@functools.cache
def _presets(family: str) -> dict[str, Any]:
    file = resources.files("parl_agents").joinpath(f"presets/{family}.yaml")
    return parse_yaml(file.read_text(encoding="utf-8"), file.name)


def amend(stored: RunConfig, chosen: Mapping[str, Any]) -> RunConfig:
    """The settings of a resumed run."""
    for name, value in chosen.items():
        if name not in stored.RESUMABLE and value != getattr(stored, name):
            raise UserError(
                f"A resumed run keeps its {name} ({getattr(stored, name)}), so it cannot be "
                f"{value}. To go on from its weights with other settings, use --init."
            )
    return msgspec.structs.replace(stored, **_layered(type(stored), chosen))


def _layered(schema: Schema, *layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Choosing one way to sync the target, or one goal, turns the others off."""
    values: dict[str, Any] = {}
    for layer in layers:
        for rivals, job in ((schema.TARGET_SYNCS, "sync the target"), (schema.GOALS, "set a goal")):
            named = [name for name in rivals if layer.get(name) is not None]
            if len(named) > 1:
                raise UserError(f"{' and '.join(named)} both {job}. Set only one.")
            values |= dict.fromkeys(rivals if named else ())
        values |= layer
    return values


def _refuse_idle(config: RunConfig, preset: RunConfig) -> None:
    for name, switch in config.NEEDS.items():
        usual = (getattr(preset, name), getattr(type(config)(), name))
        if getattr(config, name) not in usual and not getattr(config, switch):
            raise UserError(
                f"{name} does nothing without {switch}. Set {switch} too, or drop {name}."
            )
