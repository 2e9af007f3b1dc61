"""Two tiny games with known answers, which tell the value-factorisation methods apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parl_agents.teams.base import Ending, Teams, TeamSpaces

_END = -1


class Game(NamedTuple):
    """Two agents who both see the one-hot state. An episode starts in state 0."""

    payoffs: list[list[list[float]]]  # [S, A, A]; the rows are the first agent's actions.
    next_states: list[list[int]]  # [S, A], by the first agent's action.
    episode_limit: int


GAMES = {
    # Rashid et al. 2018. The first agent chooses between a safe 7 and a game whose best is 8.
    "two_step": Game(
        payoffs=[[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]],
        next_states=[[1, 2], [_END, _END], [_END, _END]],
        episode_limit=2,
    ),
    # Son et al. 2019. The best joint action pays 8, and missing it by one agent costs 12.
    "matrix": Game(
        payoffs=[[[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]],
        next_states=[[_END, _END, _END]],
        episode_limit=1,
    ),
}


class GameTeams(Teams):
    def __init__(self, count: int, game: Game) -> None:
        self._payoffs = np.array(game.payoffs, np.float64)
        self._next_states = np.array(game.next_states)
        n_states, n_actions = self._next_states.shape
        super().__init__(count, TeamSpaces(2, n_actions, n_states, n_states), game.episode_limit)
        self._one_hots = np.eye(n_states + 1, n_states, dtype=np.float32)  # The end shows zeros.
        self._states = np.full(count, _END)

    def reset(self, seeds: Sequence[int]) -> None:
        self._states[: len(seeds)] = 0
        self._show()

    def step(
        self, actions: np.ndarray, running: np.ndarray
    ) -> tuple[np.ndarray, dict[int, Ending]]:
        copies = running.nonzero()[0]
        states, (first, second) = self._states[copies], actions[copies].T
        rewards = np.zeros(len(self))
        rewards[copies] = self._payoffs[states, first, second]
        self._states[copies] = states = self._next_states[states, first]
        self._show()
        return rewards, {copy: Ending(True, {}) for copy in copies[states == _END].tolist()}

    def _show(self) -> None:
        self.state[:] = self._one_hots[self._states]
        self.obs[:] = self.state[:, None]
