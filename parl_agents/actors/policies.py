"""The policy on its way from the learner to an actor.

Its *form* is an ONNX graph for each function or, if one has none, the recipe of an Agent. That is
sent once, and the weights with each call.
"""

import dataclasses
import functools
import itertools
import threading
from typing import Any, NamedTuple

import msgspec
import numpy as np

from parl_agents.errors import UserError
from parl_agents.onnx_session import Portable, bind, load_session
from parl_agents.processes.shipping import pack, unpack
from parl_agents.spaces import Columns

_shared_session = functools.lru_cache(maxsize=8)(load_session)  # Among one process's workers.
_PADDLE = threading.Lock()


class Graphs(NamedTuple):
    functions: dict[str, Portable]
    weights: list[Any]  # Each array once, the widest types first, so that joined they stay aligned.

    @classmethod
    def of(cls, functions: dict[str, Portable]) -> "Graphs":
        every = (array for one in functions.values() for array in one.weights.values())
        unique = {_identity(array): array for array in every}
        shared = {
            name: one._replace(weights={k: unique[_identity(v)] for k, v in one.weights.items()})
            for name, one in functions.items()
        }
        return cls(shared, sorted(unique.values(), key=lambda array: -array.itemsize))


def _identity(array: np.ndarray) -> tuple[Any, ...]:
    return array.ctypes.data, array.shape, array.dtype


Form = Graphs | bytes


class Graph:
    def __init__(self, form: Portable, weights: Columns) -> None:
        self._memory = {k: np.array(v, order="C") for k, v in form.buffers.items()} | weights
        self._session = _shared_session(form.model)
        self._binding = bind(self._session, self._memory)
        self._outputs = {k[4:]: v for k, v in self._memory.items() if k.startswith("out/")}

    def __call__(self, columns: Columns) -> Columns:
        for name, array in columns.items():
            self._memory[name][...] = array
        self._session.run_with_iobinding(self._binding)
        return self._outputs


class GraphPolicy:
    """Its graphs share one block of weights, which comes as one run of bytes."""

    def __init__(self, form: Graphs) -> None:
        self._block = memoryview(bytearray().join(form.weights))
        starts = itertools.accumulate((array.nbytes for array in form.weights), initial=0)
        views = {
            id(array): np.ndarray(array.shape, array.dtype, self._block, start)
            for array, start in zip(form.weights, starts, strict=False)
        }
        self.functions = {
            name: Graph(one, {k: views[id(v)] for k, v in one.weights.items()})
            for name, one in form.functions.items()
        }

    def set_weights(self, weights: bytes) -> None:
        self._block[:] = weights


class PaddlePolicy:
    """Eager Paddle is for one thread at a time."""

    def __init__(self, recipe: bytes) -> None:
        names, *ingredients = unpack(recipe)
        with _PADDLE:
            self._agent = _build_on_cpu(*ingredients)
        self.functions = {name: functools.partial(self._call, name) for name in names}

    def set_weights(self, state: dict[str, Any]) -> None:
        with _PADDLE:
            self._agent.load_policy_state(state)

    def _call(self, function: str, columns: Columns) -> Columns:
        with _PADDLE, self._agent.mode_of(function):
            return getattr(self._agent, function).eagerly(columns)


def open_policy(form: Form) -> GraphPolicy | PaddlePolicy:
    return PaddlePolicy(form) if isinstance(form, bytes) else GraphPolicy(form)


class Snapshot(NamedTuple):
    version: int  # The learner's updates so far.
    form: Form  # The same object for as long as it holds.
    weights: Any


class Publisher:
    """Beside the learner. A learner on a GPU has a twin on the CPU, whose functions can compile.

    `examples` has inputs for each of the Agent's functions that is wanted.
    """

    def __init__(self, agent: Any, parts: Any, examples: dict[str, Columns]) -> None:
        rng = np.random.default_rng(0)  # A graph is checked on its first inputs.
        self._examples = {
            function: {
                name: rng.uniform(0.1, 1, v.shape).astype(v.dtype) if v.dtype.kind == "f" else v
                for name, v in example.items()
            }
            for function, example in examples.items()
        }
        self._agent = self._twin = agent
        parts = dataclasses.replace(parts, env=None)
        self._ingredients = (list(examples), agent.config, msgspec.to_builtins(agent.spaces), parts)
        self._recipe = b""
        self._graphs: dict[str, Portable] = {}
        self._form = Graphs({}, [])
        if not agent.alg.model.parameters()[0].place.is_cpu_place():
            self._twin = _build_on_cpu(*unpack(self._packed_recipe())[1:])

    def snapshot(self) -> Snapshot:
        agent = self._agent
        if self._twin is not agent:
            self._twin.load_policy_state(agent.policy_state())
        graphs = {name: self._twin.portable(name, v) for name, v in self._examples.items()}
        if not all(graphs.values()):
            return Snapshot(agent.alg.updates, self._packed_recipe(), agent.policy_state())
        if any(graph is not self._graphs.get(name) for name, graph in graphs.items()):
            self._graphs, self._form = graphs, Graphs.of(graphs)
        return Snapshot(agent.alg.updates, self._form, b"".join(self._form.weights))

    def _packed_recipe(self) -> bytes:
        if not self._recipe:
            parts = self._ingredients[-1]
            if any(hasattr(part, "_parameters") for part in (parts.model, parts.mixer)):
                raise UserError(
                    "Actors have to build this Model themselves, since it is on a GPU or does not "
                    "compile. Pass its class or a factory in place of the object."
                )
            self._recipe = pack(self._ingredients, "Your Model or Algorithm")
        return self._recipe


def _build_on_cpu(config: Any, spaces: dict[str, Any], parts: Any) -> Any:
    import parl_agents.paddle_setup  # noqa: F401, I001
    import paddle

    from parl_agents.families import family_of

    device = paddle.get_device()
    try:
        agent = family_of(config.FAMILY).build(config, spaces, parts)
    finally:
        paddle.set_device(device)
    agent.eval()
    return agent
