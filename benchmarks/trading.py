"""The trading example: python benchmarks/trading.py [learning] [control] [speed] [-- FLAGS]

FLAGS go to train/trading.py.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import ROOT, header, measure, row, seeds

from parl_agents.trading import TradingEnv, compare

NO_EDGE = {"market": "random_walk", "spread_bps": 0, "fee_bps": 0, "impact_bps": 0}
ROWS, ROWS_A_DAY = 5_000_000, 2_880
LOAD = """
import sys, time
from parl_agents.trading import TradingEnv
start = time.perf_counter()
copies = [TradingEnv(prices=sys.argv[1]) for _ in range(1000)]
print('{"seconds": %f}' % (time.perf_counter() - start))
"""


def train(seed: int, flags: list[str], folder: str) -> float:
    script = ROOT / "train" / "trading.py"
    return measure([sys.executable, script, *flags, "--seed", seed, "--out", folder]).seconds


def learning(flags: list[str]) -> None:
    header("Seed", "Seconds", "Agent", "TWAP", "All at once", "Random", "Lead over TWAP")
    for seed in seeds(5):
        with tempfile.TemporaryDirectory() as folder:
            seconds = train(seed, flags, folder)
            comparison = compare(folder, seed=seed)
        row(seed, seconds, *map(comparison.gain, comparison.gains), comparison.lead())


def control(flags: list[str]) -> None:
    gains = []
    for seed in seeds(5):
        with tempfile.TemporaryDirectory() as folder:
            train(seed, [*flags, "--env-kwargs", json.dumps(NO_EDGE)], folder)
            gains.append(compare(folder, seed=seed).gains["agent"])
    pooled = np.concatenate(gains)
    error = pooled.std(ddof=1) / np.sqrt(len(pooled))
    header("Random-walk episodes", "Mean gain", "Standard error", "Within three of zero")
    row(len(pooled), pooled.mean(), error, abs(pooled.mean()) <= 3 * error)


def speed(_: list[str]) -> None:
    env, episodes, start = TradingEnv(), 10_000, time.perf_counter()
    for seed in range(episodes):
        env.reset(seed=seed)
        for _ in range(env.options.ticks):
            env.step(1)
    header("Microseconds a step, with its share of a reset")
    row((time.perf_counter() - start) / episodes / env.options.ticks * 1e6)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "prices.csv")
        write_prices(path)
        loading = measure([sys.executable, "-c", LOAD, path])
        start = time.perf_counter()
        np.loadtxt(path, "datetime64[s], f8, f8", delimiter=",", skiprows=1)
        floor, size = time.perf_counter() - start, path.stat().st_size // 10**6
        header("Rows", "File, MB", "Seconds to make 1,000 copies", "`np.loadtxt`", "Peak MB")
        row(ROWS, size, loading.report["seconds"], floor, round(loading.megabytes))


def write_prices(path: Path) -> None:
    rng = np.random.default_rng(0)
    days, ticks = np.divmod(np.arange(ROWS), ROWS_A_DAY)
    times = np.datetime64("2018-01-01T09:30:00") + days * 86_400 + ticks * 5
    prices = 100 * np.exp(np.cumsum(rng.normal(0, 1e-4, ROWS)))
    volumes = rng.integers(1, 5_000, ROWS)
    with path.open("w", encoding="utf-8") as file:
        file.write("time,price,volume\n")
        for rows in np.array_split(np.arange(ROWS), 100):
            columns = (times[rows].astype(str), prices[rows], volumes[rows])
            file.writelines(map("{},{:.2f},{}\n".format, *(part.tolist() for part in columns)))


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (learning, control, speed)}
    words = [*sys.argv[1:], "--"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    chosen = parser.parse_args(words[: words.index("--")]).parts or list(PARTS)
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"Unknown part: {', '.join(unknown)}")
    for name in chosen:
        PARTS[name](words[words.index("--") + 1 : -1])
