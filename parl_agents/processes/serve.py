"""The entry of a child process. It never imports the user's script."""

import contextlib
import os
import pickle
import pkgutil
import queue
import signal
import threading
import time
import traceback
from typing import Any, BinaryIO

import psutil

from parl_agents.errors import UserError
from parl_agents.processes.guard import kill_family

_GRACE_SECONDS = 3.0

_received: queue.SimpleQueue[bytes] = queue.SimpleQueue()
_not_listening = threading.Lock()  # Held while the parent waits for no message from here.
_answers: BinaryIO


class Server:
    """`handler` names a class as `module:Class`. Its object is called with each message."""

    def __init__(self, handler: str) -> None:
        self.handler = pkgutil.resolve_name(handler)()

    def answer(self, request: bytes) -> bytes:
        try:
            return pickle.dumps(
                (True, self.handler(pickle.loads(request))), pickle.HIGHEST_PROTOCOL
            )
        except Exception as error:
            is_ours = (
                isinstance(error, UserError) and type(error).__module__ == UserError.__module__
            )
            return pickle.dumps((False, (traceback.format_exc(), error if is_ours else None)))

    def close(self) -> None:
        if hasattr(self.handler, "close"):
            self.handler.close()


def write_message(pipe: BinaryIO, message: bytes) -> None:
    pipe.write(len(message).to_bytes(8, "little"))
    pipe.write(message)
    pipe.flush()


def read_message(pipe: BinaryIO) -> bytes:
    """Empty once the other side has gone."""
    size = int.from_bytes(pipe.read(8), "little")
    message = pipe.read(size)
    return message if len(message) == size else b""


def ask_parent(question: Any) -> Any:
    """What the parent's `Link.reply` gives. Between two calls, it waits for the next."""
    with _not_listening:
        write_message(_answers, pickle.dumps((None, question)))
        return pickle.loads(_received.get())


def main(handler: str) -> None:
    global _answers
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    # The pipes move aside, so that what the user's code prints or reads cannot touch them.
    requests, _answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def listen() -> None:
        """The pipe closes however the parent ends, also while the handler hangs."""
        while request := read_message(requests):
            _received.put(request)
        _received.put(b"")
        time.sleep(_GRACE_SECONDS)
        _leave()

    threading.Thread(target=listen, daemon=True).start()
    _not_listening.acquire()
    server = Server(handler)
    with contextlib.suppress(OSError):
        for request in iter(_received.get, b""):
            _not_listening.release()
            answer = server.answer(request)
            _not_listening.acquire()
            write_message(_answers, answer)
    try:
        server.close()
    finally:
        _leave()


def _leave() -> None:
    kill_family(psutil.Process())
    os._exit(0)
