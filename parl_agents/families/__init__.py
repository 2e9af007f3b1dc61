"""What training, loading and evaluation need of a family of algorithms. Each family is a module
here, and loads Paddle only once its environment has been checked.
"""

import contextlib
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from parl_agents.acting.base import Source
from parl_agents.experience import Episode
from parl_agents.parts import Parts

if TYPE_CHECKING:
    from parl_agents.training.learner import Learner
    from parl_agents.training.plan import Plan


class Examiner(Protocol):
    """Plays a run's progress checks and its verdict."""

    reward_threshold: float | None

    def play(self, seeds: Sequence[int], before_step: Callable[[], None]) -> list[Episode]: ...

    def report(self, played: Sequence[Episode]) -> None:
        """Tell the user what they should know of the verdict's episodes."""


class Assembly(NamedTuple):
    source: Source
    learner: "Learner"
    examiner: Examiner
    device: str  # With the reason for it.


class Family(Protocol):
    def assemble(self, plan: "Plan", cleanup: contextlib.ExitStack) -> Assembly:
        """It may fit `plan.config` to the user's own classes."""

    def build(self, config: Any, spaces: dict[str, Any], parts: Parts) -> Any:
        """An untrained agent on the CPU, for stored settings and spaces."""

    def hand_over(self, agent: Any) -> None:
        """Ready an agent for use outside its run: in eval mode, and syncing its own target."""

    def evaluate(
        self, agent: Any, env: Any, kwargs: dict[str, Any], seeds: Sequence[int], gif: Path | None
    ) -> list[Episode]: ...


def family_of(name: str) -> Family:
    return cast(Family, importlib.import_module(f"{__name__}.{name}"))
