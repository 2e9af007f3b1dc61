"""Critics that see the whole team. R is the rows, N the agents, A the actions."""

from collections.abc import Sequence

import paddle
from paddle import Tensor

from parl_agents.models.agent_network import one_hot
from parl_agents.models.base import Model
from parl_agents.models.layers import MLP


class CounterfactualCritic(Model):
    """COMA's critic: the value of each action of one agent, with the others' actions as taken."""

    def __init__(
        self,
        n_agents: int,
        state_size: int,
        n_actions: int,
        obs_size: int,
        critic_hidden: Sequence[int] = (128, 128),
    ) -> None:
        super().__init__()
        self.n_actions = n_actions
        inputs = state_size + obs_size + 2 * n_agents * n_actions + n_agents
        self.layers = MLP(inputs, *critic_hidden, n_actions)

    def forward(self, inputs: Tensor) -> Tensor:  # [..., I] -> [..., A]
        return self.layers(inputs)

    def inputs(self, state: Tensor, obs: Tensor, action: Tensor, last_action: Tensor) -> Tensor:
        """[R, S], [R, N, O], [R, N] and [R, N] -> [R, N, I]."""
        rows, agents = action.shape
        itself = paddle.eye(agents)

        def for_each(team: Tensor) -> Tensor:  # [R, ...] -> [R, N, X]
            return team.reshape([rows, 1, -1]).tile([1, agents, 1])

        others = (1 - itself).repeat_interleave(self.n_actions, axis=1)  # [N, N * A]
        parts = [
            for_each(state),
            obs,
            for_each(one_hot(action, self.n_actions)) * others,
            for_each(one_hot(last_action, self.n_actions)),
            itself.tile([rows, 1, 1]),
        ]
        return paddle.concat(parts, axis=2)
