"""Merges, lowest first: defaults, the environment's file, the algorithm's, what follows `with`."""

import dataclasses
import functools
import json
import secrets
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from parl_agents.battle.checking import checked
from parl_agents.console import say
from parl_agents.errors import UserError, suggestion
from parl_agents.pymarl.keys import FIXED, PPO_CRITICS, PPO_KEYS, SPELLINGS, Defaults, Keys
from parl_agents.pymarl.words import EXAMPLE, Words
from parl_agents.settings.files import parse_yaml, read_settings_file

SMAC_ENVS = ("sc2", "battle")
_BUILT_IN = {
    "learner": ("q_learner", "nq_learner", "qtran_learner", "coma_learner", "ppo_learner"),
    "mixer": ("vdn", "qmix", "qtran_base"),
    "agent": ("rnn", "n_rnn"),
}


@dataclasses.dataclass(frozen=True)
class Config:
    keys: Keys
    plain: dict[str, Any]  # As config.json has it.
    changed: frozenset[str]  # The keys to which the user gave a value that is not the stock one.


class _Layer(NamedTuple):
    values: dict[str, Any]
    origin: str
    is_typed: bool = False  # It comes from the command line.


def read_config(words: Words) -> Config:
    updates = [
        _Layer(_respelt(update), "the command line", True)
        if isinstance(update, dict)
        else _extra_file(update)
        for update in words.updates
    ]
    names_env = any("env" in layer.values for layer in updates)
    algorithm = _named("config", words.config)
    has_none = words.env_config is None and names_env
    env = _Layer({}, "") if has_none else _named("env-config", words.env_config)
    below = _own_defaults(algorithm, env)
    family = _family(_merged([*below, env, algorithm, *updates]).get("env", Keys().env))
    if _is_stock(env) and family != _family(env.values["env"]):
        env.values.pop("env_args")
    if family != "smac" and isinstance(algorithm.values.get("env_args"), dict):
        algorithm.values["env_args"].pop("state_last_action", None)  # COMA's is meant for SMAC.
    drawn = {"name": Path(algorithm.origin).stem, "seed": 1 + secrets.randbelow(10**9)}
    layers = [_Layer(drawn, ""), *below, env, _with_implied(algorithm), *updates]
    given = _merged(layers)
    _require_built_in(given)
    _require_fixed(given)
    for layer in layers:  # One by one, so that a message names the file.
        _keys_of(layer, given)
    keys = _keys_of(_Layer(given, "the config"), given)
    keys = _with_map(keys, _merged(updates).get("env_args") or {})
    typed = msgspec.structs.asdict(keys)
    names = sorted({*Defaults.__struct_fields__, *given})
    return Config(keys, {key: (given | typed)[key] for key in names}, _changed(typed, layers))


@functools.cache
def _stock() -> dict[str, dict[str, dict[str, Any]]]:
    file = resources.files("parl_agents").joinpath("pymarl/stock.yaml")
    return parse_yaml(file.read_text(encoding="utf-8"), file.name)


def _is_stock(layer: _Layer) -> bool:
    return any(layer.origin in named for named in _stock().values())


def _named(flag: str, name: str | None) -> _Layer:
    stock = _stock()[flag]
    choices = f"Name one of {', '.join(stock)}, or the path of a YAML file"
    if not name:
        raise UserError(f"--{flag} is missing. {choices}. For example: {EXAMPLE}")
    if name in stock:
        return _Layer(_respelt(stock[name]), name)
    if not Path(name).suffix and not Path(name).is_file():
        raise UserError(f"Unknown --{flag} '{name}'.{suggestion(name.lower(), stock)} {choices}.")
    return _file(Path(name))


def _extra_file(word: str) -> _Layer:
    if not Path(word).expanduser().is_file():
        raise UserError(
            f"'{word}' is neither KEY=VALUE nor a file. Write each key as one word, as lr=0.001."
        )
    return _file(Path(word))


def _file(path: Path) -> _Layer:
    values = read_settings_file(path.expanduser())
    try:
        values = json.loads(json.dumps(values, default=str, allow_nan=False))  # Dates become text.
    except (TypeError, ValueError) as error:
        raise UserError(f"{path} must hold only text and finite numbers: {error}.") from None
    return _Layer(_respelt(values), str(path))


def _own_defaults(*layers: _Layer) -> list[_Layer]:
    """A file in a PyMARL checkout counts on that checkout's default.yaml."""
    for layer in layers:
        folder = Path(layer.origin).expanduser().absolute().parent
        path = folder.parent / "default.yaml"
        is_file = layer.origin and not _is_stock(layer)
        if is_file and folder.name in ("algs", "envs") and path.is_file():
            say(f"Taking the defaults from {path}.")
            return [_file(path)]
    return []


