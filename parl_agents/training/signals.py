"""Turns Ctrl-C and SIGTERM into a request to stop at the next whole step."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from parl_agents.errors import StoppedError


class StopRequest:
    def __init__(self) -> None:
        self.signal: int | None = None

    def __call__(self) -> bool:
        return self.signal is not None

    @property
    def is_interrupt(self) -> bool:
        return self.signal == signal.SIGINT

    def raise_if_made(self) -> None:
        if self.signal is not None:
            raise StoppedError

    def as_exception(self) -> BaseException:
        """What the signal would have done, now that the run is saved."""
        return (
            SystemExit(128 + signal.SIGTERM)
            if self.signal == signal.SIGTERM
            else KeyboardInterrupt()
        )

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, _: Any) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait for a stuck environment.
        self.signal = number
