"""The advantage actor-critic, which A3C, PPO, IPPO and MAPPO extend. B is the rows."""

from typing import Any

import paddle
from paddle import Tensor

from parl_agents.algorithms.base import Algorithm, Batch, checked_share
from parl_agents.algorithms.distributions import ActionHead, Distribution
from parl_agents.algorithms.optimizers import Tensors, make_optimizer
from parl_agents.errors import UserError


class A2C(Algorithm):
    """A Model has `policy(x)` and `value(x)`. `x` is the observation, after the Model's `encode`
    and `remember` if it has them. The further keywords are those of `make_optimizer`.
    """

    NAME = "a2c"
    NEXT_STATE = "next_state"
    epochs = 1
    batch_size: int | None = None  # None is the whole rollout.
    max_kl: float | None = None

    def __init__(
        self,
        model: paddle.nn.Layer,
        gamma: float = 0.99,
        lr: float = 1e-3,
        *,
        gae_lambda: float = 0.95,
        value_weight: float = 0.5,
        entropy_weight: float = 0.0,
        normalize_advantages: bool = False,
        sequence_length: int = 16,
        max_grad_norm: float | None = 0.5,
        adam_eps: float = 1e-5,
        **optimizer: Any,
    ) -> None:
        super().__init__(model)
        self.actions = ActionHead()
        self.optimizer = make_optimizer(
            self.trained_parameters(), lr, max_grad_norm, adam_eps=adam_eps, **optimizer
        )
        self.gamma = checked_share("gamma", gamma)
        self.gae_lambda = checked_share("gae_lambda", gae_lambda)
        self.value_weight = value_weight
        self.entropy_weight = entropy_weight
        self.normalize_advantages = normalize_advantages
        self.sequence_length = sequence_length

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """`weight` is 0 on padding, and `credit` also where the policy did not choose the action.
        Each has a mean of 1.
        """
        features = self.features(batch)
        policy, value = self.distribution(features, batch), self.value(features, batch)
        gain, named = self.surrogate(policy.log_prob(batch.action), batch)
        policy_loss = -(batch.credit * gain).mean()
        entropy = (batch.credit * policy.entropy()).mean()
        value_loss = (batch.weight * (value - batch.target).square()).mean()
        loss = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
        parts = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        return loss, parts | named

    def surrogate(self, log_prob: Tensor, batch: Batch) -> tuple[Tensor, Tensors]:
        """What the policy maximises in each row, [B], and named outputs."""
        return log_prob * batch.advantage, {}

    def learn(self, columns: Tensors) -> Any:
        """One eager update on a raw batch."""
        return self.update(columns)

    def trained_parameters(self) -> list[Tensor]:
        return self.model.parameters()

    def features(self, batch: Batch) -> Any:
        """What `policy` and `value` take. With memory, that is the state after each row.

        Given `follows` [B, 1], the rows are sequences. A row that does not follow the one before
        it starts from the `state` that acting had.
        """
        x = self.model.encode(batch.obs) if hasattr(self.model, "encode") else batch.obs
        if "state" not in batch:
            return x
        if "follows" not in batch:
            return self.model.remember(x, batch.state)
        length = self.sequence_length
        inputs, recorded, follows = (  # Each a list over time of [sequences, X].
            rows.reshape([-1, length * rows.shape[1]]).split(length, axis=1)
            for rows in (x, batch.state, batch.follows)
        )
        states = [self.model.remember(inputs[0], recorded[0])]
        for time in range(1, length):
            state = recorded[time] + follows[time] * (states[-1] - recorded[time])
            states.append(self.model.remember(inputs[time], state))
        return paddle.concat(states, axis=1).reshape(batch.state.shape)

    def distribution(self, features: Any, batch: Batch) -> Distribution:
        return self.actions(self.model.policy(features), batch.get("mask"))

    def value(self, features: Any, batch: Batch) -> Tensor:  # [B]
        return one_per_row(self.model.value(features))

    def values(self, columns: Tensors) -> Tensors:
        """`value` [B] for raw columns. It is compiled, for the advantages."""
        batch = self.prepare(columns)
        return {"value": self.value(self.features(batch), batch)}

    def log_probs(self, columns: Tensors) -> Tensors:
        """`log_prob` [B] of the column `action`, for steps that come without it."""
        batch = self.prepare(columns)
        return {"log_prob": self.distribution(self.features(batch), batch).log_prob(batch.action)}

    def policy(self, columns: Tensors) -> Tensors:
        """The likeliest `action` or, given `noise`, a drawn one with its `log_prob`. This is the
        function that is compiled for acting and export.
        """
        batch = self.prepare(columns)
        features = self.features(batch)
        policy = self.distribution(features, batch)
        if "noise" in batch:
            action = policy.sample(batch.noise)
            outputs = {"log_prob": policy.log_prob(action)}
        else:
            action = policy.mode()
            outputs = {} if self.actions.continuous else {"probabilities": policy.probabilities()}  # type: ignore[union-attr]
        if self.actions.array:
            action = action.reshape([-1, *self.actions.array.shape])
        memory = {self.NEXT_STATE: features} if "state" in batch else {}
        return {"action": action, **outputs, **memory}


class A3C(A2C):
    """The same loss (Mnih et al., 2016). Workers take its gradient, and the learner applies it."""

    NAME = "a3c"


def one_per_row(value: Tensor) -> Tensor:
    """[B] or [B, 1] -> [B]. Any other shape would broadcast into a wrong loss."""
    if list(value.shape[1:]) not in ([], [1]) or not value.shape:
        raise UserError(f"A value must have the shape [batch] or [batch, 1], not {value.shape}.")
    return value.reshape([-1])
