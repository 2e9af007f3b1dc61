"""The one actor class. A local process and an xparl job both run it."""

import contextlib
from typing import Any

from parl_agents.actors.players import Orders, Player
from parl_agents.processes.shipping import unpack


class Actor:
    _player: Player

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()

    def __call__(self, message: tuple[Any, ...]) -> Any:
        """A message is the name of a method, and its arguments."""
        return getattr(self, message[0])(*message[1:])

    def start(self, player: bytes, form: Any, number: int, seed: int, state: Any) -> None:
        self._player = unpack(player)
        self._player.open(form, number, seed, state, self._cleanup)

    def collect(self, form: Any, weights: Any, orders: Orders) -> Any:
        return self._player.collect(form, weights, orders)

    def state_dict(self) -> dict[str, Any]:
        return self._player.state_dict()

    def close(self) -> None:
        self._cleanup.close()
