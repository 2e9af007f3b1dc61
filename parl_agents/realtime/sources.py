"""What plays live episodes: a loop of the user's, an environment on a clock, or a polled object."""

import dataclasses
import math
import reprlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from parl_agents.envs import EnvMaker
from parl_agents.errors import UserError
from parl_agents.realtime.clock import Clock, Rules
from parl_agents.realtime.episode import LiveEpisode
from parl_agents.spaces import MASK_KEY


class LiveSource:
    """Subclass it, and write `play`. Each session has its own object, in its own thread.

    `action_space` is a space or a number of choices. Without an `observation_space`, observations
    are real numbers in the form of the first one.
    """

    observation_space: Any = None
    action_space: Any = None

    def play(self, episode: LiveEpisode) -> None:
        """One episode: call `episode.act` for each decision, and `episode.end` after the last."""
        raise UserError(f"{type(self).__name__} needs a method play(self, episode). Write one.")

    def close(self) -> None:
        """Called when the session is over, and after `play` has raised or stalled."""


class Clocked(LiveSource):
    """An ordinary environment, whose observations come on the grid `origin + k * tick`."""

    def __init__(self, maker: EnvMaker, rules: Rules, clock: Clock, made: Any) -> None:
        self._env = EnvMaker(made, max_episode_steps=maker.max_episode_steps)()
        if not rules.tick:
            raise UserError(
                "An ordinary environment needs tick_seconds and default_action to be on a clock. "
                "For copies that wait for the agent, set num_envs or actors in place of sessions."
            )
        self._is_own = not maker.is_instance
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space
        self.reward_threshold = self._env.get_wrapper_attr("reward_threshold")
        self._tick, self._allowed, self._clock = rules.tick, rules.allowed or rules.tick, clock
        self.origin = clock.now()
        self._next = 0  # The first tick that has not been played.

    def play(self, episode: LiveEpisode) -> None:
        for moment in self.ticks(episode):
            episode.wait_until(moment)

    def ticks(self, episode: LiveEpisode) -> Iterator[float]:
        """Plays the episode, and yields each time that it has to wait for."""
        yield self._first_due()
        obs, info = self._env.reset(seed=episode.seed)
        self._first_due()  # A slow reset is not the agent's miss.
        reward = None
        while True:
            yield (due := self.origin + self._next * self._tick)
            self._next += 1
            action = episode.act(obs, info.get(MASK_KEY), reward=reward, since=due)
            obs, reward, terminated, truncated, info = self._env.step(action)
            if reward is None:
                raise UserError("Expected step() to return one number as the reward, but got None.")
            if terminated or truncated:
                episode.end(obs, info.get(MASK_KEY), reward=reward, truncated=not terminated)
                return

    def close(self) -> None:
        if self._is_own:
            self._env.close()

    def _first_due(self) -> float:
        """The first tick that has half of its time for a decision left."""
        passed = (self._clock.now() - self._allowed / 2 - self.origin) / self._tick
        self._next = max(self._next, math.ceil(passed - 1e-6))
        return self.origin + self._next * self._tick


@dataclasses.dataclass
class Polled(LiveSource):
    """For objects with a blocking `get_state() -> (dict, done)` and a `send_action(action)`.

    `make()` gives one for each episode or, with `reuse`, for each session. In the dict, `reward`
    is what the previous action earned; `executed`, `truncated` and `action_mask` are optional. All
    other numbers are the observation, unless `observe(state)` makes it.
    """

    make: Callable[[], Any]
    action_space: Any = dataclasses.field()
    observe: Callable[[Any], Any] | None = None
    reward: str = "reward"
    reuse: bool = False
    observation_space: Any = None

    def __post_init__(self) -> None:
        self._system: Any = None

    def play(self, episode: LiveEpisode) -> None:
        system = self._system = self._started() if self._system is None else self._system
        try:
            self._poll(system, episode)
        finally:
            if not (self.reuse and episode.has_ended):
                self.close()

    def close(self) -> None:
        system, self._system = self._system, None
        for name in ("close", "stop"):
            if callable(finish := getattr(system, name, None)):
                finish()
                return

    def _poll(self, system: Any, episode: LiveEpisode) -> None:
        observe, is_rewarded = self.observe or self._numbers, False
        while True:
            state, done = self._checked(system.get_state())
            mask, reward = state.get(MASK_KEY), state.get(self.reward)
            is_rewarded |= reward is not None
            if episode.decision < 0:
                reward = None  # Of the episode before.
            elif state.get("executed") is not None:
                episode.executed(state["executed"])
            if done:
                break
            action = episode.act(observe(state), mask, reward=0.0 if reward is None else reward)
            if not episode.missed:  # The system takes its default by itself, and has moved on.
                system.send_action(action)
        if not is_rewarded:
            raise UserError(
                f"No state of the episode had the key '{self.reward}'. Put the reward there, at "
                f"least in the last one, or name its key: Polled(..., reward=KEY). The last "
                f"one's keys are {', '.join(map(str, state))}."
            )
        is_cut = bool(state.get("truncated"))
        episode.end(observe(state) if is_cut else None, mask, reward=reward, truncated=is_cut)

    def _started(self) -> Any:
        system = self.make()
        if isinstance(system, threading.Thread) and system.ident is None:
            system.daemon = True
            system.start()
        return system

    def _numbers(self, state: Mapping[Any, Any]) -> dict[Any, np.ndarray]:
        reserved = (self.reward, "executed", "truncated", MASK_KEY)
        arrays = {k: np.atleast_1d(v) for k, v in state.items() if k not in reserved}
        return {k: v.astype(np.float32) for k, v in arrays.items() if v.dtype.kind in "biuf"}

    def _checked(self, result: Any) -> tuple[Mapping[Any, Any], bool]:
        match result:
            case Mapping() as state, done:
                return state, bool(done)
            case None, done if done:
                return {}, True
        raise UserError(
            f"Expected get_state() to return a dict and a done flag, not {reprlib.repr(result)}."
        )
