"""The networks of A2C, A3C, PPO, IPPO and MAPPO. B is the rows, F the features, H the memory."""

import math
from collections.abc import Mapping, Sequence

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from parl_agents.models.base import Model
from parl_agents.models.layers import Encoder, Observation, Shape


class Tower(nn.LayerList):
    """Linear layers with an orthogonal start. The last has the gain `gain` and no activation."""

    def __init__(self, widths: Sequence[int], gain: float, activation: str) -> None:
        gains = [math.sqrt(2)] * (len(widths) - 2) + [gain]
        starts = map(nn.initializer.Orthogonal, gains)
        super().__init__(map(nn.Linear, widths, widths[1:], starts))
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self):
            x = layer(x)
            if index < len(self) - 1:
                x = F.relu(x) if self.activation == "relu" else paddle.tanh(x)
        return x


class ActorCritic(Model):
    """A policy and a value, each with its own layers, on shared convolutions and memory.

    `obs_shape` is a number of features, an image's (C, H, W), or a dict of those. `n_actions` is
    the number of logits or, if `continuous`, of values in an action. With `recurrent`, the first
    of the widths `hidden` is the GRU's.
    """

    def __init__(
        self,
        obs_shape: int | Sequence[int] | Mapping[str, Shape],
        n_actions: int,
        hidden: Sequence[int] = (64, 64),
        *,
        continuous: bool = False,
        initial_std: float = 1.0,
        activation: str = "tanh",
        recurrent: bool = False,
        has_value: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(obs_shape, Mapping):
            shape = obs_shape if isinstance(obs_shape, Sequence) else [obs_shape]
            obs_shape = {"obs": tuple(map(int, shape))}
        self.encoder = Encoder(obs_shape)
        self.state_size = hidden[0] if recurrent else 0
        if recurrent:
            self.embedding = Tower([self.encoder.size, hidden[0]], math.sqrt(2), activation)
            self.cell = nn.GRUCell(hidden[0], hidden[0])
        widths = list(hidden) if recurrent else [self.encoder.size, *hidden]
        self.actor = Tower([*widths, int(n_actions)], 0.01, activation)
        if has_value:
            self.critic = Tower([*widths, 1], 1.0, activation)
        self.continuous = continuous
        if continuous:
            start = nn.initializer.Constant(math.log(initial_std))
            self.log_std = self.create_parameter([int(n_actions)], default_initializer=start)

    def encode(self, obs: Observation) -> Tensor:  # -> [B, F]
        x = self.encoder(obs)
        return F.relu(self.embedding(x)) if self.state_size else x

    def remember(self, x: Tensor, state: Tensor) -> Tensor:  # [B, F], [B, H] -> [B, H]
        return self.cell(x, state)[0]

    def policy(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """Logits [B, A], or a mean [B, A] and a standard deviation, where the bounds are ±1."""
        return (self.actor(x), self.log_std.exp()) if self.continuous else self.actor(x)

    def value(self, x: Tensor) -> Tensor:  # -> [B, 1]
        return self.critic(x)


class CentralValue(Model):
    """MAPPO's critic: one agent's value, from the global state and that agent's own inputs."""

    def __init__(
        self,
        n_agents: int,
        state_size: int,
        input_size: int,
        critic_hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
    ) -> None:
        super().__init__()
        self.layers = Tower([state_size + input_size, *critic_hidden, 1], 1.0, activation)

    def forward(self, state: Tensor, inputs: Tensor) -> Tensor:  # [B, S], [B, I] -> [B, 1]
        return self.layers(paddle.concat([state, inputs], axis=1))
