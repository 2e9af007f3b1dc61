"""Copies of one environment, stepped together, with all that they return checked."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from parl_agents.envs.describe import describe
from parl_agents.envs.make import EnvMaker, require_distinct
from parl_agents.errors import NonFiniteError, UserError
from parl_agents.spaces import MASK_KEY, Columns, mask_inside


class Steps(NamedTuple):
    """One step of each copy that was stepped."""

    obs: Columns
    reward: list[float]
    terminated: list[bool]
    ended: list[bool]  # Terminated or truncated.


class EnvGroup:
    """A copy never resets itself: its last observation is returned, and the caller resets it."""

    def __init__(self, maker: EnvMaker, count: int) -> None:
        self.maker = maker
        self.envs = [maker() for _ in range(count)]
        require_distinct(self.envs)
        first = self.envs[0]
        self.reward_threshold: float | None = first.get_wrapper_attr("reward_threshold")
        self.max_episode_steps: int | None = maker.max_episode_steps or first.get_wrapper_attr(
            "max_episode_steps"
        )
        describe(first)  # Refuse unsuitable spaces before anything runs.
        obs, info = first.reset(seed=0)
        self._frame_spaces = describe(first, masked=_mask_in(obs, info) is not None)
        self._columns([obs], [info], [False], "reset()")
        self.spaces = self._frame_spaces.stacked(maker.frame_stack)
        self._stacks = self.spaces.example(count) if maker.frame_stack > 1 else {}
        self._stacks.pop("mask", None)

    def __len__(self) -> int:
        return len(self.envs)

    def check(self, steps: int = 3) -> None:
        """Take a few steps, so that a fault of the interface shows before a run is started."""
        obs = self.reset(0, seed=0)
        for _ in range(steps):
            action = self.spaces.any_action(obs["mask"][0] if "mask" in obs else None)
            obs, _, _, (ended,) = self.step(self.spaces.for_env(action[None]), [0])
            if ended:
                break

    def reset(self, index: int, seed: int) -> Columns:
        obs, info = self.envs[index].reset(seed=seed)
        columns = self._columns([obs], [info], [False], f"reset(seed={seed})")
        for name, stacks in self._stacks.items():
            stacks[index] = columns[name]
            columns[name] = stacks[[index]]
        return columns

    def step(self, actions: Sequence[Any], indices: Sequence[int] | None = None) -> Steps:
        envs = self.envs if indices is None else [self.envs[index] for index in indices]
        results = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        try:
            numbers = list(map(_number, rewards))
            true_ends = list(map(_flag, terminated))
            ended = [_flag(cut) or end for end, cut in zip(true_ends, truncated, strict=True)]
        except (TypeError, ValueError) as error:
            raise UserError(
                "Expected step() to return one number as the reward and one bool for each end "
                f"flag, but got {reprlib.repr([result[1:4] for result in results])}."
            ) from error
        if not abs(sum(numbers)) < _FLOAT32_MAX:
            worst = next((r for r in numbers if not math.isfinite(r)), max(numbers, key=abs))
            raise NonFiniteError(f"The environment's step() returned the reward {worst}.")
        columns = self._columns(observations, infos, ended, "step()")
        rows = slice(None) if indices is None else list(indices)
        for name, stacks in self._stacks.items():
            columns[name] = np.concatenate([stacks[rows, 1:], columns[name][:, None]], axis=1)
            stacks[rows] = columns[name]
        return Steps(columns, numbers, true_ends, ended)

    def close(self) -> None:
        if not self.maker.is_instance:
            for env in self.envs:
                env.close()

    def _columns(
        self, observations: Sequence[Any], infos: Sequence[Any], ended: list[bool], call: str
    ) -> Columns:
        try:
            columns = self._frame_spaces.columns(observations)
            if self._frame_spaces.masked:
                columns["mask"] = self._masks(list(map(_mask_in, observations, infos)), ended)
            elif MASK_KEY in infos[0]:
                raise UserError(
                    "Expected no action mask, since reset() gave none. Return one from reset() "
                    "too, or give the environment an action_masks() method."
                )
        except UserError as error:
            raise UserError(f"The environment's {call} is wrong. {error}") from None
        for name, column in columns.items():
            if column.dtype.kind == "f" and not np.isfinite(column).all():
                _, *entry = where = np.argwhere(~np.isfinite(column))[0].tolist()
                raise NonFiniteError(
                    f"The environment's {call} returned {column[tuple(where)]} in `{name}`, "
                    f"at index {entry}."
                )
        return columns

    def _masks(self, masks: list[Any], ended: list[bool]) -> np.ndarray:
        """Once an episode is over, environments often leave the mask out or empty."""
        anything = np.ones(self._frame_spaces.n_actions, bool)
        column = self._frame_spaces.mask_column(
            [
                anything if end and mask is None else mask
                for mask, end in zip(masks, ended, strict=True)
            ]
        )
        for row in np.flatnonzero(~self._frame_spaces.allows_some(column)):
            if not ended[row]:
                raise UserError(
                    "Expected a legal action while the episode runs, but the mask is empty."
                )
            column[row] = True
        return column


_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _mask_in(obs: Any, info: dict[str, Any]) -> Any:
    inside = mask_inside(obs)
    return info.get(MASK_KEY) if inside is None else inside


def _flag(flag: Any) -> bool:
    return flag if type(flag) is bool else bool(_number(flag))


def _number(reward: Any) -> float:
    if type(reward) is float:
        return reward
    if isinstance(reward, str):
        raise TypeError
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)
