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


class Spaces(msgspec.Struct, frozen=True):
    """The observations and the discrete actions of one environment."""

    leaves: tuple[Leaf, ...]
    n_actions: int
    first_action: int = 0
    masked: bool = False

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

    def mask_column(self, masks: Sequence[Any]) -> np.ndarray:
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
        return f"{leaves} and {self.n_actions} {'masked ' * self.masked}actions"


def mask_inside(observation: Any) -> Any:
    """The action mask of a Dict observation (the newest, if frames are stacked), or None."""
    mask: Any = observation.get(MASK_KEY) if isinstance(observation, dict) else None
    return mask[-1] if np.ndim(mask) == 2 else mask
