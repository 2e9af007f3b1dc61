"""Compiled loops of the layers that a CPU runs outside Paddle. `of_x` is the gradient of x."""

import numba
import numpy as np
import scipy.linalg  # noqa: F401 (Numba multiplies matrices with its BLAS)

# No "nnan" or "ninf": a run that diverges must still show its NaN.
_kernel = numba.njit(cache=True, nogil=True, fastmath={"contract", "arcp"}, error_model="numpy")


def _lambert(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """tanh(x) / x = 1 / (1 + x² / (3 + x² / (5 + ...))) as two polynomials in x², highest first."""
    top, bottom = np.poly1d(1.0), np.poly1d(2.0 * depth - 1)
    for odd in range(2 * depth - 3, 0, -2):
        top, bottom = bottom, odd * bottom + np.poly1d([1.0, 0.0]) * top
    return tuple(tuple((p.coeffs / bottom(0)).astype(np.float32)) for p in (top, bottom))


_TOP, _BOTTOM = _lambert(12)
_ZERO, _HALF, _ONE, _FLAT_FROM = np.float32(0), np.float32(0.5), np.float32(1), np.float32(9)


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
def run_gru(
    widths: np.ndarray,
    x: np.ndarray,  # [rows, I]
    input_weight: np.ndarray,  # [3H, I]
    state_weight: np.ndarray,
    input_bias: np.ndarray,
    state_bias: np.ndarray,
    gates: np.ndarray,  # Out, [rows, 4H], or empty if no gradient will be asked for.
    states: np.ndarray,  # Out, [rows, H]
    first: int,
    stop: int,
) -> None:
    """Over the sequences from `first` to `stop`."""
    count, size = stop - first, states.shape[1]
    to_input, to_state = input_weight.T.copy(), state_weight.T.copy()
    sums = np.empty((2, count, 3 * size), np.float32)
    unkept = np.empty((count, 4 * size), np.float32)
    before, start = np.zeros((count, size), np.float32), first
    for width in widths:
        count = min(width, stop) - first
        if count <= 0:
            break
        rows, before = slice(start, start + count), before[:count]
        from_input = np.dot(x[rows], to_input, sums[0][:count])
        from_state = np.dot(before, to_state, sums[1][:count])
        kept = gates[rows] if len(gates) else unkept
        _advance(from_input, from_state, input_bias, state_bias, before, kept, states[rows])
        before, start = states[rows], start + width


@_kernel
def run_gru_backward(
    widths: np.ndarray,
    x: np.ndarray,
    input_weight: np.ndarray,
    state_weight: np.ndarray,
    gates: np.ndarray,
    states: np.ndarray,
    of_states: np.ndarray,
    of_x: np.ndarray,  # Out
    first: int,
    stop: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Returns the gradients of the two weights and the two biases."""
    count, size = stop - first, states.shape[1]
    of_input_weight, of_state_weight = np.zeros_like(input_weight), np.zeros_like(state_weight)
    of_biases = np.zeros((2, 3 * size), np.float32)
    of_sums = np.empty((2, count, 3 * size), np.float32)
    zeros = np.zeros((count, size), np.float32)
    direct, through_gates = zeros.copy(), zeros.copy()  # What later times pass back to a state.
    start = len(x) + first
    for time in range(len(widths) - 1, -1, -1):
        start, count = start - widths[time], min(widths[time], stop) - first
        if count <= 0:
            continue
        rows = slice(start, start + count)
        before = (states[start - widths[time - 1] :] if time else zeros)[:count]
        _retreat(of_states[rows], direct, through_gates, gates[rows], before, of_sums, of_biases)
        of_input, of_state = of_sums[0][:count], of_sums[1][:count]
        np.dot(of_state, state_weight, through_gates[:count])
        np.dot(of_input, input_weight, of_x[rows])
        _add(of_input_weight, np.dot(of_input.T, x[rows]))
        _add(of_state_weight, np.dot(of_state.T, before))
    return of_input_weight, of_state_weight, of_biases[0], of_biases[1]


@_kernel
def _add(total: np.ndarray, part: np.ndarray) -> None:
    for row in range(len(total)):
        for i in range(total.shape[1]):
            total[row, i] += part[row, i]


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


@_kernel
def add_bias(y: np.ndarray, bias: np.ndarray, relu: bool) -> None:  # [B, X], in place
    lowest = _ZERO if relu else np.float32(-np.inf)
    for row in range(len(y)):
        for i in range(len(bias)):
            value = y[row, i] + bias[i]
            y[row, i] = lowest if value < lowest else value  # noqa: FURB136


@_kernel
def through_relu(of_y: np.ndarray, y: np.ndarray) -> np.ndarray:  # [B, X] each
    of_sum = np.empty_like(y)
    for row in range(len(y)):
        for i in range(y.shape[1]):
            passed = of_y[row, i]
            of_sum[row, i] = passed if y[row, i] > 0 else _ZERO
    return of_sum
