"""QTRAN, in its base form (Son et al., 2019). M is the steps of a batch."""

from typing import Any

import paddle
from paddle import Tensor

from parl_agents.algorithms.actions import best_action, pick
from parl_agents.algorithms.episodes import Episodes
from parl_agents.algorithms.optimizers import Tensors
from parl_agents.algorithms.qmix import TeamQLearning
from parl_agents.algorithms.team import per_step
from parl_agents.errors import UserError


class QTRAN(TeamQLearning):
    """The mixer, a `JointValue`, learns the value of joint actions freely. The sum of the agents'
    values is pulled to meet it at their greedy action, and to lie above it at any other.
    """

    NAME = "qtran"

    def __init__(
        self,
        model: paddle.nn.Layer,
        mixer: paddle.nn.Layer,
        *arguments: Any,
        opt_weight: float = 1.0,
        nopt_weight: float = 0.1,
        **settings: Any,
    ) -> None:
        super().__init__(model, mixer, *arguments, **settings)
        if not hasattr(mixer, "state_value"):
            raise UserError(
                f"QTRAN's mixer needs forward(state, features, action) and state_value(state), as "
                f"JointValue has them. {type(mixer).__name__} has no state_value."
            )
        self.opt_weight = opt_weight
        self.nopt_weight = nopt_weight

    def loss(self, batch: Episodes) -> tuple[Tensor, Tensors]:  # type: ignore[override]
        q, features = batch.unroll(self.model)
        state, features = batch.now(batch.state), batch.now(features)
        joint = _joint(self.mixer, state, features, batch.now(batch.action))  # [M]
        with paddle.no_grad():
            greedy = best_action(q, batch.mask)
            greedy_joint = _joint(self.mixer, state, features, batch.now(greedy))
            target_q, target_features = batch.unroll(self.target_model)
            next_action = greedy if self.double else best_action(target_q, batch.mask)
            after = map(batch.next, (batch.state, target_features, next_action))
            next_value = _joint(self.target_mixer, *after).unsqueeze(1)
            target = batch.returns(next_value, self.gamma, self.td_lambda).squeeze(1)

        error = joint - target
        chosen, best = batch.now(pick(q, batch.action)), batch.now(pick(q, greedy))  # [M, N]
        offset = per_step(self.mixer.state_value(state), len(state), self.mixer)
        td_loss = error.square().mean()
        opt_loss = (best.sum(axis=1) + offset - greedy_joint).square().mean()
        nopt_loss = (chosen.sum(axis=1) + offset - joint.detach()).clip(max=0.0).square().mean()
        return td_loss + self.opt_weight * opt_loss + self.nopt_weight * nopt_loss, {
            "td_loss": td_loss,
            "opt_loss": opt_loss,
            "nopt_loss": nopt_loss,
            "td_error_abs": error.abs(),
            "td_targets": error,  # PyMARL logs the error under this name.
            "td_chosen_qs": joint,
            "v_mean": offset,
            "agent_indiv_qs": chosen,
        }


def _joint(mixer: paddle.nn.Layer, state: Tensor, features: Tensor, action: Tensor) -> Tensor:
    return per_step(mixer(state, features, action), len(state), mixer)
