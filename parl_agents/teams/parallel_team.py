"""An environment with PettingZoo's parallel interface."""

import statistics
from collections.abc import Mapping
from typing import Any

from parl_agents.errors import UserError
from parl_agents.spaces import MASK_KEY
from parl_agents.teams.copies import Outcome, Team, View, bad_result, numbers_in
from parl_agents.teams.roster import ABSENT, Roster, Seat


class ParallelTeam(Team):
    def __init__(self, env: Any) -> None:
        if hasattr(env, "agent_iter"):
            raise UserError(
                "This is a PettingZoo AEC environment, whose agents take turns. Pass its parallel "
                "form: parallel_env in place of env, or pettingzoo.utils.aec_to_parallel(env)."
            )
        self.env = env
        self._names = list(env.possible_agents)
        if not self._names:
            raise UserError("The environment's possible_agents is empty. List every agent in it.")
        seats = [
            Seat(name, env.observation_space(name), env.action_space(name)) for name in self._names
        ]
        self._rows = {name: row for row, name in enumerate(self._names)}
        self._reset(seed=0)
        self._roster = Roster(seats, getattr(env, "state", None))
        self.spaces = self._roster.spaces
        core = getattr(env, "unwrapped", env)
        is_mpe = type(core).__module__.startswith("mpe2.")
        self.episode_limit = getattr(core, "max_cycles" if is_mpe else "episode_limit", None)

    def reset(self, seed: int, view: View) -> None:
        observations, infos = self._reset(seed)
        self._show(list(self.env.agents), observations, infos, view)

    def step(self, actions: list[int], view: View) -> Outcome:
        rows, seats = self._rows, self._roster.seats
        result = self.env.step(
            {name: actions[rows[name]] + seats[rows[name]].first_action for name in self.env.agents}
        )
        if not _are_dicts(result, 5):
            expected = "five dicts by agent: (obs, rewards, terminations, truncations, infos)"
            raise bad_result("step()", expected, result)
        observations, rewards, terminations, truncations, infos = result
        playing = [n for n in self.env.agents if not (terminations.get(n) or truncations.get(n))]
        cut_off = [n for n, flag in truncations.items() if flag and not terminations.get(n)]
        # A cut episode's value is estimated from what the agents that were cut off saw last.
        self._show(playing or [n for n in cut_off if n in observations], observations, infos, view)
        return Outcome(
            [rewards.get(name, 0.0) for name in self._names],
            terminated=not playing and not cut_off,
            truncated=not playing and bool(cut_off),
            info=_team_info(infos),
        )

    def _reset(self, seed: int) -> Any:
        result = self.env.reset(seed=seed)
        if not _are_dicts(result, 2):
            raise bad_result("reset()", "two dicts by agent: (obs, infos)", result)
        return result

    def _show(self, present: list[Any], observations: Any, infos: Any, view: View) -> None:
        shown, masks = [ABSENT] * len(self._names), [None] * len(self._names)
        for name in present:
            if name not in self._rows:
                raise UserError(f"Agent {name!r} is not in the environment's possible_agents.")
            if name not in observations:
                raise UserError(f"Agent {name!r} is in the episode, but was given no observation.")
            shown[self._rows[name]] = observations[name]
            masks[self._rows[name]] = (infos.get(name) or {}).get(MASK_KEY)
        self._roster.show(shown, masks, view)


def _are_dicts(result: Any, count: int) -> bool:
    is_sequence = isinstance(result, tuple | list) and len(result) == count
    return is_sequence and all(isinstance(part, Mapping) for part in result)


def _team_info(infos: Mapping[Any, Any]) -> dict[str, float]:
    """Each number as its mean over the agents that report it."""
    reports = [numbers_in(info) for info in infos.values() if info and isinstance(info, Mapping)]
    keys = dict.fromkeys(key for report in reports for key in report)
    return {key: statistics.fmean(r[key] for r in reports if key in r) for key in keys}
