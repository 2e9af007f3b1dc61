"""The base of every Model, and moving weights in and out of any Paddle layer."""

from collections.abc import Mapping

import numpy as np
import paddle

from parl_agents.errors import UserError
from parl_agents.models.host import SHARES_MEMORY
from parl_agents.parl_seam import base_class

_PLAIN_TYPES = (paddle.float32, paddle.float64)


def weights_of(layer: paddle.nn.Layer) -> dict[str, np.ndarray]:
    """A copy of the parameters and buffers, under their structural names."""
    return {name: np.array(tensor.numpy()) for name, tensor in layer.state_dict().items()}


def assign(tensor: paddle.Tensor, values: np.ndarray) -> None:
    """In place. `set_value` would move the tensor to the process's current device."""
    if SHARES_MEMORY and tensor.place.is_cpu_place() and tensor.dtype in _PLAIN_TYPES:
        np.from_dlpack(tensor.detach())[...] = np.reshape(values, tensor.shape)  # Ten times faster.
        return
    source = paddle.to_tensor(np.array(values, order="C").reshape(tensor.shape), place=tensor.place)
    with paddle.no_grad():
        tensor.copy_(source if source.dtype == tensor.dtype else source.astype(tensor.dtype), True)


def load_weights(layer: paddle.nn.Layer, weights: Mapping[str, np.ndarray]) -> None:
    """Set all the weights or, if any does not fit, none."""
    tensors = layer.state_dict()
    for name in sorted({*tensors, *weights}):
        needed = tuple(tensors[name].shape) if name in tensors else "no such weight"
        given = np.shape(weights[name]) if name in weights else "none"
        if needed != given:
            raise UserError(
                f"The weights do not fit this {type(layer).__name__}: for '{name}' it has "
                f"{needed}, and they hold {given}. Use the model that they came from."
            )
    for name, tensor in tensors.items():
        assign(tensor, weights[name])


def blend_weights(source: paddle.nn.Layer, target: paddle.nn.Layer, share: float) -> None:
    """Move the target's parameters and buffers by `share` of the way to the source's."""
    sources = source.state_dict()
    moved = set()  # A shared tensor stands under several names.
    with paddle.no_grad():
        for name, tensor in target.state_dict().items():
            if id(tensor) not in moved:
                moved.add(id(tensor))
                value = sources[name]
                if share < 1 and tensor.is_floating_point():
                    value = tensor + share * (value - tensor)
                tensor.copy_(value, False)


def move_to(layer: paddle.nn.Layer, device: str) -> None:
    """`layer.to`, which by itself fails on the empty buffer that a recurrent layer holds."""
    empty = [
        (part._buffers, name, buffer)
        for part in layer.sublayers(include_self=True)
        for name, buffer in part._buffers.items()
        if buffer is not None and not buffer._is_initialized()
    ]
    for buffers, name, _ in empty:
        buffers[name] = None
    layer.to(device)
    for buffers, name, buffer in empty:
        buffers[name] = buffer


class Model(base_class("Model")):  # type: ignore[misc]
    """A `parl.Model` whose weight methods also cover buffers and work without PARL."""

    def get_weights(self) -> dict[str, np.ndarray]:
        return weights_of(self)

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        load_weights(self, weights)

    def sync_weights_to(self, target_model: paddle.nn.Layer, decay: float = 0.0) -> None:
        """Copy the weights over; the target keeps the share `decay` of its own."""
        if not 0 <= decay <= 1:
            raise UserError(f"decay must be between 0 and 1, not {decay}.")
        blend_weights(self, target_model, 1 - decay)
