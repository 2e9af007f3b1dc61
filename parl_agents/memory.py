"""Refuses what cannot fit in memory before it is allocated."""

import contextlib
from pathlib import Path

import psutil

from parl_agents.errors import UserError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_bytes() -> int:
    limits = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:  # In a container, psutil sees the whole host.
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_bytes()))
    return min(limits)


def require_memory(needed_bytes: float, what: str, fix: str) -> None:
    available = available_bytes()
    if needed_bytes > available:
        raise UserError(
            f"{what} needs {needed_bytes / 1e9:,.1f} GB of memory, but only "
            f"{available / 1e9:,.1f} GB is available. {fix}"
        )
