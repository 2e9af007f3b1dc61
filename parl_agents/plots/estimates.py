"""One curve, with its interval, from the curves of several seeds."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from parl_agents.plots.results import Result, Series

FEWEST_SEEDS_FOR_INTERVAL = 3
CONFIDENCE = 0.95
_MOST_POINTS = 200


def _interquartile_mean(values: np.ndarray, axis: int) -> np.ndarray:
    from scipy.stats import trim_mean

    return trim_mean(values, 0.25, axis=axis)


STATISTICS: dict[str, Callable[..., np.ndarray]] = {"median": np.median, "iqm": _interquartile_mean}


class Estimate(NamedTuple):
    x: np.ndarray  # Empty if the seeds have no stretch in common.
    middle: np.ndarray
    interval: np.ndarray | None  # Of the median: [2, points]
    measured_until: float  # Past this, a seed that had stopped counts with its last value.


def curve_of(result: Result, metric: str, x: str) -> Series:
    series = result.series[metric]
    return series if x == "steps" else Series.of(np.interp(series.x, *result.clock), series.y)


def estimate(results: Sequence[Result], metric: str, x: str, statistic: str) -> Estimate:
    """Every point rests on all the seeds. If those that stopped at the goal dropped out, the curve
    would go on with the worst ones, so they are held. Any other end of a run ends the curve.
    """
    curves = [curve_of(result, metric, x) for result in results]
    ends = [curve.end for curve in curves]
    cuts = [end for end, result in zip(ends, results, strict=True) if not result.stopped_at_goal]
    start, end = max(curve.x[0] for curve in curves), min(cuts, default=max(ends))
    grid = functools.reduce(np.union1d, (curve.x for curve in curves))
    grid = grid[(start <= grid) & (grid <= end)]
    if len(grid) > _MOST_POINTS and len(curves) > 1:
        grid = np.linspace(start, end, _MOST_POINTS)
    values = np.array([np.interp(grid, *curve) for curve in curves])  # [seeds, points]
    if not len(grid):
        return Estimate(grid, grid, None, end)
    interval = None
    if len(curves) >= FEWEST_SEEDS_FOR_INTERVAL:
        outside = _seeds_beyond_each_end(len(curves))
        interval = np.sort(values, axis=0)[[outside, -1 - outside]]
    return Estimate(grid, STATISTICS[statistic](values, axis=0), interval, min(ends))


def confidence(seeds: int) -> float:
    """The least chance that the interval of this many seeds holds the true median."""
    return _coverage(seeds, _seeds_beyond_each_end(seeds))


def percent(share: float) -> str:
    """Rounded down, so that it claims no more than is so."""
    return f"{math.floor(100 * share)}%"


def _seeds_beyond_each_end(seeds: int) -> int:
    return sum(_coverage(seeds, outside) >= CONFIDENCE for outside in range(1, seeds // 2))


def _coverage(seeds: int, outside: int) -> float:
    """Each seed lies below the median as a coin falls, whatever the results' distribution.

    A bootstrap from so few seeds would cover much less than it claims.
    """
    return 1 - 2 * sum(math.comb(seeds, below) for below in range(outside + 1)) / 2**seeds
