"""The operator table's rules for convolutions and pooling. F is the filters, C the channels."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from parl_agents.compile.graph import BLOCKED, Graph, Value
from parl_agents.compile.operators import Op, require, rule
from parl_agents.onnx_session import load_session


@functools.cache
def _channels_in_a_block() -> int:
    """What ONNX Runtime pads four channels to on this processor, or 0 if it has no such kernels."""
    graph = Graph()
    padded = graph.input("x", (1, 4, 1, 1), np.float32).op("ReorderInput", domain=BLOCKED)
    shape = padded.op("Shape", dtype=np.int64)
    shape.shape = (4,)
    try:
        session = load_session(graph.finish({"shape": shape}).SerializeToString())
        block = int(session.run(None, {"x": np.zeros((1, 4, 1, 1), np.float32)})[0][1])
    except Exception:  # Its errors share no narrower class.
        return 0
    return block if block > 4 else 0


def _blocked(x: Value, weight: Value, shape: Sequence[int], **attributes: Any) -> Value | None:
    """A convolution by ONNX Runtime's kernels for blocks of channels, where they apply.

    They are three times as fast, but it chooses them by itself only for weights that never change.
    """
    block, (filters, channels, *kernel) = _channels_in_a_block(), shape
    fits = block and not filters % block and (channels < block or not channels % block)
    if not fits or x.dtype != np.float32:
        return None
    weight = weight.reshape([1, filters, -1, 1]).op("ReorderInput", domain=BLOCKED)
    if channels >= block:  # [F / b, C, kH, kW, b] -> [F / b, C / b, kH, kW, b, b]
        weight = weight.reshape([-1, block, math.prod(kernel), block])
        weight = weight.op("Transpose", perm=[0, 2, 1, 3])
        x = x.op("ReorderInput", domain=BLOCKED)
    out = x.op("Conv", weight.reshape(shape), domain=BLOCKED, kernel_shape=kernel, **attributes)
    return out.op("ReorderOutput", domain=BLOCKED, channels=filters)


def _window(op: Op, kernel: Sequence[int]) -> dict[str, Any]:
    paddings = op.paddings
    if op.padding_algorithm == "SAME":
        is_even = op.strides == [1, 1] and all(width % 2 for width in kernel)
        require(is_even, "'same' padding that is uneven")
        paddings = [width // 2 for width in kernel]
    require(op.data_format == "NCHW" and len(paddings) == 2, "uneven padding or channels last")
    return {"strides": op.strides, "pads": [*paddings, *paddings]}


@rule("conv2d")
def _conv(op: Op, x: Value, weight: Value) -> Value:
    op.graph.products += math.prod(op.shape) * math.prod(weight.shape[1:])
    form = _window(op, weight.shape[2:]) | {"dilations": op.dilations}
    out = x.op("Conv", weight, group=op.groups, **form)
    is_plain = op.groups == 1 and not op.graph.open_rows
    if is_plain and (faster := _blocked(x, weight, weight.shape, **form)):
        op.graph.offer(out, faster)
    return out


@rule("conv2d_grad")
def _conv_grad(op: Op, x: Value, weight: Value, gradient: Value) -> list[Value]:
    require(op.groups == 1 and op.dilations == [1, 1], "a grouped or dilated convolution")
    op.graph.products += math.prod(gradient.shape) * math.prod(weight.shape[1:]) * 2
    window = _window(op, weight.shape[2:])
    return [_of_input(x, weight, gradient, **window), _of_weight(x, weight, gradient, **window)]


def _of_input(
    x: Value, weight: Value, gradient: Value, strides: list[int], pads: list[int]
) -> Value:
    filters, channels, *kernel = weight.shape
    sides = zip(x.shape[2:], pads[:2], kernel, strides, strict=True)
    unread = [(size + 2 * padding - width) % stride for size, padding, width, stride in sides]
    dx = gradient.op("ConvTranspose", weight, output_padding=unread, strides=strides, pads=pads)
    s = strides[0]
    if strides[1] == s and not any([*pads, *unread, *(width % s for width in kernel)]):
        # Each of the s * s places within a stride gets a convolution with its part of the kernel.
        part = [width // s for width in kernel]
        parts = weight.reshape([filters, channels, part[0], s, part[1], s])
        parts = parts.op("Transpose", perm=[3, 5, 1, 0, 2, 4]).reshape([-1, math.prod(part)])
        flipped = parts.op("Slice", [-1], [-(2**62)], [1], [-1])
        shape, margins = [s * s * channels, filters, *part], [width - 1 for width in part] * 2
        if out := _blocked(gradient, flipped, shape, pads=margins):
            x.graph.offer(dx, out.op("DepthToSpace", blocksize=s) if s > 1 else out)
    return dx


def _of_weight(
    x: Value, weight: Value, gradient: Value, strides: list[int], pads: list[int]
) -> Value:
    """It is a convolution too, once batch and channels swap roles."""
    (batch, channels, *_), (filters, _, *kernel) = x.shape, weight.shape
    swapped = [value.op("Transpose", perm=[1, 0, 2, 3]) for value in (x, gradient)]

    def back(out: Value) -> Value:
        return out.op("Transpose", perm=[1, 0, 2, 3]).op("Slice", [0, 0], kernel, [2, 3])

    form: dict[str, Any] = {"dilations": strides, "pads": pads}
    if any(pads) or channels < 16 or math.prod(gradient.shape[2:]) > 128:
        dw = back(x.graph.node("Conv", *swapped, **form))
    else:
        dw = _over_windows(x, gradient, kernel, strides)
    if out := _blocked(swapped[0], swapped[1], [filters, batch, *gradient.shape[2:]], **form):
        x.graph.offer(dw, back(out))
    return dw.reshape(weight.shape)  # An offer is taken up by what reads a value.


def _over_windows(x: Value, gradient: Value, kernel: list[int], strides: list[int]) -> Value:
    """For small, deep maps, one product is up to five times faster than a plain convolution."""
    (batch, channels, height, width), filters = x.shape, gradient.shape[1]
    cells = np.arange(height * width).reshape(height, width)
    windows = sliding_window_view(cells, kernel)[:: strides[0], :: strides[1]].ravel().tolist()
    x, gradient = (value.op("Transpose", perm=[0, 2, 3, 1]) for value in (x, gradient))
    patches = x.reshape([batch, height * width, channels]).op("Gather", windows, axis=1)
    patches = patches.reshape([-1, math.prod(kernel) * channels])
    dw = gradient.reshape([-1, filters]).op("Gemm", patches, transA=1)
    return dw.reshape([filters, *kernel, channels]).op("Transpose", perm=[0, 3, 1, 2])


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
