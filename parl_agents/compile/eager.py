"""Moving batches between NumPy and eager Paddle."""

import numpy as np
import paddle

from parl_agents.algorithms.optimizers import Tensors
from parl_agents.models.host import SHARES_MEMORY
from parl_agents.spaces import Columns


def to_tensors(columns: Columns, place: paddle.CPUPlace | paddle.CUDAPlace) -> Tensors:
    if place.is_cpu_place():
        return {name: paddle.to_tensor(array, place=place) for name, array in columns.items()}
    return to_tensors_in_one_copy(columns, place)


def share_memory(columns: Columns, place: paddle.CPUPlace | paddle.CUDAPlace) -> Tensors:
    """`to_tensors`, without copies where that is possible."""
    if SHARES_MEMORY and place.is_cpu_place():
        return {k: paddle.from_dlpack(np.require(v, None, ["C", "W"])) for k, v in columns.items()}
    return to_tensors(columns, place)


def to_tensors_in_one_copy(columns: Columns, place: paddle.CUDAPlace) -> Tensors:
    """Each copy to a GPU waits for it, so the batch crosses as one float32 array.

    Images, which would be four times as large, and whole numbers that it cannot hold go apart.
    """
    packs = {name: array for name, array in columns.items() if _suits_float32(array)}
    tensors = {k: paddle.to_tensor(v, place=place) for k, v in columns.items() if k not in packs}
    if packs:
        packed = np.concatenate([array.ravel() for array in packs.values()], dtype=np.float32)
        parts = paddle.to_tensor(packed, place=place).split([a.size for a in packs.values()])
        for (name, array), part in zip(packs.items(), parts, strict=True):
            tensors[name] = part.reshape(array.shape).astype(array.dtype.name)
    return {name: tensors[name] for name in columns}


def _suits_float32(array: np.ndarray) -> bool:
    if array.dtype.kind == "i":
        return bool(np.abs(array).max(initial=0) <= 2**24)
    return array.dtype in (np.float32, bool)


def to_array(value: paddle.Tensor | np.ndarray | float) -> np.ndarray:
    return value.numpy() if hasattr(value, "numpy") else np.asarray(value)


def to_floats(values: list[paddle.Tensor | float]) -> list[float]:
    """Numbers and one-element tensors as floats, with one read from the device for all."""
    tensors = [value.reshape([1]) for value in values if isinstance(value, paddle.Tensor)]
    read = iter(paddle.concat(tensors).tolist() if tensors else ())
    return [next(read) if isinstance(value, paddle.Tensor) else float(value) for value in values]
