"""The simple ways to execute an order."""

from collections.abc import Callable, Sequence

import numpy as np

from parl_agents.trading.env import ALL, SLICE, TradingEnv

Baseline = Callable[[np.random.Generator], int]
TWAP = "TWAP"
BASELINES: dict[str, Baseline] = {
    TWAP: lambda _: SLICE,
    "all at once": lambda _: ALL,
    "random": lambda rng: int(rng.integers(ALL + 1)),
}


def play_baseline(baseline: Baseline, env: TradingEnv, seeds: Sequence[int]) -> np.ndarray:
    """The gain of each seed's episode, in basis points."""
    rng, gains = np.random.default_rng(seeds[0]), []
    for seed in seeds:
        env.reset(seed=seed)
        ended = False
        while not ended:
            _, _, ended, _, info = env.step(baseline(rng))
        gains.append(info["gain_bps"])
    return np.array(gains)
