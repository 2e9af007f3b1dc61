"""From an observation's raw columns to the floats that a Model receives.

It is a layer, and not NumPy code, so that it runs on the learner's device (images cross as they
are stored) and goes into an exported policy.
"""

import math
from collections.abc import Mapping

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from parl_agents.models.base import assign
from parl_agents.models.layers import Observation
from parl_agents.spaces import Columns, Leaf, Spaces

_NUMBERS_AT_ONCE = 1 << 15  # They stay in the cache.


class Normalizer(nn.Layer):
    """Standardises each feature by the mean and variance of all that `observe` has seen."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("shift", paddle.zeros([size], "float32"))
        self.register_buffer("gain", paddle.ones([size], "float32"))
        # Rows: count, mean, summed squared deviation. Kept on the host, where batches start.
        self.register_buffer("moments", paddle.zeros([3, size], "float64").cpu())

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.shift) * self.gain).clip(-10.0, 10.0)

    def observe(self, values: np.ndarray) -> None:
        count, mean, squares = self.moments.numpy()
        values = values.reshape(-1, len(mean))
        rows = max(1, _NUMBERS_AT_ONCE // len(mean))
        for start in range(0, len(values), rows):
            block = values[start : start + rows].astype(np.float64)
            own_mean = block.mean(axis=0)
            block -= own_mean
            gap, share = own_mean - mean, len(block) / (count + len(block))
            squares = squares + np.einsum("ij,ij->j", block, block) + gap * gap * count * share
            count, mean = count + len(block), mean + gap * share
        assign(self.moments, np.stack([count, mean, squares]))
        assign(self.shift, mean.astype(np.float32))
        assign(self.gain, (1 / np.sqrt(squares / count + 1e-8)).astype(np.float32))


class Preprocess(nn.Layer):
    """One-hot for discrete values, [C, H, W] for images, 0 to 1 for bytes, flat for the rest."""

    def __init__(self, spaces: Spaces | None = None, normalize: bool = False) -> None:
        super().__init__()
        self.leaves = spaces.leaves if spaces else ()
        self.normalizers = nn.LayerDict(
            {
                str(index): Normalizer(math.prod(leaf.shape))
                for index, leaf in enumerate(self.leaves)
                if normalize and not leaf.sizes and not leaf.image
            }
        )

    def observe(self, columns: Columns) -> None:
        """Add these observations to the statistics of the normalisation."""
        for index, normalizer in self.normalizers.items():
            leaf = self.leaves[int(index)]
            values = columns[leaf.name]
            normalizer.observe(values if leaf.scale == 1 else values * leaf.scale)

    def forward(self, columns: Mapping[str, Tensor], prefix: str = "") -> Observation:
        if not self.leaves:
            return columns[f"{prefix}obs"]
        parts, features = {}, []
        for index, leaf in enumerate(self.leaves):
            x = _encode(leaf, columns[prefix + leaf.name])
            if str(index) in self.normalizers:
                x = self.normalizers[str(index)](x)
            if leaf.image:
                parts[leaf.name] = x
            else:
                features.append(x)
        if features:
            parts["features"] = features[0] if len(features) == 1 else paddle.concat(features, -1)
        return parts if len(parts) > 1 else parts.popitem()[1]


def _encode(leaf: Leaf, x: Tensor) -> Tensor:  # [..., *leaf.shape] -> [..., *leaf.encoded_shape]
    if not leaf.sizes and leaf.dtype != "float32":
        x = x.astype("float32")
    rank = len(x.shape)
    leading = [-1, *x.shape[1 : rank - len(leaf.shape)]]
    if leaf.sizes:
        x = x.reshape([*leading, len(leaf.sizes)])
        parts = [F.one_hot(x[..., i] - leaf.starts[i], n) for i, n in enumerate(leaf.sizes)]
        return paddle.concat(parts, axis=-1)
    if leaf.scale != 1:
        x = x * leaf.scale
    if leaf.image == "channels_last":
        x = x.transpose([*range(rank - 3), rank - 1, rank - 3, rank - 2])
    elif leaf.shape == leaf.encoded_shape:
        return x
    return x.reshape([*leading, *leaf.encoded_shape])
