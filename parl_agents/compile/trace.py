"""Records a Paddle function, and its gradients, as ONNX nodes.

The function runs once in Paddle's static mode, as plain Python: nothing rewrites its source, so
code from a notebook traces too, and a branch on data raises. Gradients are taken before anything
is decomposed, which keeps `stop_gradient`, ReLU's slope at zero and ELU as they are eagerly.
It rests on Paddle's private names, hence the check of the version.
"""

import contextlib
import functools
import os
import re
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import paddle

from parl_agents.compile import convolutions, layer_operators  # noqa: F401 (their rules)
from parl_agents.compile.graph import Graph, UntraceableError, Value
from parl_agents.compile.operators import RULES, WHOLE_GRADIENTS, Op
from parl_agents.compile.python_state import PythonState, is_number

TRACEABLE_PADDLE = "3.3"
_RANDOM = ("gaussian", "uniform", "randint", "randperm", "bernoulli", "multinomial")
_NATIVE_LOG = re.compile(
    rb"[IW]\d{4} |WARNING: Logging before InitGoogleLogging|.*backward_utils\.py:"
)
STATIC_MODE = threading.RLock()  # The mode is each thread's own, but all record into one program.

HOOKED_PARAMETERS: set[str] = set()


def _noting_hooks(register_hook: Callable[..., Any]) -> Callable[..., Any]:
    """Paddle cannot be asked whether a tensor has a gradient hook, and a graph would skip it."""

    @functools.wraps(register_hook)
    def register(tensor: paddle.Tensor, hook: Any) -> Any:
        if tensor.persistable:
            HOOKED_PARAMETERS.add(tensor.name)
        return register_hook(tensor, hook)

    return register


paddle.Tensor.register_hook = _noting_hooks(paddle.Tensor.register_hook)


def paddle_can_trace() -> bool:
    return paddle.__version__.startswith(f"{TRACEABLE_PADDLE}.")


def _in_turn(switch: Callable[..., Any]) -> Callable[..., Any]:
    """Paddle's optimisers switch programs even in eager mode, which derails a trace elsewhere."""

    @functools.wraps(switch)
    def switch_in_turn(*arguments: Any, **options: Any) -> Any:
        with STATIC_MODE:
            return switch(*arguments, **options)

    return switch_in_turn


if paddle_can_trace():
    paddle.pir.core.switch_main_program = _in_turn(paddle.pir.core.switch_main_program)


def numpy_type(tensor: Any) -> np.dtype:
    return np.dtype(tensor.dtype.name.lower())


@contextlib.contextmanager
def _without_native_log() -> Iterator[None]:
    """Static mode writes warnings that do not concern the user straight to the descriptor.
    What other threads write there meanwhile is passed on.
    """
    with tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as original:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
            held.seek(0)
            original.writelines(line for line in held if not _NATIVE_LOG.match(line))


@contextlib.contextmanager
def _static_in_this_thread() -> Iterator[None]:
    """Paddle's own guard also sets the mode that new threads start in, and they keep it."""
    own = paddle.base.framework.global_var
    tracer, vars(own)["_dygraph_tracer_"] = own._dygraph_tracer_, None
    paddle.base.core._switch_tracer(None)
    try:
        yield
    finally:
        own._dygraph_tracer_ = tracer


@contextlib.contextmanager
def _recording(program: Any) -> Iterator[None]:
    core = paddle.base.core
    with (
        STATIC_MODE,
        warnings.catch_warnings(),
        _without_native_log(),
        _static_in_this_thread(),
        paddle.static.program_guard(program, paddle.static.Program()),
    ):
        warnings.simplefilter("ignore")
        primitive_gradients = core._is_bwd_prim_enabled()
        core._set_prim_backward_enabled(True)
        core._set_bwd_prim_blacklist(set(WHOLE_GRADIENTS))
        try:
            yield
        finally:
            core._set_prim_backward_enabled(primitive_gradients)
            for name in WHOLE_GRADIENTS:
                core._remove_skip_comp_ops(name)


@contextlib.contextmanager
def _unhashable(stand_ins: list[Any]) -> Iterator[None]:
    """`number in {3, 4}` would be false for a stand-in, with no error. Make it one."""
    plain_hash, banned = paddle.pir.Value.__hash__, set(map(id, stand_ins))

    def checked_hash(value: Any) -> int:
        if id(value) in banned:
            raise UntraceableError("looks a changing number up in a set or dict")
        return plain_hash(value)

    paddle.pir.Value.__hash__ = checked_hash
    try:
        yield
    finally:
        paddle.pir.Value.__hash__ = plain_hash


