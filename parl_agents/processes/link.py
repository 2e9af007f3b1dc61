"""A handler in another process, whatever carries the bytes."""

import abc
import concurrent.futures
import pickle
import queue
import threading
from concurrent.futures import Future
from typing import Any

from parl_agents.errors import UserError


class ChildLostError(Exception):
    """The process died, hangs or cannot be reached."""


class NoRoomError(ChildLostError):
    """There is no free CPU for the process now. There may be later."""


class ChildRaisedError(Exception):
    """The handler raised. The message is its traceback."""

    def __init__(self, traceback: str, user_error: UserError | None) -> None:
        super().__init__(traceback)
        self.user_error = user_error


class Link(abc.ABC):
    """Calls are answered in order. A thread waits for each, so no caller has to wait for ever."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[bytes, Future] | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, message: Any) -> Future:
        """The message is copied at once, so its arrays may change afterwards."""
        future: Future = Future()
        self._calls.put((pickle.dumps(message, pickle.HIGHEST_PROTOCOL), future))
        return future

    def call(self, message: Any, timeout: float) -> Any:
        try:
            return self.submit(message).result(timeout)
        except concurrent.futures.TimeoutError:
            raise ChildLostError(f"gave no answer for {timeout:g} s") from None

    def hang_up(self) -> None:
        """Ask the process to end, without waiting."""
        self._calls.put(None)

    def reply(self, question: Any) -> Any:
        """To what the handler asks with `serve.ask_parent`."""
        raise NotImplementedError

    @abc.abstractmethod
    def close(self, patience: float = 5.0) -> None:
        """End the process, by force once `patience` seconds have passed."""

    @abc.abstractmethod
    def _exchange(self, request: bytes) -> bytes:
        """What `serve.Server.answer` returns in the other process, or a ChildLostError."""

    def _finish(self) -> None:  # noqa: B027 (a transport may have nothing to do)
        """In the link's own thread, after the last exchange."""

    def _work(self) -> None:
        for request, future in iter(self._calls.get, None):
            try:
                succeeded, answer = pickle.loads(self._exchange(request))
                while succeeded is None:
                    reply = pickle.dumps(self.reply(answer))
                    succeeded, answer = pickle.loads(self._exchange(reply))
                if not succeeded:
                    raise ChildRaisedError(*answer)
                future.set_result(answer)
            except Exception as error:
                future.set_exception(error)
        self._finish()
