"""Pickles the tensors of a Model object. Paddle's own way turns parameters into plain tensors,
and fails on a recurrent layer's empty buffer. It is imported only once a tensor has been met.
"""

from typing import Any

import numpy as np
import paddle


def reduce_tensor(tensor: paddle.Tensor) -> tuple[Any, ...]:
    is_parameter = isinstance(tensor, paddle.base.framework.EagerParamBase)
    values = tensor.numpy() if tensor._is_initialized() else None
    rules = {k: v for k, v in vars(tensor).items() if k[0] != "_"} if is_parameter else None
    return _rebuild, (values, rules, tensor.stop_gradient)


def _rebuild(
    values: np.ndarray | None, rules: dict[str, Any] | None, stop_gradient: bool
) -> paddle.Tensor:
    if values is None:
        return paddle.nn.Layer().create_tensor(dtype="uint8")
    if rules is None:
        tensor = paddle.to_tensor(values)
    else:
        tensor = paddle.create_parameter(values.shape, values.dtype.name)
        tensor.set_value(values)
        vars(tensor).update(rules)
    tensor.stop_gradient = stop_gradient
    return tensor
