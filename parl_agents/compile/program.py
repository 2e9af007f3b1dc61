"""One traced function on ONNX Runtime, bound to fixed buffers and to Paddle's own memory."""

import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnxruntime
import paddle

from parl_agents.algorithms.optimizers import Optimizer, Tensors
from parl_agents.compile.graph import Graph, UntraceableError, Value
from parl_agents.compile.python_state import Place, PythonState, is_number
from parl_agents.compile.trace import HOOKED_PARAMETERS, numpy_type, trace
from parl_agents.devices import usable_cores
from parl_agents.onnx_session import Portable, bind, load_session
from parl_agents.spaces import Columns

TensorFunction = Callable[[Tensors], Tensors]
_THREADED_FROM_PRODUCTS = 40_000_000  # Below this, a second thread costs more than it gains.
_LEAST_MOMENT = 1e-24  # Those of a dead unit decay into subnormal numbers, which are very slow.
_is_frozen = operator.attrgetter("stop_gradient")


def view(tensor: paddle.Tensor) -> np.ndarray:
    """The memory of a CPU tensor as a writable array."""
    return np.from_dlpack(tensor.detach())


def open_session(model: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    try:
        return load_session(model, threads)
    except Exception as error:
        raise UntraceableError(f"is refused by ONNX Runtime ({str(error)[:160]})") from error


def tensors_in(state: PythonState) -> dict[int, paddle.Tensor]:
    return {
        index: value
        for index, value in enumerate(state.values)
        if isinstance(value, paddle.Tensor) and value._is_initialized()
    }


class Program:
    """With `parameters`, `run` also gives the gradient of the loss. With an optimiser as well,
    `apply` takes a step on that gradient.

    Weights are inputs that point into Paddle's tensors, so whatever writes to those takes effect.
    The numbers at the places in `varying` are inputs too.
    """

    def __init__(
        self,
        function: TensorFunction,
        example: Columns,
        varying: set[Place],
        parameters: Sequence[paddle.Tensor] = (),
        optimizer: Optimizer | None = None,
    ) -> None:
        self._optimizer = optimizer
        self._graph = Graph()
        self._columns = list(example)
        self._memory: dict[str, np.ndarray] = {}
        self.state = PythonState(function, *([optimizer.transform] if optimizer else []))
        self.watched_names = frozenset(self.state.keys)
        captured = self._capture(varying)
        inputs = {
            name: self._input(name, np.array(array, order="C")) for name, array in example.items()
        }
        outputs, gradients = trace(self._graph, function, inputs, self.state, captured, parameters)
        self._reported = list(outputs)
        if optimizer:
            outputs |= self._add_step(optimizer, gradients, captured)
        elif parameters:
            outputs["gradient"] = self._flat(parameters, gradients)
            self._reported.append("gradient")
        self._bind(outputs)
        self._inputs = [(name, self._memory[name]) for name in example]
        self._addresses = list(map(paddle.Tensor.data_ptr, self._tensors))
        self._hooks = len(HOOKED_PARAMETERS)
        self._frozen = list(map(_is_frozen, self._tensors))

    def is_current(self) -> bool:
        """Whether the graph still means what the Python code means."""
        state = self.state
        for index, buffer in self._numbers:
            value = state.read(index)
            if not is_number(value):
                return False
            buffer[...] = state.values[index] = value
        return (
            state.unchanged()
            and len(HOOKED_PARAMETERS) == self._hooks
            and list(map(paddle.Tensor.data_ptr, self._tensors)) == self._addresses
            and list(map(_is_frozen, self._tensors)) == self._frozen
        )

    def run(self, columns: Columns) -> Columns:
        """The outputs, in buffers that the next call overwrites."""
        for name, buffer in self._inputs:
            buffer[...] = columns[name]
        self._session.run_with_iobinding(self._binding)
        return self.outputs

    def apply(self) -> None:
        """It also writes the output `grad_norm`."""
        assert self._optimizer
        for name, value in self._optimizer.coefficients().items():
            self._coefficients[name][...] = value
        self._step()
        self._optimizer.count += 1

    def _input(self, name: str, memory: np.ndarray) -> Value:
        self._memory[name] = memory
        return self._graph.input(name, memory.shape, memory.dtype)

    def _capture(self, varying: set[Place]) -> dict[int, Value]:
        captured, by_tensor = {}, {}
        self._tensors: list[paddle.Tensor] = []
        for index, tensor in tensors_in(self.state).items():
            if id(tensor) not in by_tensor:
                if not (tensor.place.is_cpu_place() and tensor.is_contiguous()):
                    raise UntraceableError("uses a tensor that is not plain CPU memory")
                by_tensor[id(tensor)] = self._input(f"weight/{index}", view(tensor))
                self._tensors.append(tensor)
            captured[index] = by_tensor[id(tensor)]
        self._numbers = []
        for index, value in enumerate(self.state.values):
            if is_number(value) and self.state.place(index) in varying:
                self._numbers.append((index, np.array(value, np.float32)))
                captured[index] = self._input(f"number/{index}", self._numbers[-1][1])
        return captured

    def _flat(self, parameters: Sequence[paddle.Tensor], gradients: list[Value | None]) -> Value:
        graph = self._graph
        parts = [
            graph.constant(np.zeros(math.prod(p.shape), numpy_type(p)))
            if g is None
            else (g if len(g.shape) == 1 else g.reshape([-1]))
            for p, g in zip(parameters, gradients, strict=True)
        ]
        gradient = graph.node("Concat", *parts, axis=0)
        gradient.shape = (sum(math.prod(parameter.shape) for parameter in parameters),)
        return gradient

    def _add_step(
        self, optimizer: Optimizer, gradients: list[Value | None], captured: dict[int, Value]
    ) -> dict[str, Value]:
        """Compiles the step, and returns the outputs that fill `gradient` for it, part by part."""
        from parl_agents.compile.native import Kernel  # Acting needs no LLVM.

        self.gradient = np.zeros(optimizer.spans[-1].stop, np.float32)
        self._coefficients = {name: np.zeros((), np.float32) for name in optimizer.coefficients()}
        moments = {name: view(moment) for name, moment in optimizer.moments.items()}
        memory = moments | self._coefficients | {"gradient": self.gradient}
        inputs = {name: self._input(f"optimizer/{name}", array) for name, array in memory.items()}

        def transform(tensors: Tensors) -> Tensors:
            coefficients = {name: tensors[name] for name in self._coefficients}
            return optimizer.transform(tensors["gradient"], tensors, **coefficients)

        results, _ = trace(self._graph, transform, inputs, self.state, captured)
        kernel, parts = Kernel(self._memory, len(self.gradient)), {}
        self._reported.append("grad_norm")
        self._memory["out/grad_norm"] = np.zeros((), np.float32)
        kernel.store(results["grad_norm"], self._memory["out/grad_norm"])
        moved = {inputs[name].name: results[name] for name in moments}
        for parameter, span, g in zip(
            optimizer.parameters, optimizer.spans, gradients, strict=True
        ):
            weights = None if g is None else view(parameter)
            kernel.update(span, moved, results["step"], weights, _LEAST_MOMENT)
            if g is not None:
                parts[name := f"gradient/{span.start}"] = g
                self._memory[f"out/{name}"] = self.gradient[span].reshape(g.shape)
        self._step = kernel.finish()
        self._tensors += [
            *optimizer.moments.values(),
            *(p for p in optimizer.parameters if not any(p is t for t in self._tensors)),
        ]
        return parts

    def _bind(self, outputs: Mapping[str, Value]) -> None:
        named = {f"out/{name}": value for name, value in outputs.items()}
        model = self._graph.finish(named, take_offers=True)
        threads = _threads() if self._graph.products >= _THREADED_FROM_PRODUCTS else 1
        serialized = model.SerializeToString()
        self._session = open_session(serialized, threads)
        for name, value in named.items():
            self._memory.setdefault(name, np.zeros(value.shape, value.dtype))
        self._binding = bind(self._session, self._memory)
        if not self._optimizer:
            if self._graph.offers:  # An actor may have another processor.
                serialized = self._graph.finish(named).SerializeToString()
            used = (end.name for end in model.graph.input if end.name not in self._columns)
            weights_in_use = {name: self._memory[name] for name in used}
            buffers = {k: self._memory[k] for k in (*self._columns, *named)}
            self.portable = Portable(serialized, buffers, weights_in_use)
        self.outputs = {name: self._memory[f"out/{name}"] for name in self._reported}
        del self._graph


def _threads() -> int:
    """Runs that share the cores are given a limit, since idle threads spin. Paddle overwrites
    OMP_NUM_THREADS, so it is OpenBLAS's that is read.
    """
    limit = os.environ.get("OPENBLAS_NUM_THREADS", "")
    return min(usable_cores(), 8, (limit.isdecimal() and int(limit)) or 8)
