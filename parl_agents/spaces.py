"""What an agent sees and does, as plain data that is stored with the run.

An observation travels as *columns*: one array for each leaf of its space, named `obs`, or
`obs.KEY` inside a Dict or Tuple, with the batch in front. The action mask is the column `mask`.
"""

import functools
import math
import operator
import reprlib
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from parl_agents.errors import UserError

Columns = dict[str, np.ndarray]
MASK_KEY = "action_mask"


def rows_of(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def joined(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Leaf(msgspec.Struct, frozen=True, dict=True):
    """One array of an observation."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: Literal["float32", "int64", "uint8", "bool"]
    scale: float = 1.0
    image: Literal["channels_first", "channels_last"] | None = None
    # Only for discrete values: how many each entry has, and its lowest one.
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()

    @functools.cached_property
    def name(self) -> str:
        return ".".join(["obs", *map(str, self.path)])

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        """The shape that a Model receives: [C, H, W] for an image, otherwise flat."""
        if self.image is None:
            return (sum(self.sizes) or math.prod(self.shape),)
        height, width = self.shape[-3:-1] if self.image == "channels_last" else self.shape[-2:]
        return (math.prod(self.shape) // (height * width), height, width)

    def find(self, observation: Any) -> Any:
        return functools.reduce(operator.getitem, self.path, observation)

    def column(self, observations: Sequence[Any]) -> np.ndarray:
        try:
            values = [self.find(one) for one in observations] if self.path else observations
            column = np.array(values, dtype=np.float32 if self.dtype == "float32" else None)
        except (ValueError, TypeError, LookupError, OverflowError):
            column = None
        if column is None or column.shape[1:] != self.shape:
            raise self._mismatch(observations)
        return column if column.dtype == self.dtype and not self.sizes else self._whole(column)

    @functools.cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.sizes:
            return np.array(0), np.array(256 if self.dtype == "uint8" else 2)
        low = np.reshape(self.starts, self.shape)
        return low, low + np.reshape(self.sizes, self.shape)

    def _whole(self, column: np.ndarray) -> np.ndarray:
        low, high = self._bounds
        kind = column.dtype.kind
        is_whole = kind in "iub" or (kind == "f" and (column == column.round()).all())
        if not (is_whole and ((low <= column) & (column < high)).all()):
            raise UserError(
                f"Expected `{self.name}` to hold whole numbers from {low} to {high - 1}, as its "
                f"space says, but got {reprlib.repr(column.tolist())}. Correct the observation "
                "or the observation_space."
            )
        return column.astype(self.dtype, copy=False)

    def _mismatch(self, observations: Sequence[Any]) -> UserError:
        for observation in observations:
            try:
                value = np.asarray(self.find(observation), dtype=self.dtype)
            except (ValueError, TypeError, LookupError, OverflowError):
                came = f"the {type(observation).__name__} {reprlib.repr(observation)}"
                break
            came = f"shape {value.shape}: {reprlib.repr(self.find(observation))}"
            if value.shape != self.shape:
                break
        return UserError(
            f"Expected `{self.name}` to be numbers of shape {self.shape}, as its space says, "
            f"but got {came}. Correct the observation or the observation_space."
        )


class ActionArray(msgspec.Struct, frozen=True):
    """An action of several values, each within its bounds: reals, or else whole numbers."""

    shape: tuple[int, ...]
    dtype: Literal[
        "float16", "float32", "float64", "bool", "int8", "int16", "int32", "int64",
        "uint8", "uint16", "uint32", "uint64",
    ]  # fmt: skip
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def continuous(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def sizes(self) -> list[int]:
        """How many whole numbers each value can be."""
        return [int(self.high[index] - low) + 1 for index, low in enumerate(self.low)]


class Spaces(msgspec.Struct, frozen=True):
    """The observations and actions of one environment.

    An action is one of `n_actions` numbers from `first_action` on, unless it is an `action_array`.
    Then `n_actions` counts its real values, or the choices of all its whole ones.
    """

    leaves: tuple[Leaf, ...]
    n_actions: int
    first_action: int = 0
    masked: bool = False
    action_array: ActionArray | None = None

    @property
    def continuous(self) -> bool:
        return bool(self.action_array and self.action_array.continuous)

    @property
    def encoded_shapes(self) -> dict[str, tuple[int, ...]]:
        """Each image under its own name, and all else joined as `features`."""
        shapes = {leaf.name: leaf.encoded_shape for leaf in self.leaves if leaf.image}
        features = sum(leaf.encoded_shape[0] for leaf in self.leaves if not leaf.image)
        return {**shapes, "features": (features,)} if features else shapes

    def columns(self, observations: Sequence[Any]) -> Columns:
        return {leaf.name: leaf.column(observations) for leaf in self.leaves}

    def is_one(self, obs: Any) -> bool:
        """Whether this is one observation, and not a sequence of them."""
        leaf = self.leaves[0]
        try:
            return np.ndim(np.asarray(leaf.find(obs), np.float32)) <= len(leaf.shape)
        except (LookupError, TypeError, ValueError):
            return not isinstance(obs, list)

    def stacked(self, frames: int) -> "Spaces":
        """With the newest `frames` observations along a new first axis."""
        leaves = (
            msgspec.structs.replace(
                leaf,
                shape=(frames, *leaf.shape),
                sizes=leaf.sizes * frames,
                starts=leaf.starts * frames,
            )
            for leaf in self.leaves
        )
        return msgspec.structs.replace(self, leaves=tuple(leaves)) if frames > 1 else self

    def for_env(self, actions: np.ndarray) -> list[Any]:
        """Each row as the environment's `step` takes it."""
        if not (array := self.action_array):
            return actions.tolist()
        return list(map(np.asarray, actions.astype(array.dtype).reshape(-1, *array.shape)))

    def action_column(self, actions: Any) -> np.ndarray:
        """The reverse, with a check: [rows] or, for an array, [rows, values]."""
        array, last = self.action_array, self.first_action + self.n_actions - 1
        if not array and getattr(actions, "dtype", None) == np.int64:  # The usual case, quickly.
            whole = actions.ravel()
            if len(whole) and self.first_action <= whole.min() and whole.max() <= last:
                return whole
        low, high = (array.low, array.high) if array else (self.first_action, last)
        try:
            given = np.asarray(actions, np.float64).reshape(-1, *np.shape(low))
        except (TypeError, ValueError):
            given = np.array([math.nan])
        if self.continuous:  # Whose stored bounds were rounded inward.
            fits = np.isclose(given.clip(low, high), given, rtol=1e-6, atol=1e-9)
        else:
            fits = given.clip(low, high).round() == given
        if not fits.all():
            wrong = given[np.argwhere(~fits)[0, 0]] if len(given) > 1 else actions
            span = " to ".join(reprlib.repr(np.array(end).tolist()) for end in (low, high))
            raise UserError(
                f"Actions go from {span}, but got {reprlib.repr(np.squeeze(wrong).tolist())}."
            )
        return given.clip(low, high).astype(np.float32 if self.continuous else np.int64)

    def any_action(self, mask: np.ndarray | None = None) -> np.ndarray:
        """A legal one: the first that the mask allows, or the real values nearest to 0."""
        array, legal = self.action_array, np.ones(self.n_actions) if mask is None else mask
        if not array:
            return np.array(self.first_action + legal.argmax(), np.int64)
        if array.continuous:
            return np.clip(0, array.low, array.high).astype(np.float32)
        parts = np.split(legal, np.cumsum(array.sizes)[:-1])
        return np.add(array.low, [part.argmax() for part in parts]).astype(np.int64)

    def allows(self, mask: np.ndarray, action: np.ndarray) -> bool:
        if not (array := self.action_array):
            return bool(mask[action - self.first_action])
        places = np.cumsum([0, *array.sizes[:-1]]) + np.ravel(action) - array.low
        return bool(mask[places.astype(int)].all())

    def allows_some(self, masks: np.ndarray) -> np.ndarray:  # [rows, A] -> [rows]
        if not self.action_array:
            return np.asarray(masks.any(axis=1))
        starts = np.cumsum([0, *self.action_array.sizes[:-1]])
        return np.asarray(np.logical_or.reduceat(masks, starts, axis=1).all(axis=1))

    def mask_column(self, masks: Sequence[Any]) -> np.ndarray:
        if self.action_array:  # Gymnasium's form is a tuple, with a mask for each value.
            masks = [np.hstack(mask) if isinstance(mask, tuple) else mask for mask in masks]
        for mask in masks:
            if np.shape(mask) != (self.n_actions,):
                raise UserError(
                    f"Expected an action mask of shape ({self.n_actions},), one flag for each "
                    f"action, but got {reprlib.repr(mask)}."
                )
        return np.array(masks, dtype=bool)

    def example(self, rows: int) -> Columns:
        """Valid columns that carry no information."""
        columns = {
            leaf.name: np.full((rows, *leaf.shape), np.reshape(leaf.starts, leaf.shape), leaf.dtype)
            if leaf.sizes
            else np.zeros((rows, *leaf.shape), leaf.dtype)
            for leaf in self.leaves
        }
        if self.masked:
            columns["mask"] = np.ones((rows, self.n_actions), bool)
        return columns

    def describe(self) -> str:
        leaves = ", ".join(f"{leaf.name} {leaf.dtype}{list(leaf.shape)}" for leaf in self.leaves)
        if array := self.action_array:
            span = f"{reprlib.repr(list(array.low))} to {reprlib.repr(list(array.high))}"
            return f"{leaves} and {array.dtype} actions from {span}"
        return f"{leaves} and {self.n_actions} {'masked ' * self.masked}actions"


def mask_inside(observation: Any) -> Any:
    """The action mask of a Dict observation (the newest, if frames are stacked), or None."""
    mask: Any = observation.get(MASK_KEY) if isinstance(observation, dict) else None
    return tuple(map(_newest, mask)) if isinstance(mask, tuple) else _newest(mask)


def _newest(mask: Any) -> Any:
    return mask[-1] if np.ndim(mask) == 2 else mask
