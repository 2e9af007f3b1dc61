"""Buying or selling a quantity within a number of ticks, against the market's average price."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from parl_agents.errors import UserError
from parl_agents.trading.markets import RecordedMarket, SyntheticMarket
from parl_agents.trading.options import IMPACT_UNITS, read_options

HOLD, SLICE, ALL = 0, 1, 5
_BPS = 10_000
_OBSERVED_BPS = 10  # Prices are observed in this unit, which keeps the usual ones near 1.
_LARGEST = float(np.finfo(np.float32).max)


class TradingEnv(gymnasium.Env[np.ndarray, int]):
    """docs/trading.md describes the arguments, the actions, the observations and the reward."""

    HOLDS_OUT = True  # Checks and evaluation make it with held_out=True.

    def __init__(self, **env_kwargs: Any) -> None:
        self.options = options = read_options(env_kwargs)
        self.market = RecordedMarket(options) if options.prices else SyntheticMarket(options)
        self.shares = (0.0, 1 / options.ticks, 1 / 8, 1 / 4, 1 / 2, 1.0)
        self.action_space = spaces.Discrete(len(self.shares))  # type: ignore[assignment]
        self.observation_space = spaces.Box(-_LARGEST, _LARGEST, (7,), np.float32)
        self._sign = 1.0 if options.side == "buy" else -1.0
        self._flat_cost = (options.spread_bps / 2 + options.fee_bps) / _BPS
        self._whole_impact = options.impact_bps * options.quantity / IMPACT_UNITS / _BPS
        self._tick = self._ticks = options.ticks

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        # Training and held-out episodes draw from different streams, whatever their seeds.
        super().reset(seed=None if seed is None else 2 * seed + self.options.held_out)
        prices, volumes = self.market.episode(self.np_random, seed)
        # The first price is the unit. One that the future moves would bias the mean gain.
        prices = prices / prices[0]
        self._prices: list[float] = prices.tolist()
        self._market_average = float(np.average(prices, weights=volumes))
        self._tick, self._left, self._paid, self._sum_before = 0, 1.0, 0.0, 0.0
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._tick == self._ticks:
            raise UserError("No episode of trading is running. Call reset() first.")
        if not HOLD <= action <= ALL:
            raise UserError(f"An action of trading is from {HOLD} to {ALL}, not {action}.")
        price = self._prices[self._tick]
        self._tick += 1
        is_last = self._tick == self._ticks
        share = self._left if is_last else min(self.shares[action], self._left)
        cost = self._flat_cost + self._whole_impact * share
        self._paid += share * price * (1 + self._sign * cost)
        self._left -= share
        self._sum_before += price
        if not is_last:
            return self._observe(), 0.0, False, False, {}
        # Rounded, so that even slicing at no cost has the sign 0.
        gain = round(self._sign * (self._market_average - self._paid) * _BPS, 8) + 0.0
        reward = gain if self.options.reward == "gain" else float(np.sign(gain))
        return self._observe(), reward, True, False, {"gain_bps": gain}

    def _observe(self) -> np.ndarray:
        tick, ticks, left = self._tick, self._ticks, self._left
        now = min(tick, ticks - 1)
        price, previous = self._prices[now], self._prices[max(now - 1, 0)]
        average_so_far = (self._sum_before + price) / (tick + 1)
        average_if_flat = (self._sum_before + price * (ticks - tick)) / ticks
        time_left = 1 - tick / ticks
        better = self._sign * _BPS / _OBSERVED_BPS
        return np.array(
            (
                time_left,
                left,
                left - time_left,
                better * (average_so_far - price),
                better * (1 - price),
                better * (previous - price),
                better * (average_if_flat - self._paid - left * price),
            ),
            np.float32,
        )
