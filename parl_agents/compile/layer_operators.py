"""The operator table's rules for layers: products, embeddings, normalisation."""

import math

import numpy as np

from parl_agents.compile.graph import UntraceableError, Value
from parl_agents.compile.operators import Op, require, rule, sum_to


def _product(x: Value, y: Value, flip_x: bool, flip_y: bool) -> Value:
    if len(x.shape) == len(y.shape) == 2 and (flip_x or flip_y):
        return x.op("Gemm", y, transA=int(flip_x), transB=int(flip_y))

    def flipped(value: Value, flip: bool) -> Value:
        rank = len(value.shape)
        if not flip or rank < 2:
            return value
        return value.op("Transpose", perm=[*range(rank - 2), rank - 1, rank - 2])

    return flipped(x, flip_x).op("MatMul", flipped(y, flip_y))


@rule("matmul")
def _matmul(op: Op, x: Value, y: Value) -> Value:
    op.graph.products += math.prod(op.shape) * x.shape[-2 if op.transpose_x and x.shape[1:] else -1]
    return _product(x, y, op.transpose_x, op.transpose_y)


@rule("matmul_grad", "bmm_grad")
def _matmul_grad(op: Op, x: Value, y: Value, gradient: Value) -> list[Value]:
    require(min(len(x.shape), len(y.shape)) >= 2, "the gradient of a product with a vector")
    flip_x, flip_y = getattr(op, "transpose_x", False), getattr(op, "transpose_y", False)
    stacked = gradient.shape[:-2]
    op.graph.products += math.prod(gradient.shape) * x.shape[-2 if flip_x else -1] * 2

    def total(part: Value, like: Value) -> Value:
        return sum_to(part, stacked + like.shape[-2:], like.shape) if stacked else part

    dx = _product(y, gradient, flip_y, True) if flip_x else _product(gradient, y, False, not flip_y)
    if stacked and len(y.shape) == 2 and not flip_x and not flip_y:
        # A linear layer over [B, T, in]: one product, in place of B of them and a sum.
        rows, row_gradients = x.reshape([-1, y.shape[0]]), gradient.reshape([-1, y.shape[1]])
        return [dx, rows.op("Gemm", row_gradients, transA=1)]
    dy = _product(gradient, x, True, flip_x) if flip_y else _product(x, gradient, not flip_x, False)
    return [total(dx, x), total(dy, y)]


@rule("embedding")
def _embedding(op: Op, index: Value, table: Value) -> Value:
    require(op.padding_idx == -1, "an embedding with padding_idx")
    return table.op("Gather", index)


@rule("embedding_grad")
def _embedding_grad(op: Op, index: Value, table: Value, gradient: Value) -> Value:
    zeros = op.graph.constant(0, table.dtype).op("Expand", table.shape)
    return zeros.op(
        "ScatterND", index.cast(np.int64).op("Unsqueeze", [-1]), gradient, reduction="add"
    )


@rule("layer_norm")
def _layer_norm(op: Op, x: Value, gain: Value | None, bias: Value | None) -> list[Value]:
    axes = list(range(op.begin_norm_axis, len(x.shape)))
    rows, features = x.shape[: op.begin_norm_axis], x.shape[op.begin_norm_axis :]
    mean = x.op("ReduceMean", axes)
    centred = x - mean
    variance = (centred * centred).op("ReduceMean", axes)
    out = centred / (variance + op.epsilon).op("Sqrt")
    out = out if gain is None else out * gain.reshape(features)
    out = out if bias is None else out + bias.reshape(features)
    return [out, mean.reshape(rows), variance.reshape(rows)]


@rule("batch_norm_")
def _batch_norm(
    op: Op, x: Value, mean: Value, variance: Value, gain: Value | None, bias: Value | None
) -> list[Value]:
    if not (op.use_global_stats or (op.is_test and not op.trainable_statistics)):
        raise UntraceableError("updates batch norm statistics")
    require(op.data_format == "NCHW" and gain and bias, "this form of batch norm")
    out = x.op("BatchNormalization", gain, bias, mean, variance, epsilon=op.epsilon)
    return [out, mean, variance, mean, (variance + op.epsilon).op("Sqrt").op("Reciprocal")]


@rule("dropout")
def _dropout(op: Op, x: Value, _: Value | None, share: Value) -> list[Value]:
    if not op.is_test:
        raise UntraceableError("draws random numbers (dropout)")
    return [x if op.mode == "upscale_in_train" else x - x * share.cast(x.dtype)]
