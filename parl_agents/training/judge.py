"""Greedy checks during a run, and the one verdict after it."""

import math
from collections.abc import Callable, Sequence

from parl_agents.evaluation import Evaluation, evaluation_seeds
from parl_agents.experience import Episode
from parl_agents.families import Examiner
from parl_agents.seeding import Purpose, Seeds
from parl_agents.settings.schema import RunConfig

_STANDARD_ERRORS = 3  # Wide, since a run looks many times and stops at its first success.


class Judge:
    """`target` is a mean return or, with `by_wins`, a share of battles won."""

    def __init__(self, examiner: Examiner, config: RunConfig) -> None:
        self._examiner = examiner
        self._config = config
        win_rate = getattr(config, "target_win_rate", None)
        self.by_wins = win_rate is not None
        targets = (config.target_return, win_rate, examiner.reward_threshold)
        self.target = next((target for target in targets if target is not None), None)

    def score(self, episode: Episode) -> float:
        return episode.info.get("battle_won", 0.0) if self.by_wins else episode.total_reward

    def check(self, steps: int, before_step: Callable[[], None]) -> tuple[list[Episode], bool]:
        """The episodes, and whether the final verdict can be expected to reach the target.

        It plays one round of episodes, and more only while the answer looks like yes.
        """
        config, seeds = self._config, Seeds(self._config.seed, Purpose.PROGRESS_CHECKS)
        count = config.eval_episodes
        first = steps // config.eval_every_steps * count
        may_stop = config.stop_when_solved and not config.stop_on_last_episodes
        played: list[Episode] = []
        for start in range(first, first + count, config.check_episodes):
            indices = range(start, min(start + config.check_episodes, first + count))
            played += self._examiner.play([seeds[index] for index in indices], before_step)
            # The error of a difference of two means: this one and the verdict's.
            if not may_stop or not self.reaches(played, _STANDARD_ERRORS * math.sqrt(2 / count)):
                return played, False
        return played, True

    def reaches(self, played: Sequence[Episode], spare_deviations: float = 0.0) -> bool:
        scores = Evaluation(tuple(map(self.score, played)), ())
        assured = scores.mean_return - spare_deviations * scores.std_return
        return self.target is not None and assured >= self.target

    def verdict(self, before_step: Callable[[], None]) -> list[Episode]:
        """On episodes with no part in training or stopping: `evaluate` with the run's seed."""
        seeds = evaluation_seeds(self._config.eval_episodes, self._config.seed)
        played = self._examiner.play(seeds, before_step)
        self._examiner.report(played)
        return played
