"""From the agents' values to the team's. M is the steps, N the agents, S the state's size."""

from collections.abc import Sequence

import paddle
from paddle import Tensor
from paddle.nn import functional as F

from parl_agents.errors import UserError
from parl_agents.models.base import Model
from parl_agents.models.layers import MLP


class QMixer(Model):
    """QMIX's mixer (Rashid et al., 2018). The state gives its weights, which are never negative,
    so the team's value rises with each agent's.
    """

    def __init__(
        self,
        n_agents: int,
        state_size: int,
        mixing_size: int = 32,
        hypernet_hidden: Sequence[int] = (64,),
    ) -> None:
        super().__init__()
        self.first_weights = MLP(state_size, *hypernet_hidden, n_agents * mixing_size)
        self.first_bias = MLP(state_size, mixing_size)
        self.last_weights = MLP(state_size, *hypernet_hidden, mixing_size)
        self.last_bias = MLP(state_size, mixing_size, 1)

    def forward(self, q: Tensor, state: Tensor) -> Tensor:  # [M, N], [M, S] -> [M]
        weights = self.first_weights(state).abs().reshape([*q.shape, -1])  # [M, N, E]
        mixed = F.elu(paddle.bmm(q.unsqueeze(1), weights).squeeze(1) + self.first_bias(state))
        return (mixed * self.last_weights(state).abs()).sum(axis=1) + self.last_bias(state)[:, 0]


class JointValue(Model):
    """QTRAN's value of a joint action, and its value of a state (Son et al., 2019).

    `joint_input` is "summed" for the sum of the agents' encoded memories and actions, or "actions"
    for their one-hot actions side by side.
    """

    def __init__(
        self,
        n_agents: int,
        state_size: int,
        n_actions: int,
        feature_size: int,
        joint_hidden: Sequence[int] = (64, 64),
        joint_input: str = "summed",
    ) -> None:
        super().__init__()
        if joint_input not in ("summed", "actions"):
            raise UserError(f"joint_input must be 'summed' or 'actions', not {joint_input!r}.")
        self.n_actions = n_actions
        self.sums = joint_input == "summed"
        size = feature_size + n_actions if self.sums else n_agents * n_actions
        if self.sums:
            self.encoder = MLP(size, size, size)
        self.joint = MLP(state_size + size, *joint_hidden, 1)
        self.of_state = MLP(state_size, *joint_hidden, 1)

    def forward(self, state: Tensor, features: Tensor, action: Tensor) -> Tensor:
        """[M, S], [M, N, F] and [M, N] -> [M]."""
        if self.sums:
            # The encoder on [features, one-hot action], without joining them. Its last layer is
            # linear, so it can take the sum: one row instead of N.
            (first, last), size = self.encoder, features.shape[2]
            of_action = F.embedding(action, first.weight[size:] + first.bias)
            each = F.relu(paddle.matmul(features, first.weight[:size]) + of_action)
            team = paddle.matmul(each.sum(axis=1), last.weight) + action.shape[1] * last.bias
        else:
            team = F.one_hot(action, self.n_actions).flatten(1)
        return self.joint(paddle.concat([state, team], axis=1))[:, 0]

    def state_value(self, state: Tensor) -> Tensor:  # [M, S] -> [M]
        return self.of_state(state)[:, 0]
