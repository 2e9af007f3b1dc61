"""Gives any single-agent environment today's Gymnasium interface."""

import inspect
import reprlib
import sys
from typing import Any

import gymnasium
from gymnasium import spaces

from parl_agents.envs.old_gym import as_gymnasium_space, repair_gym
from parl_agents.errors import UserError
from parl_agents.spaces import MASK_KEY

_INTERFACE = ("observation_space", "action_space", "reset", "step")


def adapt(env: Any) -> gymnasium.Env[Any, Any]:
    kind = type(env).__name__
    if hasattr(env, "single_action_space") or hasattr(env, "step_async"):
        raise UserError(
            f"{kind} is a vector environment. Pass one environment's id, class or "
            "factory, and set num_envs for the number of copies."
        )
    if hasattr(env, "possible_agents") or hasattr(env, "get_env_info"):
        raise UserError(f"{kind} has a team of agents. Use: parl-agents train qmix")
    if hasattr(env, "send_action") and not hasattr(env, "step"):
        raise UserError(
            f"{kind} does not say what its actions are. Pass it as "
            f"parl_agents.Polled({kind}, action_space=N)."
        )
    if hasattr(env, "play") and not hasattr(env, "step"):
        raise UserError(f"{kind} is a live source. Pass its class or, to train, set sessions.")
    if missing := [name for name in _INTERFACE if getattr(env, name, None) is None]:
        raise UserError(
            f"Expected an environment with {', '.join(_INTERFACE)}, but got a "
            f"{kind} with no {' and no '.join(missing)}."
        )
    if "gym" in sys.modules:
        repair_gym()
    return env if isinstance(env, Adapter) else Adapter(env)


class Adapter(gymnasium.Env[Any, Any]):
    """Accepts a bare `reset`, four values from `step`, `gym`'s spaces and `action_masks()`."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space = as_gymnasium_space(env.observation_space)
        self.action_space = as_gymnasium_space(env.action_space)
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)
        spec = getattr(env, "spec", None)
        self.reward_threshold: float | None = getattr(spec, "reward_threshold", None)
        layers = _layers(env)
        # A spec lags behind a limit that was changed by hand, and an unregistered one has none.
        cutters = [vars(layer) for layer in layers if type(layer).__name__ == "TimeLimit"]
        self.max_episode_steps: int | None = min(
            filter(None, (one.get("_max_episode_steps") for one in cutters)),
            default=getattr(spec, "max_episode_steps", None),
        )
        self._takes_seed = _takes_seed(layers)
        self._names_options = "options" in inspect.signature(env.reset).parameters
        methods = (getattr(layer, "action_masks", None) for layer in layers)
        self._action_masks = next(filter(callable, methods), None)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        arguments = {"options": options} if options is not None or self._names_options else {}
        if self._takes_seed:
            arguments["seed"] = seed
        elif seed is not None and callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        result = self.env.reset(**arguments)
        obs, info = result if self._is_obs_and_info(result) else (result, {})
        return obs, self._with_mask(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        if not (isinstance(result, tuple | list) and len(result) in (4, 5)):
            raise _bad_step(result)
        if not isinstance(result[-1], dict):
            raise _bad_step(result)
        if len(result) == 5:
            obs, reward, terminated, truncated, info = result
        else:
            obs, reward, done, info = result
            truncated = done and info.get("TimeLimit.truncated", False)
            terminated = done and not truncated
        return obs, reward, terminated, truncated, self._with_mask(info)

    def render(self) -> Any:
        if "mode" in inspect.signature(self.unwrapped.render).parameters:
            return self.env.render(mode="rgb_array")
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        return {**info, MASK_KEY: self._action_masks()} if self._action_masks else info

    def _is_obs_and_info(self, result: Any) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        space = self.observation_space
        if isinstance(space, spaces.Tuple) and len(space) == 2:
            return not (
                isinstance(last := space[1], spaces.Dict) and result[1].keys() == last.keys()
            )
        return True


def _layers(env: Any) -> list[Any]:
    """The environment and those that it wraps, outermost first."""
    inner = getattr(env, "__dict__", {}).get("env")
    is_wrapper = hasattr(inner, "reset") and getattr(env, "unwrapped", env) is not env
    return [env, *_layers(inner)] if is_wrapper else [env]


def _takes_seed(layers: list[Any]) -> bool:
    """Old wrappers pass any keyword on, so the first layer that names its own decides."""
    for layer in layers:
        parameters = inspect.signature(layer.reset).parameters
        if "seed" in parameters or all(p.kind is not p.VAR_KEYWORD for p in parameters.values()):
            return "seed" in parameters
    return True


def _bad_step(result: Any) -> UserError:
    return UserError(
        "Expected step() to return (obs, reward, terminated, truncated, info), or the old "
        f"(obs, reward, done, info), where info is a dict, but got {reprlib.repr(result)}."
    )
