"""The state that a user's Algorithm or Model keeps in plain attributes, such as a counter."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle

from parl_agents.algorithms import Algorithm
from parl_agents.compile.eager import to_array
from parl_agents.models.base import assign

_SAVED = (int, float, np.number, np.bool_, np.ndarray, paddle.Tensor)
_CONTAINERS = (list, dict, set)
_ALWAYS = "algorithm/updates"


class Attributes:
    """An attribute is state once it has changed. Until then it is the constructor's to set."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._initial: dict[str, Any] = {
            name: _snapshot(holder[key])
            for name, holder, key in self._entries()
            if isinstance(holder[key], _SAVED + _CONTAINERS)
        }

    def state_dict(self) -> dict[str, Any]:
        changed = self._changed()
        return {
            "values": {name: _snapshot(v) for name, v in changed.items() if isinstance(v, _SAVED)},
            "left_out": [name for name, value in changed.items() if isinstance(value, _CONTAINERS)],
        }

    def values(self) -> dict[str, Any]:
        """Copies of all that could be state, changed or not."""
        entries = ((name, holder[key]) for name, holder, key in self._entries())
        return {name: _snapshot(value) for name, value in entries if isinstance(value, _SAVED)}

    def load_state_dict(self, state: dict[str, Any]) -> set[tuple[int, str]]:
        """Returns where the restored values lie, as the compiler names places."""
        holders, places = dict(self._holders()), set()
        for name, value in state["values"].items():
            owner, _, key = name.rpartition("/")
            holder = holders.get(owner, {})
            current = holder.get(key)
            if not isinstance(current, paddle.Tensor):
                holder[key] = value[()] if isinstance(current, np.generic) else copy.copy(value)
            elif tuple(current.shape) == value.shape:
                assign(current, value)  # In place: an optimiser may hold it.
            else:
                holder[key] = paddle.to_tensor(value, place=current.place)
            places.add((id(holder), key))
        return places

    def _changed(self) -> dict[str, Any]:
        return {
            name: holder[key]
            for name, holder, key in self._entries()
            if isinstance(holder[key], _SAVED + _CONTAINERS)
            and (
                name == _ALWAYS
                or not np.array_equal(_snapshot(holder[key]), self._initial.get(name, ()))
            )
        }

    def _holders(self) -> Iterator[tuple[str, dict[str, Any]]]:
        yield "algorithm", self._algorithm.__dict__
        for role, network in vars(self._algorithm).items():
            if isinstance(network, paddle.nn.Layer):
                for name, layer in network.named_sublayers(role, include_self=True):
                    if not type(layer).__module__.startswith("paddle."):
                        yield name, vars(layer)

    def _entries(self) -> Iterator[tuple[str, dict[str, Any], str]]:
        for owner, holder in self._holders():
            for key in holder:
                if owner == "algorithm" or key not in _LAYERS_OWN:
                    yield f"{owner}/{key}", holder, key


_LAYERS_OWN = frozenset(vars(paddle.nn.Layer()))


def _snapshot(value: Any) -> Any:
    """Of a container, only enough to tell that it has changed."""
    if isinstance(value, _CONTAINERS):
        items = value.values() if isinstance(value, dict) else value
        return hash(
            tuple(item if isinstance(item, int | float | str) else id(item) for item in items)
        )
    return (
        np.array(to_array(value))
        if isinstance(value, np.ndarray | np.generic | paddle.Tensor)
        else value
    )
