"""Greedy checks during a run, and the one verdict after it."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from parl_agents.envs import EnvGroup
from parl_agents.evaluation import Evaluation, evaluation_envs, play, report_cut
from parl_agents.experience import Episode
from parl_agents.seeding import Purpose, Seeds
from parl_agents.settings.schema import RunConfig
from parl_agents.training.source import LocalSource

if TYPE_CHECKING:
    from parl_agents.agents.dqn import DQNAgent

_ROUND = 10
_STANDARD_ERRORS = 3  # Wide, since a run looks many times and stops at its first success.


class Judge:
    def __init__(self, agent: "DQNAgent", source: LocalSource, config: RunConfig) -> None:
        self._agent = agent
        self._source = source
        self._config = config
        self._envs: EnvGroup | None = None
        threshold = source.envs.reward_threshold
        self.target = threshold if config.target_return is None else config.target_return

    def check(self, steps: int, before_step: Callable[[], None]) -> tuple[float, bool]:
        """The mean return, and whether the final verdict can be expected to reach the target.

        It plays one round of episodes, and more only while the answer looks like yes.
        """
        config, seeds = self._config, Seeds(self._config.seed, Purpose.PROGRESS_CHECKS)
        count = config.eval_episodes
        first = steps // config.eval_every_steps * count
        may_stop = config.stop_when_solved and not config.stop_on_last_episodes
        played: list[Episode] = []
        for start in range(first, first + count, _ROUND):
            indices = range(start, min(start + _ROUND, first + count))
            played += self._play([seeds[index] for index in indices], before_step)
            result = Evaluation.of(played)
            # The error of a difference of two means: this one and the verdict's.
            doubt = _STANDARD_ERRORS * result.std_return * math.sqrt(2 / count)
            if self.target is None or not may_stop or result.mean_return - doubt < self.target:
                return result.mean_return, False
        return result.mean_return, True

    def verdict(self, before_step: Callable[[], None]) -> Evaluation:
        """On episodes with no part in training or stopping: `evaluate` with the run's seed."""
        seeds = Seeds(self._config.seed, Purpose.EVALUATION)
        played = self._play([seeds[i] for i in range(self._config.eval_episodes)], before_step)
        report_cut(played, self._source.envs, self._config.eval_max_steps)
        return Evaluation.of(played)

    def close(self) -> None:
        if self._envs:
            self._envs.close()

    def _play(self, seeds: list[int], before_step: Callable[[], None]) -> list[Episode]:
        maker, config = self._source.envs.maker, self._config
        if self._envs is None:
            self._envs = evaluation_envs(maker, config.eval_episodes)
        played = play(self._agent, self._envs, seeds, config.eval_max_steps, before_step)
        if self._envs.envs[0].unwrapped is self._source.envs.envs[0].unwrapped:
            self._source.rebuild()  # There is only one object, and it was in a training episode.
        return played
