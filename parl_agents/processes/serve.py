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
from typing import BinaryIO

import psutil

from parl_agents.errors import UserError

_GRACE_SECONDS = 3.0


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


def end_descendants(process: psutil.Process) -> None:
    with contextlib.suppress(psutil.Error):
        for descendant in process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                descendant.kill()


def main(handler: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    # The pipes move aside, so that what the user's code prints or reads cannot touch them.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes however the parent ends, also while the handler hangs."""
        while request := read_message(requests):
            waiting.put(request)
        waiting.put(b"")
        time.sleep(_GRACE_SECONDS)
        _leave()

    threading.Thread(target=listen, daemon=True).start()
    server = Server(handler)
    with contextlib.suppress(OSError):
        for request in iter(waiting.get, b""):
            write_message(answers, server.answer(request))
    try:
        server.close()
    finally:
        _leave()


def _leave() -> None:
    end_descendants(psutil.Process())
    os._exit(0)
