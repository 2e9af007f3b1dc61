"""Prices in time order, and the windows of them that span no gap in trading."""

import functools
from typing import NamedTuple

import numpy as np

_GAP_IN_USUAL_STEPS = 3  # So that a weekend is no gap in daily prices.
_SHORTEST_GAP_SECONDS = 60  # Single trades come at uneven times.
_RISES_A_FALL = 5


class Windows(NamedTuple):
    firsts: np.ndarray  # The first row of each stretch between gaps.
    before: np.ndarray  # The number of windows before each stretch, and at last of all.
    stride: int

    @property
    def total(self) -> int:
        return int(self.before[-1])

    def start(self, index: int) -> int:
        stretch = self.before.searchsorted(index, "right") - 1
        return int(self.firsts[stretch] + (index - self.before[stretch]) * self.stride)


class Series:
    """All copies of the environment share one, so nothing may write to it."""

    def __init__(
        self,
        seconds: np.ndarray,
        prices: np.ndarray,
        volumes: np.ndarray | None,
        max_gap_seconds: float | None,
    ) -> None:
        steps = np.diff(seconds)
        usual = (
            float(np.median(steps[steps > 0], overwrite_input=True)) if (steps > 0).any() else 0.0
        )
        self.max_gap_seconds = max_gap_seconds or max(
            _GAP_IN_USUAL_STEPS * usual, _SHORTEST_GAP_SECONDS
        )
        gaps = np.flatnonzero((steps > self.max_gap_seconds) | (steps < 0)) + 1
        self.edges = np.concatenate([[0], gaps, [len(prices)]])
        self.prices, self.volumes = prices, volumes
        self.windows = functools.cache(self._windows)

    def has_running_totals(self) -> bool:
        """The volumes of single ticks fall about as often as they rise."""
        if self.volumes is None:
            return False
        later, earlier = self.volumes[1:], self.volumes[:-1]
        return bool((later > earlier).sum() > _RISES_A_FALL * (1 + (later < earlier).sum()))

    def undo_running_total(self) -> None:
        """A total that falls has started again, as it does each day."""
        if self.volumes is not None:
            changes = np.diff(self.volumes, prepend=self.volumes[0])
            self.volumes = np.where(changes < 0, self.volumes, changes)

    def _windows(self, first: int, end: int, length: int, stride: int) -> Windows:
        edges = self.edges.clip(first, end)
        counts = ((np.diff(edges) - length) // stride + 1).clip(min=0)
        return Windows(edges[:-1], np.concatenate([[0], counts.cumsum()]), stride)
