"""Turns Gymnasium's spaces into `Spaces`."""

from collections.abc import Iterator
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from parl_agents.errors import UserError
from parl_agents.spaces import MASK_KEY, ActionArray, Leaf, Spaces

MAX_ONE_HOT = 1_000_000
_MIN_IMAGE_SIDE = 5


def describe(env: gymnasium.Env[Any, Any], masked: bool = False) -> Spaces:
    leaves = tuple(_leaves(env.observation_space, ()))
    if not leaves:
        raise UserError(
            f"The observation space holds nothing to learn from: {env.observation_space}"
        )
    if (width := sum(sum(leaf.sizes) for leaf in leaves)) > MAX_ONE_HOT:
        raise UserError(
            f"The discrete observations have {width:,} values, and the limit is {MAX_ONE_HOT:,}. "
            "Describe the state by its parts, with MultiDiscrete or Box."
        )
    actions = env.action_space
    if isinstance(actions, spaces.Discrete):
        return Spaces(leaves, int(actions.n), int(actions.start), masked)
    array = _action_array(actions)
    count = len(array.low) if array.continuous else sum(array.sizes)
    if not 0 < count <= MAX_ONE_HOT:
        raise UserError(
            f"The action space {actions} needs {count:,} outputs, and the limits are 1 and "
            f"{MAX_ONE_HOT:,}. For a wide range of numbers, use a Box of floats."
        )
    return Spaces(leaves, count, 0, masked, array)


def _action_array(space: Any) -> ActionArray:
    if isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box):
        low, high = space.low, space.high
        if low.dtype.kind == "f":
            low, high = _float32_within(low, np.inf), _float32_within(high, -np.inf)
            if (low > high).any():
                raise UserError(
                    f"No float32 lies between some of the bounds of the actions {space}. Widen "
                    "them, or leave that value out."
                )
    else:
        raise UserError(
            f"Actions from {space} are not supported. Use Discrete, MultiDiscrete, MultiBinary or "
            "Box. A Tuple with one space for each agent is a team's: parl-agents train qmix"
        )
    lows, highs = (tuple(map(float, np.ravel(bound))) for bound in (low, high))
    dtype: Any = str(space.dtype)
    return ActionArray(tuple(map(int, space.shape)), dtype, lows, highs)


def _float32_within(bound: np.ndarray, inward: float) -> np.ndarray:
    """Rounded so that a float32 action on the bound is still inside the space."""
    largest = float(np.finfo(np.float32).max)
    rounded = bound.astype(np.float64).clip(-largest, largest).astype(np.float32)
    is_outside = rounded < bound if inward > 0 else rounded > bound
    return np.where(is_outside, np.nextafter(rounded, np.float32(inward)), rounded)


def _leaves(space: Any, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space, key=str):
            if path or key != MASK_KEY:
                yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from _leaves(part, (*path, index))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        counts, starts = (tuple(np.ravel(values).tolist()) for values in (sizes, space.start))
        yield Leaf(path, np.shape(sizes), "int64", sizes=counts, starts=starts)
    elif isinstance(space, spaces.MultiBinary):
        yield Leaf(path, space.shape, "bool")
    elif isinstance(space, spaces.Box):
        yield _box(space, path)
    else:
        raise UserError(
            f"Observations from {space} are not supported. Use Box, Discrete, MultiDiscrete or "
            "MultiBinary, alone or in a Tuple or Dict."
        )


def _box(space: spaces.Box, path: tuple[str | int, ...]) -> Leaf:
    dtype: Any = str(space.dtype) if space.dtype in (np.uint8, bool) else "float32"
    shape = tuple(map(int, space.shape))
    image = _image_layout(shape, is_bytes=dtype == "uint8")
    full_bytes = np.all(space.low == 0) and np.all(space.high == 255)
    scale = 1 / 255 if full_bytes and (image or dtype == "uint8") else 1.0
    return Leaf(path, shape, dtype, scale, image)


def _image_layout(
    shape: tuple[int, ...], is_bytes: bool
) -> Literal["channels_first", "channels_last"] | None:
    """Bytes in two axes are a grey image; in three, the shorter outer axis is the channels."""
    if len(shape) not in (3, 4) and not (len(shape) == 2 and is_bytes):
        return None
    channels_last = len(shape) > 2 and shape[-1] <= shape[-3]
    if min(shape[-3:-1] if channels_last else shape[-2:]) < _MIN_IMAGE_SIDE:
        return None
    return "channels_last" if channels_last else "channels_first"