def trace(
    graph: Graph,
    function: Callable[[dict[str, Any]], Mapping[str, Any]],
    inputs: Mapping[str, Value],
    state: PythonState,
    captured: Mapping[int, Value],
    parameters: Sequence[paddle.Tensor] = (),
) -> tuple[dict[str, Value], list[Value | None]]:
    """The function's outputs, and the gradient of its `loss` for each parameter that has one.

    `captured` gives the graph's value for those entries of `state` that are not frozen.
    """
    if state.in_place_calls:  # Static mode would run them as if they made a new tensor.
        raise UntraceableError(f"changes a tensor in place, with {min(state.in_place_calls)}")
    if any(parameter.name in HOOKED_PARAMETERS for parameter in parameters):
        raise UntraceableError("has a hook on a parameter's gradient")
    program = paddle.static.Program()
    values: dict[int, Any] = {}
    placeholders: dict[Value, Any] = {}

    def placeholder(value: Value) -> Any:
        if value not in placeholders:
            name = f"input_{len(placeholders)}"
            placeholders[value] = paddle.static.data(name, value.shape, value.dtype.name)
            values[placeholders[value].id] = value
        return placeholders[value]

    try:
        with _recording(program):
            stand_ins = {index: placeholder(value) for index, value in captured.items()}
            by_tensor = {id(state.values[index]): value for index, value in stand_ins.items()}
            learned = [p for p in parameters if id(p) in by_tensor and not p.stop_gradient]
            sources = [by_tensor[id(parameter)] for parameter in learned]
            for source in sources:
                source.stop_gradient = False
            numbers = [stand_ins[i] for i in captured if is_number(state.values[i])]
            with state.substituted(stand_ins), _unhashable(numbers):
                outputs = function({name: placeholder(value) for name, value in inputs.items()})
            found = []
            if sources:
                found = paddle.autograd.ir_backward.grad(
                    outputs["loss"], sources, allow_unused=True, no_grad_vars=_times_zero(program)
                )
        for operation in program.global_block().ops:
            _translate(graph, operation, values)
        gradients = {
            id(parameter): values[gradient.id]
            for parameter, gradient in zip(learned, found, strict=True)
            if gradient is not None
        }
        results = {name: values[output.id] for name, output in outputs.items()}
    except UntraceableError:
        raise
    except Exception as error:
        raise UntraceableError(_explain(error)) from error
    return results, [gradients.get(id(parameter)) for parameter in parameters]


def _times_zero(program: Any) -> list[Any]:
    """Terms with a fixed weight of 0, such as PPO's entropy. They need no gradient."""
    scaled = (op for op in program.global_block().ops if op.name() == "pd_op.scale")
    factors = ((op, op.operand_source(1).get_defining_op()) for op in scaled)
    return [op.result(0) for op, factor in factors if factor.attrs().get("value") == 0]


def _explain(error: Exception) -> str:
    text = " ".join(str(error).split())
    if any(f"{kind}(Tensor)" in text for kind in ("bool", "int", "float")) or "'numpy'" in text:
        return "reads a tensor's value in Python (a branch on data, float() or numpy())"
    return f"fails when traced ({type(error).__name__}: {text[:120]})"


def _translate(graph: Graph, operation: Any, values: dict[int, Any]) -> None:
    name = _name_of(operation)
    if name in ("data", "builtin.parameter"):
        return
    inputs: list[Any] = [
        values[x.id] if x.initialized() else None for x in operation.operands_source()
    ]
    results = operation.results()
    if name == "builtin.combine":
        values[results[0].id] = inputs
        return
    if name == "builtin.split":
        values.update({x.id: part for x, part in zip(results, inputs[0], strict=True)})
        return
    if name not in RULES:
        is_random = name.startswith(_RANDOM)
        raise UntraceableError("draws random numbers" if is_random else f"uses the operator {name}")

    shape, dtype = _type_of(results[0])
    readers = set(map(_name_of, results[0].all_used_ops())) if shape is not None else set()
    op = Op(**operation.attrs() | {"shape": shape, "dtype": dtype}, graph=graph, readers=readers)
    outputs = RULES[name](op, *inputs)
    for result, output in zip(
        results, outputs if isinstance(outputs, list) else [outputs], strict=False
    ):
        if result.initialized():
            values[result.id] = _typed(output, *_type_of(result))


def _name_of(operation: Any) -> str:
    return operation.name().removeprefix("pd_op.")


def _type_of(result: Any) -> tuple[Any, Any]:
    """The shape and type of an operator's result; lists of them for a list of tensors."""
    if not result.initialized():
        return None, None
    if result.is_combine():
        parts = result.type().as_vec_type().as_list()
        return [tuple(part.shape) for part in parts], list(map(numpy_type, parts))
    if any(size < 0 for size in result.shape):
        raise UntraceableError("makes a tensor whose shape depends on data")
    return tuple(result.shape), numpy_type(result)


def _typed(output: Any, shape: Any, dtype: Any) -> Any:
    if isinstance(output, list):
        return list(map(_typed, output, shape, dtype))
    return Value(output.graph, output.name, dtype, shape, output.constant, output.made_by)
