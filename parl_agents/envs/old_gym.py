"""The `gym` package: its spaces, its quarrel with NumPy 2, and its four-value interface."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from parl_agents.errors import UserError


def repair_gym() -> None:
    """`gym`'s checker and environments use two names that NumPy 2 has dropped."""
    vars(np).setdefault("bool8", np.bool_)
    vars(np).setdefault("float_", np.float64)


def as_gymnasium_space(space: Any) -> gymnasium.Space[Any]:
    if isinstance(space, gymnasium.Space):
        return space
    match [cls.__name__ for cls in type(space).__mro__ if cls.__module__.startswith("gym.")]:
        case ["Box", *_]:
            return spaces.Box(space.low, space.high, space.shape, space.dtype)
        case ["Discrete", *_]:
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case ["MultiDiscrete", *_]:
            return spaces.MultiDiscrete(space.nvec)
        case ["MultiBinary", *_]:
            return spaces.MultiBinary(space.n)
        case ["Tuple", *_]:
            return spaces.Tuple(map(as_gymnasium_space, space.spaces))
        case ["Dict", *_]:
            return spaces.Dict({key: as_gymnasium_space(v) for key, v in space.spaces.items()})
    raise UserError(
        f"Expected a space, such as gymnasium.spaces.Box or Discrete, but got {space!r}. "
        "Set the environment's observation_space and action_space to spaces."
    )


class FourValueEnv:
    """Any environment for an old loop: `reset()` gives the observation, `step` four values.

    `done` is also true at a time limit, and then `info["TimeLimit.truncated"]` is true. Learn
    from `done and not info["TimeLimit.truncated"]`.
    """

    def __init__(self, env: Any, **options: Any) -> None:
        from parl_agents.envs.make import make_env

        self.env = make_env(env, **options)
        self.reset_info: dict[str, Any] = {}
        self._seed: int | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def seed(self, seed: int | None = None) -> None:
        self._seed = seed

    def reset(self, seed: int | None = None) -> Any:
        obs, self.reset_info = self.env.reset(seed=self._seed if seed is None else seed)
        self._seed = None
        return obs

    def step(self, action: Any) -> tuple[Any, Any, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        info = {**info, "TimeLimit.truncated": bool(truncated and not terminated)}
        return obs, reward, bool(terminated or truncated), info
