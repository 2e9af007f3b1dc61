"""The key-value store through which the ranks find each other.

Paddle's own server listens on every interface, whatever address it is given. This one answers
Paddle's client, and listens on loopback only.
"""

import contextlib
import enum
import socketserver
import struct
import threading
from collections.abc import Iterator

LOOPBACK = "127.0.0.1"
_ENUM, _SIZE, _COUNT = struct.Struct("i"), struct.Struct("N"), struct.Struct("q")
_STOP_WAIT, _READY, _NOT_READY = 1, 2, 3


class _Command(enum.IntEnum):
    """As in Paddle's tcp_store.h."""

    ADD = 0
    GET = 1
    CHECK = 2
    SET = 3
    WAIT = 4


class _Store(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), _Connection)
        self.values: dict[bytes, bytes] = {}
        self.changed = threading.Condition()
        self.is_open = True

    def answer(self, command: _Command, key: bytes, argument: bytes) -> bytes:
        with self.changed:
            self.changed.notify_all()  # Those who wait look again once the lock is free.
            if command == _Command.SET:
                self.values[key] = argument
                return b""
            if command == _Command.ADD:
                total = int(self.values.get(key, 0)) + _COUNT.unpack(argument)[0]
                self.values[key] = b"%d" % total
                return _COUNT.pack(total)
            if command == _Command.GET:
                return _SIZE.pack(len(self.values[key])) + self.values[key]
            if command == _Command.CHECK:
                return _ENUM.pack(_READY if key in self.values else _NOT_READY)
            self.changed.wait_for(lambda: key in self.values or not self.is_open)
            return _ENUM.pack(_STOP_WAIT)


class _Connection(socketserver.StreamRequestHandler):
    server: _Store

    def handle(self) -> None:
        with contextlib.suppress(OSError, KeyError, ValueError, struct.error):
            while True:
                command, key = _Command(self._number(_ENUM)), self._sized()
                argument = self._sized() if command == _Command.SET else b""
                if command == _Command.ADD:
                    argument = self.rfile.read(_COUNT.size)
                self.wfile.write(self.server.answer(command, key, argument))

    def _number(self, form: struct.Struct) -> int:
        return int(form.unpack(self.rfile.read(form.size))[0])

    def _sized(self) -> bytes:
        return self.rfile.read(self._number(_SIZE))


@contextlib.contextmanager
def open_store() -> Iterator[int]:
    """Serves on a free port, which it yields."""
    with _Store() as store:
        threading.Thread(target=store.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield store.server_address[1]
        finally:
            store.shutdown()
            with store.changed:
                store.is_open = False
                store.changed.notify_all()
