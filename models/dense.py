"""A linear layer, with a ReLU or without, over many rows on a CPU."""

from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from parl_agents.models.host import as_array, as_gradients, in_halves
from parl_agents.models.kernels import add_bias, through_relu


class Dense(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor, relu: bool) -> Tensor:
        x, weight, bias = map(as_array, tensors)
        shape, x = x.shape, x.reshape(-1, len(weight))
        y = np.empty((len(x), len(bias)), np.float32)

        def work(first: int, stop: int) -> None:
            add_bias(np.dot(x[first:stop], weight, y[first:stop]), bias, relu)

        ctx.halves = ((0, len(x) // 2, len(x)), len(x) * weight.size)
        in_halves(work, *ctx.halves)
        ctx.kept = (shape, x, weight, y, relu)
        ctx.frozen = [tensor.stop_gradient for tensor in tensors]
        return paddle.from_dlpack(y.reshape(*shape[:-1], -1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        shape, x, weight, y, relu = ctx.kept
        of_y, of_x = as_array(gradient).reshape(y.shape), np.empty_like(x)

        def work(first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            rows = slice(first, stop)
            of_sum = through_relu(of_y[rows], y[rows]) if relu else of_y[rows]
            if not ctx.frozen[0]:
                np.dot(of_sum, weight.T, of_x[rows])
            return np.dot(x[rows].T, of_sum), np.dot(np.ones(len(of_sum), np.float32), of_sum)

        return as_gradients(of_x.reshape(shape), in_halves(work, *ctx.halves), ctx.frozen)
