"""A GRU over packed sequences, for learning from whole episodes.

Packed rows are in time order: `widths[t]` rows for time t, and the widths never grow. Paddle's own
GRU needs padding, and on a CPU it takes two to three times as long as its matrix products. So a
CPU runs the same formulas in Numba.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn

from parl_agents.models.host import as_array, as_gradients, in_halves, is_on_host
from parl_agents.models.kernels import run_gru, run_gru_backward


def packed_gru(gru: nn.GRU, x: Tensor, widths: Sequence[int]) -> Tensor:
    """The state after each row, from zeros: [rows, I] -> [rows, H]. `gru` is time-major."""
    if not is_on_host(x):
        return padded_gru(gru, x, widths)
    cell = gru[0].cell
    weights = (cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh)
    learns = paddle.is_grad_enabled() and not all(t.stop_gradient for t in (x, *weights))
    return _PackedGRU.apply(x, *weights, widths=widths, learns=learns)


def padded_gru(gru: nn.GRU, x: Tensor, widths: Sequence[int]) -> Tensor:
    """The same through Paddle's operator. The padding repeats a row, and is never read back."""
    is_real = np.arange(widths[0]) < np.array(widths)[:, None]  # [T, B]
    rows = paddle.to_tensor(is_real.cumsum() - 1, place=x.place)
    states, _ = gru(paddle.gather(x, rows).reshape([*is_real.shape, -1]))
    real = paddle.to_tensor(np.flatnonzero(is_real), place=x.place)
    return paddle.gather(states.flatten(0, 1), real)


class _PackedGRU(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor, widths: Sequence[int], learns: bool) -> Tensor:
        x, *weights = map(as_array, tensors)
        size, counts = weights[1].shape[1], np.array(widths)
        states = np.empty((len(x), size), np.float32)
        gates = np.empty((len(x) * learns, 4 * size), np.float32)
        # The longer sequences come first, so the half with as many rows has fewer of them.
        lengths = (np.arange(widths[0])[:, None] < counts).sum(axis=1)
        middle = int(np.searchsorted(lengths.cumsum(), len(x) / 2))
        ctx.halves = ((0, middle, widths[0]), len(x) * weights[1].size)
        in_halves(functools.partial(run_gru, counts, x, *weights, gates, states), *ctx.halves)
        ctx.kept = (counts, x, *weights[:2], gates, states)
        ctx.frozen = [tensor.stop_gradient for tensor in tensors]
        return paddle.from_dlpack(states)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_x = np.empty_like(ctx.kept[1])
        work = functools.partial(run_gru_backward, *ctx.kept, as_array(gradient), of_x)
        return as_gradients(of_x, in_halves(work, *ctx.halves), ctx.frozen)
