"""A fresh Python on this machine, reached through two pipes. It opens no port."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import psutil

from parl_agents.processes.link import ChildLostError, ChildRaisedError, Link
from parl_agents.processes.serve import end_descendants, read_message, write_message

__all__ = ["Child", "ChildLostError", "ChildRaisedError"]

_ENTRY = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from parl_agents.processes.serve import main; main(sys.argv[2])"
)


class Child(Link):
    """`handler` is a class, as `module:Class`. `env` adds to the environment's variables."""

    def __init__(self, handler: str, env: Mapping[str, str] | None = None) -> None:
        self.process = psutil.Popen(
            [sys.executable, "-u", "-c", _ENTRY, json.dumps(list(map(str, sys.path))), handler],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
        self._guard = None if sys.platform == "win32" else _guard(self.process.pid)
        super().__init__()

    def close(self, patience: float = 5.0) -> None:
        self.hang_up()
        with contextlib.suppress(psutil.Error):
            try:
                self.process.wait(patience)
            except psutil.TimeoutExpired:
                end_descendants(self.process)
                self.process.kill()
                self.process.wait(5)
        if sys.platform != "win32" and self._guard:
            with self._guard:
                self._guard.kill()
            self._guard = None
            with contextlib.suppress(OSError):  # What a killed child had started, such as a game.
                os.killpg(self.process.pid, 9)

    def _exchange(self, request: bytes) -> bytes:
        with contextlib.suppress(OSError):
            write_message(self.process.stdin, request)
            if answer := read_message(self.process.stdout):
                return answer
        try:
            raise ChildLostError(f"ended with the status {int(self.process.wait(2) or 0)}")
        except psutil.Error:
            raise ChildLostError("closed its pipe") from None

    def _finish(self) -> None:
        for pipe in (self.process.stdin, self.process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()


def _guard(group: int) -> subprocess.Popen:
    """Ends the child's group if this process dies. The child's own watch is a Python thread, which
    native code can keep from running.
    """
    script = f"read _; sleep 4; kill -9 -{group}"
    silent: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(
        script, shell=True, stdin=subprocess.PIPE, start_new_session=True, **silent
    )
