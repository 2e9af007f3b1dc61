"""Gradient clipping and the optimisers, as pure functions that both back ends share.

All of a model's gradients form one flat vector, so a step is a dozen operators whatever the
number of layers.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import paddle
from paddle import Tensor

from parl_agents.errors import UserError
from parl_agents.models.base import assign

Tensors = dict[str, Tensor]


def clip_by_norm(gradient: Tensor, limit: float | None) -> tuple[Tensor, Tensor]:
    """The gradient scaled down to a norm of at most `limit`, and its norm before."""
    norm = gradient.square().sum().sqrt()
    if limit is None:
        return gradient, norm
    return gradient * (limit / (norm + 1e-6)).clip(max=1.0), norm


def _has_own_rule(parameter: Tensor) -> bool:
    own_rate = getattr(parameter, "optimize_attr", {}).get("learning_rate", 1) != 1
    return not parameter.stop_gradient and (
        own_rate or bool(getattr(parameter, "regularizer", None))
    )


class Optimizer:
    """Holds the moments, and steps eagerly through the methods of Paddle's own optimisers."""

    moment_names: tuple[str, ...] = ()

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, max_grad_norm: float | None = None
    ) -> None:
        self.parameters = list(parameters)
        if not self.parameters:
            raise UserError("The model has no parameters to learn. Assign its layers to `self`.")
        if not isinstance(lr, int | float | np.number):
            raise UserError(f"lr must be a number, not {lr!r}. For a schedule, set `lr` as you go.")
        if any(map(_has_own_rule, self.parameters)):
            raise UserError(
                "A parameter has a learning_rate or regularizer of its own, which this optimiser "
                "does not apply. Set `self.optimizer` to one of Paddle's in your Algorithm."
            )
        self.lr = float(lr)
        self.max_grad_norm = max_grad_norm
        self.count = 0
        self.grad_norm: Tensor | None = None
        sizes = [math.prod(parameter.shape) for parameter in self.parameters]
        ends = list(itertools.accumulate(sizes))
        self.spans = list(map(slice, [0, *ends], ends))
        zeros, place = np.zeros(ends[-1], np.float32), self.parameters[0].place
        self.moments = {name: paddle.to_tensor(zeros, place=place) for name in self.moment_names}

    def coefficients(self) -> dict[str, float]:
        """The numbers that the next step needs and that change from step to step."""
        raise NotImplementedError

    def rule(self, gradient: Tensor, moments: Tensors, **coefficients: Tensor) -> Tensors:
        """The new moments and `step`, which is subtracted from the weights. All are flat."""
        raise NotImplementedError

    def transform(self, gradient: Tensor, moments: Tensors, **coefficients: Tensor) -> Tensors:
        gradient, norm = clip_by_norm(gradient, self.max_grad_norm)
        return {**self.rule(gradient, moments, **coefficients), "grad_norm": norm}

    def step(self) -> None:
        with paddle.no_grad():
            result = self.transform(
                flat_gradient(self.parameters), self.moments, **self.coefficients()
            )
            for parameter, span in zip(self.parameters, self.spans, strict=True):
                if parameter.grad is not None:
                    parameter.subtract_(result["step"][span].reshape(parameter.shape))
            for name, moment in self.moments.items():
                moment.copy_(result[name], False)
        self.grad_norm = result["grad_norm"]
        self.count += 1

    def clear_grad(self) -> None:
        for parameter in self.parameters:
            parameter.clear_gradient(False)

    def get_lr(self) -> float:
        return self.lr

    def set_lr(self, lr: float) -> None:
        self.lr = lr

    def state_dict(self) -> dict[str, Tensor | int]:
        return {**self.moments, "count": self.count}

    def set_state_dict(self, state: dict[str, np.ndarray | int]) -> None:
        self.count = int(state["count"])
        for name, moment in self.moments.items():
            assign(moment, np.asarray(state[name]))


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015).

    The moments are kept as plain decayed sums. Their factors (1 - beta) and the bias corrections
    go into two scalars, which saves four passes over the weights.
    """

    moment_names = ("first", "second")

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        max_grad_norm: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(parameters, lr, max_grad_norm)
        self.betas = betas
        self.eps = eps

    def coefficients(self) -> dict[str, float]:
        beta1, beta2 = self.betas
        first_factor = (1 - beta1) / (1 - beta1 ** (self.count + 1))
        second_factor = math.sqrt((1 - beta2) / (1 - beta2 ** (self.count + 1)))
        return {"rate": self.lr * first_factor / second_factor, "floor": self.eps / second_factor}

    def rule(self, gradient: Tensor, moments: Tensors, **coefficients: Tensor) -> Tensors:
        first = moments["first"] * self.betas[0] + gradient
        second = moments["second"] * self.betas[1] + gradient.square()
        step = first / (second.sqrt() + coefficients["floor"]) * coefficients["rate"]
        return {"first": first, "second": second, "step": step}


class RMSprop(Optimizer):
    """RMSprop as PyTorch and PyMARL have it. Paddle's own puts eps inside the root."""

    moment_names = ("second",)

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        max_grad_norm: float | None = None,
        decay: float = 0.99,
        eps: float = 1e-5,
    ) -> None:
        super().__init__(parameters, lr, max_grad_norm)
        self.decay = decay
        self.eps = eps

    def coefficients(self) -> dict[str, float]:
        return {"rate": self.lr}

    def rule(self, gradient: Tensor, moments: Tensors, **coefficients: Tensor) -> Tensors:
        second = moments["second"] * self.decay + gradient.square() * (1 - self.decay)
        step = gradient / (second.sqrt() + self.eps) * coefficients["rate"]
        return {"second": second, "step": step}


def make_optimizer(
    parameters: Iterable[Tensor],
    lr: float,
    max_grad_norm: float | None = 10.0,
    optimizer: str = "adam",
    adam_eps: float = 1e-8,
    rmsprop_decay: float = 0.99,
    rmsprop_eps: float = 1e-5,
) -> Optimizer:
    if optimizer == "adam":
        return Adam(parameters, lr, max_grad_norm, eps=adam_eps)
    if optimizer == "rmsprop":
        return RMSprop(parameters, lr, max_grad_norm, rmsprop_decay, rmsprop_eps)
    raise UserError(f"optimizer must be 'adam' or 'rmsprop', not {optimizer!r}.")


def parameters_of(optimizer: Any) -> list[paddle.Tensor]:
    listed = getattr(optimizer, "parameters", None) or optimizer._parameter_list
    return [p for one in listed for p in (one["params"] if isinstance(one, dict) else [one])]


def flat_gradient(parameters: Iterable[Tensor]) -> Tensor:
    """What `backward` left, as one vector."""
    parts = [paddle.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    return paddle.concat([part.reshape([-1]) for part in parts])
