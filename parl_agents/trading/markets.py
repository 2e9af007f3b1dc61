"""Where an episode's prices come from: a generator, or a part of the user's file."""

import itertools

import numpy as np

from parl_agents.errors import UserError
from parl_agents.trading.options import Options
from parl_agents.trading.price_file import read_prices

EpisodePrices = tuple[np.ndarray, np.ndarray | None]  # And the volumes, if there are any.
# A prime above any count: consecutive seeds visit every episode once before any repeats.
_SCATTER = 2_654_435_761


class SyntheticMarket:
    distinct_episodes = None

    def __init__(self, options: Options) -> None:
        self._options = options

    def episode(self, rng: np.random.Generator, seed: int | None) -> EpisodePrices:
        options = self._options
        volatility = options.volatility_bps / 10_000
        shocks = rng.normal(0, volatility, options.ticks)
        if options.market == "random_walk":
            # Without this drift in its logarithm, the price itself would tend to rise.
            return np.exp(np.cumsum(shocks - volatility**2 / 2)), None
        kept = 0.5 ** (1 / options.half_life_ticks)
        # The episode opens as far from the level as any later tick, but not so far as to overflow.
        shocks[0] *= min((1 - kept**2) ** -0.5, 100)
        offsets = itertools.accumulate(shocks.tolist(), lambda last, shock: kept * last + shock)
        return np.exp(list(offsets)), None


class RecordedMarket:
    """Training episodes start at any row. Held-out ones do not overlap, so each is new evidence."""

    def __init__(self, options: Options) -> None:
        assert options.prices
        self._series = series = read_prices(
            options.prices, options.file_format, options.prices_checksum
        )
        self._ticks, self._is_held_out = options.ticks, options.held_out
        split = len(series.prices) - round(len(series.prices) * options.held_out_share)
        later = series.windows(split, len(series.prices), options.ticks, options.ticks)
        self._windows = later if options.held_out else series.windows(0, split, options.ticks, 1)
        self.distinct_episodes = self._windows.total
        if not later.total or not self._windows.total:
            part = "earlier" if later.total else "held-out"
            raise UserError(
                f"The {part} part of {options.prices} has no {options.ticks} rows without a gap. "
                f"The file has {len(series.prices):,} rows and {len(series.edges) - 2:,} gaps of "
                f"over {series.max_gap_seconds:g} s, and its last {options.held_out_share:.0%} are "
                "held out. Use a longer file, or set ticks, held_out_share or max_gap_seconds in "
                "env_kwargs."
            )

    def episode(self, rng: np.random.Generator, seed: int | None) -> EpisodePrices:
        count = self._windows.total
        if self._is_held_out and seed is not None:
            index = seed * _SCATTER % count
        else:
            index = int(rng.integers(count))
        start = self._windows.start(index)
        rows = slice(start, start + self._ticks)
        volumes = None if self._series.volumes is None else self._series.volumes[rows]
        return self._series.prices[rows], volumes if volumes is not None and volumes.any() else None
