"""Turns Gymnasium's spaces into `Spaces`."""

from collections.abc import Iterator
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from parl_agents.errors import UserError
from parl_agents.spaces import MASK_KEY, Leaf, Spaces

MAX_ONE_HOT = 1_000_000
_MIN_IMAGE_SIDE = 5


def describe(env: gymnasium.Env[Any, Any], masked: bool = False) -> Spaces:
    actions = env.action_space
    if not isinstance(actions, spaces.Discrete):
        kind = "continuous" if isinstance(actions, spaces.Box) else "not a single choice"
        raise UserError(
            f"DQN needs a Discrete action space, but this environment's is {kind}: {actions}. "
            "Wrap it so that it offers a list of actions, for example with "
            "gymnasium.wrappers.DiscretizeAction."
        )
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
    return Spaces(leaves, int(actions.n), int(actions.start), masked)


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
