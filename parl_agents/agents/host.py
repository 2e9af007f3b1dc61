"""Two settings of the host that learning from whole episodes depends on for its speed."""

import ctypes
import functools
import platform
from contextlib import AbstractContextManager
from typing import Any

import threadpoolctl

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


@functools.cache
def keep_freed_memory() -> None:
    """Otherwise glibc returns an update's arrays to the system, and the next pays for each page."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 512 << 20)


def one_blas_thread() -> AbstractContextManager[Any]:
    """One time's products are too small to share, and idle threads spin on other runs' cores."""
    return _numpy_blas().limit(limits=1)


@functools.cache
def _numpy_blas() -> Any:
    return threadpoolctl.ThreadpoolController().select(internal_api="openblas")
