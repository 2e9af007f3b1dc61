"""What a live run counts, in memory that does not grow."""

import collections
import math

_BINS_PER_E = 50  # So a percentile is within 2%.
_SHORTEST_SECONDS = 1e-6
_PERCENTILES = {"latency_p50_ms": 0.5, "latency_p99_ms": 0.99, "latency_max_ms": 1.0}
COUNTS = ("decisions", "missed_deadlines", "dropped_steps", "cut_episodes", "session_restarts")


class Latencies(collections.Counter[int]):
    def add(self, seconds: float) -> None:
        self[math.ceil(_BINS_PER_E * math.log(max(seconds, _SHORTEST_SECONDS)))] += 1

    def percentiles(self) -> dict[str, float]:
        bins, total, below = sorted(self.items()), self.total(), 0
        found: dict[str, float] = {}
        for edge, count in bins:
            below += count
            for name, share in _PERCENTILES.items():
                if below >= share * total:
                    found.setdefault(name, round(1000 * math.exp(edge / _BINS_PER_E), 3))
        return found


class Tally:
    """Its owner's lock guards it."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(COUNTS, 0)
        self._earlier, self._recent = Latencies(), Latencies()
        self._deepest = 0

    def decided(self, latency: float, missed: bool) -> None:
        self.counts["decisions"] += 1
        self.counts["missed_deadlines"] += missed
        self._recent.add(latency)

    def queued(self, steps: int) -> None:
        self._deepest = max(self._deepest, steps)

    def row(self) -> dict[str, float]:
        """The counts so far, and the latencies and the deepest queue since the last row."""
        row = {**self.counts, **self._recent.percentiles(), "queue_depth": self._deepest}
        self._earlier.update(self._recent)
        self._recent, self._deepest = Latencies(), 0
        return row

    def summary(self) -> dict[str, float]:
        return {**self.counts, **Latencies(self._earlier + self._recent).percentiles()}
