"""The table from Paddle's operators to ONNX nodes.

A rule takes the operator's inputs in order and its attributes as `op`, and returns its outputs.
An operator that is not here makes the function run eagerly.
"""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from parl_agents.compile.graph import UntraceableError, Value

# Besides Paddle's attributes, `op` has the `graph`, the first output's `shape` and `dtype`, and
# `readers`, the names of the operators that take that output.
Op = SimpleNamespace
Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
# Paddle's decompositions of these fail on x[i, j], or differ from its eager kernels at zero.
WHOLE_GRADIENTS = ("slice_grad", "abs_grad", "leaky_relu_grad", "elementwise_pow_grad")
_LOWEST_LOGIT = -64  # Below the largest. Paddle's softmax raises the others to it.


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def require(condition: Any, what: str) -> None:
    if not condition:
        raise UntraceableError(f"uses {what}, which has no ONNX form here")


def _direct(operator: str) -> Rule:
    return lambda op, x, *others: x.op(operator, *others)


def _negated(operator: str) -> Rule:
    return lambda op, x, y: x.op(operator, y, dtype=bool).op("Not")


_SAME_MEANING = {
    "abs": "Abs", "add": "Add", "bitwise_and": "And", "bitwise_not": "Not", "bitwise_or": "Or",
    "bmm": "MatMul", "cos": "Cos", "divide": "Div", "equal": "Equal", "erf": "Erf", "exp": "Exp",
    "greater_equal": "GreaterOrEqual", "greater_than": "Greater", "less_equal": "LessOrEqual",
    "less_than": "Less", "log": "Log", "logical_and": "And", "logical_not": "Not",
    "logical_or": "Or", "maximum": "Max", "minimum": "Min", "multiply": "Mul", "relu": "Relu",
    "sign": "Sign", "sin": "Sin", "sqrt": "Sqrt", "subtract": "Sub",
    "floor": "Floor", "tanh": "Tanh", "where": "Where",
}  # fmt: skip
RULES.update({name: _direct(operator) for name, operator in _SAME_MEANING.items()})
RULES.update(
    not_equal=_negated("Equal"),
    assign=lambda op, x: x,
    share_data_=lambda op, x: x,
    cast=lambda op, x: x.cast(op.dtype),
    square=lambda op, x: x * x,
    rsqrt=lambda op, x: x.op("Sqrt").op("Reciprocal"),
    pow=lambda op, x: _power(x, op.y),
    elementwise_pow=lambda op, x, y: _power(x, y),
    add_n=lambda op, terms: op.graph.node("Sum", *terms),
    silu=lambda op, x: x * x.op("Sigmoid"),
    swish=lambda op, x: x * x.op("Sigmoid"),
    relu6=lambda op, x: x.op("Clip", 0, 6),
    log1p=lambda op, x: (x + 1).op("Log"),
    log1p_grad=lambda op, x, gradient: gradient / (x + 1),
    index_sample=lambda op, x, index: x.op("GatherElements", index, axis=1),
    index_sample_grad=lambda op, x, index, gradient: op.graph.constant(
        np.zeros(x.shape, x.dtype)
    ).op("ScatterElements", index, gradient, axis=1, reduction="add"),
    elu=lambda op, x: x.op("Elu", alpha=op.alpha),
    leaky_relu=lambda op, x: x.op("LeakyRelu", alpha=op.negative_slope),
    leaky_relu_grad=lambda op, x, gradient: x.op("Less", 0, dtype=bool).op(
        "Where", gradient * op.negative_slope, gradient
    ),
    abs_grad=lambda op, x, gradient: _zero_where_zero(x, gradient * x.op("Sign")),
    softmax=lambda op, x: _floored(x, op.axis).op("Softmax", axis=op.axis),
    log_softmax=lambda op, x: _floored(x, op.axis).op("LogSoftmax", axis=op.axis),
    masked_fill=lambda op, x, mask, value: mask.op("Where", value.cast(x.dtype), x),
    transpose=lambda op, x: x.op("Transpose", perm=[axis % len(op.perm) for axis in op.perm]),
    concat=lambda op, parts, axis: op.graph.node("Concat", *parts, axis=int(_one(axis))),
    stack=lambda op, parts: op.graph.node(
        "Concat", *(part.op("Unsqueeze", [op.axis]) for part in parts), axis=op.axis
    ),
    expand=lambda op, x, _: x.op("Expand", op.shape),
    take_along_axis=lambda op, x, index: x.op("GatherElements", index, axis=op.axis),
    gather=lambda op, x, index, axis: x.op("Gather", index, axis=int(_one(axis))).reshape(op.shape),
    gather_nd=lambda op, x, index: x.op("GatherND", index.cast(np.int64)),
    scatter_nd_add=lambda op, x, index, updates: x.op(
        "ScatterND", index.cast(np.int64), updates, reduction="add"
    ),
    full=lambda op: op.graph.constant(np.full(op.shape, op.value, op.dtype)),
    full_int_array=lambda op: op.graph.constant(op.value, op.dtype),
    assign_value_=lambda op, _: op.graph.constant(np.reshape(op.values, op.shape), op.dtype),
    arange=lambda op, *bounds: op.graph.constant(np.arange(*map(_one, bounds)), op.dtype),
    numel=lambda op, x: op.graph.constant(math.prod(x.shape), op.dtype),
)


