"""COMA (Foerster et al., 2018). M is the steps of a batch, N the agents, A the actions."""

from typing import Any

import paddle
from paddle import Tensor
from paddle.nn import functional as F

from parl_agents.algorithms.actions import pick
from parl_agents.algorithms.base import Algorithm, Batch, checked_share
from parl_agents.algorithms.episodes import Episodes
from parl_agents.algorithms.optimizers import Tensors, make_optimizer
from parl_agents.algorithms.team import TeamAlgorithm, frozen_copy
from parl_agents.models.base import blend_weights

_FLOOR = 1e-12  # Keeps the legal actions' share above zero, however low their logits.


class COMA(TeamAlgorithm):
    """Policy gradients whose baseline for an agent is the critic's value over its own actions.

    The critic first takes one step for each time of the batch, from the last to the first, and its
    target is copied every `target_sync_updates` of those. The further keywords are those of
    `make_optimizer`.
    """

    NAME = "coma"

    def __init__(
        self,
        model: paddle.nn.Layer,
        critic: paddle.nn.Layer,
        gamma: float = 0.99,
        lr: float = 5e-4,
        *,
        critic_lr: float = 5e-4,
        td_lambda: float = 0.8,
        mask_before_softmax: bool = True,
        target_sync_updates: int = 200,
        **optimizer: Any,
    ) -> None:
        super().__init__(model)
        self.critic, self.target_critic = critic, frozen_copy(critic)
        self.optimizer = make_optimizer(model.parameters(), lr, **optimizer)
        self.critic_algorithm = CriticRegression(critic, critic_lr, **optimizer)
        self.gamma = checked_share("gamma", gamma)
        self.td_lambda = checked_share("td_lambda", td_lambda)
        self.mask_before_softmax = mask_before_softmax
        self.target_sync_updates = target_sync_updates
        self.unsynced_updates = 0  # Of the critic.

    def critic_targets(self, batch: Episodes) -> Tensors:
        """What the critic learns from at each step: `inputs` [M, N, I], `action` and `target`."""
        with paddle.no_grad():
            obs = self.preprocess.obs(batch.obs)
            inputs = self.critic.inputs(batch.state, obs, batch.action, batch.last_action)
            taken = pick(self.target_critic(batch.next(inputs)), batch.next(batch.action))
            target = batch.returns(taken, self.gamma, self.td_lambda)
        return {"inputs": batch.now(inputs), "action": batch.now(batch.action), "target": target}

    def loss(self, batch: Episodes) -> tuple[Tensor, Tensors]:  # type: ignore[override]
        """The policy's loss. `batch.q` [M, N, A] is the critic's, from before its step on it."""
        logits, _ = batch.unroll(self.model)
        policy = batch.now(self.probabilities(logits, batch.mask, batch.epsilon))  # [M, N, A]
        action = batch.now(batch.action)
        advantage = pick(batch.q, action) - (policy.detach() * batch.q).sum(axis=2)
        loss = -(advantage * pick(policy, action).log()).mean()
        return loss, {"coma_loss": loss, "advantage_mean": advantage, "pi_max": policy.max(axis=2)}

    def probabilities(self, q: Tensor, mask: Tensor, epsilon: Tensor) -> Tensor:
        legal = mask.astype("float32")
        if self.mask_before_softmax:
            q = paddle.where(mask, q, paddle.full_like(q, -1e10))
        choices = legal.sum(axis=-1, keepdim=True) if self.mask_before_softmax else q.shape[-1]
        weights = ((1 - epsilon) * F.softmax(q) + (epsilon / choices + _FLOOR)) * legal
        return weights / weights.sum(axis=-1, keepdim=True)

    def target_share(self) -> float:
        every = self.target_sync_updates
        return 1.0 if every and self.unsynced_updates >= every else 0.0

    def sync_target(self, share: float = 1.0) -> None:
        blend_weights(self.critic, self.target_critic, share)
        self.unsynced_updates = 0


class CriticRegression(Algorithm):
    """One step of COMA's critic, on B rows of agents. `weight` sums to 1, and is 0 on padding."""

    def __init__(self, critic: paddle.nn.Layer, lr: float, **optimizer: Any) -> None:
        super().__init__(critic)
        self.optimizer = make_optimizer(critic.parameters(), lr, **optimizer)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        q = self.model(batch.inputs)  # [B, A]
        return ((pick(q, batch.action) - batch.target).square() * batch.weight).sum(), {"q": q}
