"""The Q-network of the whole DQN family."""

from collections.abc import Mapping, Sequence
from typing import Any

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from parl_agents.models.base import Model
from parl_agents.models.layers import Encoder, NoisyLinear, Observation, Shape, linear


class QNetwork(Model):
    """Observation -> action values: [B, A], or [B, A, quantiles].

    `obs_shape` is a number of features, an image's (C, H, W), or a dict of those.
    A noisy network takes `noise`, standard normal of shape [B or 1, noise_size]; without it, it
    uses its mean weights. A recurrent one takes [B, T, ...] and `state` [B, state_size], and
    returns values [B, T, A, ...] with the state after the last step.
    """

    def __init__(
        self,
        obs_shape: int | Sequence[int] | Mapping[str, Shape],
        n_actions: int,
        hidden: Sequence[int] = (64, 64),
        *,
        dueling: bool = False,
        noisy: bool = False,
        quantiles: int = 0,
        recurrent: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(obs_shape, Mapping):
            shape = obs_shape if isinstance(obs_shape, Sequence) else [obs_shape]
            self.obs_shape = tuple(map(int, shape))
            obs_shape = {"obs": self.obs_shape}
        self.value_shape = [int(n_actions), quantiles] if quantiles else [int(n_actions)]
        self.noise_size = 0

        def dense(inputs: int, outputs: int) -> nn.Layer:
            if not noisy:
                return linear(inputs, outputs)
            layer = NoisyLinear(inputs, outputs, noise_start=self.noise_size)
            self.noise_size += layer.noise_size
            return layer

        self.encoder = Encoder(obs_shape)
        widths = [self.encoder.size, *hidden]
        self.hidden = nn.LayerList(map(dense, widths, widths[1:]))
        self.state_size = widths[-1] if recurrent else 0
        self.memory: Any = nn.GRU(widths[-1], widths[-1]) if recurrent else None
        self.head = dense(widths[-1], int(n_actions) * (quantiles or 1))
        self.state_value = dense(widths[-1], quantiles or 1) if dueling else None

    def forward(
        self, obs: Observation, noise: Tensor | None = None, state: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        if noise is not None:
            noise = paddle.sign(noise) * paddle.sqrt(paddle.abs(noise))

        def dense(layer: nn.Layer, x: Tensor) -> Tensor:
            return layer(x, noise) if self.noise_size else layer(x)

        x = self.encoder(obs)  # [rows, features]
        for layer in self.hidden:
            x = F.relu(dense(layer, x))
        if self.memory is not None:
            steps = (next(iter(obs.values())) if isinstance(obs, dict) else obs).shape[1]
            x, state = self._remember(x, state, steps)
        values = dense(self.head, x).reshape([-1, *self.value_shape])
        if self.state_value is not None:
            base = dense(self.state_value, x).reshape([-1, 1, *self.value_shape[1:]])
            values = values + (base - values.mean(axis=1, keepdim=True))
        if self.memory is None:
            return values
        return values.reshape([-1, steps, *self.value_shape]), state

    def _remember(self, x: Tensor, state: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """[B * T, H] and [B, H], to the same."""
        if steps == 1:
            # One step, as in acting: the cell shares the weights and, unlike nn.GRU, compiles.
            return self.memory[0].cell(x, state)
        sequence = x.reshape([-1, steps, self.state_size])
        outputs, last = self.memory(sequence, state.unsqueeze(0))
        return outputs.reshape([-1, self.state_size]), last.squeeze(0)
