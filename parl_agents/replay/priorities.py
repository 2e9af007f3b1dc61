"""Proportional priorities (Schaul et al., 2016) in a sum tree."""

import numba
import numpy as np

_FLOOR = 1e-6  # Keeps a step whose error is zero drawable.


@numba.njit(cache=True)
def _assign(tree: np.ndarray, slots: np.ndarray, priorities: np.ndarray) -> None:
    for index in range(len(slots)):
        node = len(tree) // 2 + slots[index]
        tree[node] = priorities[index]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]  # Summed afresh: nothing drifts.


@numba.njit(cache=True)
def _locate(tree: np.ndarray, positions: np.ndarray) -> np.ndarray:
    leaves = len(tree) // 2
    slots = np.empty(len(positions), np.int64)
    for index in range(len(positions)):
        node, position = 1, positions[index]
        while node < leaves:
            node *= 2
            if position >= tree[node] and tree[node + 1] > 0:
                position -= tree[node]
                node += 1
        slots[index] = node - leaves
    return slots


class Priorities:
    """A slot is drawn in proportion to |error| ** alpha; a new one counts as the largest yet."""

    def __init__(self, size: int, alpha: float) -> None:
        self.alpha = alpha
        self.largest = 1.0
        self._tree = np.zeros(2 << (size - 1).bit_length())
        self.leaves = self._tree[len(self._tree) // 2 :]

    def assign(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        _assign(self._tree, slots.astype(np.int64).ravel(), priorities.astype(float).ravel())

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        if np.isfinite(errors).all():  # Otherwise the loss is not finite either, which is reported.
            priorities = (np.abs(errors, dtype=float) + _FLOOR) ** self.alpha
            self.largest = max(self.largest, float(priorities.max()))
            self.assign(slots, priorities)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """One slot from each of `count` equal shares of the total."""
        return _locate(self._tree, (np.arange(count) + rng.random(count)) * (self._tree[1] / count))

    def weights(self, slots: np.ndarray, beta: float) -> np.ndarray:
        """Importance weights, scaled so that the batch's largest is 1."""
        priorities = self.leaves[slots]
        return ((priorities.min() / priorities) ** beta).astype(np.float32)
