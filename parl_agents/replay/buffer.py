"""The replay buffer of the DQN family."""

from typing import Any, NamedTuple

import numpy as np

from parl_agents.errors import UserError
from parl_agents.experience import Chunk
from parl_agents.replay import batches
from parl_agents.replay.ring import Ring
from parl_agents.seeding import Purpose, generator
from parl_agents.spaces import Columns

_MAX_APPENDED = 256


class Sample(NamedTuple):
    batch: Columns
    slots: np.ndarray
    sequence_of_row: np.ndarray | None = None


class ReplayBuffer:
    """Holds the newest `capacity` observations, each once, with the steps between them.

    Fill it with `append`, one step at a time, or with `add`, a chunk of `streams` at a time.
    With `sequence_length`, it gives sequences for a recurrent network.
    """

    def __init__(
        self,
        capacity: int,
        *,
        n_step: int = 1,
        prioritized: bool = False,
        priority_alpha: float = 0.6,
        priority_beta: float = 0.4,
        frame_stack: int = 1,
        sequence_length: int = 0,
        burn_in: int = 0,
        streams: int = 1,
        seed: int | None = None,
    ) -> None:
        if n_step < 1:
            raise UserError(f"n_step must be 1 or more, not {n_step}.")
        self.n_step = n_step
        self.priority_beta = priority_beta
        self.frame_stack = frame_stack
        self.sequence_length = sequence_length
        self.burn_in = burn_in
        self.prioritized = prioritized
        self._priority_alpha = priority_alpha
        self._priorities: Any = None
        self._ring = Ring(capacity, streams, lookback=frame_stack - 1 + burn_in)
        self._rng = generator(seed, Purpose.REPLAY)
        self._steps_added = 0
        self._appended: list[tuple[Any, ...]] = []
        self._expected_obs: bytes | None = None
        self._mask_count: int | None = None
        self._age = 0

    def __len__(self) -> int:
        """The steps stored so far, up to the capacity."""
        return min(self._steps_added + len(self._appended), self._ring.size)

    @property
    def bytes_per_observation(self) -> int:
        self._store_appended()
        ring = self._ring
        return self.frame_stack * sum(ring.columns[k][0].nbytes for k in ring.observation_names)

    def allocate(self, observation: Columns, extras: Columns) -> None:
        """Reserve memory for observations like this one. The first `add` does so otherwise."""
        self._ring.allocate(observation, extras)
        self._clear_priorities()

    def add(self, chunk: Chunk) -> None:
        if not self._ring.columns:
            first = [
                {k: v[0, 0] for k, v in part.items()} for part in (chunk.next_obs, chunk.extras)
            ]
            self.allocate(*first)
        for slots in self._ring.write(chunk):
            if self._priorities:
                drawable = self._ring.columns["drawable"][slots]
                self._priorities.assign(slots, drawable * self._priorities.largest)
        self._steps_added += chunk.age.size

    def append(
        self,
        obs: Any,
        action: int,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool = False,
        next_mask: Any = None,
    ) -> None:
        """Store one step. An `obs` that is not the last `next_obs` also starts a new episode."""
        obs, next_obs = _own_copy(obs), _own_copy(next_obs)
        self._age = self._age + 1 if obs.tobytes() == self._expected_obs else 0
        self._expected_obs = None if terminated or truncated else next_obs.tobytes()
        masks = () if next_mask is None else (np.array(next_mask, bool),)
        if self._mask_count not in (None, len(masks)):
            raise UserError("Pass next_mask with every step, or with none.")
        self._mask_count = len(masks)
        step = (obs, int(action), float(reward), next_obs, terminated, self._age, *masks)
        self._appended.append(step)
        if len(self._appended) == _MAX_APPENDED:
            self._store_appended()

    def sample(self, batch_size: int, gamma: float) -> Sample:
        """A batch for an Algorithm's loss; docs/extending.md lists what it holds."""
        slots = self._draw(batch_size)
        form = (self._ring, slots, self.n_step, gamma, self.frame_stack)
        if self.sequence_length:
            batch, owner = batches.sequences(*form, self.sequence_length, self.burn_in)
        else:
            batch, owner = batches.transitions(*form), None
        if self._priorities:
            weights = self._priorities.weights(slots, self.priority_beta)
            batch["weight"] = weights if owner is None else weights[owner]
        return Sample(batch, slots, owner)

    def sample_batch(self, batch_size: int) -> tuple[np.ndarray, ...]:
        """The arguments of `agent.learn`: obs, action, reward, next_obs, terminated, any mask."""
        if self.n_step > 1 or self.prioritized or self.sequence_length:
            raise UserError(
                "Five arrays cannot carry n-step returns, priorities or sequences. "
                "Call agent.learn_from(buffer, batch_size) instead."
            )
        batch = self.sample(batch_size, gamma=1.0).batch
        terminated = batch["discount"] == 0
        mask = [batch["next_mask"]] if "next_mask" in batch else []
        return batch["obs"], batch["action"], batch["reward"], batch["next_obs"], terminated, *mask

    def update_priorities(self, sample: Sample, errors: np.ndarray) -> None:
        """A sequence counts as 0.9 of its largest error and 0.1 of its mean, as in R2D2."""
        if sample.sequence_of_row is not None:
            counts = np.bincount(sample.sequence_of_row)
            starts, errors = np.cumsum(counts) - counts, np.abs(errors)
            mean = np.add.reduceat(errors, starts) / counts
            errors = 0.9 * np.maximum.reduceat(errors, starts) + 0.1 * mean
        self._priorities.update(sample.slots, errors)

    def state_dict(self) -> dict[str, Any]:
        self._store_appended()
        state = {
            "ring": self._ring.state_dict(),
            "rng": self._rng.bit_generator.state,
            "steps_added": self._steps_added,
        }
        if self._priorities:
            state["priorities"] = self._priorities.leaves[: self._ring.filled]
            state["largest_priority"] = self._priorities.largest
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Into a buffer that was made with the same settings."""
        self._ring.load_state_dict(state["ring"])
        self._rng.bit_generator.state = state["rng"]
        self._steps_added = state["steps_added"]
        self._clear_priorities()
        if self._priorities and "priorities" in state:  # Not before the first step.
            self._priorities.assign(np.arange(self._ring.filled), state["priorities"])
            self._priorities.largest = state["largest_priority"]

    def _clear_priorities(self) -> None:
        if self.prioritized:
            from parl_agents.replay.priorities import Priorities  # Numba takes long to load.

            self._priorities = Priorities(self._ring.size, self._priority_alpha)

    def _draw(self, count: int) -> np.ndarray:
        self._store_appended()
        if not self._steps_added:
            raise UserError("The replay buffer is empty. Append some steps before you learn.")
        if self._priorities:
            return self._priorities.draw(count, self._rng)
        slots = np.empty(0, np.int64)
        while len(slots) < count:
            tries = (self._rng.random(count + count // 8 + 8) * self._ring.filled).astype(np.int64)
            slots = np.concatenate([slots, tries[self._ring.columns["drawable"].take(tries)]])
        return slots[:count]

    def _store_appended(self) -> None:
        if self._appended:
            steps, self._appended = self._appended, []
            obs, action, reward, next_obs, terminated, age, *mask = (
                np.array(values)[:, None] for values in zip(*steps, strict=True)
            )
            following = dict(zip(("obs", "mask"), (next_obs, *mask), strict=False))
            self.add(Chunk({"obs": obs}, action, reward, terminated, following, age))


def _own_copy(obs: Any) -> np.ndarray:
    is_bytes = getattr(obs, "dtype", None) == np.uint8
    return np.array(obs, np.uint8 if is_bytes else np.float32)
