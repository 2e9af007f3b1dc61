"""The one form that on-policy learning reads, whatever collected it. No Paddle here."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from parl_agents.experience import Chunk
from parl_agents.spaces import Columns


@dataclasses.dataclass
class Shared:
    """A column in which the same rows stand once for each agent, without being copied for each."""

    rows: np.ndarray
    agents: int

    def __len__(self) -> int:
        return len(self.rows) * self.agents

    def take(self, index: Any, axis: int, mode: Any = "raise") -> np.ndarray:
        """As an array's, along the first axis. Past the end, the rows begin again."""
        return self.rows.take(np.remainder(index, len(self.rows)), axis=0)


@dataclasses.dataclass
class Trajectories:
    """R steps, one stream after another and in time order within each."""

    inputs: Columns  # What the policy saw, with its mask and the memory that it started from.
    action: np.ndarray  # As executed: [R], or [R, D] for an array.
    log_prob: np.ndarray  # As recorded when acting.
    reward: np.ndarray
    terminated: np.ndarray
    continues: np.ndarray  # The next row is the same episode's next step.
    credited: np.ndarray  # The policy chose this action, and had another to choose.
    starts: np.ndarray  # This is an episode's first step.
    stream: np.ndarray
    last_inputs: Columns  # What followed each row that neither continues nor terminated.

    def __len__(self) -> int:
        return len(self.reward)


def from_chunks(chunks: Sequence[Chunk], clip_rewards: bool = False) -> Trajectories:
    """The chunks of a stream come in time order. Where they were split makes no difference."""
    by_stream: dict[int, list[Chunk]] = {}
    for chunk in chunks:
        by_stream.setdefault(chunk.first_stream, []).append(chunk)
    groups = [by_stream[first] for first in sorted(by_stream)]

    def flat(read: str, name: str | None = None) -> np.ndarray:  # [T, N, ...] -> [N * T, ...]
        parts = []
        for group in groups:
            arrays = [getattr(c, read) if name is None else getattr(c, read)[name] for c in group]
            whole = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
            parts.append(whole.swapaxes(0, 1).reshape(-1, *whole.shape[2:]))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    first, age, terminated = chunks[0], flat("age"), flat("terminated")
    stream = np.concatenate(
        [
            np.repeat(group[0].first_stream + np.arange(group[0].age.shape[1]), _length(group))
            for group in groups
        ]
    )
    continues = np.append((age[1:] == age[:-1] + 1) & (stream[1:] == stream[:-1]), False)
    is_open = ~(continues | terminated)
    inputs = {name: flat("obs", name) for name in first.obs}
    last_inputs = {k: flat("next_obs", k)[is_open] for k in first.obs if k != "mask"}
    if "state" in first.extras:
        inputs["state"] = flat("extras", "state")
        last_inputs["state"] = flat("extras", "next_state")[is_open]
    action, reward = flat("action"), flat("reward")
    credited = flat("extras", "credited") if "credited" in first.extras else np.ones_like(is_open)
    return Trajectories(
        inputs,
        action.reshape(len(action), -1) if action.ndim > 1 else action,
        flat("extras", "log_prob"),
        reward.clip(-1, 1) if clip_rewards else reward,
        terminated,
        continues,
        credited,
        age == 0,
        stream,
        last_inputs,
    )


def from_episodes(episodes: Sequence[np.ndarray], columns: Sequence[str]) -> Trajectories:
    """A team's episodes, with each agent as a stream. `columns` names the inputs that are read."""
    slots = np.concatenate(episodes, dtype=episodes[0].dtype)
    count, agents = slots["action"].shape
    is_last = np.zeros(count, bool)
    is_last[np.cumsum(list(map(len, episodes))) - 1] = True
    is_first = np.roll(is_last, 1)
    steps = np.flatnonzero(~is_last)
    terminated, ends = slots["terminated"][steps, 0], is_last[steps + 1]

    def each(values: np.ndarray, rows: np.ndarray) -> np.ndarray:  # [slots, N, ...] -> [N * R, ...]
        return values[rows, np.arange(agents)[:, None]].reshape(-1, *values.shape[2:])

    def for_all(values: np.ndarray) -> np.ndarray:  # [R, ...] -> [N * R, ...]
        return np.concatenate([values] * agents)

    action = slots["action"].astype(np.int64)
    own = {
        "obs": slots["obs"],
        "mask": slots["mask"],
        "last_action": np.where(is_first[:, None], -1, np.roll(action, 1, axis=0)),
        "agent_id": np.broadcast_to(np.arange(agents, dtype=np.int64), action.shape),
    }
    if "memory" in columns:
        own["memory"] = slots["memory"]
    after_cuts = steps[ends & ~terminated] + 1
    inputs: dict[str, Any] = {name: each(own[name], steps) for name in columns if name in own}
    last_inputs = {name: each(own[name], after_cuts) for name in inputs if name != "mask"}
    if "team_state" in columns:
        inputs["team_state"] = Shared(slots["state"][steps], agents)
        last_inputs["team_state"] = for_all(slots["state"][after_cuts])
    has_own = "own_reward" in (slots.dtype.names or ())
    return Trajectories(
        inputs,
        each(action, steps),
        each(slots["log_prob"], steps),
        each(slots["own_reward"], steps) if has_own else for_all(slots["reward"][steps, 0]),
        for_all(terminated),
        for_all(~ends),
        inputs["mask"].sum(axis=1) > 1,
        for_all(is_first[steps]),
        np.zeros(agents * len(steps), int),
        last_inputs,
    )


def _length(group: Sequence[Chunk]) -> int:
    return sum(len(chunk.age) for chunk in group)
