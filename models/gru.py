"""A GRU over packed sequences, for learning from whole episodes.

Packed rows are in time order: `widths[t]` rows for time t, and the widths never grow. Paddle's own
GRU needs padding, and on a CPU it takes two to three times as long as its matrix products. So a
CPU runs the products in NumPy, and all that lies between them in one Numba pass.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import paddle
from paddle import Tensor, nn

# No "nnan" or "ninf": a run that diverges must still show its NaN.
_kernel = numba.njit(cache=True, fastmath={"contract", "arcp"}, error_model="numpy")


def packed_gru(gru: nn.GRU, x: Tensor, widths: Sequence[int]) -> Tensor:
    """The state after each row, from zeros: [rows, I] -> [rows, H]. `gru` is time-major."""
    if not x.place.is_cpu_place():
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
        x, input_weight, state_weight, input_bias, state_bias = (t.numpy() for t in tensors)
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
            _advance(from_input, from_state, input_bias, state_bias, before, kept, states[rows])
            times.append((rows, before))
            before = states[rows]
        ctx.kept = (x, input_weight, state_weight, gates, times)
        ctx.frozen = [tensor.stop_gradient for tensor in tensors]
        return paddle.to_tensor(states, place=tensors[0].place)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, input_weight, state_weight, gates, times = ctx.kept
        of_states, of_x = gradient.numpy(), np.empty_like(x)
        of_weights = [np.zeros_like(input_weight), np.zeros_like(state_weight)]
        of_biases = np.zeros((2, len(state_weight)), np.float32)
        direct, through_gates = np.zeros((2, *times[0][1].shape), np.float32)  # From later times.
        of_sums = np.empty((2, len(direct), len(state_weight)), np.float32)
        for rows, before in reversed(times):
            of_input, of_state = of_sums[0, : len(before)], of_sums[1, : len(before)]
            _retreat(
                of_states[rows], direct, through_gates, gates[rows], before, of_sums, of_biases
            )
            np.dot(of_state, state_weight, through_gates[: len(before)])
            np.dot(of_input, input_weight, of_x[rows])
            of_weights[0] += np.dot(of_input.T, x[rows])
            of_weights[1] += np.dot(of_state.T, before)
        return tuple(
            None if frozen else paddle.to_tensor(array, place=gradient.place)
            for array, frozen in zip((of_x, *of_weights, *of_biases), ctx.frozen, strict=True)
        )


def _lambert(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """tanh(x) / x = 1 / (1 + x² / (3 + x² / (5 + ...))) as two polynomials in x², highest first."""
    top, bottom = np.poly1d(1.0), np.poly1d(2.0 * depth - 1)
    for odd in range(2 * depth - 3, 0, -2):
        top, bottom = bottom, odd * bottom + np.poly1d([1.0, 0.0]) * top
    return tuple(tuple((p.coeffs / bottom(0)).astype(np.float32)) for p in (top, bottom))


_TOP, _BOTTOM = _lambert(12)
_HALF, _ONE, _FLAT_FROM = np.float32(0.5), np.float32(1), np.float32(9)


@numba.njit(inline="always")
def _tanh(x: np.float32) -> np.float32:
    """Right to float32's rounding. The compiler can vectorise this, and not the C library's."""
    x = _FLAT_FROM if x > _FLAT_FROM else x  # noqa: FURB136 (min would drop a NaN)
    x = -_FLAT_FROM if x < -_FLAT_FROM else x  # noqa: FURB136
    s, t, b = x * x, _TOP, _BOTTOM
    top = ((((t[0] * s + t[1]) * s + t[2]) * s + t[3]) * s + t[4]) * s + t[5]
    bottom = (((((b[0] * s + b[1]) * s + b[2]) * s + b[3]) * s + b[4]) * s + b[5]) * s + b[6]
    return x * top / bottom


@_kernel
def _advance(
    from_input: np.ndarray,  # [B, 3H], in the order reset, update, candidate
    from_state: np.ndarray,
    input_bias: np.ndarray,
    state_bias: np.ndarray,
    before: np.ndarray,  # [B, H]
    gates: np.ndarray,  # Out, [B, 4H]: the three gates, and the state's part in the candidate.
    after: np.ndarray,  # Out
) -> None:
    size = before.shape[1]
    for row in range(len(before)):
        a, b, gate, old, new = from_input[row], from_state[row], gates[row], before[row], after[row]
        for i in range(2 * size):
            gate[i] = _HALF + _HALF * _tanh(_HALF * (a[i] + input_bias[i] + b[i] + state_bias[i]))
        update, candidate, recalled = gate[size:], gate[2 * size :], gate[3 * size :]
        a, b = a[2 * size :], b[2 * size :]
        a_bias, b_bias = input_bias[2 * size :], state_bias[2 * size :]
        for i in range(size):
            recalled[i] = b[i] + b_bias[i]
        for i in range(size):
            candidate[i] = _tanh(a[i] + a_bias[i] + gate[i] * recalled[i])
        for i in range(size):
            new[i] = candidate[i] + update[i] * (old[i] - candidate[i])


@_kernel
def _retreat(
    of_after: np.ndarray,  # [B, H]
    direct: np.ndarray,  # In, the gradient that skips the next time's gates. Out, this time's.
    through_gates: np.ndarray,
    gates: np.ndarray,
    before: np.ndarray,
    of_sums: np.ndarray,  # Out, [2, B, 3H]: the gradients of from_input and from_state.
    of_biases: np.ndarray,  # Added to, [2, 3H].
) -> None:
    size = before.shape[1]
    for row in range(len(before)):
        reset, total, old = gates[row], direct[row], before[row]
        update, candidate, recalled = reset[size:], reset[2 * size :], reset[3 * size :]
        a, b = of_sums[0, row], of_sums[1, row]
        of_update, of_candidate, of_recalled = a[size:], a[2 * size :], b[2 * size :]
        for i in range(size):
            total[i] += of_after[row, i] + through_gates[row, i]
        for i in range(size):
            of_candidate[i] = total[i] * (_ONE - update[i]) * (_ONE - candidate[i] * candidate[i])
        for i in range(size):
            of_update[i] = total[i] * (old[i] - candidate[i]) * update[i] * (_ONE - update[i])
        for i in range(size):
            of_recalled[i] = of_candidate[i] * reset[i]
        for i in range(size):
            a[i] = of_recalled[i] * recalled[i] * (_ONE - reset[i])
        for i in range(size):
            total[i] *= update[i]
        for i in range(2 * size):
            b[i] = a[i]
        for i in range(3 * size):
            of_biases[0, i] += a[i]
        for i in range(3 * size):
            of_biases[1, i] += b[i]
