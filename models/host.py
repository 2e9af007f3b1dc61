"""NumPy's turn at a tensor's memory, for the few layers that Paddle runs slowly on a CPU."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import paddle
from paddle import Tensor

SHARES_MEMORY = tuple(map(int, paddle.__version__.split(".")[:2])) >= (3, 3)
_SHARED_FROM_PRODUCTS = 10**7  # Multiplications. Below this, waking a thread gains nothing.
_ONE_PASS = contextvars.ContextVar("one_backward_pass", default=False)

Result = TypeVar("Result")


@contextlib.contextmanager
def one_backward_pass(promised: bool = True) -> Iterator[None]:
    """Promises that gradients are taken once, for all weights. Paddle crashes on a second pass
    through a PyLayer, and refuses a partial one.
    """
    token = _ONE_PASS.set(promised)
    try:
        yield
    finally:
        _ONE_PASS.reset(token)


def is_on_host(x: Tensor) -> bool:
    """Whether a PyLayer may work on it in place. Never so while a function is being traced."""
    if not (SHARES_MEMORY and paddle.in_dynamic_mode()):
        return False
    is_safe = not paddle.is_grad_enabled() or _ONE_PASS.get()
    return is_safe and x.place.is_cpu_place() and x.dtype == paddle.float32


def as_array(x: Tensor) -> np.ndarray:
    return np.ascontiguousarray(np.from_dlpack(x.detach()))


def as_gradients(
    of_input: np.ndarray, halves: list[tuple[np.ndarray, ...]], frozen: list[bool]
) -> tuple[Tensor | None, ...]:
    """What a PyLayer's `backward` returns, with the weights' gradients summed over `halves`."""
    arrays = [of_input, *map(sum, zip(*halves, strict=True))]
    return tuple(None if frozen[i] else paddle.from_dlpack(one) for i, one in enumerate(arrays))


def in_halves(
    work: Callable[[int, int], Result], cuts: Sequence[int], products: int
) -> list[Result]:
    """`work(first, stop)` for the parts before and after the middle one of three `cuts`.

    Large jobs run in two threads. Unlike BLAS's own, these sleep while they wait, so that runs
    side by side do not stall each other. The cut follows from the sizes alone, so the result is
    the same on any number of cores.
    """
    first, middle, stop = cuts
    if products < _SHARED_FROM_PRODUCTS:
        return [work(first, stop)]
    other = _helper(os.getpid()).submit(work, middle, stop)
    return [work(first, middle), other.result()]


@functools.cache
def _helper(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork copies no threads."""
    return ThreadPoolExecutor(1)
