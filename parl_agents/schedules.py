"""Schedules and intervals. Both count steps, so they do not depend on a run's total."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Goes from `start` to `end` in `steps` steps, and stays there."""

    start: float
    end: float
    steps: int
    exponential: bool = False

    def __call__(self, step: int) -> float:
        if step >= self.steps:
            return self.end
        progress = step / self.steps
        if self.exponential:
            return self.start * (self.end / self.start) ** progress
        return self.start + (self.end - self.start) * progress


def crossings(every: int | None, before: int, after: int) -> int:
    """How many multiples of `every` a counter passed on its way from `before` to `after`."""
    return after // every - before // every if every else 0


def distance_to_next(every: int, count: int) -> int:
    return every - count % every
