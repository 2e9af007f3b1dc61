"""What passes between an episode, the policy that answers it, and the learner."""

import dataclasses
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from parl_agents.acting.solo import Decision
from parl_agents.experience import Episode
from parl_agents.spaces import Columns


class Answer(NamedTuple):
    decision: Decision
    version: int  # The learner's updates behind the weights that made it.


@dataclasses.dataclass(slots=True)
class Step:
    columns: Columns
    state: np.ndarray | None
    action: np.ndarray  # As executed.
    answer: Answer | None  # None if there was none by the deadline.
    credited: bool
    reward: float = 0.0


@dataclasses.dataclass(slots=True)
class Question:
    episode: Any
    obs: Any  # As it was given.
    columns: Columns
    state: np.ndarray | None
    future: Future | None = None  # Of the Answer, if another thread gives it.
    step: Step | None = None  # Once it is decided.


class Segment(NamedTuple):
    """Consecutive steps of one episode, whose rewards are complete."""

    stream: int
    first_step: int  # Among all that the stream has sent.
    first_age: int
    steps: list[Step]
    last_columns: Columns
    terminated: bool
    outcome: Episode | None  # If the episode ended with them.
    queued_at: float
