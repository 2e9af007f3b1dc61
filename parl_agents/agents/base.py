"""The base of every Agent: modes, weights, and saving without pickles."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from parl_agents.agents import optimizer_state
from parl_agents.agents.attributes import Attributes
from parl_agents.algorithms import Algorithm
from parl_agents.compile import Function, Update
from parl_agents.compile.eager import to_array
from parl_agents.console import say
from parl_agents.errors import NonFiniteError, UserError
from parl_agents.models.base import load_weights, weights_of
from parl_agents.onnx_session import Portable
from parl_agents.parl_seam import base_class
from parl_agents.runs.state_file import read_state, write_state
from parl_agents.schedules import Schedule
from parl_agents.seeding import Purpose, generator
from parl_agents.spaces import Columns


def loss_in(result: Any) -> Any:
    """A PARL-style `learn` returns the loss, a tuple that starts with it, or nothing."""
    return 0.0 if result is None else result[0] if isinstance(result, tuple) else result


class Agent(base_class("Agent")):  # type: ignore[misc]
    """A `parl.Agent` that saves all that learning needs to go on, and works without PARL."""

    FAMILY: str  # Its module in parl_agents.families.
    ON_POLICY: bool
    spaces: Any
    first_action = 0
    policy_outputs: list[str]  # What an exported policy returns.
    _policy: Function
    _update: Update

    def __init__(
        self, algorithm: Algorithm, seed: int | None = None, epsilon: float | Schedule = 0.0
    ) -> None:
        self.alg = algorithm
        self.config: Any = None  # The settings of its run, if it has one.
        self.epsilon = epsilon
        self.training = True
        self.rng = generator(seed, Purpose.AGENT)
        self._attributes = Attributes(algorithm)
        self._restored_places: set[tuple[int, str]] = set()
        self.steps = 0  # Exploring actions taken.

    @property
    def epsilon(self) -> float:
        return self._epsilon(self.steps)

    @epsilon.setter
    def epsilon(self, value: float | Schedule) -> None:
        self._epsilon = value if callable(value) else Schedule(value, value, 0)

    @property
    def backend(self) -> str:
        """Where the latest update ran."""
        return "compiled" if self._update.compiled else "eager"

    def example_inputs(self, rows: int) -> Columns:
        """What `alg.policy` takes."""
        raise NotImplementedError

    def train(self) -> None:
        self.alg.model.train()
        self.training = True

    def eval(self) -> None:
        self.alg.model.eval()
        self.training = False

    def evaluating(self) -> contextlib.AbstractContextManager[None]:
        return self.in_mode(training=False)

    def mode_of(self, function: str) -> contextlib.AbstractContextManager[None]:
        """The mode that one of the functions for actors runs in."""
        return self.in_mode(training=function == "_gradient")

    @contextlib.contextmanager
    def in_mode(self, training: bool) -> Iterator[None]:
        """One mode for a while; afterwards each layer is in the mode that it was in."""
        layers = [self.alg.model]
        for layer in layers:  # `sublayers` takes as long as a small step.
            layers += [part for part in layer._sub_layers.values() if part is not None]
        modes = [(layer, layer.training) for layer in layers]
        for layer, _ in modes:
            vars(layer)["training"] = training
        try:
            yield
        finally:
            for layer, before in modes:
                vars(layer)["training"] = before

    def sync_target(self, share: float = 1.0) -> None:
        self.alg.sync_target(share)

    def start_from(self, state: dict[str, Any]) -> None:
        """Take another agent's saved networks, but not its optimiser or its counters."""
        layers = state["layers"]
        central = [k for k in ("mixer", "critic") if layers.get(k) and hasattr(self.alg, k)]
        for name in ("model", "preprocess", *central):
            load_weights(getattr(self.alg, name), layers[name])
        self.sync_target()

    def get_weights(self) -> dict[str, np.ndarray]:
        return self.alg.get_weights()

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self.alg.set_weights(weights)

    def policy_state(self) -> dict[str, Any]:
        """All that another agent of the same build needs in order to act as this one does."""
        return {"weights": self.get_weights(), "attributes": self._attributes.state_dict()}

    def load_policy_state(self, state: dict[str, Any]) -> None:
        self.set_weights(state["weights"])
        self._attributes.load_state_dict(state["attributes"])

    def portable(self, function: str, example: Columns) -> Portable | None:
        """One of its functions, for inputs like these, as a graph that needs no Paddle."""
        with self.mode_of(function):
            program = getattr(self, function).program(example)
        return program.portable if program else None

    def save(self, save_path: str | Path, model: paddle.nn.Layer | None = None) -> None:
        """Save the whole agent or, given one, only that model's weights."""
        state = self.state_dict() if model is None else {"layers": {"model": weights_of(model)}}
        write_state(Path(save_path), {"agent": state})

    def restore(self, save_path: str | Path, model: paddle.nn.Layer | None = None) -> None:
        state = read_state(Path(save_path), only=["agent"])["agent"]
        if model is None and "optimizer" in state:
            self.load_state_dict(state)
        else:
            load_weights(self.alg.model if model is None else model, state["layers"]["model"])

    def state_dict(self) -> dict[str, Any]:
        members = vars(self.alg).items()
        return {
            "layers": {k: weights_of(v) for k, v in members if isinstance(v, paddle.nn.Layer)},
            "attributes": self._attributes.state_dict(),
            "optimizer": self.saved_optimizer(),
            "rng": self.rng.bit_generator.state,
            "steps": self.steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, weights in state["layers"].items():
            layer = vars(self.alg).get(name)
            if not isinstance(layer, paddle.nn.Layer):
                raise UserError(f"The saved agent has a network `{name}`, and this one has not.")
            load_weights(layer, weights)
        self._restored_places = self._attributes.load_state_dict(state["attributes"])
        if left_out := state["attributes"]["left_out"]:
            say(f"Not restored, since only numbers, arrays and tensors are: {', '.join(left_out)}.")
        self.restore_optimizer(state["optimizer"])
        self.rng.bit_generator.state = state["rng"]
        self.steps = state["steps"]

    def saved_optimizer(self) -> dict[str, Any]:
        self._update.fetch_optimizer()
        return optimizer_state.of(self.alg)

    def restore_optimizer(self, state: dict[str, Any]) -> None:
        optimizer_state.restore(self.alg, state)

    @contextlib.contextmanager
    def updating_with(self, update: Update) -> Iterator[None]:
        """For a while, `update` takes the optimiser's steps."""
        own, self._update = self._update, update
        try:
            yield
        finally:
            own.compiled, self._update = update.compiled, own

    def _call_learn(self, columns: dict[str, paddle.Tensor]) -> dict[str, Any]:
        """The named outputs of an Algorithm whose `learn` takes a raw batch."""
        result = self.alg.learn(columns)
        return result if isinstance(result, dict) else {"loss": loss_in(result)}

    def _finite_loss(self, outputs: dict[str, Any]) -> float:
        loss = to_array(outputs["loss"]).item()
        if not math.isfinite(loss):
            raise NonFiniteError(
                f"The loss is {loss} at update {self.alg.updates}. Look for NaN or infinity in "
                "the batch, or lower the learning rate."
            )
        return loss
