"""One update of plain DQN on 4 features and 2 actions, beside its matrix products alone."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Like the update.

import itertools
import timeit
from collections.abc import Callable

import numpy as np
from measure import header, row

from parl_agents import DQNAgent, ReplayBuffer
from parl_agents.algorithms import DQN
from parl_agents.models import QNetwork

SIZES = [((120, 84), 128), ((256, 256), 64), ((64, 64), 32)]
ROUND = 32
rng = np.random.default_rng(0)


def microseconds(work: Callable[[], object], calls: int = 200) -> float:
    work()
    return float(np.median(timeit.repeat(work, number=calls, repeat=15))) / calls * 1e6


def floor(widths: list[int], batch: int) -> float:
    """Two forward passes and one backward pass, in NumPy, into memory that is ready."""
    products = []
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        shapes = [(batch, inputs), (inputs, outputs), (inputs, outputs), (batch, outputs)]
        x, weight, target_weight, gradient = (rng.random(shape, np.float32) for shape in shapes)
        pairs = [(x, weight), (x, target_weight), (x.T, gradient)]
        pairs += [(gradient, weight.T)] if layer else []
        products += [(a, b, a @ b) for a, b in pairs]
    return microseconds(lambda: [np.matmul(a, b, out) for a, b, out in products])


def compare(hidden: tuple[int, ...], batch: int) -> None:
    replay = ReplayBuffer(20_000, seed=0)
    for obs, next_obs in itertools.pairwise(rng.normal(size=(10_000, 4))):
        replay.append(obs, rng.integers(2), rng.normal(), next_obs, rng.random() < 0.05)
    steps = replay.sample_batch(batch)
    compiled, eager = (
        DQNAgent(DQN(QNetwork(4, 2, hidden), double=False), compile=on) for on in (True, False)
    )
    products = floor([4, *hidden, 2], batch)
    in_train = microseconds(lambda: compiled.learn_from(replay, batch, ROUND), calls=10) / ROUND
    own_loop = microseconds(lambda: compiled.learn(*steps))
    slow = microseconds(lambda: eager.learn(*steps), calls=20)
    cells = (f"{time:.0f} ({time / products:.2f})" for time in (in_train, own_loop, slow))
    row(f"{hidden}, {batch}", round(products), *cells)


if __name__ == "__main__":
    header("Hidden, batch", "Floor µs", "`learn_from` µs (ratio)", "`learn`", "`learn`, eager")
    for size in SIZES:
        compare(*size)
