"""NumPy's turn at a tensor's memory, for the few layers that Paddle runs slowly on a CPU."""

import numpy as np
import paddle
from paddle import Tensor

SHARES_MEMORY = tuple(map(int, paddle.__version__.split(".")[:2])) >= (3, 3)


def is_on_host(x: Tensor) -> bool:
    """Whether NumPy can work on it in place. Never so while a function is being traced."""
    is_eager = SHARES_MEMORY and paddle.in_dynamic_mode()
    return is_eager and x.place.is_cpu_place() and x.dtype == paddle.float32


def as_array(x: Tensor) -> np.ndarray:
    return np.ascontiguousarray(np.from_dlpack(x.detach()))


def as_gradients(arrays: list[np.ndarray | None], frozen: list[bool]) -> tuple[Tensor | None, ...]:
    return tuple(None if frozen[i] else paddle.from_dlpack(one) for i, one in enumerate(arrays))
