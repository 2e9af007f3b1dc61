"""Whole episodes of a team, from environments in this process."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from parl_agents.acting.base import Source
from parl_agents.acting.rollouts import rollout
from parl_agents.acting.team import TeamActing
from parl_agents.console import say
from parl_agents.envs import EnvMaker
from parl_agents.errors import StoppedError
from parl_agents.experience import Episode, Outcomes
from parl_agents.seeding import Purpose, Seeds, global_state, set_global_state
from parl_agents.settings.policy_schema import AnyTeamConfig
from parl_agents.teams.base import Teams
from parl_agents.teams.make import make_teams


def open_teams(
    config: AnyTeamConfig,
    env: Any,
    kwargs: dict[str, Any],
    count: int,
    cleanup: contextlib.ExitStack,
    seed: int | None = None,
) -> Teams:
    """`seed`, by default the run's, serves environments that take one only when they are made."""
    teams = make_teams(
        env,
        1 if EnvMaker(env).is_instance else count,
        kwargs,
        seed=config.seed if seed is None else seed,
        max_episode_steps=config.max_episode_steps,
        team_reward=config.team_reward,
    )
    cleanup.callback(teams.close)
    return teams


class Rollout(NamedTuple):
    episodes: list[Episode]
    slots: list[np.ndarray]

    @property
    def steps(self) -> int:
        return sum(episode.length for episode in self.episodes)

    def outcomes(self) -> list[Outcomes]:
        return [(s["reward"][:-1], s["terminated"][:-1], {"obs": s["obs"]}) for s in self.slots]


class TeamSource(Source):
    """No episode is running between two calls, so a count of them is all of its state."""

    def __init__(self, teams: Teams, agent: TeamActing, seed: int) -> None:
        self.teams = teams
        self._agent = agent
        self._seeds = Seeds(seed, Purpose.TRAINING_EPISODES)
        self._played = 0

    def collect(self, steps: int, should_stop: Callable[[], bool]) -> Rollout:
        """One episode in each copy, whatever `steps`. A stop leaves no trace of the rollout."""
        generators = self._agent.rng.bit_generator.state, global_state()

        def stop_if_asked() -> None:
            if should_stop():
                self._agent.rng.bit_generator.state = generators[0]
                set_global_state(generators[1])
                raise StoppedError

        seeds = [self._seeds[self._played + copy] for copy in range(len(self.teams))]
        episodes = rollout(self._agent, self.teams, seeds, stop_if_asked)
        self._played += len(episodes)
        return Rollout([one.outcome for one in episodes], [one.slots for one in episodes])

    def state_dict(self) -> dict[str, Any]:
        return {"episodes_started": self._played, "global_generators": global_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._played = state["episodes_started"]
        set_global_state(state["global_generators"])
        if not self.teams.repeatable:
            say("The environment does not repeat itself from a seed, so the run goes on afresh.")
