"""Replay of whole episodes of a team. Each is one array of its L + 1 slots, with no padding."""

import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from parl_agents.errors import UserError
from parl_agents.seeding import Purpose, generator
from parl_agents.spaces import Columns
from parl_agents.teams.base import TeamSpaces


def slot_type(spaces: TeamSpaces, notes: Mapping[str, tuple[int, ...]] = {}) -> np.dtype:
    """What the team saw, what it did and what followed. The last slot's action is never made.

    `notes` gives the shapes of further numbers for each agent.
    """
    fields: list[Any] = [
        *((name, np.float32, (spaces.n_agents, *shape)) for name, shape in notes.items()),
        ("obs", np.float32, (spaces.n_agents, spaces.obs_size)),
        ("state", np.float32, (spaces.state_size,)),
        ("reward", np.float32, (1,)),
        ("action", np.int32, (spaces.n_agents,)),
        ("mask", bool, (spaces.n_agents, spaces.n_actions)),
        ("terminated", bool, (1,)),
    ]
    return np.dtype(fields, align=True)


def pack(episodes: Sequence[np.ndarray]) -> Columns:
    """The batch that `parl_agents.algorithms.Episodes` describes."""
    episodes = sorted(episodes, key=len, reverse=True)
    lengths = np.array(list(map(len, episodes)))
    has_slot = np.arange(lengths[0])[:, None] < lengths  # [T + 1, B]
    row_of = has_slot.cumsum().reshape(has_slot.shape) - 1
    fields = episodes[0].dtype
    slots = {name: np.empty(lengths.sum(), fields[name]) for name in fields.names or ()}
    for rows, episode in zip(row_of.T, episodes, strict=True):
        own_rows = rows[: len(episode)].copy()
        for name, column in slots.items():
            column[own_rows] = episode[name]
    start = row_of[:-1][has_slot[1:]]
    action = slots["action"].astype(np.int64)
    return {
        "obs": slots["obs"],
        "state": slots["state"],
        "mask": slots["mask"],
        "action": action,
        "last_action": np.concatenate([np.full_like(action[: len(episodes)], -1), action[start]]),
        "reward": slots["reward"][start],
        "terminated": slots["terminated"][start].astype(np.float32),
        "start": start,
        "widths": has_slot.sum(axis=1),
    }


class EpisodeBuffer:
    """Holds the newest `capacity` episodes, and draws batches uniformly, without repeats.

    With `best_share`, that share of a batch is drawn instead from the episodes whose return is
    above the mean, in proportion to their lead. It keeps rare rewards in sight.
    """

    def __init__(
        self,
        spaces: TeamSpaces,
        capacity: int = 5000,
        seed: int | None = None,
        best_share: float = 0.0,
    ) -> None:
        if capacity < 1 or not 0 <= best_share <= 1:
            raise UserError("capacity must be 1 or more, and best_share from 0 to 1.")
        self.capacity = capacity
        self.best_share = best_share
        self._returns = array.array("d")
        self.slot_type = slot_type(spaces)
        self._episodes: list[np.ndarray] = []  # Oldest first.
        self._rng = generator(seed, Purpose.REPLAY)

    def __len__(self) -> int:
        return len(self._episodes)

    @property
    def nbytes(self) -> int:
        return sum(episode.nbytes for episode in self._episodes)

    def add(self, slots: np.ndarray) -> None:
        """Keep an episode, as `Episode.slots` has it."""
        if getattr(slots, "dtype", None) != self.slot_type or len(slots) < 2:
            raise UserError("Add the `slots` of an episode that was played in these spaces.")
        self._episodes.append(slots)
        self._returns.append(slots["reward"][:-1].sum())
        del self._episodes[: -self.capacity], self._returns[: -self.capacity]

    def take_all(self) -> list[np.ndarray]:
        """Empty the buffer."""
        episodes, self._episodes, self._returns = self._episodes, [], array.array("d")
        return episodes

    def sample(self, batch_size: int) -> Columns:
        if batch_size > len(self):
            raise UserError(
                f"A batch needs {batch_size} episodes, and the buffer holds {len(self)}. "
                "Collect more first."
            )
        drawn = self._rng.choice(len(self), batch_size, replace=False)
        if best := round(self.best_share * batch_size):
            returns = np.array(self._returns)
            leads = (returns - returns.mean()).clip(min=0)
            if returns.min() < returns.max():
                drawn[:best] = self._rng.choice(len(self), best, p=leads / leads.sum())
        return pack([self._episodes[index] for index in drawn.tolist()])

    def state_dict(self) -> dict[str, Any]:
        """The episodes stay apart, so that saving needs no second copy of them."""
        episodes = {str(i): episode.view(np.uint8) for i, episode in enumerate(self._episodes)}
        return {"episodes": episodes, "rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._episodes, self._returns = [], array.array("d")
        for stored in state["episodes"].values():
            self.add(stored.view(self.slot_type))
        self._rng.bit_generator.state = state["rng"]
