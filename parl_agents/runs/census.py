"""What a run has met: the ranges of its rewards and observations, and how its episodes ended."""

import math
from typing import Any

import numpy as np

_WAITING_STEPS = 512


class Census:
    """Only counts and extremes, so that how experience is cut into chunks makes no difference."""

    def __init__(self) -> None:
        self._figures: dict[str, float] = {
            "steps": 0,
            "true_ends": 0,
            "shortest_episode": math.inf,
            "longest_episode": 0,
            "lowest_reward": math.inf,
            "highest_reward": -math.inf,
            "largest_observation": 0.0,  # Of the real numbers outside images, ignoring the sign.
        }
        self._waiting: list[tuple[np.ndarray, ...]] = []  # NumPy's overhead is per call.
        self._waiting_steps = 0

    def observe(self, experience: Any) -> None:
        figures = self._figures
        for episode in experience.episodes:
            figures["shortest_episode"] = min(figures["shortest_episode"], episode.length)
            figures["longest_episode"] = max(figures["longest_episode"], episode.length)
        for reward, terminated, obs in experience.outcomes():
            reals = (v for k, v in obs.items() if k.startswith("obs") and v.dtype.kind == "f")
            self._waiting.append((reward.copy(), terminated, *reals))
        self._waiting_steps += experience.steps
        if self._waiting_steps >= _WAITING_STEPS:
            self._count()

    def state_dict(self) -> dict[str, float]:
        self._count()
        return dict(self._figures)

    def load_state_dict(self, state: dict[str, float]) -> None:
        self._figures |= state

    def _count(self) -> None:
        if not self._waiting:
            return
        figures, columns = self._figures, zip(*self._waiting, strict=True)
        reward, terminated, *reals = (np.concatenate(parts, axis=None) for parts in columns)
        figures["steps"] += self._waiting_steps
        figures["true_ends"] += int(np.count_nonzero(terminated))
        figures["lowest_reward"] = min(figures["lowest_reward"], float(reward.min()))
        figures["highest_reward"] = max(figures["highest_reward"], float(reward.max()))
        sizes = (float(max(values.max(initial=0), -values.min(initial=0))) for values in reals)
        figures["largest_observation"] = max([figures["largest_observation"], *sizes])
        self._waiting, self._waiting_steps = [], 0