def _one(value: Value) -> Any:
    return np.ravel(value.known())[0].item()


def _scalar(value: Value, dtype: np.dtype) -> Value:
    if value.constant is not None:
        return value.graph.constant(_one(value), dtype)
    return value.reshape([]).cast(dtype)


def _power(x: Value, exponent: Value | float) -> Value:
    known = exponent.constant if isinstance(exponent, Value) else np.array(exponent)
    if known is not None and known.ndim == 0 and known == 2:
        return x * x
    return x.op("Pow", exponent)


def _zero_where_zero(x: Value, result: Value) -> Value:
    """Also where `result` is infinite or NaN."""
    zero = x.graph.constant(0, x.dtype)
    return x.op("Equal", zero, dtype=bool).op("Where", zero, result, dtype=x.dtype)


def _floored(logits: Value, axis: int) -> Value:
    """So that a logit of -inf has a finite log-probability, as in Paddle."""
    return (logits - logits.op("ReduceMax", [axis])).op("Max", _LOWEST_LOGIT)


@rule("elementwise_pow_grad")
def _power_grad(op: Op, x: Value, y: Value, gradient: Value) -> list[Value]:
    of_x = _zero_where_zero(y, gradient * y * x.op("Pow", y - 1))
    of_y = _zero_where_zero(x, gradient * x.op("Log") * x.op("Pow", y))
    return [sum_to(of_x, gradient.shape, x.shape), sum_to(of_y, gradient.shape, y.shape)]


@rule("sigmoid")
def _sigmoid(op: Op, x: Value) -> Value:
    if op.readers & {"log", "divide"}:  # ONNX Runtime's own is exact to 1e-7, and 0 below -18.
        return (x.op("Neg").op("Exp") + 1).op("Reciprocal")
    return x.op("Sigmoid")


@rule("reshape", "squeeze", "unsqueeze", "flatten")
def _reshape(op: Op, x: Value, *_: Any) -> Value:
    return x if x.shape == op.shape else x.reshape(op.shape)


