"""Keeps two processes' copies of an Algorithm alike, by sending only what has changed."""

from typing import Any

import numpy as np
import paddle

from parl_agents.agents.attributes import Attributes
from parl_agents.algorithms import Algorithm
from parl_agents.models.base import assign
from parl_agents.models.host import as_array, is_on_host

_SWITCHES = "switches"


class Ledger:
    """It covers the networks, the attributes that a checkpoint holds, and which layers are in
    training mode or frozen. So a target's sync or a user's counter needs no message of its own.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._attributes = Attributes(algorithm)
        self._shared: dict[str, Any] = {}  # What the other side is known to hold.

    def changes(self) -> dict[str, Any]:
        """Since the last exchange; at first, everything."""
        layers, tensors = self._layers(), self._tensors()
        switches = [one.training for one in layers] + [t.stop_gradient for t in tensors.values()]
        arrays = {k: as_array(t) if is_on_host(t) else t.numpy() for k, t in tensors.items()}
        changes = {
            name: value.copy() if name in arrays else value
            for name, value in (arrays | self._attributes.values() | {_SWITCHES: switches}).items()
            if name not in self._shared or not np.array_equal(value, self._shared[name])
        }
        self._shared |= changes
        return changes

    def take(self, changes: dict[str, Any], pass_on: bool = False) -> None:
        """With `pass_on`, all but the parameters, which every rank has stepped alike, will be
        among this side's next changes.
        """
        tensors, attributes = self._tensors(), {}
        for name, value in changes.items():
            if name in tensors:
                assign(tensors[name], value)
            elif name == _SWITCHES:
                self._switch(value)
            else:
                attributes[name] = value
            self._shared[name] = value
            if pass_on and not getattr(tensors.get(name), "trainable", False):
                del self._shared[name]
        self._attributes.load_state_dict({"values": attributes})

    def _switch(self, switches: list[bool]) -> None:
        remaining = iter(switches)
        for layer in self._layers():
            layer.training = next(remaining)
        for tensor in self._tensors().values():
            tensor.stop_gradient = next(remaining)

    def _layers(self) -> list[paddle.nn.Layer]:
        return list(layers_of(self._algorithm).values())

    def _tensors(self) -> dict[str, paddle.Tensor]:
        named = {
            id(tensor): (f"{role}:{name}", tensor)  # A shared tensor has several names.
            for role, network in _networks(self._algorithm).items()
            for name, tensor in network.state_dict().items()
        }
        return dict(named.values())


def layers_of(algorithm: Algorithm) -> dict[str, paddle.nn.Layer]:
    return {
        name: layer
        for role, network in _networks(algorithm).items()
        for name, layer in network.named_sublayers(role, include_self=True)
    }


def _networks(algorithm: Algorithm) -> dict[str, paddle.nn.Layer]:
    return {k: v for k, v in vars(algorithm).items() if isinstance(v, paddle.nn.Layer)}
