"""A live source as a Gymnasium environment, for any library."""

import concurrent.futures
import contextlib
import queue
import threading
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from parl_agents.acting.solo import Decision
from parl_agents.envs import EnvMaker
from parl_agents.envs.old_gym import as_gymnasium_space
from parl_agents.errors import UserError
from parl_agents.realtime.clock import Rules, WallClock
from parl_agents.realtime.episode import LiveEpisode
from parl_agents.realtime.hub import POLL_SECONDS, Hub
from parl_agents.realtime.making import SourceMaker
from parl_agents.realtime.reading import Reader, action_space_of, in_space, space_like, spaces_of
from parl_agents.realtime.sources import Clocked, LiveSource
from parl_agents.realtime.steps import Answer, Question
from parl_agents.spaces import MASK_KEY

_CLOSING_SECONDS = 0.4


class LiveEnv(gymnasium.Env[Any, Any]):
    """`source` is a LiveSource or, with `tick_seconds`, an ordinary environment.

    An episode starts at `reset`, and then goes on whether or not `step` is called. `step` returns
    the newest observation and all rewards since the last. Its info has `missed`, the number of
    ticks that took the default action meanwhile, and `executed`, what was done in place of or as
    the action given.
    """

    def __init__(
        self,
        source: Any,
        *,
        tick_seconds: float | None = None,
        deadline_seconds: float | None = None,
        default_action: Any = None,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        rules, clock = Rules(tick_seconds, deadline_seconds, default_action), WallClock()
        self._new_source = SourceMaker(EnvMaker(source, dict(env_kwargs or {})), rules, clock)
        self._source: LiveSource | None = self._new_source()
        declared, actions = self._source.observation_space, self._source.action_space
        self.action_space = action_space_of(actions)
        reader = Reader(None if declared is None else spaces_of(declared, actions), actions)
        self._hub = Hub(reader, rules, clock, sessions=1)
        self._episode: LiveEpisode | None = None
        self._thread: threading.Thread | None = None
        self._question: Question | None = None
        self._failure: Exception | None = None
        self._paid, self._misses = 0.0, 0  # As `step` has told them.
        self._is_unused = declared is None  # The episode that showed the form is the first one.
        try:
            if declared is None:
                self._begin(None)
                declared = space_like(self._first_question().obs)
            self._hub.check_default_action()
        except BaseException:
            self.close()
            raise
        self.observation_space = as_gymnasium_space(declared)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if not (self._is_unused and self._is_waiting()):
            self._begin(int(self.np_random.integers(2**31)) if seed is None else seed)
            self._first_question()
        self._is_unused = False
        assert self._question
        return in_space(self.observation_space, self._question.obs), _mask_info(self._question)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        episode, asked, hub = self._episode, self._question, self._hub
        if episode is None or asked is None:
            raise UserError("Call reset() first: no episode is running.")
        assert asked.future
        row = hub.reader.action(action)
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # It is late.
            asked.future.set_result(Answer(Decision(row, None, {}), 0))
        self._question = self._next_question(episode)
        if self._failure:
            raise self._failure
        missed = int(hub.statistics()["missed_deadlines"]) - self._misses
        reward = episode.total_reward - self._paid
        self._misses, self._paid = self._misses + missed, self._paid + reward
        executed = hub.reader.for_env(asked.step.action if asked.step else row)
        info, space = {"missed": missed, "executed": executed}, self.observation_space
        if question := self._question:
            return in_space(space, question.obs), reward, False, False, info | _mask_info(question)
        obs = asked.obs if episode.last_obs is None else episode.last_obs
        return in_space(space, obs), reward, episode.terminated, not episode.terminated, info

    def close(self) -> None:
        self._hub.close()
        self._abandon()
        self._drop_source()

    def _begin(self, seed: int | None) -> None:
        self._abandon()
        source = self._source = self._source or self._new_source()
        episode = self._episode = self._hub.open(seed=seed)
        self._failure = None
        self._paid, self._misses = 0.0, int(self._hub.statistics()["missed_deadlines"])
        self._thread = threading.Thread(target=self._play, args=(source, episode), daemon=True)
        self._thread.start()

    def _play(self, source: LiveSource, episode: LiveEpisode) -> None:
        try:
            source.play(episode)
        except Exception as error:
            if not episode.is_closed:  # What an abandoned source raises is of no interest.
                self._failure = error
        finally:
            episode.close()
            self._hub.answering.questions.put(None)

    def _abandon(self) -> None:
        """A source that is left in mid-episode is made anew, unless it has a reset of its own."""
        if self._episode and self._thread:
            self._episode.close()
            self._thread.join(_CLOSING_SECONDS)
            is_whole = self._episode.has_ended or isinstance(self._source, Clocked)
            if self._thread.is_alive() or self._failure or not is_whole:
                self._drop_source()
        self._episode = self._question = None

    def _drop_source(self) -> None:
        source, self._source = self._source, None
        if source:
            source.close()

    def _first_question(self) -> Question:
        assert self._episode
        self._question = self._next_question(self._episode)
        if self._question is None:
            raise self._failure or UserError("The episode ended before it asked for an action.")
        return self._question

    def _next_question(self, episode: LiveEpisode) -> Question | None:
        """The one that still waits for an answer, or None once the episode is over."""
        while not episode.is_closed:
            with contextlib.suppress(queue.Empty):
                question = self._hub.answering.questions.get(timeout=POLL_SECONDS)
                if question and question.future and not question.future.done():
                    return question
        return None

    def _is_waiting(self) -> bool:
        """Whether the running episode can still be taken up, at its newest observation."""
        if self._episode and self._question and self._question.future.done():  # type: ignore[union-attr]
            self._question = self._next_question(self._episode)
        return self._question is not None


def _mask_info(question: Question) -> dict[str, Any]:
    mask = question.columns.get("mask")
    return {} if mask is None else {MASK_KEY: mask[0].astype(np.int8)}
