"""When the multi-agent algorithms store, update and sync."""

import math
from typing import Any

from parl_agents.acting.team_source import Rollout
from parl_agents.agents.team import TeamAgent
from parl_agents.console import say
from parl_agents.replay import EpisodeBuffer
from parl_agents.schedules import crossings
from parl_agents.settings.team_schema import TeamConfig
from parl_agents.training.learner import Learner


class TeamLearner(Learner):
    agent: TeamAgent

    def __init__(self, agent: TeamAgent, config: TeamConfig) -> None:
        best_share = getattr(config, "best_share", 0.0)
        replay = EpisodeBuffer(agent.spaces, config.buffer_size, config.seed, best_share)
        super().__init__(agent, replay, config)
        self._config = config

    def observe(self, chunk: Rollout) -> None:
        config, before = self._config, self.episodes
        for slots in chunk.slots:
            slots["reward"] *= config.reward_scale
            self.replay.add(slots)
        self.steps += chunk.steps
        self.episodes += len(chunk.episodes)
        if len(self.replay) >= config.batch_size:
            self._before_updates()
            for _ in range(self._updates_by(self.episodes) - self._updates_by(before)):
                self._outputs = self.agent.update(self.replay.sample(config.batch_size))
                self._losses.append(self._outputs["loss"])
        if crossings(getattr(config, "target_sync_episodes", None), before, self.episodes):
            self.agent.sync_target()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.steps and not len(self.replay):
            say("The replay buffer starts empty, so updates wait until it holds a batch.")

    def why_idle(self) -> str:
        return (
            f"a batch needs {self._config.batch_size:,} episodes, and it played {self.episodes:,}"
        )

    def _updates_by(self, episodes: int) -> int:
        return math.floor(episodes * self._config.updates_per_episode + 1e-6)  # 49 * (1 / 49) < 1
