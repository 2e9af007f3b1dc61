"""Environments that are named by an id, in Gymnasium's registry or the old `gym`'s."""

import copy
import functools
import importlib
import importlib.util
import sys
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium import wrappers

from parl_agents.errors import UserError, suggestion


def is_atari(name: str) -> bool:
    return name.startswith("ALE/") or "NoFrameskip-" in name


def make_registered(
    name: str, kwargs: dict[str, Any], max_episode_steps: int | None, built_in: list[str]
) -> Any:
    """`max_episode_steps` replaces the registered limit. `built_in` are more names to suggest."""
    _register_known_family(name)
    if spec := _old_spec(name):
        spec = copy.copy(spec)
        spec.max_episode_steps = max_episode_steps or spec.max_episode_steps
        return spec.make(**kwargs)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*(out of date|latest versioned)")
            if is_atari(name):
                return _make_atari(name, **kwargs)
            return gymnasium.make(name, max_episode_steps, disable_env_checker=True, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError(f"{name} needs another package: {error}") from error
    except gymnasium.error.Error as error:
        known = [*gymnasium.registry, *built_in]
        hint = "" if "Did you mean" in str(error) else suggestion(name, known)
        raise UserError(
            f"Unknown environment '{name}'. {error}{hint}\n"
            "Name a Gymnasium id, module:id or FILE.py:Class."
        ) from error
    except Exception as error:
        if not kwargs:
            raise
        raise UserError(f"{name} fails with these env_kwargs: {error!r}") from error


def registration_of(env: Any) -> Callable[[], None]:
    """For a fresh process to call, which knows no id that the user's script has registered."""
    if not isinstance(env, str):
        return functools.partial(_register, [], None)
    specs = [
        s for s in gymnasium.registry.values() if env in (s.id, s.id.removesuffix(f"-v{s.version}"))
    ]
    return functools.partial(_register, specs, _old_spec(env))


def import_extra(module: str, env_name: str, packages: str) -> Any:
    if not importlib.util.find_spec(module.partition(".")[0]):
        raise UserError(f"{env_name} needs another package. Run: pip install {packages}")
    return importlib.import_module(module)


def _make_atari(name: str, frameskip: int = 4, **kwargs: Any) -> gymnasium.Env[Any, Any]:
    """No limit is set here, where it would count frames and not steps."""
    env = gymnasium.make(name, disable_env_checker=True, frameskip=1, **kwargs)
    return wrappers.AtariPreprocessing(env, noop_max=30, frame_skip=frameskip)


def _old_spec(name: str) -> Any:
    """None unless only `gym` knows the id."""
    gym: Any = sys.modules.get("gym")
    if not gym or ":" in name or name in gymnasium.registry:
        return None
    try:
        return gym.spec(name)
    except gym.error.Error:
        return None


def _register(specs: list[Any], old_spec: Any) -> None:
    gymnasium.registry.update({spec.id: spec for spec in specs})
    if old_spec:
        registry = sys.modules["gym"].envs.registry
        (registry if isinstance(registry, dict) else registry.env_specs)[old_spec.id] = old_spec


def _register_known_family(name: str) -> None:
    if name in gymnasium.registry:
        return
    if is_atari(name):
        ale = import_extra("ale_py", name, "ale-py opencv-python-headless")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    elif name.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gymnasium.registry:
        import_extra("minatar.gym", name, "minatar").register_envs()
