"""A policy's distribution over actions. B is the rows, A the logits, D the values in an action.

Sampling takes its noise as an argument, so that it compiles and can be repeated. `log_prob` needs
only the action that the environment received.
"""

import math
from collections.abc import Sequence

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from parl_agents.algorithms.actions import best_action, pick
from parl_agents.errors import UserError
from parl_agents.spaces import ActionArray

_ILLEGAL = -1e30  # Finite, so that 0 times it is 0.
_WIDEST_RANGE = 1e6  # Wider bounds stand for none, and do not scale the action.


class Categorical:
    """One choice, counted from `first`. Its noise is exponential, [B, A]."""

    def __init__(self, logits: Tensor, mask: Tensor | None = None, first: int = 0) -> None:
        if mask is not None:
            logits = paddle.where(mask, logits, paddle.full_like(logits, _ILLEGAL))
        self.logits, self.mask, self.first = logits, mask, first
        self.log_probs = F.log_softmax(logits)

    def mode(self) -> Tensor:  # [B]
        return self.logits.argmax(axis=1) + self.first

    def sample(self, noise: Tensor) -> Tensor:
        return best_action(self.logits - noise.log(), self.mask) + self.first

    def log_prob(self, action: Tensor) -> Tensor:  # [B] -> [B]
        return pick(self.log_probs, action - self.first)

    def probabilities(self) -> Tensor:  # [B, A]
        shares = self.log_probs.exp()
        # Paddle's softmax stops at e ** -64.
        return shares if self.mask is None else shares * self.mask.astype("float32")

    def entropy(self) -> Tensor:  # [B]
        return -(self.probabilities() * self.log_probs).sum(axis=1)


class MultiCategorical:
    """D independent choices, whose logits, mask and noise stand side by side."""

    def __init__(
        self, logits: Tensor, mask: Tensor | None, sizes: Sequence[int], firsts: Sequence[float]
    ) -> None:
        ends = np.cumsum(sizes).tolist()
        self.spans = list(map(slice, [0, *ends], ends))
        self.parts = [
            Categorical(logits[:, span], None if mask is None else mask[:, span], int(firsts[i]))
            for i, span in enumerate(self.spans)
        ]

    def mode(self) -> Tensor:  # [B, D]
        return paddle.stack([part.mode() for part in self.parts], axis=1)

    def sample(self, noise: Tensor) -> Tensor:
        drawn = [part.sample(noise[:, self.spans[i]]) for i, part in enumerate(self.parts)]
        return paddle.stack(drawn, axis=1)

    def log_prob(self, action: Tensor) -> Tensor:  # [B, D] -> [B]
        action = action.reshape([-1, len(self.parts)])  # A space may have the shape ().
        return paddle.add_n([part.log_prob(action[:, i]) for i, part in enumerate(self.parts)])

    def probabilities(self) -> Tensor:
        return paddle.concat([part.probabilities() for part in self.parts], axis=1)

    def entropy(self) -> Tensor:
        return paddle.add_n([part.entropy() for part in self.parts])


class ClippedNormal:
    """A normal distribution whose draws are clipped to the bounds. Its noise is normal, [B, D].

    A value on a bound has the probability of the whole tail beyond it, as in Fujita and Maeda's
    clipped action policy gradient (2018). The entropy is that before clipping.
    """

    def __init__(self, mean: Tensor, std: Tensor, low: Tensor, high: Tensor) -> None:
        self.mean, self.std, self.low, self.high = mean, std, low, high

    def mode(self) -> Tensor:  # [B, D]
        return self._clipped(self.mean)

    def sample(self, noise: Tensor) -> Tensor:
        return self._clipped(self.mean + self.std * noise)

    def log_prob(self, action: Tensor) -> Tensor:  # [B, D] -> [B]
        action = action.reshape([-1, *self.low.shape])  # A space may have the shape ().
        z = (action - self.mean) / self.std
        density = -0.5 * z.square() - (self.std.log() + 0.5 * math.log(2 * math.pi))
        at_low = action <= self.low
        inward = paddle.where(at_low, z, -z)
        tail = (0.5 * paddle.erf(inward * math.sqrt(0.5)) + (0.5 + 1e-6)).log()
        on_bound = paddle.logical_or(at_low, action >= self.high)
        return paddle.where(on_bound, tail, density).sum(axis=1)

    def entropy(self) -> Tensor:
        each = self.std.log() + 0.5 * math.log(2 * math.pi * math.e)
        return (each + paddle.zeros_like(self.mean)).sum(axis=1)

    def _clipped(self, values: Tensor) -> Tensor:
        return paddle.minimum(paddle.maximum(values, self.low), self.high)


Distribution = Categorical | MultiCategorical | ClippedNormal


class ActionHead(nn.Layer):
    """From what a Model's `policy` returns to a distribution over the environment's actions."""

    def __init__(self, array: ActionArray | None = None, first_action: int = 0) -> None:
        super().__init__()
        self.array, self.first_action = array, first_action
        self.continuous = bool(array and array.continuous)
        if array and array.continuous:
            low, high = np.array(array.low), np.array(array.high)
            scales = (low < high) & (high - low < _WIDEST_RANGE)
            ranges = {
                "low": low,
                "high": high,
                "middle": np.where(scales, (low + high) / 2, np.clip(0, low, high)),
                "reach": np.where(scales, (high - low) / 2, 1),
            }
            for name, values in ranges.items():
                self.register_buffer(name, paddle.to_tensor(values, "float32"))

    def forward(self, output: Tensor | tuple[Tensor, Tensor], mask: Tensor | None) -> Distribution:
        if isinstance(output, tuple | list) != self.continuous:
            needed = (
                "a mean and a standard deviation" if self.continuous else "one tensor of logits"
            )
            raise UserError(f"For these actions, the Model's policy() must return {needed}.")
        if self.continuous:
            mean, std = output
            _require_normal_shapes(list(mean.shape), list(std.shape), self.low.shape[0])
            mean, std = self.middle + self.reach * mean, self.reach * std
            return ClippedNormal(mean, std, self.low, self.high)
        if self.array:
            return MultiCategorical(output, mask, self.array.sizes, self.array.low)
        return Categorical(output, mask, self.first_action)


def _require_normal_shapes(mean: list[int], std: list[int], size: int) -> None:
    """Others would broadcast into a wrong loss."""
    if mean[1:] != [size] or len(std) > 2 or std[-1:] not in ([], [1], [size]):
        raise UserError(
            f"policy() must return a mean [batch, {size}] and a standard deviation [{size}] or "
            f"[batch, {size}], but their shapes are {mean} and {std}."
        )
