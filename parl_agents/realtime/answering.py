"""Gets a question answered by its deadline or not at all, whatever else the process is doing."""

import concurrent.futures
import contextlib
import ctypes
import gc
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator

from parl_agents.realtime.clock import Clock
from parl_agents.realtime.steps import Answer, Question

_PAUSE_SECONDS, _MOST_PAUSES = 2e-4, 50
_SWITCH_SECONDS = 1e-3 if sys.platform == "win32" else 1e-4  # Windows waits whole milliseconds.
_FEW_THREADS, _SWITCH_SECONDS_A_THREAD = 16, 1e-5


class Answering:
    """Until `start`, questions wait in `questions` for whoever takes them."""

    def __init__(self, clock: Clock, has_deadlines: bool) -> None:
        self.questions: queue.SimpleQueue[Question | None] = queue.SimpleQueue()
        self._clock, self._is_timed = clock, clock.is_real and has_deadlines
        self._decide: Callable[[Question], Answer] | None = None

    def start(self, decide: Callable[[Question], Answer]) -> None:
        self._decide = decide
        threading.Thread(target=self._answer_questions, args=[decide], daemon=True).start()

    def stop(self) -> None:
        self.questions.put(None)

    def ask(self, question: Question, deadline: float, over: threading.Event) -> Answer | None:
        """None if there is no answer by the deadline. The policy thinks in a thread of its own, so
        that it cannot hold an episode past that.
        """
        if self._decide and not self._is_timed:
            return self._decide(question)
        if (left := deadline - self._clock.now()) <= 0:
            return None
        future = question.future = concurrent.futures.Future()
        if over.is_set():
            return None
        self.questions.put(question)
        try:
            return future.result(left if self._is_timed else None)
        except (concurrent.futures.TimeoutError, concurrent.futures.CancelledError):
            future.cancel()
            return None

    def give_way(self) -> None:
        """Between two updates, let the sessions that are due go first.

        NumPy lets go of Python's lock often, but for too short a time for another thread to get it.
        """
        for _ in range(_MOST_PAUSES if self._clock.is_real else 0):
            time.sleep(_PAUSE_SECONDS)
            if self.questions.empty():
                return

    def _answer_questions(self, decide: Callable[[Question], Answer]) -> None:
        for question in iter(self.questions.get, None):
            assert question.future
            with contextlib.suppress(concurrent.futures.InvalidStateError):  # It came too late.
                try:
                    if not question.future.done():
                        question.future.set_result(decide(question))
                except Exception as error:
                    question.future.set_exception(error)


@contextlib.contextmanager
def prompt_threads(count: int = 0) -> Iterator[None]:
    """By default a busy thread keeps Python to itself for 5 ms at a time, and a full collection of
    garbage goes over all of Paddle's objects.

    Each thread that waits for its turn wakes once an interval. So with a large `count` of them, a
    short interval would leave the processor no time for anything else.
    """
    before = sys.getswitchinterval()
    sys.setswitchinterval(
        max(_SWITCH_SECONDS, min(count - _FEW_THREADS, 1000) * _SWITCH_SECONDS_A_THREAD)
    )
    gc.freeze()
    if sys.platform == "win32":  # Or else a wait ends only at the next multiple of 15.6 ms.
        ctypes.windll.winmm.timeBeginPeriod(1)
    try:
        yield
    finally:
        if sys.platform == "win32":
            ctypes.windll.winmm.timeEndPeriod(1)
        gc.unfreeze()
        sys.setswitchinterval(before)
