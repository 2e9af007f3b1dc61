"""The base of every Algorithm: a pure loss, and the eager update that is built on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from parl_agents.algorithms.optimizers import Tensors, parameters_of
from parl_agents.errors import UserError
from parl_agents.models import Preprocess
from parl_agents.models.base import load_weights, weights_of
from parl_agents.parl_seam import base_class

_PREPROCESS = "preprocess/"


def checked_share(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise UserError(f"{name} must be between 0 and 1, not {value}.")
    return value


class Batch(dict[str, Any]):
    """Named tensors, read as `batch.reward` or `batch["reward"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The batch has no '{name}'. It holds: {', '.join(self)}.")
        return self[name]


class Algorithm(base_class("Algorithm")):  # type: ignore[misc]
    """A `parl.Algorithm` whose subclass writes `loss` and sets `self.optimizer`."""

    NAME: str  # The built-in algorithm whose settings it takes.
    optimizer: Any
    target_sync_updates: int | None = None
    target_tau: float | None = None

    def __init__(self, model: paddle.nn.Layer) -> None:
        if not isinstance(model, paddle.nn.Layer):
            raise UserError(f"An Algorithm needs a Model object, not {model!r}.")
        self.model = model
        self.preprocess = Preprocess()
        self.updates = 0

    @property
    def lr(self) -> float:
        return self.optimizer.get_lr()

    @lr.setter
    def lr(self, lr: float) -> None:
        self.optimizer.set_lr(float(lr))

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """The scalar to minimise, and named outputs whose means are logged. It changes nothing."""
        raise NotImplementedError

    def prepare(self, columns: Tensors) -> Batch:
        """Replace each observation's raw columns by what the Model takes."""
        batch, prefixes = Batch(), set()
        for name, tensor in columns.items():
            head = name.partition(".")[0]
            if head.endswith("obs"):
                prefixes.add(head.removesuffix("obs"))
            else:
                batch[name] = tensor
        for prefix in sorted(prefixes):
            batch[f"{prefix}obs"] = self.preprocess(columns, prefix)
        return batch

    def objective(self, columns: Tensors) -> Tensors:
        """`loss` and the named outputs for a raw batch. This is the function that is compiled."""
        result = self.loss(self.prepare(columns))
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UserError(
                f"{type(self).__name__}.loss must return the loss and a dict of named tensors, "
                f"such as `return loss, {{}}`, but it returned a {type(result).__name__}."
            )
        loss, outputs = result
        if not hasattr(loss, "stop_gradient"):
            raise UserError(f"{type(self).__name__}.loss must return a tensor, not {loss!r}.")
        if list(loss.shape) not in ([], [1]):
            raise UserError(
                f"{type(self).__name__}.loss must return one number, but its shape is "
                f"{list(loss.shape)}. Take the mean over the batch."
            )
        numbers = {
            k: paddle.full([], v, "float32")
            for k, v in outputs.items()
            if isinstance(v, int | float)
        }
        return {**outputs, **numbers, "loss": loss}

    def update(self, columns: Tensors) -> Tensors:
        """One eager step of the optimiser."""
        outputs = self.objective(columns)
        self.optimizer.clear_grad()
        outputs["loss"].backward()
        self.optimizer.step()
        return outputs

    def target_share(self) -> float:
        """How far a target network should move after the update just made, from 0 to 1."""
        if self.target_tau is not None:
            return self.target_tau
        every = self.target_sync_updates
        return 1.0 if every and self.updates % every == 0 else 0.0

    def sync_target(self, share: float = 1.0) -> None:
        """Move the target networks, if there are any, by `share` toward the live ones."""

    def get_weights(self) -> dict[str, np.ndarray]:
        """The policy: the model's weights and, if there are any, the observation statistics."""
        statistics = {_PREPROCESS + k: v for k, v in weights_of(self.preprocess).items()}
        return weights_of(self.model) | statistics

    def set_weights(self, params: Mapping[str, np.ndarray]) -> None:
        statistics = {k: v for k, v in params.items() if k.startswith(_PREPROCESS)}
        load_weights(self.model, {k: v for k, v in params.items() if k not in statistics})
        load_weights(
            self.preprocess, {k.removeprefix(_PREPROCESS): v for k, v in statistics.items()}
        )


class GivenGradient(Algorithm):
    """Steps another Algorithm's optimiser on `batch.gradient`, which is flat."""

    def __init__(self, owner: Algorithm) -> None:
        super().__init__(owner.model)
        self.optimizer = owner.optimizer
        self.weights = parameters_of(owner.optimizer)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """A plane whose slope is that gradient."""
        flat = paddle.concat([weight.reshape([-1]) for weight in self.weights])
        return (flat * batch.gradient).sum(), {}
