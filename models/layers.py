"""Building blocks of the networks."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from parl_agents.models.host import is_on_host

_MANY_ROWS = 512
Shape = tuple[int, ...]
Observation: TypeAlias = Tensor | dict[str, Tensor]


def _uniform(fan_in: int) -> paddle.ParamAttr:
    # PyTorch's start, which published presets assume. Paddle's own is Xavier with zero biases.
    bound = 1 / math.sqrt(fan_in)
    return paddle.ParamAttr(initializer=nn.initializer.Uniform(-bound, bound))


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, weight_attr=_uniform(inputs), bias_attr=_uniform(inputs))


def dense(layer: nn.Layer, x: Tensor, relu: bool = False) -> Tensor:
    """`layer(x)`, with a ReLU or without. On many rows, a CPU leaves Paddle's own operator, which
    spends as long on the bias and its gradient as on the products.
    """
    if is_on_host(x) and x.size >= _MANY_ROWS * x.shape[-1] and _is_plain_linear(layer):
        from parl_agents.models.dense import Dense  # Loads Numba.

        return Dense.apply(x, layer.weight, layer.bias, relu=relu)
    return F.relu(layer(x)) if relu else layer(x)


def _is_plain_linear(layer: nn.Layer) -> bool:
    has_hooks = layer._forward_pre_hooks or layer._forward_post_hooks
    return type(layer) is nn.Linear and layer.bias is not None and not has_hooks


class MLP(nn.LayerList):
    """Linear layers of these widths, with ReLU between them and nothing after the last."""

    def __init__(self, *widths: int) -> None:
        super().__init__(map(linear, widths, widths[1:]))

    def forward(self, x: Tensor) -> Tensor:
        for index, layer in enumerate(self):
            x = dense(layer, x, relu=index < len(self) - 1)
        return x


class NoisyLinear(nn.Layer):
    """A linear layer with learned, factorised Gaussian noise (Fortunato et al., 2018).

    It reads `noise_size` entries of the network's noise, from `noise_start` on.
    """

    def __init__(self, inputs: int, outputs: int, noise_start: int, sigma: float = 0.5) -> None:
        super().__init__()
        self.noise_size = inputs + outputs
        self.input_noise = slice(noise_start, noise_start + inputs)
        self.output_noise = slice(noise_start + inputs, noise_start + self.noise_size)
        self.mean = linear(inputs, outputs)
        start = nn.initializer.Constant(sigma / math.sqrt(inputs))
        self.sigma = nn.Linear(inputs, outputs, weight_attr=start, bias_attr=start)

    def forward(self, x: Tensor, noise: Tensor | None) -> Tensor:  # [B, in], [B or 1, noise]
        if noise is None:
            return self.mean(x)
        spread = self.sigma(x * noise[:, self.input_noise])
        return self.mean(x) + spread * noise[:, self.output_noise]


class ImageEncoder(nn.Layer):
    """Convolutions over [B, C, H, W]: the Nature DQN's for screens, MinAtar's for small grids."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        channels, height, width = shape
        if min(height, width) >= 36:
            plan = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]  # filters, kernel, stride
        elif min(height, width) > 16:
            plan = [(16, 3, 1), (32, 3, 2)]
        else:
            plan = [(16, 3, 1)]
        layers = []
        for filters, kernel, stride in plan:
            fan_in = channels * kernel**2
            start = {"weight_attr": _uniform(fan_in), "bias_attr": _uniform(fan_in)}
            layers += [nn.Conv2D(channels, filters, kernel, stride, **start), nn.ReLU()]
            channels = filters
            height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self.layers = nn.Sequential(*layers)
        self.size = channels * height * width

    def forward(self, image: Tensor) -> Tensor:
        return self.layers(image).reshape([-1, self.size])


class Encoder(nn.Layer):
    """Joins the parts of an observation into [rows, size]; all leading axes become rows."""

    def __init__(self, shapes: Mapping[str, Shape]) -> None:
        super().__init__()
        self.shapes = dict(shapes)
        self.parts = nn.LayerList(
            ImageEncoder(shape) if len(shape) == 3 else nn.Flatten() for shape in shapes.values()
        )
        self.size = sum(
            part.size if isinstance(part, ImageEncoder) else math.prod(shape)
            for part, shape in zip(self.parts, shapes.values(), strict=True)
        )

    def forward(self, obs: Observation) -> Tensor:
        features = []
        # Not zip(strict=...), which paddle.jit.save cannot convert.
        for index, (name, shape) in enumerate(self.shapes.items()):
            x = obs[name] if isinstance(obs, dict) else obs
            if tuple(x.shape[-len(shape) :]) != shape:
                raise ValueError(f"The network takes observations of shape {shape}, not {x.shape}.")
            if len(x.shape) != len(shape) + 1:
                x = x.reshape([-1, *shape])
            features.append(self.parts[index](x) if len(shape) > 1 else x)
        return features[0] if len(features) == 1 else paddle.concat(features, axis=1)
