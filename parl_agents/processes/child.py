"""A fresh Python on this machine, reached through two pipes. It opens no port."""

import contextlib
import os
import subprocess
from collections.abc import Mapping

import psutil

from parl_agents.processes.entry import python_calling
from parl_agents.processes.guard import Ward, kill_family
from parl_agents.processes.link import ChildLostError, ChildRaisedError, Link
from parl_agents.processes.serve import read_message, write_message

__all__ = ["Child", "ChildLostError", "ChildRaisedError"]


class Child(Link):
    """`handler` is a class, as `module:Class`. `env` adds to the environment's variables."""

    def __init__(self, handler: str, env: Mapping[str, str] | None = None) -> None:
        self.process = psutil.Popen(
            python_calling("parl_agents.processes.serve:main", handler),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )
        self._ward = Ward(self.process.pid)
        super().__init__()

    def close(self, patience: float = 5.0) -> None:
        self.hang_up()
        with contextlib.suppress(psutil.Error):
            try:
                self.process.wait(patience)
            except psutil.TimeoutExpired:
                kill_family(self.process)
                self.process.wait(5)
        self._ward.end()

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
