"""What all ways of acting share that serve one agent in each environment."""

from typing import Any, NamedTuple

import numpy as np

from parl_agents.acting.base import Acting
from parl_agents.errors import UserError
from parl_agents.spaces import Columns, rows_of


class Decision(NamedTuple):
    """For N rows. The arrays are the caller's."""

    action: np.ndarray
    state: np.ndarray | None  # A recurrent agent's next one.
    notes: Columns  # What learning needs to know of an exploring action.


class SoloActing(Acting):
    spaces: Any
    state_size: int

    def act(self, columns: Columns, state: np.ndarray | None, explore: bool) -> Decision:
        """For raw columns. A `state` of None is all zeros."""
        raise NotImplementedError

    def _with_state(self, columns: Columns, state: np.ndarray | None) -> Columns:
        if not self.state_size:
            return columns
        if state is None:
            state = np.zeros((rows_of(columns), self.state_size), np.float32)
        elif len(state) != rows_of(columns):
            raise UserError("The number of observations changed. Call agent.reset() first.")
        return {**columns, "state": state}
