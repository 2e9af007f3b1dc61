"""The policy on its way from the learner to an actor.

Its *form* is an ONNX graph or, if it has none, the recipe of an Agent. That is sent once, and the
weights with each call.
"""

import dataclasses
from typing import Any, NamedTuple

import msgspec
import numpy as np

from parl_agents.errors import UserError
from parl_agents.onnx_session import Portable, bind, load_session
from parl_agents.processes.shipping import pack, unpack
from parl_agents.spaces import Columns


class GraphPolicy:
    def __init__(self, form: Portable) -> None:
        self._memory = {k: np.array(v, order="C") for k, v in (form.buffers | form.weights).items()}
        self._session = load_session(form.model)
        self._binding = bind(self._session, self._memory)
        self._outputs = {k[4:]: v for k, v in self._memory.items() if k.startswith("out/")}

    def __call__(self, columns: Columns) -> Columns:
        self.set_weights(columns)
        self._session.run_with_iobinding(self._binding)
        return self._outputs

    def set_weights(self, weights: Columns) -> None:
        for name, array in weights.items():
            self._memory[name][...] = array


class PaddlePolicy:
    def __init__(self, recipe: bytes) -> None:
        self._agent = _build_on_cpu(*unpack(recipe))

    def __call__(self, columns: Columns) -> Columns:
        return self._agent._policy.eagerly(columns)

    def set_weights(self, state: dict[str, Any]) -> None:
        self._agent.load_policy_state(state)


def open_policy(form: Portable | bytes) -> GraphPolicy | PaddlePolicy:
    return GraphPolicy(form) if isinstance(form, Portable) else PaddlePolicy(form)


class Snapshot(NamedTuple):
    version: int  # The learner's updates so far.
    form: Portable | bytes
    weights: Any


class Publisher:
    """Beside the learner. A learner on a GPU has a twin on the CPU, whose policy can compile."""

    def __init__(self, agent: Any, parts: Any, example: Columns) -> None:
        rng = np.random.default_rng(0)  # A graph is checked on its first inputs.
        self._example = {
            name: rng.uniform(0.1, 1, v.shape).astype(v.dtype) if v.dtype.kind == "f" else v
            for name, v in example.items()
        }
        self._agent = self._twin = agent
        parts = dataclasses.replace(parts, env=None)
        self._ingredients = (agent.config, msgspec.to_builtins(agent.spaces), parts)
        self._recipe = b""
        if not agent.alg.model.parameters()[0].place.is_cpu_place():
            self._twin = _build_on_cpu(*unpack(self._packed_recipe()))

    def snapshot(self) -> Snapshot:
        """Its weights may be views of the live ones, so send it before the next update."""
        agent = self._agent
        if self._twin is not agent:
            self._twin.load_policy_state(agent.policy_state())
        if portable := self._twin.portable_policy(self._example):
            return Snapshot(agent.alg.updates, portable, portable.weights)
        return Snapshot(agent.alg.updates, self._packed_recipe(), agent.policy_state())

    def _packed_recipe(self) -> bytes:
        if not self._recipe:
            parts = self._ingredients[2]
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
