"""IQL, VDN and QMIX: Q-learning that differs only in how the agents' values are mixed.

M is the steps of a batch, N the agents, A the actions.
"""

from typing import Any

import paddle
from paddle import Tensor
from paddle.nn import functional as F

from parl_agents.algorithms.actions import best_action, pick
from parl_agents.algorithms.base import checked_share
from parl_agents.algorithms.episodes import Episodes
from parl_agents.algorithms.optimizers import Tensors, make_optimizer
from parl_agents.algorithms.team import TeamAlgorithm, frozen_copy, per_step
from parl_agents.errors import UserError
from parl_agents.models.base import blend_weights


class TeamQLearning(TeamAlgorithm):
    """`mixer` takes the values [M, N] and the state [M, S] to the team's value [M].

    The targets follow as in DQN, by `target_tau` or every `target_sync_updates`. The further
    keywords are those of `make_optimizer`.
    """

    def __init__(
        self,
        model: paddle.nn.Layer,
        mixer: paddle.nn.Layer,
        gamma: float = 0.99,
        lr: float = 1e-3,
        *,
        double: bool = True,
        td_lambda: float = 0.0,
        target_sync_updates: int | None = 200,
        target_tau: float | None = None,
        **optimizer: Any,
    ) -> None:
        super().__init__(model)
        if not isinstance(mixer, paddle.nn.Layer):
            raise UserError(f"{type(self).__name__} needs a mixer after its model, not {mixer!r}.")
        self.mixer = mixer
        self.target_model, self.target_mixer = frozen_copy(model), frozen_copy(mixer)
        self.optimizer = make_optimizer(model.parameters() + mixer.parameters(), lr, **optimizer)
        self.gamma = checked_share("gamma", gamma)
        self.td_lambda = checked_share("td_lambda", td_lambda)
        self.double = double
        self.target_sync_updates = target_sync_updates
        self.target_tau = target_tau

    def loss(self, batch: Episodes) -> tuple[Tensor, Tensors]:  # type: ignore[override]
        q, _ = batch.unroll(self.model)
        chosen = batch.now(pick(q, batch.action))  # [M, N]
        value = _mix(self.mixer, chosen, batch.now(batch.state))  # [M, 1], in IQL [M, N]
        with paddle.no_grad():
            target_q, _ = batch.unroll(self.target_model)
            best = pick(target_q, best_action(q if self.double else target_q, batch.mask))
            next_value = _mix(self.target_mixer, batch.next(best), batch.next(batch.state))
            target = batch.returns(next_value, self.gamma, self.td_lambda)
        error = value - target
        agents = chosen.shape[1]  # PyMARL reports the values for one agent.
        return error.square().mean(), {
            "td_error_abs": error.abs(),
            "q_taken_mean": value / agents,
            "target_mean": target / agents,
        }

    def probabilities(self, q: Tensor, mask: Tensor, epsilon: Tensor) -> Tensor:
        legal = mask.astype("float32")
        greedy = F.one_hot(best_action(q, mask), q.shape[1])
        return (1 - epsilon) * greedy + epsilon * legal / legal.sum(axis=1, keepdim=True)

    def sync_target(self, share: float = 1.0) -> None:
        blend_weights(self.model, self.target_model, share)
        blend_weights(self.mixer, self.target_mixer, share)


class IQL(TeamQLearning):
    """Independent Q-learning: each agent learns from the team's reward by itself."""

    NAME = "iql"

    def __init__(self, model: paddle.nn.Layer, *arguments: Any, **settings: Any) -> None:
        super().__init__(model, _Unmixed(), *arguments, **settings)


class VDN(TeamQLearning):
    """Value decomposition (Sunehag et al., 2017): the team's value is the sum of the agents'."""

    NAME = "vdn"

    def __init__(self, model: paddle.nn.Layer, *arguments: Any, **settings: Any) -> None:
        super().__init__(model, _Sum(), *arguments, **settings)


class QMIX(TeamQLearning):
    """QMIX (Rashid et al., 2018), with a `QMixer` or a mixer of your own."""

    NAME = "qmix"


class _Unmixed(paddle.nn.Layer):
    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        return q


class _Sum(paddle.nn.Layer):
    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        return q.sum(axis=1)


def _mix(mixer: paddle.nn.Layer, q: Tensor, state: Tensor) -> Tensor:  # -> [M, 1], in IQL [M, N]
    value = mixer(q, state)
    return value if isinstance(mixer, _Unmixed) else per_step(value, len(q), mixer).unsqueeze(1)
