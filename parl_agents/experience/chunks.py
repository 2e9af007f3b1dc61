"""What a source of experience hands to a learner."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from parl_agents.spaces import Columns


class Episode(NamedTuple):
    total_reward: float
    length: int
    info: dict[str, float] = {}  # noqa: RUF012 (the numbers in a team's last info)


#: Rewards, flags of true ends, and observations. Each kind of experience lists its `outcomes()`.
Outcomes = tuple[np.ndarray, np.ndarray, Columns]


@dataclasses.dataclass
class Chunk:
    """T consecutive steps of N streams. Every array starts with [T, N].

    An episode that stops without `terminated` was cut, and its value bootstraps from `next_obs`.
    """

    obs: Columns  # Of stacked frames, replay gets only the newest.
    action: np.ndarray  # As executed.
    reward: np.ndarray
    terminated: np.ndarray
    next_obs: Columns  # At an episode's end, its true last observation.
    age: np.ndarray  # Steps since the episode began.
    extras: Columns = dataclasses.field(default_factory=dict)  # Such as the recurrent state.
    episodes: list[Episode] = dataclasses.field(default_factory=list)  # Those that finished.
    first_stream: int = 0  # Where these N streams begin among all of the run's.
    is_behind: bool = False  # More has come in real time than can be learned: spend no update.

    @property
    def steps(self) -> int:
        return self.age.size

    def outcomes(self) -> list[Outcomes]:
        return [(self.reward, self.terminated, self.obs)]

    def stored(self) -> dict[str, Any]:
        """In the form of a checkpoint's entry."""
        return dict(vars(self))

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Chunk":
        return dataclasses.replace(
            cls(**state), episodes=[Episode(*one) for one in state["episodes"]]
        )
