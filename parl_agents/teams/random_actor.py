"""A team that picks among its legal actions at random."""

from collections.abc import Callable

import numpy as np


def random_actor(seed: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    rng = np.random.default_rng(seed)
    return lambda obs, mask: np.where(mask, rng.random(mask.shape), -1).argmax(axis=2)
