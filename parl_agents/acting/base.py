"""A source of experience, and what it needs of an Agent or of an actor's stand-in for one."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from parl_agents.spaces import Columns


class Source:
    """Where a learner's experience comes from."""

    restarts = 0  # Of actors.

    def connect(self, stored: dict[str, Any] | None) -> None:
        """Get ready before anything is written. `stored` is a resumed run's `state_dict`."""

    def start(self) -> None:
        """Begin a new run. A resumed one calls `load_state_dict` instead."""

    def collect(self, steps: int, should_stop: Callable[[], bool]) -> Any:
        """Some experience, with its `episodes` and `steps`. `steps` is how much is wanted."""
        raise NotImplementedError

    def drain(self) -> Iterable[Any]:
        """After a stop: the experience that is finished, but was not collected."""
        return ()

    def statistics(self) -> dict[str, float]:
        """For the metrics' next row."""
        return {}

    def finish(self) -> None:
        """The run needs no more experience."""

    def summary(self) -> dict[str, Any]:
        """For summary.json."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError


class Acting:
    #: The attributes that never change and that acting reads. An actor gets a copy of them.
    FIXED: tuple[str, ...] = ()
    #: Whether it learns only from what it has just played. It then explores without epsilon.
    ON_POLICY = False

    rng: np.random.Generator
    steps: int
    epsilon: Any
    evaluating: Callable[..., contextlib.AbstractContextManager[None]]
    _policy: Callable[[Columns], Columns]

    def exploring_inputs(self, copies: int) -> Columns:
        """What the policy takes when this many copies of the environment explore."""
        raise NotImplementedError
