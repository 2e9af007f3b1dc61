"""An environment with PyMARL's interface, which is also SMAC's."""

import inspect
from typing import Any

import numpy as np

from parl_agents.errors import UserError
from parl_agents.teams.base import TeamSpaces
from parl_agents.teams.copies import Outcome, Team, View, bad_result, fill

_METHODS = ("reset", "step", "get_obs", "get_state", "get_avail_actions", "get_env_info")
_SIZES = ("n_agents", "n_actions", "obs_shape", "state_shape")


class PyMarlTeam(Team):
    def __init__(self, env: Any) -> None:
        if missing := [name for name in _METHODS if not hasattr(env, name)]:
            raise UserError(
                f"{type(env).__name__} has only a part of PyMARL's environment interface. "
                f"Add {', '.join(missing)}."
            )
        self.env = env
        info = env.get_env_info()
        try:
            sizes = [int(np.prod(info[key])) for key in _SIZES]
            self.episode_limit = int(info.get("episode_limit") or 0) or None
            if min(sizes) < 1:
                raise ValueError
        except (LookupError, TypeError, ValueError):
            expected = f"a dict of the positive sizes {', '.join(_SIZES)} and episode_limit"
            raise bad_result("get_env_info()", expected, info) from None
        self.spaces = TeamSpaces(*sizes)
        self._reset_takes_seed = "seed" in inspect.signature(env.reset).parameters
        self.repeatable = self._reset_takes_seed or _can_be_reseeded(env)

    def reset(self, seed: int, view: View) -> None:
        if self._reset_takes_seed:
            self.env.reset(seed=seed)
        else:
            if self.repeatable:
                self.env.seed(seed)
            self.env.reset()
        self._show(view)

    def step(self, actions: list[int], view: View) -> Outcome:
        outcome = self._outcome(self.env.step(np.array(actions)))
        if not outcome.broken:
            self._show(view)
        return outcome

    def _outcome(self, result: Any) -> Outcome:
        match result:
            case reward, done, dict(info):
                terminated, truncated = done, False
            case _, reward, terminated, truncated, dict(info):  # EPyMARL's form.
                pass
            case _:
                raise bad_result("step()", "(reward, done, info), where info is a dict", result)
        if np.size(terminated) != 1 or np.size(truncated) != 1:
            raise bad_result("step()", "one end flag for the whole team", result)
        timed_out = bool(terminated and info.get("episode_limit"))
        return Outcome(reward, bool(terminated) and not timed_out, timed_out or truncated, info)

    def _show(self, view: View) -> None:
        fill(view.obs, self.env.get_obs(), "get_obs()")
        fill(view.state, self.env.get_state(), "get_state()")
        fill(view.mask, self.env.get_avail_actions(), "get_avail_actions()")


def _can_be_reseeded(env: Any) -> bool:
    """SMAC's `seed()` only returns the seed, and the base classes leave it unimplemented."""
    if not (callable(getattr(env, "seed", None)) and inspect.signature(env.seed).parameters):
        return False
    try:
        env.seed(0)
    except NotImplementedError:
        return False
    return True
