"""Where an episode's prices come from: a generator, or a part of the user's file."""

import itertools

import numpy as np

from parl_agents.errors import UserError
from parl_agents.seeding import Purpose, purpose_of
from parl_agents.trading.options import Options
from parl_agents.trading.price_file import read_prices
from parl_agents.trading.series import Windows

EpisodePrices = tuple[np.ndarray, np.ndarray | None]  # And the volumes, if there are any.
# A prime above any count: consecutive seeds visit every episode once before any repeats.
_SCATTER = 2_654_435_761
_VALIDATION_SHARE = 1 / 8  # Of the rows before the held-out ones.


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
    """In time order, the file's parts are for training, for validation, and held out.

    Progress checks choose the best checkpoint and the moment to stop, so their seeds play the
    validation part, and what is reported comes from rows that chose nothing. Training episodes
    start at any row. The others do not overlap, so each is new evidence. A file that is too short
    for a validation episode has none, and its checks play the training part.
    """

    def __init__(self, options: Options) -> None:
        assert options.prices
        self._options = options
        self._series = read_prices(options.prices, options.file_format, options.prices_checksum)
        end = len(self._series.prices)
        held_out = end - round(end * options.held_out_share)
        validation = held_out - round(held_out * _VALIDATION_SHARE)
        self._parts = {
            "training": (0, validation, options.ticks, 1),
            "validation": (validation, held_out, options.ticks, options.ticks),
            "held-out": (held_out, end, options.ticks, options.ticks),
        }
        if not self._series.windows(*self._parts["validation"]).total:
            self._parts["training"] = self._parts["validation"] = (0, held_out, options.ticks, 1)
        self.distinct_episodes = self._windows("held-out").total
        if not options.held_out:
            self.distinct_episodes = self._windows("training").total

    def episode(self, rng: np.random.Generator, seed: int | None) -> EpisodePrices:
        if self._options.held_out and seed is not None:
            is_check = purpose_of(seed) == Purpose.PROGRESS_CHECKS
            windows = self._windows("validation" if is_check else "held-out")
            start = windows.start(seed * _SCATTER % windows.total)
        else:
            windows = self._windows("held-out" if self._options.held_out else "training")
            start = windows.start(int(rng.integers(windows.total)))
        rows = slice(start, start + self._options.ticks)
        volumes = None if self._series.volumes is None else self._series.volumes[rows]
        return self._series.prices[rows], volumes if volumes is not None and volumes.any() else None

    def _windows(self, part: str) -> Windows:
        series, options = self._series, self._options
        windows = series.windows(*self._parts[part])
        if not windows.total:
            first, end, *_ = self._parts[part]
            raise UserError(
                f"The {part} part of {options.prices} has no {options.ticks} rows without a gap. "
                f"It is {end - first:,} of the file's {len(series.prices):,} rows, which have "
                f"{len(series.edges) - 2:,} gaps of over {series.max_gap_seconds:g} s. Use a "
                "longer file, or set ticks, held_out_share or max_gap_seconds in env_kwargs."
            )
        return windows
