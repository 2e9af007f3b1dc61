"""A probe as an environment, which also keeps count of what the user's loop does with it."""

import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from parl_agents.checks.probes import ACTIONS, OPPOSITE, SAME, STATES, Probe
from parl_agents.envs import FourValueEnv
from parl_agents.errors import UserError

_SPARE_STEPS = 10_000  # For evaluations and whole rollouts, beyond ten times the steps asked for.


class NoResetError(RuntimeError):
    """A step was taken outside an episode."""


class EndlessError(UserError):
    """The loop takes no notice of `steps`."""


class ProbeEnv(gymnasium.Env[np.ndarray, Any]):
    """States are one-hot, with the choices first. `seed` shuffles the places and the actions."""

    def __init__(self, probe: Probe, steps: int, seed: int) -> None:
        self.probe, self.steps_asked = probe, steps
        self.observation_space = gymnasium.spaces.Box(0, 1, (STATES,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(ACTIONS, seed=seed)
        self.spec = EnvSpec("Probe-v0", max_episode_steps=probe.time_limit)
        self._max_episode_steps = probe.time_limit  # Where many loops look for it.
        self.np_random = np.random.default_rng(seed)
        self.better_actions = (np.arange(probe.choices) + seed) % ACTIONS
        self.tries = np.zeros((probe.choices, ACTIONS), int)
        self.resets = self.steps_taken = 0
        self.was_copied = False  # Then the counts miss what the copies did.
        self._places = self.np_random.permutation(STATES)
        self._named = {name: probe.choices + index for index, name in enumerate(probe.onward)}
        self._moves = dict(zip(self._named.values(), probe.onward.values(), strict=True))
        self._starts = [*range(probe.choices), *(self._named[s] for s in probe.other_starts)]
        self._state: int | None = None
        self._start = self._elapsed = 0

    def __getstate__(self) -> dict[str, Any]:
        self.was_copied = True
        return vars(self)

    def observation_of(self, state: int) -> np.ndarray:
        return (self._places == state).astype(np.float32)

    def seed(self, seed: int | None = None) -> None:
        super().reset(seed=seed)

    def render(self, *_: Any, **__: Any) -> None:
        """Loops that draw each step go on without a picture."""

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.resets += 1
        self._start = self._state = self._starts[self.np_random.integers(len(self._starts))]
        self._elapsed = 0
        return self.observation_of(self._start), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise NoResetError("step() was called with no episode running.")
        self._count_step()
        state, taken = self._state, as_action(action)
        if taken is None:
            raise ValueError(f"A probe's actions are 0 and 1, but step() got {action!r}.")
        if state in self._moves:
            move = self._moves[state]
        else:
            self.tries[state, taken] += 1
            move = self.probe.better if taken == self.better_actions[state] else self.probe.worse
            move = move._replace(reward=move.reward + self.probe.offset(state))
        arrival = {SAME: self._start, OPPOSITE: self._start ^ 1, **self._named}[move.to]
        is_cut = not move.ends and self._elapsed == self.probe.time_limit
        self._state = None if move.ends or is_cut else arrival
        return self.observation_of(arrival), move.reward, move.ends, is_cut, {}

    def _count_step(self) -> None:
        self.steps_taken += 1
        self._elapsed += 1
        if self.steps_taken > 10 * self.steps_asked + _SPARE_STEPS:
            raise EndlessError(
                f"The training was asked for {self.steps_asked:,} steps and has taken "
                f"{self.steps_taken:,}. Stop the loop after `steps` calls of env.step()."
            )


class OldProbeEnv(FourValueEnv):
    """A probe as `gym.make` gave environments before version 0.26."""

    def __init__(self, env: ProbeEnv) -> None:
        super().__init__(env)
        self.spec, self._max_episode_steps = env.spec, env.probe.time_limit
        self.render = env.render
        if gym := sys.modules.get("gym"):  # For scripts that test a space's class.
            self.observation_space = gym.spaces.Box(0, 1, (STATES,), np.float32)
            self.action_space = gym.spaces.Discrete(ACTIONS)
            self.action_space.seed(int(env.np_random.integers(2**31)))


def as_numbers(value: Any) -> np.ndarray:
    """A number, a list, an array or any framework's tensor, flat. Empty if it is none of them."""
    try:
        return np.asarray(value.tolist() if hasattr(value, "tolist") else value, float).ravel()
    except (TypeError, ValueError):
        return np.zeros(0)


def as_action(value: Any) -> int | None:
    numbers = as_numbers(value).tolist()
    return int(numbers[0]) if len(numbers) == 1 and numbers[0] in range(ACTIONS) else None
