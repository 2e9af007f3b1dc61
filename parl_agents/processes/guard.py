"""Ends a process, and all that it has started, when its owner says so or dies.

One small process does that for all of an owner's wards. No thread in a ward could: native code can
keep it from running, and a game has none of ours.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from typing import ClassVar

import psutil

from parl_agents.processes.entry import python_calling

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 4.0  # For the wards of a dead owner to end in good order.

_Family = set[psutil.Process]


class Ward:
    """A child of this process, from now until `end`."""

    _lock = threading.Lock()
    _all: ClassVar[set["Ward"]] = set()
    _guard: ClassVar[subprocess.Popen]

    def __init__(self, pid: int) -> None:
        self._pid = pid
        with self._lock:
            if not self._all:
                Ward._guard = subprocess.Popen(
                    python_calling(f"{__name__}:main", str(os.getpid())),
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            self._all.add(self)
            self._tell("watch")

    def end(self) -> None:
        with self._lock:
            if self in self._all:
                self._all.remove(self)
                self._tell("end")
                if not self._all:
                    self._guard.communicate()

    def _tell(self, order: str) -> None:
        assert self._guard.stdin
        with contextlib.suppress(OSError):
            self._guard.stdin.write(f"{order} {self._pid}\n".encode())


def kill_family(*members: psutil.Process) -> None:
    """Kill them and their descendants, but for this process."""
    family = set(members)
    for member in members:
        with contextlib.suppress(psutil.Error):
            family.update(member.children(recursive=True))
    for member in family - {psutil.Process()}:
        if member.is_running() or not psutil.pid_exists(member.pid):  # Not one that took its id.
            _kill_group(member.pid)
        with contextlib.suppress(psutil.Error):
            member.kill()


def main(owner: str) -> None:
    """The guard's process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    orders: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin:
            orders.put(line)
        orders.put("")

    threading.Thread(target=listen, daemon=True).start()
    families: dict[int, _Family] = {}
    order = orders.get()
    while order:
        verb, pid = order.split()
        if verb == "watch":
            families[int(pid)] = set()
            with contextlib.suppress(psutil.Error):
                families[int(pid)].add(psutil.Process(int(pid)))
        else:
            _end(int(pid), families.pop(int(pid), set()))
        order = _next_order(orders, int(owner), families) if families else ""
    time.sleep(_GRACE_SECONDS if families else 0)
    for ward, family in families.items():
        _end(ward, family)
    os._exit(0)  # The listener may hold the lock of stdin.


def _next_order(orders: queue.SimpleQueue[str], owner: int, families: dict[int, _Family]) -> str:
    """Meanwhile, notes who has started whom. Once a parent is dead, that cannot be found out."""
    while True:
        with contextlib.suppress(queue.Empty):
            return orders.get(timeout=_POLL_SECONDS)
        if not psutil.pid_exists(owner):  # A fork of it may still hold the pipe open.
            return ""
        with contextlib.suppress(psutil.Error):
            _add_newcomers(psutil.Process(owner).children(recursive=True), families)


def _add_newcomers(descendants: list[psutil.Process], families: dict[int, _Family]) -> None:
    """Parents come before their children in `descendants`."""
    for family in families.values():
        family -= {member for member in family.difference(descendants) if not member.is_running()}
    homes = {member: family for family in families.values() for member in family}
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            if process not in homes and (parent := process.parent()) and parent in homes:
                homes[process] = homes[parent]
                homes[process].add(process)


def _end(ward: int, family: _Family) -> None:
    if not psutil.pid_exists(ward):
        _kill_group(ward)
    kill_family(*family)


def _kill_group(leader: int) -> None:
    """A group also holds what was orphaned too soon to be noted, as by `simulator &` in a shell."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)
