"""The two clocks, and the rules that a decision is held to."""

import dataclasses
import threading
import time
from collections.abc import Sequence

import numpy as np

from parl_agents.errors import UserError
from parl_agents.settings.schema import RunConfig


class WallClock:
    is_real = True
    now = staticmethod(time.perf_counter)

    def wait_until(self, moment: float, interruption: threading.Event) -> None:
        while (left := moment - self.now()) > 0 and not interruption.wait(min(left, 0.5)):
            pass  # In pieces, since Ctrl-C does not interrupt a wait on Windows.


class VirtualClock:
    """It moves only when its sessions' scheduler sets it."""

    is_real = False
    moment = 0.0

    def now(self) -> float:
        return self.moment

    def wait_until(self, moment: float, interruption: threading.Event) -> None:
        """Sessions share no state, so what one does later in a tick can be done at once."""


Clock = WallClock | VirtualClock


@dataclasses.dataclass(frozen=True)
class Rules:
    """Times are in seconds."""

    tick: float | None = None
    deadline: float | None = None  # By default the tick.
    default_action: Sequence[float] | float | None = None
    delay: float = 0.0
    jitter: float = 0.0
    timeout: float = float("inf")  # An episode that is silent this long is cut.

    @classmethod
    def of(cls, config: RunConfig) -> "Rules":
        return cls(
            config.tick_seconds,
            config.deadline_seconds,
            config.default_action,
            config.decision_delay_seconds,
            config.decision_jitter_seconds,
            max(config.session_timeout_seconds, 3 * (config.tick_seconds or 0)),
        )

    def __post_init__(self) -> None:
        if any(span is not None and not span > 0 for span in (self.tick, self.deadline)):
            raise UserError("tick_seconds and deadline_seconds must be above 0.")
        if self.tick and self.deadline and self.deadline > self.tick:
            raise UserError(
                f"deadline_seconds ({self.deadline:g}) is above tick_seconds ({self.tick:g}), so "
                "an answer could come after the next tick. Lower it."
            )
        if self.allowed and self.default_action is None:
            raise UserError(
                "A decision that misses its deadline needs an action to take its place. Set "
                "default_action, for example to the one that does nothing."
            )

    @property
    def allowed(self) -> float | None:
        """The time for one decision."""
        return self.deadline or self.tick

    def drawn_delay(self, rng: np.random.Generator | None) -> float:
        return self.delay + (rng.exponential(self.jitter) if rng else 0.0)