@rule("tile")
def _tile(op: Op, x: Value, _: Value) -> Value:
    shape = (1,) * (len(op.shape) - len(x.shape)) + x.shape
    return x.reshape(shape).op(
        "Tile", [new // old for new, old in zip(op.shape, shape, strict=True)]
    )


@rule("flatten_grad")
def _flatten_grad(op: Op, x: Value, gradient: Value) -> Value:
    return gradient.reshape(x.shape)


@rule("full_like")
def _full_like(op: Op, x: Value, value: Value) -> Value:
    shape = x.op("Shape", dtype=np.int64) if op.graph.open_rows else op.shape
    return _scalar(value, op.dtype).op("Expand", shape)


@rule("broadcast_tensors")
def _broadcast(op: Op, parts: list[Value]) -> list[list[Value]]:
    shape = np.broadcast_shapes(*(part.shape for part in parts))
    return [[part.op("Expand", shape) for part in parts]]


@rule("scale")
def _scale(op: Op, x: Value, factor: Value) -> Value:
    if op.bias and not op.bias_after_scale:
        x = x + op.bias
    if factor.constant is None or _one(factor) != 1:
        x = x * _scalar(factor, x.dtype)
    return x + op.bias if op.bias and op.bias_after_scale else x


@rule("clip")
def _clip(op: Op, x: Value, low: Value, high: Value) -> Value:
    return x.op("Clip", _scalar(low, x.dtype), _scalar(high, x.dtype))


@rule("clip_grad")
def _clip_grad(op: Op, x: Value, gradient: Value, low: Value, high: Value) -> Value:
    return gradient * _clip(op, x, low, high).op("Equal", x, dtype=bool).cast(x.dtype)


@rule("gelu")
def _gelu(op: Op, x: Value) -> Value:
    if op.approximate:
        curve = ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh")
    else:
        curve = (x * math.sqrt(0.5)).op("Erf")
    return x * (curve + 1) * 0.5


@rule("softplus")
def _softplus(op: Op, x: Value) -> Value:
    require(op.threshold >= 15, "a softplus with a low threshold")  # Higher ones change nothing.
    return (x * op.beta).op("Softplus") / op.beta


@rule("softplus_grad")
def _softplus_grad(op: Op, x: Value, gradient: Value) -> Value:
    return gradient * (x * op.beta).op("Sigmoid")


@rule("log_softmax_grad")
def _log_softmax_grad(op: Op, out: Value, gradient: Value) -> Value:
    return gradient - out.op("Exp") * gradient.op("ReduceSum", [op.axis])


@rule("huber_loss")
def _huber(op: Op, prediction: Value, target: Value) -> list[Value]:
    residual = target - prediction
    slope = residual.op("Clip", -op.delta, op.delta)
    return [slope * (residual - slope * 0.5), residual]


@rule("huber_loss_grad")
def _huber_grad(op: Op, residual: Value, gradient: Value) -> list[Value]:
    toward_target = residual.op("Clip", -op.delta, op.delta) * gradient
    return [toward_target.op("Neg"), toward_target]


def _reduction(operator: str) -> Rule:
    def reduce(op: Op, x: Value, axes: Value | None = None) -> Value:
        chosen = op.axis if axes is None else axes.known()
        x = x.cast(op.dtype)
        maker, *factors = x.made_by or (x,)
        if operator == "ReduceSum" and maker == "Mul" and factors[0].name == factors[1].name:
            return factors[0].op("ReduceSumSquare", chosen, keepdims=int(op.keepdim))
        return x.op(operator, chosen, keepdims=int(op.keepdim))

    return reduce


RULES.update(
    sum=_reduction("ReduceSum"),
    mean=_reduction("ReduceMean"),
    max=_reduction("ReduceMax"),
    min=_reduction("ReduceMin"),
    logsumexp=_reduction("ReduceLogSumExp"),
)


def sum_to(x: Value, shape: tuple[int, ...], target: tuple[int, ...]) -> Value:
    """Undo broadcasting: sum `x`, whose shape is `shape`, down to the shape `target`."""
    padded = (1,) * (len(shape) - len(target)) + target
    axes = [axis for axis, size in enumerate(shape) if size != padded[axis]]
    if axes == [0] and len(shape) == 2:
        # A bias's gradient. A product with ones is several times faster than ReduceSum here.
        x = x.graph.constant(np.ones(shape[0], x.dtype)).op("MatMul", x)
        if len(target) == 1:
            return x
    elif axes:
        x = x.op("ReduceSum", axes)
    return x.reshape(target)


@rule("reduce_as")
def _reduce_as(op: Op, x: Value, _: Value) -> Value:
    return sum_to(x, x.shape, op.shape)


@rule("min_grad")
def _min_grad(op: Op, x: Value, out: Value, gradient: Value, axes: Value) -> Value:
    reduced = {axis % len(x.shape) for axis in axes.known()} or range(len(x.shape))
    kept = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
    ties = x.op("Equal", out.reshape(kept), dtype=bool).cast(x.dtype)
    return ties * (gradient.reshape(kept) / ties.op("ReduceSum", sorted(reduced)))


@rule("argmax")
def _argmax(op: Op, x: Value, axis: Value) -> Value:
    x, along = (x.reshape([-1]), 0) if op.flatten else (x, int(_one(axis)))
    best = x.op("ArgMax", axis=along, keepdims=0, dtype=np.int64).cast(op.dtype)
    return best.reshape(op.shape) if op.keepdims else best


@rule("one_hot")
def _one_hot(op: Op, index: Value, _: Value) -> Value:
    table = op.graph.constant(np.arange(op.shape[-1]), np.float32)
    column = index.cast(np.float32).op("Unsqueeze", [-1])
    return column.op("Equal", table, dtype=bool).cast(op.dtype)


@rule("slice")
def _slice(op: Op, x: Value, starts: Value, ends: Value) -> Value:
    part = x.op("Slice", starts.known(), ends.known(), op.axes)
    return part.reshape(op.shape) if op.decrease_axis else part


@rule("slice_grad")
def _slice_grad(op: Op, x: Value, gradient: Value, starts: Value, ends: Value) -> Value:
    spans = dict(zip(op.axes, map(slice, starts.known(), ends.known()), strict=True))
    kept = [range(size)[spans.get(axis, slice(None))] for axis, size in enumerate(x.shape)]
    before = [span.start for span in kept]
    after = [size - span.stop for size, span in zip(x.shape, kept, strict=True)]
    return gradient.reshape(list(map(len, kept))).op("Pad", before + after)


@rule("split", "split_with_num")
def _split(op: Op, x: Value, *arguments: Value) -> list[list[Value]]:
    axis = int(_one(arguments[-1]))
    sizes = [shape[axis] for shape in op.shape]
    return [op.graph.nodes("Split", x, sizes, count=len(sizes), axis=axis)]


@rule("put_along_axis")
def _put_along_axis(op: Op, x: Value, index: Value, values: Value) -> Value:
    require(op.reduce == "add" and op.include_self, "put_along_axis other than adding")
    return x.op("ScatterElements", index, values, axis=op.axis, reduction="add")


@rule("scatter")
def _scatter(op: Op, x: Value, index: Value, updates: Value) -> Value:
    require(not op.overwrite, "scatter that overwrites")
    rows = index.cast(np.int64).reshape([-1, 1])
    cleared = x.op("ScatterND", rows, op.graph.constant(0, x.dtype).op("Expand", updates.shape))
    return cleared.op("ScatterND", rows, updates, reduction="add")
