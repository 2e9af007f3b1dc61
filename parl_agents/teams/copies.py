"""Separate environment objects as one `Teams`, with all that they return checked."""

import abc
import contextlib
import math
import numbers
import reprlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parl_agents.errors import NonFiniteError, UserError
from parl_agents.teams.base import Ending, Teams, TeamSpaces

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class View(NamedTuple):
    """One copy's rows of the batched arrays."""

    obs: np.ndarray  # [N, O]
    state: np.ndarray  # [S]
    mask: np.ndarray  # [N, A]


class Outcome(NamedTuple):
    reward: Any  # The team's, or one for each agent.
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]
    broken: bool = False


class Team(abc.ABC):
    """One environment of some foreign interface. It writes what it shows into a `View`."""

    env: Any
    spaces: TeamSpaces
    episode_limit: int | None
    repeatable = True

    @abc.abstractmethod
    def reset(self, seed: int, view: View) -> None: ...

    @abc.abstractmethod
    def step(self, actions: list[int], view: View) -> Outcome: ...


class Copies(Teams):
    def __init__(
        self,
        teams: Sequence[Team],
        max_episode_steps: int | None,
        team_reward: str,
        owned: bool = True,
    ) -> None:
        first = teams[0]
        for team in teams:
            if team.spaces != first.spaces:
                raise UserError(
                    f"One copy of the environment has {first.spaces.describe()}, and another "
                    f"{team.spaces.describe()}. Make them all alike."
                )
        super().__init__(len(teams), first.spaces, tightest(first.episode_limit, max_episode_steps))
        self.teams = teams
        self.own_rewards: np.ndarray = np.zeros(self.obs.shape[:2], np.float32)
        self.repeatable = first.repeatable
        self._max_episode_steps = max_episode_steps
        self._reward_divisor = self.spaces.n_agents if team_reward == "mean" else 1
        self._owned = owned
        self._views = list(map(View, self.obs, self.state, self.mask))
        self._steps = [0] * len(teams)
        self._started = 0  # How many of the first copies have played.

    def reset(self, seeds: Sequence[int]) -> None:
        self._steps[: len(seeds)] = [0] * len(seeds)
        list(self._map(self._reset_one, range(len(seeds)), map(int, seeds)))
        self._started = max(self._started, len(seeds))
        self._check_arrays("reset()", ended=())

    def step(
        self, actions: np.ndarray, running: np.ndarray
    ) -> tuple[np.ndarray, dict[int, Ending]]:
        indices, rows = running.nonzero()[0].tolist(), actions.tolist()
        outcomes = self._map(self._step_one, indices, [rows[index] for index in indices])
        rewards, endings = np.zeros(len(rows)), {}
        for index, outcome in zip(indices, outcomes, strict=True):
            rewards[index] = self._team_reward(outcome.reward)
            self.own_rewards[index] = np.ravel(outcome.reward)
            if ending := self._ending(index, outcome):
                endings[index] = ending
        self._check_arrays("step()", endings)
        return rewards, endings

    def start_recording(self) -> None:
        if not hasattr(self.teams[0].env, "save_replay"):
            super().start_recording()

    def save_replay(self, folder: Path, gif: bool = False) -> list[Path]:
        """PyMARL's interface leaves the place and the format to the environment."""
        if gif:
            raise UserError("This environment writes replays in a format of its own, not as GIFs.")
        try:
            for team in self.teams[: self._started]:
                team.env.save_replay()
        except NotImplementedError:
            raise UserError("The environment's save_replay() is not implemented.") from None
        return []

    def close(self) -> None:
        for team in self.teams:
            if self._owned and hasattr(team.env, "close"):
                # PyMARL's base class leaves `close` to its subclasses, and many have none.
                with contextlib.suppress(NotImplementedError):
                    team.env.close()

    def _map(self, function: Callable[..., Any], *arguments: Iterable[Any]) -> Iterable[Any]:
        return map(function, *arguments)

    def _reset_one(self, index: int, seed: int) -> None:
        self.teams[index].reset(seed, self._views[index])

    def _step_one(self, index: int, actions: list[int]) -> Outcome:
        return self.teams[index].step(actions, self._views[index])

    def _ending(self, index: int, outcome: Outcome) -> Ending | None:
        self._steps[index] = steps = self._steps[index] + 1
        if outcome.broken:
            return Ending(False, {}, broken=True)
        if outcome.terminated or outcome.truncated or steps == self._max_episode_steps:
            return Ending(outcome.terminated, numbers_in(outcome.info))
        if steps == self.episode_limit:
            raise UserError(
                f"The environment's episode goes on past its episode_limit of {steps} steps. End "
                f"it there, or set max_episode_steps to {steps} to have it cut."
            )
        return None

    def _team_reward(self, reward: Any) -> float:
        try:
            if isinstance(reward, (list, tuple)) or np.size(reward) > 1:
                if len(reward) != self.spaces.n_agents:
                    raise ValueError
                total = float(sum(reward)) / self._reward_divisor
            else:
                total = np.asarray(reward).item() + 0.0
        except (TypeError, ValueError):
            raise UserError(
                "Expected step() to return one number as the reward, or one for each of the "
                f"{self.spaces.n_agents} agents, but got {reprlib.repr(reward)}."
            ) from None
        if not abs(total) < _FLOAT32_MAX:
            raise NonFiniteError(f"The environment's step() returned the reward {reward}.")
        return total

    def _check_arrays(self, call: str, ended: Container[int]) -> None:
        for name, array in (("observations", self.obs), ("state", self.state)):
            finite = np.isfinite(array)
            if np.count_nonzero(finite) < finite.size:
                _, *entry = where = np.argwhere(~finite)[0].tolist()
                raise NonFiniteError(
                    f"The environment's {call} gave {array[tuple(where)]} in the {name}, "
                    f"at index {entry}."
                )
        if np.count_nonzero(self.mask) == self.mask.size or self.mask.any(axis=2).all():
            return
        for index, agent in np.argwhere(~self.mask.any(axis=2)).tolist():
            if index not in ended:
                raise UserError(
                    f"After the environment's {call}, agent {agent} has an empty action mask. "
                    "Leave each agent a legal action while the episode runs, if only a no-op."
                )
            self.mask[index, agent, 0] = True


def tightest(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def numbers_in(info: Mapping[str, Any]) -> dict[str, float]:
    return {
        str(key): float(value)
        for key, value in info.items()
        if isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)
    }


def fill(target: np.ndarray, values: Any, source: str) -> None:
    """Copies `values` into `target`, whose last axis they may have in any shape."""
    try:
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError):
        came = reprlib.repr(values)
    else:
        if array.size == target.size and array.shape[: target.ndim - 1] == target.shape[:-1]:
            target[...] = array.reshape(target.shape)
            return
        came = f"shape {array.shape}"
    raise UserError(
        f"Expected the environment's {source} to give numbers of shape {target.shape}, but got "
        f"{came}. Correct it, or the size that the environment declares."
    )


def bad_result(call: str, expected: str, result: Any) -> UserError:
    return UserError(
        f"Expected the environment's {call} to return {expected}, but got {reprlib.repr(result)}."
    )