def _respelt(values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy, with one spelling for each key."""
    spelt = {_spelling(key, "rnn_hidden_dim"): value for key, value in values.items()}
    if isinstance(arguments := spelt.pop("env_args", None), dict):
        arguments = {_spelling(key, "replay_prefix"): value for key, value in arguments.items()}
    return spelt if arguments is None else spelt | {"env_args": arguments}


def _spelling(key: str, usual: str) -> str:
    return usual if SPELLINGS.get(key) == usual else key


def _with_implied(algorithm: _Layer) -> _Layer:
    """What the learners of EPyMARL and pymarl2 do without a key for it."""
    implied: dict[str, Any] = {}
    if "target_update_interval_or_tau" in algorithm.values:
        implied["optimizer"] = "adam"
    if algorithm.values.get("learner") == "nq_learner":
        implied["hypernet_layers"] = 2
    return algorithm._replace(values=implied | algorithm.values)


def _family(env: Any) -> str:
    first = str(env).partition("/")[0]
    return "smac" if first in SMAC_ENVS else first


def _merged(layers: list[_Layer]) -> dict[str, Any]:
    return functools.reduce(_overlaid, (layer.values for layer in layers), {})


def _overlaid(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _overlaid(old.get(key), value) for key, value in new.items()}


def _require_built_in(given: Mapping[str, Any]) -> None:
    """First of the checks, since a foreign algorithm is the cause of its unknown keys."""
    for key, names in _BUILT_IN.items():
        if (name := given.get(key)) is not None and name not in names and ":" not in str(name):
            raise UserError(
                f"There is no {key} '{name}'. Choose from {', '.join(names)}, or name a class of "
                "your own as FILE.py:Class."
            )
    if given.get("mac", "basic_mac") not in ("basic_mac", "n_mac"):
        raise UserError(
            f"There is no mac '{given['mac']}': all agents share one network. Use basic_mac."
        )


def _keys_of(layer: _Layer, given: Mapping[str, Any]) -> Keys:
    fields = Keys.__struct_fields__
    for key in layer.values:
        if key not in fields and key not in FIXED:
            raise _unknown(key, layer.origin, given)
    return checked({k: v for k, v in layer.values.items() if k in fields}, Keys, layer.origin)


def _require_fixed(given: Mapping[str, Any]) -> None:
    is_ppo = given.get("learner") == "ppo_learner" or given.get("critic_type") in list(PPO_CRITICS)
    free = PPO_KEYS if is_ppo else ()
    if refused := [
        f"{key}={given[key]} is not supported: {why}. Set {key}={only}."
        for key, (only, why) in FIXED.items()
        if key not in free
        if given.get(key, only) != only and str(given[key]).lower() != str(only).lower()
    ]:
        raise UserError("\n".join(refused))


def _changed(values: Mapping[str, Any], layers: list[_Layer]) -> frozenset[str]:
    """A file may be a copy of any stock one, so no stock value in it counts as a change."""
    defaults = msgspec.structs.asdict(Keys())
    stock = [defaults, *(one for named in _stock().values() for one in named.values())]
    in_files = defaults | _merged([layer for layer in layers if not layer.is_typed])
    return frozenset(
        key
        for key, value in values.items()
        if value not in (defaults[key], in_files[key])
        or all(one.get(key, ...) != value for one in stock)
    )


def _unknown(key: str, origin: str, given: Mapping[str, Any]) -> UserError:
    arguments = given.get("env_args")
    if isinstance(arguments, dict) and SPELLINGS.get(key, key) in arguments:
        hint = f" Did you mean 'env_args.{key}'?"
    else:
        hint = suggestion(key, [*Keys.__struct_fields__, *FIXED])
    return UserError(f"Unknown key '{key}' in {origin}.{hint or ' Nothing reads it, so drop it.'}")


def _with_map(keys: Keys, typed_arguments: Mapping[str, Any]) -> Keys:
    """env=battle/2s3z is env=battle with env_args.map_name=2s3z."""
    family, slash, name = keys.env.partition("/")
    if not slash or family not in SMAC_ENVS:
        return keys
    if typed_arguments.get("map_name", name) != name:
        raise UserError(f"env={keys.env} and env_args.map_name name two maps. Drop one.")
    return msgspec.structs.replace(keys, env=family, env_args=keys.env_args | {"map_name": name})
