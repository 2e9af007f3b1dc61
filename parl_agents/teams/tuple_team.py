"""A Gymnasium environment whose spaces are tuples with one entry for each agent (`gymma`)."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from parl_agents.envs.adapter import adapt
from parl_agents.errors import UserError
from parl_agents.spaces import MASK_KEY
from parl_agents.teams.copies import Outcome, Team, View, bad_result, tightest
from parl_agents.teams.roster import Roster, Seat


class TupleTeam(Team):
    def __init__(self, env: Any) -> None:
        self.env = env
        self._adapted = adapt(env)
        self._core: Any = self._adapted.unwrapped
        core = self._core
        seats = _seats(self._adapted)
        self._is_foraging = type(core).__module__.startswith("lbforaging.")
        self._get_masks = _method(core, "action_masks", "get_avail_actions")
        self._first_actions = [seat.first_action for seat in seats]
        self._adapted.reset(seed=0)
        self._roster = Roster(seats, _method(core, "state", "get_state"))
        self.spaces = self._roster.spaces
        own_limit = getattr(
            core, "_max_episode_steps" if self._is_foraging else "episode_limit", None
        )
        self.episode_limit = tightest(
            own_limit, self._adapted.get_wrapper_attr("max_episode_steps")
        )

    def reset(self, seed: int, view: View) -> None:
        if self._is_foraging:
            # It spawns players away from where they last stood, so a seed alone would not repeat.
            for player in self._core.players:
                player.position = None
        observations, info = self._adapted.reset(seed=seed)
        self._show("reset()", observations, info, view)

    def step(self, actions: list[int], view: View) -> Outcome:
        # Not through the single-agent adapter, which cannot read one end flag for each agent.
        result = self.env.step(tuple(map(operator.add, actions, self._first_actions)))
        match result:
            case observations, reward, terminated, truncated, info if isinstance(info, dict):
                terminated, truncated = _team_flags(terminated, truncated)
            case observations, reward, done, info if isinstance(info, dict):
                done, _ = _team_flags(done, False)
                truncated = done and bool(info.get("TimeLimit.truncated"))
                terminated = done and not truncated
            case _:
                raise bad_result("step()", "(obs, rewards, terminated, truncated, info)", result)
        self._show("step()", observations, info, view)
        return Outcome(reward, terminated, truncated, info)

    def _show(self, call: str, observations: Any, info: dict[str, Any], view: View) -> None:
        masks = self._get_masks() if self._get_masks else info.get(MASK_KEY)
        self._check_count(call, "observation", observations)
        if masks is not None:
            self._check_count(call, "action mask", masks)
        self._roster.show(observations, masks, view)

    def _check_count(self, call: str, name: str, values: Any) -> None:
        count = self.spaces.n_agents
        if not isinstance(values, (tuple, list, np.ndarray)) or len(values) != count:
            raise bad_result(call, f"one {name} for each of the {count} agents", values)


def _seats(env: Any) -> list[Seat]:
    observations, actions = env.observation_space, env.action_space
    if not isinstance(actions, spaces.Tuple):
        raise UserError(
            f"This is a single-agent environment: its action space is {actions}. Train it with "
            "dqn. A team's environment has a Tuple of action spaces, one for each agent."
        )
    if not isinstance(observations, spaces.Tuple) or len(observations) != len(actions):
        raise UserError(
            f"Expected a Tuple of {len(actions)} observation spaces, one for each agent's action "
            f"space, but got {observations}."
        )
    return list(map(Seat, range(len(actions)), observations, actions))


def _method(env: Any, *names: str) -> Callable[[], Any] | None:
    return next(filter(callable, (getattr(env, name, None) for name in names)), None)


def _team_flags(terminated: Any, truncated: Any) -> tuple[bool, bool]:
    """Where each agent has flags of its own, the episode is over once it is for all of them."""
    if type(terminated) is bool and type(truncated) is bool:
        return terminated, truncated
    if np.isscalar(terminated) and np.isscalar(truncated):
        return bool(terminated), bool(truncated)
    return bool(np.all(terminated)), bool(np.logical_or(terminated, truncated).all())
