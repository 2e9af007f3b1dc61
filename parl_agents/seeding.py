"""Independent streams of randomness from a run's one seed."""

import enum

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


class Seeds:
    """An endless list of seeds, each below 2 ** 31."""

    def __init__(self, seed: int, purpose: Purpose) -> None:
        self._floor = purpose * _RANGE
        self._offset = int(generator(seed, purpose).integers(_RANGE))

    def __getitem__(self, index: int) -> int:
        return self._floor + (self._offset + index) % _RANGE
