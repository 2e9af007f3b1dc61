"""How the DQN family explores."""

import numpy as np

from parl_agents.acting.solo import Decision, SoloActing
from parl_agents.spaces import Columns, Spaces, rows_of


class DQNActing(SoloActing):
    FIXED = ("spaces", "first_action", "state_size", "epsilon_hold_steps", "_noise_size")

    spaces: Spaces | None
    first_action: int
    epsilon_hold_steps: float
    _noise_size: int
    _draws: np.ndarray = np.zeros(0)  # They decided each stream's last action.

    def exploring_inputs(self, copies: int) -> Columns:
        assert self.spaces
        noise = {"noise": np.zeros((copies, self._noise_size), np.float32)}
        columns = self._with_state(self.spaces.example(copies), None)
        return columns | noise if self._noise_size else columns

    def act(self, columns: Columns, state: np.ndarray | None, explore: bool) -> Decision:
        columns = self._with_state(columns, state)
        if explore and self._noise_size:
            columns = {**columns, "noise": self._noise(rows_of(columns))}
        outputs = self._policy(columns)
        actions = outputs["action"] + self.first_action
        if explore:
            self._explore(actions, outputs["q"].shape[1], columns.get("mask"))
        return Decision(actions, outputs["next_state"].copy() if self.state_size else None, {})

    def _noise(self, rows: int) -> np.ndarray:
        return self.rng.standard_normal((rows, self._noise_size), np.float32)

    def _explore(self, actions: np.ndarray, n_actions: int, mask: np.ndarray | None) -> None:
        epsilon = self.epsilon
        self.steps += len(actions)
        draws = self.rng.random(len(actions))
        if self.epsilon_hold_steps > 1 and len(self._draws) == len(draws):
            # A held draw is still uniform, so epsilon stays the share of random actions.
            held = self.rng.random(len(draws)) * self.epsilon_hold_steps >= 1
            draws[held] = self._draws[held]
        self._draws = draws
        for row, draw in enumerate(draws.tolist()):
            if draw < epsilon:  # Then draw / epsilon is uniform again, and picks the action.
                legal = range(n_actions) if mask is None else np.flatnonzero(mask[row])
                actions[row] = legal[int(draw / epsilon * len(legal))] + self.first_action
