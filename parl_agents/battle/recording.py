"""Keeps what a replay shows of each step."""

import dataclasses

import numpy as np

from parl_agents.battle.engine.records import DRAWN, LOST, TIMED_OUT, WON
from parl_agents.battle.scenario import Scenario

FIELDS = ("x", "y", "health", "shield", "fired_at")
_RESULTS = {WON: "won", LOST: "lost", DRAWN: "drawn", TIMED_OUT: "timed out"}


def frames_of(units: np.ndarray) -> np.ndarray:
    """[..., U] -> [..., U, FIELDS]"""
    return np.stack([units[field] for field in FIELDS], axis=-1).astype(np.float32)


@dataclasses.dataclass
class Episode:
    frames: list[np.ndarray] = dataclasses.field(default_factory=list)  # Each [U, FIELDS].
    rewards: list[float] = dataclasses.field(default_factory=list)  # What led to each frame.
    result: str = ""


class Recorder:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._episodes: list[Episode] = []
        self._current: dict[int, Episode] = {}

    def capture(
        self, units: np.ndarray, battles: np.ndarray, rewards: np.ndarray, chosen: np.ndarray
    ) -> None:
        """After the chosen battles have started or stepped."""
        copies = np.flatnonzero(chosen).tolist()
        for copy, frame in zip(copies, frames_of(units)[chosen], strict=True):
            if battles["steps"][copy] == 0 or copy not in self._current:
                self._current[copy] = Episode()
                self._episodes.append(self._current[copy])
            episode = self._current[copy]
            episode.frames.append(frame)
            episode.rewards.append(float(rewards[copy]))
            episode.result = _RESULTS.get(battles["phase"][copy], "unfinished")

    def played(self) -> list[Episode]:
        """In the order of their starts, without those that never took a step."""
        return [episode for episode in self._episodes if len(episode.frames) > 1]
