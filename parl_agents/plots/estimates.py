"""One curve, with its interval, from the curves of several seeds."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from parl_agents.plots.results import Result, Series

FEWEST_SEEDS_FOR_INTERVAL = 3
_RESAMPLES = 2000
_MOST_POINTS = 200


def _interquartile_mean(values: np.ndarray, axis: int) -> np.ndarray:
    from scipy.stats import trim_mean

    return trim_mean(values, 0.25, axis=axis)


STATISTICS: dict[str, Callable[..., np.ndarray]] = {"median": np.median, "iqm": _interquartile_mean}


class Estimate(NamedTuple):
    x: np.ndarray  # Empty if the seeds have no stretch in common.
    middle: np.ndarray
    interval: np.ndarray | None  # [2, points]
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
    middle = STATISTICS[statistic]
    interval = _bootstrap(values, middle) if len(curves) >= FEWEST_SEEDS_FOR_INTERVAL else None
    return Estimate(grid, middle(values, axis=0), interval, min(ends))


def _bootstrap(values: np.ndarray, middle: Callable[..., np.ndarray]) -> np.ndarray:
    """The 95% percentile interval at each point, over resampled seeds."""
    draws = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values)))
    resampled = [middle(point[draws], axis=1) for point in values.T]
    return np.percentile(resampled, (2.5, 97.5), axis=1)
