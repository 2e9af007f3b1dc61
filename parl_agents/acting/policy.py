"""How an actor-critic acts: by drawing from its policy."""

import numpy as np

from parl_agents.acting.solo import Decision, SoloActing
from parl_agents.spaces import Columns, Spaces, rows_of


def exponential_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """The largest ratio of probability to this noise falls on each action with its probability."""
    return rng.standard_exponential(shape, np.float32) + np.float32(1e-30)


class PolicyActing(SoloActing):
    FIXED: tuple[str, ...] = ("spaces", "state_size")
    ON_POLICY = True

    spaces: Spaces

    def exploring_inputs(self, copies: int) -> Columns:
        noise = np.ones((copies, self.spaces.n_actions), np.float32)
        return self._with_state(self.spaces.example(copies), None) | {"noise": noise}

    def act(self, columns: Columns, state: np.ndarray | None, explore: bool) -> Decision:
        columns = self._with_state(columns, state)
        if explore:
            shape = (rows_of(columns), self.spaces.n_actions)
            self.steps += shape[0]
            noise = (
                self.rng.standard_normal(shape, np.float32)
                if self.spaces.continuous
                else exponential_noise(self.rng, shape)
            )
            columns = {**columns, "noise": noise}
        outputs = self._policy(columns)
        notes = {"log_prob": outputs["log_prob"].copy()} if explore else {}
        if not self.state_size:
            return Decision(outputs["action"].copy(), None, notes)
        notes["next_state"] = outputs["next_state"].copy()
        return Decision(outputs["action"].copy(), notes["next_state"].copy(), notes)
