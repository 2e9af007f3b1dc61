"""A GRU over packed sequences, for learning from whole episodes.

Packed rows are in time order: `widths[t]` rows for time t, and the widths never grow. Paddle's own
GRU needs padding, and on a CPU it takes two to three times as long as its matrix products. So a
CPU runs the products in NumPy, and all that lies between them in one Numba pass.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn

from parl_agents.models.host import as_array, as_gradients, is_on_host
from parl_agents.models.kernels import advance_gru, retreat_gru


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
        x, input_weight, state_weight, input_bias, state_bias = map(as_array, tensors)
        size = state_weight.shape[1]
        states = np.empty((len(x), size), np.float32)
        gates = np.empty((len(x) if learns else widths[0], 4 * size), np.float32)
        from_input, from_state = np.empty((2, widths[0], 3 * size), np.float32)
        to_input, to_state = input_weight.T.copy(), state_weight.T.copy()
        before = np.zeros((widths[0], size), np.float32)
        times = []
        for end, width in zip(itertools.accumulate(widths), widths, strict=True):
            rows, before = slice(end - width, end), before[:width]
            np.dot(x[rows], to_input, from_input[:width])
            np.dot(before, to_state, from_state[:width])
            kept = gates[rows] if learns else gates
            advance_gru(from_input, from_state, input_bias, state_bias, before, kept, states[rows])
            times.append((rows, before))
            before = states[rows]
        ctx.kept = (x, input_weight, state_weight, gates, times)
        ctx.frozen = [tensor.stop_gradient for tensor in tensors]
        return paddle.from_dlpack(states)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, input_weight, state_weight, gates, times = ctx.kept
        of_states, of_x = as_array(gradient), np.empty_like(x)
        of_weights = [np.zeros_like(input_weight), np.zeros_like(state_weight)]
        of_biases = np.zeros((2, len(state_weight)), np.float32)
        direct, through_gates = np.zeros((2, *times[0][1].shape), np.float32)  # From later times.
        of_sums = np.empty((2, len(direct), len(state_weight)), np.float32)
        for rows, before in reversed(times):
            of_input, of_state = of_sums[0, : len(before)], of_sums[1, : len(before)]
            retreat_gru(
                of_states[rows], direct, through_gates, gates[rows], before, of_sums, of_biases
            )
            np.dot(of_state, state_weight, through_gates[: len(before)])
            np.dot(of_input, input_weight, of_x[rows])
            of_weights[0] += np.dot(of_input.T, x[rows])
            of_weights[1] += np.dot(of_state.T, before)
        return as_gradients([of_x, *of_weights, *of_biases], ctx.frozen)
