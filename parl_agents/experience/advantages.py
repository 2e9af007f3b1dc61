"""From trajectories to the batches of an actor-critic. A3C's workers use this too: no Paddle."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from parl_agents.experience.trajectories import Trajectories
from parl_agents.spaces import Columns, joined, rows_of

_VALUES_AT_ONCE = (16, 512)  # The fewest and the most rows.
_BYTES_AT_ONCE = 1 << 19  # Larger blocks leave the cache, and their padding costs more.


def gae(errors: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """Each row's TD error plus `decay` times the next row's result (Schulman et al., 2016)."""
    total = 0.0
    pairs = zip(errors[::-1].tolist(), decay[::-1].tolist(), strict=True)
    return np.array([total := error + share * total for error, share in pairs][::-1], np.float32)


def padded_size(rows: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16 and so on, so that few shapes have to be compiled."""
    power = 1 << (rows - 1).bit_length()
    return power * 3 // 4 if 4 * rows <= 3 * power else power


def block_size(columns: Columns, rows: int) -> int:
    """How many rows like these to pass to a function at once, when there are `rows` in all."""
    fitting = _BYTES_AT_ONCE // sum(a.take([0], axis=0).nbytes for a in columns.values())
    powers = 1 << (rows - 1).bit_length(), (1 << fitting.bit_length()) // 2
    return max(_VALUES_AT_ONCE[0], min(*powers, _VALUES_AT_ONCE[1]))


def in_blocks(
    function: Callable[[Columns], Columns], output: str, columns: Columns, size: int, rows: int
) -> np.ndarray:
    """One output for the first `rows` rows, from calls that each have `size` of them."""
    results = np.empty(rows + size, np.float32)
    for start in range(0, rows, size):
        block = _taken(columns, np.arange(start, start + size))
        results[start : start + size] = function(block)[output]
    return results[:rows]


def _taken(columns: Columns, rows: np.ndarray) -> Columns:
    """Past the end, the last row stands as padding."""
    return {name: array.take(rows, axis=0, mode="clip") for name, array in columns.items()}


@dataclasses.dataclass(frozen=True)
class Estimator:
    gamma: float
    gae_lambda: float
    reward_scale: float = 1.0
    normalize: bool = False

    def estimate(
        self, steps: Trajectories, values: Callable[[Columns], Columns], block: int | None = None
    ) -> tuple[Columns, dict[str, float]]:
        """A loss's columns for all rows, and statistics in the environment's own units.

        A row bootstraps from what followed it, unless that was a true end.
        """
        rows, inputs = len(steps), {name: steps.inputs[name] for name in steps.last_inputs}
        size = block or block_size(inputs, rows + rows_of(steps.last_inputs))
        whole = rows - rows % size  # Only the rest is copied, to share blocks with what followed.
        rest = joined([_taken(inputs, np.arange(whole, rows)), steps.last_inputs])
        first = in_blocks(values, "value", inputs, size, whole)
        every = np.append(first, in_blocks(values, "value", rest, size, rows_of(rest)))
        value, next_value = every[:rows], np.zeros(rows, np.float32)
        next_value[:-1] = value[1:] * steps.continues[:-1]
        next_value[~(steps.continues | steps.terminated)] = every[rows:]
        errors = steps.reward * self.reward_scale + self.gamma * next_value - value
        advantage = gae(errors, self.gamma * self.gae_lambda * steps.continues)
        target, spread = value + advantage, float(advantage.var())
        statistics = {
            "value": float(value.mean()) / self.reward_scale,
            "explained_variance": max(-1.0, 1 - spread / (float(target.var()) + 1e-12)),
        }
        if self.normalize and len(own := advantage[steps.credited]) > 1:
            advantage = (advantage - own.mean()) / (own.std(ddof=1) + np.float32(1e-8))
        columns = {"action": steps.action, "log_prob": steps.log_prob}
        return steps.inputs | columns | {"advantage": advantage, "target": target}, statistics


def minibatches(
    columns: Columns,
    steps: Trajectories,
    sequence_length: int,
    batch_size: int | None = None,
    epochs: int = 1,
    rng: np.random.Generator | None = None,
) -> Iterator[Columns]:
    """Batches of one shape, in which each row comes once an epoch. `sequence_length` is 0 without
    memory. Rows are shared out evenly, and padding has no weight.
    """
    rows, length = len(steps), sequence_length or 1
    units = math.ceil(rows / length)
    width = min(padded_size(units), max(1, batch_size // length) if batch_size else 2 * units)
    count = math.ceil(units / width)
    if sequence_length:
        follows = np.append(False, steps.continues[:-1])
        columns = columns | {"follows": follows.astype(np.float32)[:, None]}
    for _ in range(epochs if count > 1 else 1):
        order = np.full(count * width, units)
        order[:units] = rng.permutation(units) if rng and count > 1 else np.arange(units)
        index = (order.reshape(width, count).T[..., None] * length + np.arange(length)).reshape(
            count, -1
        )
        is_real, index = index < rows, index.clip(max=rows - 1)
        weights = {
            "weight": _mean_one(is_real),
            "credit": _mean_one(is_real & steps.credited[index]),
        }
        for place, some in enumerate(index):
            batch = _taken(columns, some) | {name: array[place] for name, array in weights.items()}
            yield from [batch] * (1 if count > 1 else epochs)


def _mean_one(flags: np.ndarray) -> np.ndarray:
    shares = flags.shape[1] / np.maximum(flags.sum(axis=1, keepdims=True), 1)
    return flags * shares.astype(np.float32)


class RewardScaler:
    """`scale` brings the root mean square of the running discounted returns to 1."""

    def __init__(self) -> None:
        self._running: dict[int, float] = {}  # By stream.
        self._squares = self._count = 0.0

    @property
    def scale(self) -> float:
        return math.sqrt(self._count / self._squares) if self._squares > 1e-30 else 1.0

    def observe(self, steps: Trajectories, gamma: float) -> None:
        running, squares = self._running, 0.0
        rows = zip(steps.stream.tolist(), steps.reward.tolist(), steps.starts.tolist(), strict=True)
        for stream, reward, starts in rows:
            total = running[stream] = reward if starts else reward + gamma * running.get(stream, 0)
            squares += total * total
        self._squares += squares
        self._count += len(steps)

    def state_dict(self) -> dict[str, Any]:
        running = list(map(list, self._running.items()))
        return {"running": running, "squares": self._squares, "count": self._count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._running = dict(state["running"])
        self._squares, self._count = state["squares"], state["count"]
