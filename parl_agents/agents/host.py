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
    """BLAS's idle threads spin, which makes two runs on the same cores many times slower."""
    return _numpy_blas().limit(limits=1)


@functools.cache
def _numpy_blas() -> Any:
    import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which has to be loaded to be found)

    return threadpoolctl.ThreadpoolController().select(internal_api="openblas")
