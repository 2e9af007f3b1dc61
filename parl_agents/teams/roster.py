"""Agents with Gymnasium spaces of their own, as the rows of a team's arrays."""

import math
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from parl_agents.envs.describe import describe
from parl_agents.envs.old_gym import as_gymnasium_space
from parl_agents.errors import UserError
from parl_agents.spaces import Leaf, mask_inside
from parl_agents.teams.base import TeamSpaces
from parl_agents.teams.copies import View, fill

ABSENT = object()


class Seat:
    """One agent. Its observation is flattened, and its actions are counted from 0."""

    def __init__(self, name: Any, observation_space: Any, action_space: Any) -> None:
        self.name = name
        action_space = as_gymnasium_space(action_space)
        if not isinstance(action_space, spaces.Discrete):
            is_box = isinstance(action_space, spaces.Box)
            raise UserError(
                f"Each agent needs a Discrete action space, but that of agent {name!r} is "
                f"{'continuous' if is_box else 'not a single choice'}: {action_space}. Use the "
                "environment's discrete form (in MPE, continuous_actions=False), or wrap it."
            )
        alone: Any = types.SimpleNamespace(
            observation_space=as_gymnasium_space(observation_space), action_space=action_space
        )
        self._spaces = describe(alone)
        self.n_actions, self.first_action = self._spaces.n_actions, self._spaces.first_action
        leaves = self._spaces.leaves
        self.obs_size = sum(math.prod(leaf.encoded_shape) for leaf in leaves)
        self.is_plain = leaves == (Leaf((), (self.obs_size,), "float32"),)  # Needs no encoding.

    def show(self, obs: Any, mask: Any, obs_row: np.ndarray, mask_row: np.ndarray) -> None:
        """Writes into `obs_row` [O] and `mask_row` [A], and leaves their padding at zero."""
        try:
            if self.is_plain and type(obs) is np.ndarray and obs.shape == (self.obs_size,):
                obs_row[: self.obs_size] = obs
            else:
                obs_row[: self.obs_size] = np.concatenate(
                    [_flat(leaf, obs) for leaf in self._spaces.leaves]
                )
                inside = mask_inside(obs)
                mask = mask if inside is None else inside
            mask_row[: self.n_actions] = mask is None or self._spaces.mask_column([mask])[0]
        except UserError as error:
            raise UserError(f"What agent {self.name!r} is shown is wrong. {error}") from None


def _flat(leaf: Leaf, obs: Any) -> np.ndarray:
    values = leaf.column([obs]).ravel()
    if not leaf.sizes:
        return values * leaf.scale
    one_hots = np.zeros(sum(leaf.sizes))
    one_hots[np.cumsum((0, *leaf.sizes[:-1])) + values - leaf.starts] = 1
    return one_hots


class Roster:
    """Short observations are padded with zeros, and an agent's surplus actions are masked."""

    def __init__(self, seats: Sequence[Seat], get_state: Callable[[], Any] | None) -> None:
        """`get_state` is tried here, so its environment must have been reset."""
        self.seats = seats
        try:
            state = get_state() if callable(get_state) else None
        except NotImplementedError:
            state = None
        self._get_state = None if state is None else get_state
        sizes = {(seat.obs_size, seat.n_actions) for seat in seats}
        self._all_alike = len(sizes) == 1 and all(seat.is_plain for seat in seats)
        obs_size = max(seat.obs_size for seat in seats)
        self.spaces = TeamSpaces(
            n_agents=len(seats),
            n_actions=max(seat.n_actions for seat in seats),
            obs_size=obs_size,
            state_size=len(seats) * obs_size if state is None else int(np.size(state)),
        )

    def show(self, observations: Sequence[Any], masks: Sequence[Any] | None, view: View) -> None:
        """An agent whose observation is `ABSENT` sees zeros, and has only its first action."""
        obs, state, mask = view
        if masks is None and self._all_alike and _copied(observations, obs):
            mask.fill(True)
        else:
            mask.fill(False)
            for row, seat in enumerate(self.seats):
                if observations[row] is ABSENT:
                    obs[row], mask[row, 0] = 0, True
                else:
                    own_mask = None if masks is None else masks[row]
                    seat.show(observations[row], own_mask, obs[row], mask[row])
        if self._get_state is None:
            state[:] = obs.ravel()
        else:
            fill(state, self._get_state(), "state()")


def _copied(observations: Sequence[Any], obs: np.ndarray) -> bool:
    """The usual case in one copy. Anything else is left to the seats, which name the fault."""
    try:
        array = np.array(observations, np.float32)
    except (TypeError, ValueError):
        return False
    if fits := array.shape == obs.shape:
        obs[...] = array
    return fits
