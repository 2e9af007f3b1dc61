"""A linear layer, with a ReLU or without, over many rows on a CPU."""

from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from parl_agents.models.host import as_array, as_gradients
from parl_agents.models.kernels import add_bias, through_relu


class Dense(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor, relu: bool) -> Tensor:
        x, weight, bias = map(as_array, tensors)
        y = np.dot(x.reshape(-1, len(weight)), weight)
        add_bias(y, bias, relu)
        ctx.kept, ctx.frozen = (x, weight, y, relu), [tensor.stop_gradient for tensor in tensors]
        return paddle.from_dlpack(y.reshape(*x.shape[:-1], -1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y, relu = ctx.kept
        of_y = as_array(gradient).reshape(y.shape)
        of_y = through_relu(of_y, y) if relu else of_y
        of_x = None if ctx.frozen[0] else np.dot(of_y, weight.T).reshape(x.shape)
        of_weight = np.dot(x.reshape(-1, len(weight)).T, of_y)
        of_bias = np.dot(np.ones(len(y), np.float32), of_y)
        return as_gradients([of_x, of_weight, of_bias], ctx.frozen)
