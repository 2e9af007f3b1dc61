"""What lies between a network's matrix products, each in one pass over its rows."""

import numba
import numpy as np

# No "nnan" or "ninf": a run that diverges must still show its NaN.
_kernel = numba.njit(cache=True, fastmath={"contract", "arcp"}, error_model="numpy")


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
def advance_gru(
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
def retreat_gru(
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
