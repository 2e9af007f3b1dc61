"""Makes environments from what users pass: an id, a reference, a class, a factory, an object."""

import copy
import dataclasses
import functools
import importlib
import importlib.util
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium import wrappers

from parl_agents import user_code
from parl_agents.envs.adapter import adapt
from parl_agents.errors import UserError, suggestion

TRADING = "trading"


def make_env(
    env: Any,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    frame_stack: int = 1,
    max_episode_steps: int | None = None,
) -> gymnasium.Env[Any, Any]:
    """One environment with Gymnasium's interface, wrapped as training wraps it."""
    made = EnvMaker(env, dict(env_kwargs or {}), max_episode_steps=max_episode_steps)()
    if frame_stack == 1:
        return made
    # The environment may reuse its array, and the stack keeps references.
    copying: Any = wrappers.TransformObservation(made, copy.deepcopy, None)
    return wrappers.FrameStackObservation(copying, frame_stack)


def is_plain_id(env: Any) -> bool:
    """Whether this names a registered or built-in environment, which imports no user's code."""
    return isinstance(env, str) and ":" not in env and not env.startswith("<")


def is_atari(name: str) -> bool:
    return name.startswith("ALE/") or "NoFrameskip-" in name


@dataclasses.dataclass
class EnvMaker:
    env: Any
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    frame_stack: int = 1  # EnvGroup stacks the frames, once it has checked them.
    max_episode_steps: int | None = None

    @property
    def is_instance(self) -> bool:
        """An object cannot be copied safely, and stays its owner's to close."""
        return not isinstance(self.env, str | type) and (
            hasattr(self.env, "step") or not callable(self.env)
        )

    def __call__(self) -> gymnasium.Env[Any, Any]:
        env = adapt(self.bare())
        return wrappers.TimeLimit(env, self.max_episode_steps) if self.max_episode_steps else env

    def held_out(self) -> "EnvMaker":
        """The same, but on the data that it keeps from training, if it keeps any."""
        if self.is_instance or not getattr(self.factory, "HOLDS_OUT", False):
            return self
        return dataclasses.replace(self, kwargs={**self.kwargs, "held_out": True})

    def rendering(self) -> "EnvMaker":
        """The same, but asked for RGB frames if it has a `render_mode` to ask through."""
        if self.is_instance:
            return self
        factory = self.factory
        if (
            not isinstance(factory, str)
            and "render_mode" not in inspect.signature(factory).parameters
        ):
            return self
        return dataclasses.replace(self, kwargs={**self.kwargs, "render_mode": "rgb_array"})

    def bare(self) -> Any:
        """The environment as its maker returns it, of whatever interface."""
        if self.is_instance:
            if self.kwargs:
                raise UserError("env_kwargs cannot reach an environment object. Pass its class.")
            return self.env
        if isinstance(self.factory, str):
            return _make_registered(self.factory, self.kwargs, self.max_episode_steps)
        try:
            inspect.signature(self.factory).bind(**self.kwargs)
        except TypeError as error:
            name = user_code.reference_to(self.env)
            raise UserError(f"Cannot make {name}: {error}. Set env_kwargs to suit it.") from error
        return self.factory(**self.kwargs)

    @functools.cached_property
    def factory(self) -> str | Callable[..., Any]:
        if not isinstance(self.env, str):
            return self.env
        if self.env == TRADING:
            from parl_agents.trading import TradingEnv

            return TradingEnv
        if self.env.lower().endswith(".py"):
            raise UserError(f"Name the class or function too: --env {self.env}:Name")
        source, _, name = self.env.rpartition(":")
        if not source:
            return name
        module = user_code.import_user_module(source)
        if name.isidentifier() and (hasattr(module, name) or name not in gymnasium.registry):
            return user_code.resolve(self.env)
        return name


def _make_registered(name: str, kwargs: dict[str, Any], max_episode_steps: int | None) -> Any:
    _register_known_family(name)
    gym: Any = sys.modules.get("gym")
    if name not in gymnasium.registry and gym and _is_in_old_registry(gym, name):
        return gym.make(name, **kwargs)
    if is_atari(name):
        kwargs = {**kwargs, "frameskip": 1}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*(out of date|latest versioned)")
            env = gymnasium.make(name, max_episode_steps, disable_env_checker=True, **kwargs)
        return wrappers.AtariPreprocessing(env, noop_max=30) if is_atari(name) else env
    except gymnasium.error.DependencyNotInstalled as error:
        raise UserError(f"{name} needs another package: {error}") from error
    except gymnasium.error.Error as error:
        known = [*gymnasium.registry, TRADING]
        hint = "" if "Did you mean" in str(error) else suggestion(name, known)
        raise UserError(
            f"Unknown environment '{name}'. {error}{hint}\n"
            "Name a Gymnasium id, module:id or FILE.py:Class."
        ) from error
    except Exception as error:
        if not kwargs:
            raise
        raise UserError(f"{name} fails with these env_kwargs: {error!r}") from error


def _is_in_old_registry(gym: Any, name: str) -> bool:
    try:
        return bool(gym.spec(name))
    except gym.error.Error:
        return False


def _register_known_family(name: str) -> None:
    if name in gymnasium.registry:
        return
    if is_atari(name):
        ale = import_extra("ale_py", name, "ale-py opencv-python-headless")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    elif name.startswith("MinAtar/") and "MinAtar/Breakout-v1" not in gymnasium.registry:
        import_extra("minatar.gym", name, "minatar").register_envs()


def import_extra(module: str, env_name: str, packages: str) -> Any:
    if not importlib.util.find_spec(module.partition(".")[0]):
        raise UserError(f"{env_name} needs another package. Run: pip install {packages}")
    return importlib.import_module(module)
