"""Keeps each session playing one episode after another. One that fails leaves the rest alone."""

import contextlib
import dataclasses
import heapq
import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator

from parl_agents.console import say
from parl_agents.errors import FullError, HaltError, UserError
from parl_agents.realtime.clock import VirtualClock
from parl_agents.realtime.hub import POLL_SECONDS, Hub
from parl_agents.realtime.sources import Clocked, LiveSource

MAX_FAILURES = 4  # The run halts once every session has failed this often in a row.
_RETRY_SECONDS = (0.25, 30.0)  # The first pause, which doubles, and the longest.
_CLOSING_SECONDS = 0.3
_LEAD_SECONDS = 0.05  # Before the first tick, for the threads to start.
_MOST_TOLD = 20


@dataclasses.dataclass(eq=False)
class _Seat:
    index: int
    source: LiveSource | None
    failures: int = 0
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


class Sessions:
    def __init__(self, hub: Hub, new_source: Callable[[], LiveSource]) -> None:
        self._hub, self._new_source = hub, new_source
        self._seats = [_Seat(index, None) for index in range(hub.sessions)]
        self._origin = 0.0
        self._told: set[str] = set()
        self._last_failure = ""
        self.is_started = False

    def prepare(self) -> None:
        """Make the sources, so that a mistake shows before the run and no tick waits for it."""
        for seat in self._seats:
            seat.source = self._new_source()

    def start(self) -> None:
        self.is_started = True

    def advance(self) -> None:
        """In the learner's thread, whenever it has nothing to learn."""
        have_all_failed = all(seat.failures >= MAX_FAILURES for seat in self._seats)
        if have_all_failed and not self._hub.has_segments:  # Those are learned first.
            raise HaltError(
                f"Every session failed {MAX_FAILURES} times in a row. Mend the cause: "
                f"{self._last_failure}"
            )

    def close(self) -> None:
        self._hub.close()
        for seat in self._seats:
            _dismiss(seat)

    def _play(self, seat: _Seat) -> Iterator[float]:
        """One episode. Yields the times to wait for, which only a virtual clock needs."""
        hub = self._hub
        try:
            source = seat.source = seat.source or self._new_source()
            with hub.open(seat.index) as episode:
                episode.heard_at = math.inf  # It may wait long for its first observation.
                if isinstance(source, Clocked):
                    # Spread over the tick, so that the sessions do not all ask at once.
                    source.origin = self._origin + (hub.rules.tick or 0) * seat.index / hub.sessions
                if isinstance(source, Clocked) and not hub.clock.is_real:
                    yield from source.ticks(episode)
                else:
                    source.play(episode)
                if not episode.has_ended and not episode.is_closed:
                    raise UserError("play() returned before episode.end(), so the episode is cut.")
                if episode.has_ended and episode.decision < 0:
                    raise UserError("The episode ended before it asked for an action.")
            seat.failures = 0
        except FullError:
            hub.closed.wait(POLL_SECONDS)
        except (Exception, SystemExit) as error:
            is_ours = self._seats[seat.index] is seat and not hub.closed.is_set()
            if is_ours:
                is_plain = isinstance(error, UserError)
                self._note_failure(seat, str(error) if is_plain else traceback.format_exc().strip())
            _dismiss(seat)

    def _note_failure(self, seat: _Seat, cause: str) -> None:
        seat.failures += 1
        self._hub.count("session_restarts")
        self._last_failure = cause.splitlines()[-1] if cause.startswith("Traceback") else cause
        if cause not in self._told and len(self._told) < _MOST_TOLD:
            self._told.add(cause)
            say(f"Session {seat.index} failed. Its episode is cut, and it starts afresh.\n{cause}")


class ThreadedSessions(Sessions):
    """A thread for each, since any of them may block."""

    def __init__(self, hub: Hub, new_source: Callable[[], LiveSource]) -> None:
        super().__init__(hub, new_source)
        self._threads: dict[int, threading.Thread] = {}

    def start(self) -> None:
        super().start()
        self._origin = self._hub.clock.now() + _LEAD_SECONDS
        for seat in self._seats:
            self._launch(seat)

    def advance(self) -> None:
        for episode in self._hub.cut_silent():
            stalled = self._seats[episode.session]
            seat = self._seats[episode.session] = _Seat(stalled.index, None, stalled.failures)
            self._note_failure(seat, "It was silent for longer than session_timeout_seconds.")
            self._launch(seat)
            threading.Thread(target=_dismiss, args=[stalled], daemon=True).start()
        super().advance()

    def close(self) -> None:
        """Each thread closes its own source. One that is blocked is closed from outside."""
        self._hub.close()
        deadline = time.monotonic() + _CLOSING_SECONDS
        while self._threads:
            self._threads.popitem()[1].join(max(0.0, deadline - time.monotonic()))
        closing = [
            threading.Thread(target=_dismiss, args=[seat], daemon=True)
            for seat in self._seats
            if seat.source
        ]
        for thread in closing:
            thread.start()
        for thread in closing:
            thread.join(max(0.0, deadline + _CLOSING_SECONDS - time.monotonic()))

    def _launch(self, seat: _Seat) -> None:
        thread = self._threads[seat.index] = threading.Thread(
            target=self._work, args=[seat], name=f"session {seat.index}", daemon=True
        )
        thread.start()

    def _work(self, seat: _Seat) -> None:
        while self._seats[seat.index] is seat and not self._hub.closed.is_set():
            for _ in self._play(seat):
                pass
            if seat.failures:
                first, longest = _RETRY_SECONDS
                self._hub.closed.wait(min(first * 2 ** min(seat.failures - 1, 10), longest))
        _dismiss(seat)


class VirtualSessions(Sessions):
    """Clocked environments, played in the learner's thread in the order of their ticks."""

    def start(self) -> None:
        super().start()
        self._due = [(0.0, seat.index, self._forever(seat)) for seat in self._seats]

    def advance(self) -> None:
        hub, due = self._hub, self._due
        assert isinstance(hub.clock, VirtualClock)
        hub.stop_holding_episodes()
        for _ in range(max(hub.sessions, 64)):
            hub.clock.moment, index, session = due[0]
            heapq.heapreplace(due, (next(session), index, session))
            if hub.has_segments:
                break
        super().advance()

    def _forever(self, seat: _Seat) -> Iterator[float]:
        while True:
            yield from self._play(seat)
            if seat.failures:
                yield self._hub.clock.now() + (self._hub.rules.tick or 0)


def _dismiss(seat: _Seat) -> None:
    with seat.lock:
        source, seat.source = seat.source, None
    if source:
        with contextlib.suppress(Exception):  # It may be broken.
            source.close()
