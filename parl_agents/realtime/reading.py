"""Checks what a live system reports, and turns it into columns."""

import contextlib
import reprlib
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import msgspec
import numpy as np

from parl_agents.envs.describe import describe
from parl_agents.envs.old_gym import as_gymnasium_space
from parl_agents.errors import NonFiniteError, UserError
from parl_agents.spaces import MASK_KEY, Columns, Spaces, mask_inside

_LARGEST = 1e15  # Sums of squares stay finite in float32, so one report cannot end a run.


def action_space_of(actions: Any) -> gymnasium.Space:
    """A number of choices stands for a Discrete space."""
    if isinstance(actions, int | np.integer) and actions > 0:
        return gymnasium.spaces.Discrete(actions)
    return as_gymnasium_space(actions)


def space_like(obs: Any) -> gymnasium.Space:
    """Real numbers without bounds, in the form of this observation."""
    if isinstance(obs, Mapping):
        return gymnasium.spaces.Dict({k: space_like(v) for k, v in obs.items() if k != MASK_KEY})
    try:
        return gymnasium.spaces.Box(-np.inf, np.inf, np.asarray(obs, np.float32).shape)
    except (TypeError, ValueError):
        raise UserError(
            f"Expected an observation of numbers, but it holds {reprlib.repr(obs)}. Leave that out."
        ) from None


def in_space(space: gymnasium.Space, obs: Any) -> Any:
    """A copy of a checked observation, in the space's own types."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: in_space(part, obs[key]) for key, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(map(in_space, space, obs))
    array = np.array(obs, space.dtype)
    return array[()] if isinstance(space, gymnasium.spaces.Discrete) else array


def spaces_of(observation_space: Any, action_space: Any) -> Spaces:
    holder: Any = types.SimpleNamespace(
        observation_space=as_gymnasium_space(observation_space),
        action_space=action_space_of(action_space),
    )
    return describe(holder)


def unstacked(spaces: Spaces, frames: int) -> Spaces:
    """The reverse of `Spaces.stacked`."""
    leaves = (
        msgspec.structs.replace(
            leaf,
            shape=leaf.shape[1:],
            sizes=leaf.sizes[: len(leaf.sizes) // frames],
            starts=leaf.starts[: len(leaf.starts) // frames],
        )
        for leaf in spaces.leaves
    )
    return msgspec.structs.replace(spaces, leaves=tuple(leaves)) if frames > 1 else spaces


def checked_reward(reward: Any) -> float:
    if type(reward) is not float:
        try:
            reward = np.asarray(reward).item() + 0.0
        except (TypeError, ValueError, OverflowError):
            raise UserError(f"A reward must be one number, not {reprlib.repr(reward)}.") from None
    if not abs(reward) <= _LARGEST:
        raise NonFiniteError(f"A reward must lie within ±{_LARGEST:g}, but it is {reward}.")
    return reward


@contextlib.contextmanager
def _refusing(expected: str, given: Any) -> Iterator[None]:
    """For what NumPy cannot make an array of."""
    try:
        yield
    except UserError:
        raise
    except (TypeError, ValueError, OverflowError):
        raise UserError(f"Expected {expected}, but got {reprlib.repr(given)}.") from None


class Reader:
    """The first observation tells whether there are masks and, if that was not declared, its space.

    So no real episode has to be spent on finding out.
    """

    def __init__(self, spaces: Spaces | None, action_space: Any, frame_stack: int = 1) -> None:
        self.frames = spaces  # Of one frame.
        self.frame_stack = frame_stack
        self.has_seen = threading.Event()
        self._action_space = action_space
        self._lock = threading.Lock()

    @property
    def spaces(self) -> Spaces:
        assert self.frames
        return self.frames.stacked(self.frame_stack)

    def read(self, obs: Any, mask: Any, before: Columns | None, is_last: bool = False) -> Columns:
        """Columns of one row. `before` holds the frames that this one is stacked onto."""
        if mask is None and isinstance(obs, dict):
            with _refusing("an action mask", obs.get(MASK_KEY)):
                mask = mask_inside(obs)
        if not self.has_seen.is_set():
            self._learn_form(obs, mask)
        columns = self._checked(self.frames, obs, mask, is_last)
        for name in columns.keys() - {"mask"} if self.frame_stack > 1 else ():
            frame = columns[name][:, None]
            older = before[name][:, 1:] if before else frame.repeat(self.frame_stack - 1, axis=1)
            columns[name] = np.concatenate([older, frame], axis=1)
        return columns

    def action(self, action: Any) -> np.ndarray:
        """One action, as a row."""
        assert self.frames
        with _refusing("an action", action):
            column = self.frames.action_column(action)
        if len(column) != 1:
            raise UserError(f"Expected one action, but got {reprlib.repr(action)}.")
        array = self.frames.action_array
        return column.reshape(1, *array.shape) if array else column

    def for_env(self, row: np.ndarray) -> Any:
        assert self.frames
        return self.frames.for_env(row)[0]

    def _learn_form(self, obs: Any, mask: Any) -> None:
        with self._lock:
            if not self.has_seen.is_set():
                frames = self.frames or spaces_of(space_like(obs), self._action_space)
                frames = msgspec.structs.replace(frames, masked=frames.masked or mask is not None)
                self._checked(frames, obs, mask, is_last=False)
                self.frames = frames
                self.has_seen.set()

    @staticmethod
    def _checked(frames: Any, obs: Any, mask: Any, is_last: bool) -> Columns:
        columns = frames.columns([obs])
        for name, column in columns.items():
            if column.dtype.kind == "f" and not abs(column).max(initial=0) <= _LARGEST:
                raise NonFiniteError(
                    f"Observations must lie within ±{_LARGEST:g}, but `{name}` holds NaN or more."
                )
        if mask is not None and (frames.continuous or not frames.masked):
            why = "the actions are continuous" if frames.continuous else "the first one had none"
            raise UserError(f"Expected no action mask with this observation, since {why}.")
        if frames.masked:
            anything = np.ones((1, frames.n_actions), bool)
            with _refusing("an action mask", mask):
                columns["mask"] = anything if mask is None else frames.mask_column([mask])
            if not frames.allows_some(columns["mask"])[0]:
                if not is_last:
                    raise UserError("The mask allows no action.")
                columns["mask"] = anything
        return columns
