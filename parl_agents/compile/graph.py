"""An ONNX graph under construction."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 18
_IR_VERSION = 8
BLOCKED = "com.microsoft.nchwc"  # ONNX Runtime's operators on channels in blocks of 8 or 16.


class UntraceableError(Exception):
    """The function cannot be compiled soundly. The message completes "because it ..."."""


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor in the graph. Arithmetic on it adds nodes."""

    graph: "Graph"
    name: str
    dtype: np.dtype
    shape: tuple[int, ...] = ()
    constant: np.ndarray | None = None
    made_by: tuple[Any, ...] = ()  # The ONNX operator and its inputs.

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.node(operator, self, *others, **attributes)

    def cast(self, dtype: Any) -> "Value":
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(dtype), dtype=dtype)

    def reshape(self, shape: Any) -> "Value":
        rows = self.graph.open_rows
        sizes = [-1 if rows and size % rows == 0 else size for size in shape]
        return self.op("Reshape", sizes)

    def known(self) -> Any:
        """The value as Python numbers, for an argument that must be fixed when tracing."""
        if self.constant is None:
            raise UntraceableError("takes a shape, axis or size from a tensor")
        return self.constant.tolist()

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)


class Graph:
    """`open_rows` is a prime that stands for the batch size in a graph that takes any."""

    def __init__(self, open_rows: int | None = None) -> None:
        self.open_rows = open_rows
        self.products = 0  # About how many multiplications its layers make.
        self.offers: dict[str, Value] = {}
        self._inputs: list[Value] = []
        self._constants: list[Value] = []
        self._nodes: list[onnx.NodeProto] = []

    def input(self, name: str, shape: Any, dtype: Any) -> Value:
        self._inputs.append(Value(self, name, np.dtype(dtype), tuple(shape)))
        return self._inputs[-1]

    def constant(self, array: Any, dtype: Any = None) -> Value:
        array = np.asarray(array, dtype)
        name = f"constant/{len(self._constants)}"
        self._constants.append(Value(self, name, array.dtype, array.shape, array))
        return self._constants[-1]

    def nodes(
        self, operator: str, *inputs: Any, count: int, dtype: Any = None, **attributes: Any
    ) -> list[Value]:
        """Lists among the inputs become int64; numbers take the type of the first tensor."""
        main_type = next(value.dtype for value in inputs if isinstance(value, Value))
        values = [
            value
            if isinstance(value, Value)
            else self.constant(value, np.int64 if isinstance(value, list | tuple) else main_type)
            for value in inputs
        ]
        names = [f"{operator}/{len(self._nodes)}/{index}" for index in range(count)]
        self._nodes.append(
            helper.make_node(operator, [value.name for value in values], names, **attributes)
        )
        dtype = np.dtype(dtype or main_type)
        return [Value(self, name, dtype, made_by=(operator, *values)) for name in names]

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.nodes(operator, *inputs, count=1, **attributes)[0]

    def offer(self, value: Value, faster: Value) -> None:
        """Another way to the same value, which may hold only on this kind of processor."""
        self.offers[value.name] = faster

    def finish(
        self, outputs: Mapping[str, Value], keep_inputs: bool = False, take_offers: bool = False
    ) -> onnx.ModelProto:
        """The model, with only the nodes, constants and inputs that the outputs need."""
        needed = {value.name for value in outputs.values()}
        offers = self.offers if take_offers else {}
        nodes: list[onnx.NodeProto] = []
        for original in reversed(self._nodes):
            if needed.intersection(original.output):
                nodes.insert(0, node := copy.copy(original))
                node.input[:] = [offers[end].name if end in offers else end for end in node.input]
                needed.update(node.input)
        # An Identity would copy the tensor, so where it can, the node itself takes the name.
        names = {value.name: name for name, value in outputs.items() if value.made_by}
        for node in nodes:
            for ends in (node.input, node.output):
                ends[:] = [names.get(end, end) for end in ends]
        nodes += [
            helper.make_node("Identity", [names.get(value.name, value.name)], [name])
            for name, value in outputs.items()
            if names.get(value.name) != name
        ]
        graph = helper.make_graph(
            nodes,
            "parl-agents",
            [
                self._describe(value.name, value)
                for value in self._inputs
                if keep_inputs or value.name in needed
            ],
            [self._describe(name, value) for name, value in outputs.items()],
            [
                numpy_helper.from_array(value.constant, value.name)
                for value in self._constants
                if value.name in needed and value.constant is not None
            ],
        )
        opsets = [helper.make_opsetid("", OPSET)]
        opsets += [helper.make_opsetid(BLOCKED, 1)] * any(node.domain for node in nodes)
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _describe(self, name: str, value: Value) -> onnx.ValueInfoProto:
        shape = ["batch" if size == self.open_rows else size for size in value.shape]
        element = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, element, shape)
