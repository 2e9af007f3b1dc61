"""A function and its weights as one ONNX model that takes a batch of any size."""

import contextlib

import numpy as np
import onnx
import paddle

from parl_agents.compile.eager import to_array, to_tensors
from parl_agents.compile.function import agree
from parl_agents.compile.graph import Graph, UntraceableError
from parl_agents.compile.program import TensorFunction, open_session, tensors_in
from parl_agents.compile.python_state import PythonState
from parl_agents.compile.trace import trace
from parl_agents.console import say
from parl_agents.spaces import Columns

_OPEN_ROWS = 1009  # A prime that is unlikely to be a layer's width. The result is checked.


def standalone_model(function: TensorFunction, example: Columns) -> onnx.ModelProto:
    rng = np.random.default_rng(0)
    probe = {
        name: rng.uniform(0, 255 if array.dtype == np.uint8 else 1, array.shape).astype(array.dtype)
        if array.dtype in (np.float32, np.uint8)
        else array
        for name, array in example.items()
    }
    with contextlib.suppress(UntraceableError):
        return _checked_model(function, probe, _OPEN_ROWS)
    model = _checked_model(function, {name: array[:1] for name, array in probe.items()}, None)
    say("The exported policy takes one observation a call: its code depends on the batch size.")
    return model


def _checked_model(
    function: TensorFunction, probe: Columns, open_rows: int | None
) -> onnx.ModelProto:
    graph, state = Graph(open_rows), PythonState(function)
    tensors = tensors_in(state)
    weights = {id(tensor): graph.constant(tensor.numpy()) for tensor in tensors.values()}
    inputs = {k: graph.input(k, (open_rows or 1, *v.shape[1:]), v.dtype) for k, v in probe.items()}
    captured = {index: weights[id(tensor)] for index, tensor in tensors.items()}
    outputs, _ = trace(graph, function, inputs, state, captured)
    model = graph.finish(outputs, keep_inputs=True)

    with paddle.no_grad():
        expected = function(to_tensors(probe, next(iter(tensors.values())).place))
    session = open_session(model.SerializeToString())
    try:
        results = dict(zip(outputs, session.run(None, probe), strict=True))
    except Exception as error:
        raise UntraceableError(f"fails on ONNX Runtime ({str(error)[:160]})") from error
    if not agree(results, {name: to_array(value) for name, value in expected.items()}):
        raise UntraceableError("gives another result on ONNX Runtime than in Paddle")
    return model
