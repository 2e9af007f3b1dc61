"""Makes environments from what users pass: an id, a reference, a class, a factory, an object."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium import wrappers

from parl_agents import user_code
from parl_agents.envs.adapter import adapt
from parl_agents.envs.registered import make_registered
from parl_agents.errors import UserError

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


def require_distinct(envs: Sequence[Any]) -> None:
    if len({id(getattr(env, "unwrapped", env)) for env in envs}) < len(envs):
        raise UserError("The factory returns the same object each time. Make a new one in it.")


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
            return make_registered(self.factory, self.kwargs, self.max_episode_steps, [TRADING])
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
