"""The storage of a replay buffer: a ring of slots for each stream, each observation once."""

import math
from typing import Any

import numpy as np

from parl_agents.errors import UserError
from parl_agents.experience import Chunk
from parl_agents.memory import require_memory
from parl_agents.spaces import Columns

_BOOKKEEPING = {
    "action": np.int64,
    "reward": np.float32,
    "age": np.int32,
    "is_step": bool,  # An action was taken here, and the next slot holds what followed.
    "is_terminal": bool,  # This is the observation after a true end.
    "drawable": bool,  # A step whose earlier slots, up to `lookback`, are still its own.
}
_BYTES_FOR_PRIORITY = 32  # At most, where there are priorities.


class Ring:
    """An episode of L steps takes L + 1 slots: its last observation has a slot of its own.

    Slot `row * streams + stream` is followed by `slot + streams`.
    """

    def __init__(self, capacity: int, streams: int, lookback: int) -> None:
        self.streams = streams
        self.lookback = lookback
        self.rows = int(capacity) // streams
        self.size = self.rows * streams
        if self.rows < lookback + 4:
            raise UserError(
                f"A buffer_size of {capacity} is too small for {streams} environments. "
                f"Raise it to {(lookback + 4) * streams} or more."
            )
        self.columns: Columns = {}
        self.observation_names: list[str] = []
        self.heads = np.full(streams, -1)  # The row, not wrapped, of each newest observation.
        self.filled = 0  # Slots from here on were never written.

    def allocate(self, observation: Columns, extras: Columns) -> None:
        """Make room for slots like these, which have no batch axis."""
        slot = observation | extras | {k: np.zeros((), v) for k, v in _BOOKKEEPING.items()}
        self._require_memory(sum(array.nbytes for array in slot.values()), self.size)
        self.observation_names = list(observation)
        self.columns = {k: np.zeros((self.size, *v.shape), v.dtype) for k, v in slot.items()}

    def _require_memory(self, bytes_per_slot: int, slots: int) -> None:
        what = f"A replay buffer of {self.size:,} observations"
        require_memory(slots * (bytes_per_slot + _BYTES_FOR_PRIORITY), what, "Lower buffer_size.")

    def ahead(self, slots: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        return (slots + steps * self.streams) % self.size

    def write(self, chunk: Chunk) -> list[np.ndarray]:
        """Store the chunk, and return the slots whose `drawable` may have changed."""
        at_once = (self.rows - self.lookback - 2) // 2  # So that a piece never laps itself.
        starts = range(0, len(chunk.age), at_once)
        return [part for t in starts for part in self._write(chunk, slice(t, t + at_once))]

    def _write(self, chunk: Chunk, steps: slice) -> list[np.ndarray]:
        columns, age = self.columns, chunk.age[steps]
        streams = np.arange(age.shape[1]) + chunk.first_stream
        rows = self.heads[streams] + np.cumsum(age == 0, axis=0) + np.arange(len(age))[:, None]
        slots = self.ahead(streams, rows)  # [T, N]
        following = self.ahead(slots, 1)
        for name, array in chunk.next_obs.items():
            columns[name][following] = array[steps]
        for name, array in (chunk.obs | chunk.extras).items():
            columns[name][slots] = array[steps]
        columns["action"][slots] = chunk.action[steps]
        columns["reward"][slots] = chunk.reward[steps]
        columns["age"][slots] = age
        columns["age"][following] = age + 1
        columns["is_terminal"][slots] = False
        columns["is_terminal"][following] = chunk.terminated[steps]
        for flags in (columns["is_step"], columns["drawable"]):
            flags[following] = False
            flags[slots] = True
        self.heads[streams] = rows[-1] + 1
        self.filled = max(self.filled, min(int(rows[-1].max()) + 2, self.rows) * self.streams)
        if not self.lookback:
            return [slots, following]
        orphaned = self.ahead(following[-1], np.arange(1, self.lookback + 1)[:, None])
        columns["drawable"][orphaned] = False
        return [slots, following, orphaned]

    def state_dict(self) -> dict[str, Any]:
        return {
            "heads": self.heads.copy(),
            "filled": self.filled,
            "observation_names": self.observation_names,
            "columns": {name: array[: self.filled] for name, array in self.columns.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes over the state's arrays where it can, so that a full buffer is in memory once."""
        self.heads, self.filled = state["heads"].copy(), state["filled"]
        self.observation_names = state["observation_names"]
        bytes_per_slot = sum(a.itemsize * math.prod(a.shape[1:]) for a in state["columns"].values())
        self._require_memory(bytes_per_slot, self.size - self.filled)
        for name in list(state["columns"]):
            array = state["columns"].pop(name)
            array = array if array.flags.owndata else array.copy()
            array.resize((self.size, *array.shape[1:]), refcheck=False)
            self.columns[name] = array
