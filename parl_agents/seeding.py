"""Independent streams of randomness from a run's one seed."""

import contextlib
import enum
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

_RANGE = 2**29


class Purpose(enum.IntEnum):
    """The first four each own a range of seeds, so their episodes can never coincide."""

    TRAINING_EPISODES = 0
    PROGRESS_CHECKS = 1
    EVALUATION = 2
    PADDLE = 3
    AGENT = 4
    REPLAY = 5


def generator(seed: int | None, purpose: Purpose) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[purpose]))


def purpose_of(episode_seed: int) -> int:
    """Which `Purpose`'s `Seeds` gave it."""
    return episode_seed // _RANGE


class Seeds:
    """An endless list of seeds, each below 2 ** 31."""

    def __init__(self, seed: int, purpose: Purpose) -> None:
        self._floor = purpose * _RANGE
        self._offset = int(generator(seed, purpose).integers(_RANGE))

    def __getitem__(self, index: int) -> int:
        return self._floor + (self._offset + index) % _RANGE


def seed_globals(seed: int) -> None:
    """Users' environments and losses often draw from `random` and `np.random`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002


def global_state() -> dict[str, Any]:
    numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
    return {"python": random.getstate(), "numpy": numpy_state}


def set_global_state(state: dict[str, Any]) -> None:
    version, words, spare = state["python"]
    random.setstate((version, tuple(words), spare))
    np.random.set_state(state["numpy"])  # noqa: NPY002


@contextlib.contextmanager
def borrowed_globals(seed: int) -> Iterator[None]:
    """Seeds the global generators for a block, and leaves no trace in them."""
    before = global_state()
    seed_globals(seed)
    try:
        yield
    finally:
        set_global_state(before)
