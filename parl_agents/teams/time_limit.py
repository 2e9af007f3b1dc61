"""A step limit for environments that are batched already."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from parl_agents.teams.base import Ending, Teams


class TimeLimit(Teams):
    def __init__(self, inner: Teams, steps: int) -> None:
        super().__init__(len(inner), inner.spaces, steps)
        self.inner = inner
        self.obs, self.state, self.mask = inner.obs, inner.state, inner.mask
        self.repeatable = inner.repeatable
        self._steps = np.zeros(len(inner), np.int64)

    def reset(self, seeds: Sequence[int]) -> None:
        self._steps[: len(seeds)] = 0
        self.inner.reset(seeds)

    def step(
        self, actions: np.ndarray, running: np.ndarray
    ) -> tuple[np.ndarray, dict[int, Ending]]:
        rewards, endings = self.inner.step(actions, running)
        self._steps += running
        due = np.flatnonzero(running & (self._steps == self.episode_limit)).tolist()
        return rewards, {copy: Ending(False, {}) for copy in due} | endings

    def start_recording(self) -> None:
        self.inner.start_recording()

    def save_replay(self, folder: Path, gif: bool = False) -> list[Path]:
        return self.inner.save_replay(folder, gif)

    def close(self) -> None:
        self.inner.close()
