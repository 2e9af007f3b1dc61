"""Where live episodes meet the policy and the learner. Nothing here makes an episode wait for the
learner, unless the clock is virtual.
"""

import collections
import functools
import math
import threading
import time
from collections.abc import Callable, Sequence

import numpy as np

from parl_agents.errors import ClosedError, FullError, UserError
from parl_agents.experience import Episode
from parl_agents.realtime.answering import Answering
from parl_agents.realtime.clock import Clock, Rules
from parl_agents.realtime.episode import LiveEpisode
from parl_agents.realtime.reading import Reader
from parl_agents.realtime.steps import Segment
from parl_agents.realtime.tally import Tally
from parl_agents.seeding import Purpose, Seeds

MAX_QUEUED_STEPS = 100_000
MAX_QUEUED_BYTES = 1 << 29
POLL_SECONDS = 0.05


class Hub:
    """Up to `sessions` episodes are open at once. With a `segment_steps` of 0 nothing is queued."""

    def __init__(
        self,
        reader: Reader,
        rules: Rules,
        clock: Clock,
        sessions: int,
        seed: int = 0,
        segment_steps: int = 0,
    ) -> None:
        self.reader, self.rules, self.clock, self.sessions = reader, rules, clock, sessions
        self.tally = Tally()
        self.answering = Answering(clock, has_deadlines=bool(rules.allowed))
        self.closed = threading.Event()
        self.started = [0] * sessions  # Episodes, by session.
        self.steps_needed = math.inf  # Once they are made, no session begins another episode.
        self._seeds = Seeds(seed, Purpose.TRAINING_EPISODES)
        self._lock = threading.Condition(threading.Lock())
        self._open: dict[int, LiveEpisode] = {}
        self._free = collections.OrderedDict.fromkeys(range(sessions))
        self._segment_steps = segment_steps
        self.sent = [0] * sessions  # Steps, by session.
        self._segments: collections.deque[Segment] = collections.deque()
        self._queued = 0
        self._learner_is_idle = threading.Event()
        self._exam_seeds: list[int] = []
        self._exams: dict[int, Episode] = {}

    @functools.cached_property
    def default_action(self) -> np.ndarray:
        try:
            return self.reader.action(self.rules.default_action)
        except UserError as error:
            raise UserError(f"default_action does not fit. {error}") from None

    def open(self, session: int | None = None, seed: int | None = None) -> LiveEpisode:
        if not self._free:
            self.cut_silent()
        with self._lock:
            if self.closed.is_set():
                raise ClosedError("The run is over, so no episode can be opened.")
            if session is not None and self.steps_needed <= 0 and not self._exam_seeds:
                raise FullError("The run needs no further episode.")
            if not self._free:
                raise FullError(
                    f"All {self.sessions} sessions have an open episode. End or close one, or "
                    "raise sessions."
                )
            session = next(iter(self._free)) if session is None else session
            del self._free[session]
            is_exam = bool(self._exam_seeds)
            if is_exam:
                seed = self._exam_seeds.pop()
            elif seed is None:  # It does not depend on the order in which sessions come.
                seed = self._seeds[self.started[session] * self.sessions + session]
                self.started[session] += 1
            episode = self._open[session] = LiveEpisode(self, session, seed, is_exam)
        return episode

    def release(self, episode: LiveEpisode, outcome: Episode | None) -> None:
        with self._lock:
            del self._open[episode.session]
            self._free[episode.session] = None
            was_cut = not episode.has_ended and episode.decision >= 0
            self.tally.counts["cut_episodes"] += was_cut and not self.closed.is_set()
            self.steps_needed += was_cut and not episode.is_exam  # Its last decision is dropped.
            if episode.is_exam and outcome:
                self._exams[episode.seed] = outcome
            elif episode.is_exam:
                self._exam_seeds.append(episode.seed)
            self._lock.notify()

    def open_episodes(self) -> list[LiveEpisode]:
        with self._lock:
            return list(self._open.values())

    def cut_silent(self) -> list[LiveEpisode]:
        latest = time.monotonic() - self.rules.timeout
        silent = [episode for episode in self.open_episodes() if episode.heard_at < latest]
        for episode in silent:
            episode.close()
        return silent

    def close(self) -> None:
        with self._lock:
            self.closed.set()
        self.answering.stop()
        for episode in self.open_episodes():
            episode.close()

    def check_default_action(self) -> None:
        if self.rules.default_action is not None:
            _ = self.default_action

    def count_decision(self, episode: LiveEpisode, latency: float) -> None:
        with self._lock:
            self.tally.decided(latency, episode.missed)
            self.steps_needed -= not episode.is_exam

    def count(self, name: str, number: int = 1) -> None:
        with self._lock:
            self.tally.counts[name] += number

    def statistics(self, since_last_row: bool = False) -> dict[str, float]:
        with self._lock:
            return self.tally.row() if since_last_row else self.tally.summary()

    def steps_wanted(self, session: int) -> int:
        """Up to the session's next multiple of a segment's steps, across its episodes."""
        size = self._segment_steps or 1
        return size - self.sent[session] % size

    def deliver(self, segment: Segment) -> None:
        """If the queue is full, its oldest segments make room."""
        if not self._segment_steps:
            return
        step_bytes = sum(column.nbytes for column in segment.last_columns.values())
        limit = min(MAX_QUEUED_STEPS, MAX_QUEUED_BYTES // step_bytes)
        with self._lock:
            self.sent[segment.stream] += len(segment.steps)
            self._segments.append(segment)
            self._queued += len(segment.steps)
            while self._queued > limit and len(self._segments) > 1:
                dropped = len(self._segments.popleft().steps)
                self._queued -= dropped
                self.steps_needed += dropped
                self.tally.counts["dropped_steps"] += dropped
            self.tally.queued(self._queued)
            self._learner_is_idle.clear()
            self._lock.notify()

    def take(self, wait: bool) -> tuple[Segment, int] | None:
        """The oldest segment, and the steps that are queued behind it."""
        with self._lock:
            if wait and not self._segments:
                self._learner_is_idle.set()
                self._lock.wait(POLL_SECONDS)
            if not self._segments:
                return None
            segment = self._segments.popleft()
            self._queued -= len(segment.steps)
            return segment, self._queued

    @property
    def has_segments(self) -> bool:
        return bool(self._segments)

    def stop_holding_episodes(self) -> None:
        self._learner_is_idle.set()

    def let_learner_finish(self, over: threading.Event) -> None:
        """Virtual time stands still during updates."""
        if not self.clock.is_real:
            while not (self._learner_is_idle.wait(POLL_SECONDS) or over.is_set()):
                pass

    def examine(self, seeds: Sequence[int], meanwhile: Callable[[], None]) -> list[Episode]:
        """The next episodes to be opened are played greedily, from these seeds."""
        with self._lock:
            self._exam_seeds, self._exams = list(seeds)[::-1], {}
        while len(self._exams) < len(seeds):
            meanwhile()
            with self._lock:
                self._learner_is_idle.set()
                self._lock.wait(POLL_SECONDS)
        return [self._exams[seed] for seed in seeds]
