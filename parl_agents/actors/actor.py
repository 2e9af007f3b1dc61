"""The one actor class. A local process and an xparl job both run it."""

import contextlib
from typing import Any

from parl_agents.actors.players import Player
from parl_agents.actors.policies import GraphPolicy, PaddlePolicy, open_policy
from parl_agents.processes.shipping import unpack


class Actor:
    _player: Player
    _policy: GraphPolicy | PaddlePolicy

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()

    def __call__(self, message: tuple[Any, ...]) -> Any:
        """A message is the name of a method, and its arguments."""
        return getattr(self, message[0])(*message[1:])

    def start(self, player: bytes, form: Any, seed: int, state: dict[str, Any] | None) -> None:
        self._policy = open_policy(form)
        self._player = unpack(player)
        self._player.open(seed, self._cleanup)
        if state:
            self._player.load_state_dict(state)
        else:
            self._player.source.start()

    def collect(self, form: Any, weights: Any, epsilon: float, steps: int) -> Any:
        """`form` is None if it is as it was."""
        if form is not None:
            self._policy = open_policy(form)
        self._policy.set_weights(weights)
        return self._player.collect(self._policy, epsilon, steps)

    def state_dict(self) -> dict[str, Any]:
        return self._player.state_dict()

    def close(self) -> None:
        self._cleanup.close()
