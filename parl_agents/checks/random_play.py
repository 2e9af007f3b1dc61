"""Plays an environment at random through `EnvGroup`, which checks all that it returns."""

import collections
import copy
import dataclasses
import zlib
from typing import Any

import numpy as np

from parl_agents.envs import EnvGroup
from parl_agents.spaces import Columns

_TAIL_STEPS = 8


@dataclasses.dataclass
class Played:
    """One episode, which the budget of steps may have left unfinished."""

    seed: int
    marks: list[int]  # A checksum of the reset, and one of each step.
    tail: collections.deque[Columns]  # The last observations.
    lowest: Columns
    highest: Columns
    terminated: bool = False
    ended: bool = False

    @property
    def length(self) -> int:
        return len(self.marks) - 1

    def see(self, obs: Columns, *outcome: Any) -> None:
        arrays = b"".join(column.tobytes() for column in obs.values())
        self.marks.append(zlib.crc32(arrays + repr(outcome).encode()))
        self.tail.append(obs)
        for name, column in obs.items():
            self.lowest[name] = np.minimum(self.lowest.get(name, column), column)
            self.highest[name] = np.maximum(self.highest.get(name, column), column)


def play(envs: EnvGroup, seed: int, most_steps: int) -> Played:
    """The seed decides the actions too, so a sound environment repeats the episode."""
    rng, space = np.random.default_rng(seed), copy.deepcopy(envs.envs[0].action_space)
    space.seed(seed)
    played = Played(seed, [], collections.deque(maxlen=_TAIL_STEPS), {}, {})
    obs = envs.reset(0, seed)
    played.see(obs)
    while not played.ended and played.length < most_steps:
        action = _legal_action(envs, obs["mask"][0], rng) if "mask" in obs else space.sample()
        action = int(action) if envs.spaces.action_array is None else action
        obs, (reward,), (played.terminated,), (played.ended,) = envs.step([action])
        played.see(obs, reward, played.terminated, played.ended)
    return played


def _legal_action(envs: EnvGroup, mask: np.ndarray, rng: np.random.Generator) -> Any:
    drawn = envs.spaces.any_action(mask * (1 + rng.random(len(mask))))
    return envs.spaces.for_env(drawn[None])[0]
