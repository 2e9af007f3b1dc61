"""The operator table's rules for layers: products, convolutions, pooling, normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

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


def _window(op: Op, kernel: Sequence[int]) -> dict[str, Any]:
    paddings = op.paddings
    if op.padding_algorithm == "SAME":
        is_even = op.strides == [1, 1] and all(width % 2 for width in kernel)
        require(is_even, "'same' padding that is uneven")
        paddings = [width // 2 for width in kernel]
    require(op.data_format == "NCHW" and len(paddings) == 2, "uneven padding or channels last")
    return {"strides": op.strides, "pads": [*paddings, *paddings]}


def _channels_last(x: Value) -> Value:
    return x.op("Transpose", perm=[0, 2, 3, 1])


def _patches(op: Op, x: Value, weight: Value, out_shape: tuple[int, ...]) -> Value | None:
    """Each window as a row, [B * rows * columns, kH * kW * C], where that pays.

    ONNX Runtime convolves image by image, which is slow for a batch of small, deep maps. One
    product over all their patches is up to five times faster.
    """
    (batch, channels, height, width), kernel = x.shape, weight.shape[2:]
    plain = op.groups == 1 and op.dilations == [1, 1] and not any(_window(op, kernel)["pads"])
    if not (plain and batch >= 8 and channels >= 16 and math.prod(out_shape[2:]) <= 128):
        return None
    cells = np.arange(height * width).reshape(height, width)
    windows = sliding_window_view(cells, kernel)[:: op.strides[0], :: op.strides[1]]
    pixels = _channels_last(x).reshape([batch, height * width, channels])
    rows = pixels.op("Gather", windows.ravel().tolist(), axis=1)
    return rows.reshape([-1, math.prod(weight.shape[1:])])


@rule("conv2d")
def _conv(op: Op, x: Value, weight: Value) -> Value:
    op.graph.products += math.prod(op.shape) * math.prod(weight.shape[1:])
    patches = None if op.graph.open_rows else _patches(op, x, weight, op.shape)
    if patches is None:
        window = _window(op, weight.shape[2:])
        return x.op("Conv", weight, dilations=op.dilations, group=op.groups, **window)
    batch, filters, *size = op.shape
    out = patches.op("Gemm", _channels_last(weight).reshape([filters, -1]), transB=1)
    return out.reshape([batch, *size, filters]).op("Transpose", perm=[0, 3, 1, 2])


@rule("conv2d_grad")
def _conv_grad(op: Op, x: Value, weight: Value, gradient: Value) -> list[Value]:
    require(op.groups == 1 and op.dilations == [1, 1], "a grouped or dilated convolution")
    op.graph.products += math.prod(gradient.shape) * math.prod(weight.shape[1:]) * 2
    kernel = weight.shape[2:]
    window = _window(op, kernel)
    unread = [
        (size + 2 * padding - width) % stride
        for size, padding, width, stride in zip(
            x.shape[2:], window["pads"][:2], kernel, op.strides, strict=True
        )
    ]
    dx = gradient.op("ConvTranspose", weight, output_padding=unread, **window)

    if patches := _patches(op, x, weight, gradient.shape):
        filters, channels = weight.shape[:2]
        dw = _channels_last(gradient).reshape([-1, filters]).op("Gemm", patches, transA=1)
        return [dx, dw.reshape([filters, *kernel, channels]).op("Transpose", perm=[0, 3, 1, 2])]

    # The weights' gradient is a convolution too, once batch and channels swap roles.
    def swapped(value: Value) -> Value:
        return value.op("Transpose", perm=[1, 0, 2, 3])

    dw = swapped(x).op("Conv", swapped(gradient), dilations=op.strides, pads=window["pads"])
    return [dx, swapped(dw).op("Slice", [0, 0], kernel, [2, 3])]


def _pooling(op: Op, kernel: Value) -> dict[str, Any]:
    plain = not (op.adaptive or op.global_pooling or op.ceil_mode)
    require(plain and op.pooling_type == "max", "pooling other than plain max pooling")
    return {"kernel_shape": kernel.known(), **_window(op, kernel.known())}


@rule("pool2d")
def _pool(op: Op, x: Value, kernel: Value) -> Value:
    return x.op("MaxPool", **_pooling(op, kernel))


@rule("pool2d_grad")
def _pool_grad(op: Op, x: Value, _: Value, gradient: Value, kernel: Value) -> Value:
    winners = op.graph.nodes("MaxPool", x, count=2, **_pooling(op, kernel))[1].reshape([-1])
    zeros = op.graph.constant(0, x.dtype).op("Expand", [math.prod(x.shape)])
    spread = zeros.op("ScatterElements", winners, gradient.reshape([-1]), reduction="add")
    return spread.reshape(x.shape)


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
