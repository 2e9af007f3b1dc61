"""Live sessions as a learner's source of experience, and as its examiner."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from parl_agents.acting.base import Source
from parl_agents.acting.step_source import kept_frames
from parl_agents.console import say
from parl_agents.errors import StoppedError
from parl_agents.experience import Chunk, Episode
from parl_agents.parts import Parts
from parl_agents.realtime.hub import POLL_SECONDS, Hub
from parl_agents.realtime.policy import LivePolicy
from parl_agents.realtime.sessions import Sessions, VirtualSessions
from parl_agents.realtime.steps import Answer, Question, Segment

if TYPE_CHECKING:
    from parl_agents.training.learner import Learner

_BEHIND_SECONDS, _LAST_LEARNING_SECONDS = 1.0, 3.0


class LiveFeed(Source):
    """`sessions` is None where the user's own loop opens the episodes. A learner with more than
    `backlog_steps` waiting, for more than a second, is behind.
    """

    reward_threshold: float | None = None

    def __init__(
        self,
        hub: Hub,
        sessions: Sessions | None,
        learner: "Learner",
        parts: Parts,
        backlog_steps: int,
    ) -> None:
        agent: Any = learner.agent
        self._hub, self._sessions, self._learner, self._agent = hub, sessions, learner, agent
        self._backlog_steps = backlog_steps
        self._exploring = LivePolicy(agent, parts, explores=True)
        examines = agent.config.eval_episodes and not isinstance(sessions, VirtualSessions)
        self._greedy = LivePolicy(agent, parts, explores=False) if examines else None
        self._next: dict[int, tuple[int, int]] = {}  # By stream: its next step, and that one's age.
        self._is_live = False
        self._next_watch = 0.0
        self.on_live: Callable[[], None] = lambda: None

    def collect(self, steps: int, should_stop: Callable[[], bool]) -> Chunk:
        """The next segment of any session, whatever `steps`."""
        hub, runs_here = self._hub, isinstance(self._sessions, VirtualSessions)
        if self._exploring.is_stale:
            self._learner.require_finite()  # Weights that have diverged must not act.
            hub.answering.give_way()
        self._exploring.refresh()
        self._go_live()
        patience = _BEHIND_SECONDS if hub.clock.is_real else math.inf
        while not (should_stop() or hub.closed.is_set()):
            self._tend()
            if chunk := self._take(patience, wait=not runs_here):
                return chunk
        raise StoppedError

    def drain(self) -> Iterator[Chunk]:
        """Cut the open episodes, and give all that is left. Only a few seconds go to updates."""
        self._hub.close()
        while chunk := self._take(_LAST_LEARNING_SECONDS, wait=False):
            yield chunk

    def play(self, seeds: Sequence[int], before_step: Callable[[], None]) -> list[Episode]:
        """The sessions' next episodes are played greedily. Meanwhile nothing is learned."""
        assert self._greedy
        self._greedy.refresh()

        def meanwhile() -> None:
            self._go_live()
            before_step()
            if self._hub.closed.is_set():
                raise StoppedError
            self._tend()

        return self._hub.examine(seeds, meanwhile)

    def report(self, played: Sequence[Episode]) -> None:
        """Live episodes are never cut at eval_max_steps."""

    def finish(self) -> None:
        if self._sessions:
            self._sessions.close()
        self._hub.close()

    def statistics(self) -> dict[str, float]:
        return self._hub.statistics(since_last_row=True)

    def summary(self) -> dict[str, Any]:
        return self._hub.statistics()

    def state_dict(self) -> dict[str, Any]:
        return {"started": list(self._hub.started), "counts": dict(self._hub.tally.counts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._hub.started = state["started"]
        self._hub.tally.counts |= state["counts"]
        self._exploring.refresh(anyway=True)
        say("Live episodes cannot be resumed, so every session starts a new one.")

    def _go_live(self) -> None:
        """Only now, with the run's folder written and a resumed run's weights in place."""
        if not self._is_live:
            self._is_live = True
            self._hub.answering.start(self._decide)
            if self._sessions and not self._sessions.is_started:
                self._sessions.start()
            self.on_live()

    def _tend(self) -> None:
        if isinstance(self._sessions, VirtualSessions):
            if not self._hub.has_segments:
                self._sessions.advance()
        elif time.monotonic() > self._next_watch:
            self._next_watch = time.monotonic() + POLL_SECONDS
            (self._sessions.advance if self._sessions else self._hub.cut_silent)()

    def _take(self, patience: float, wait: bool) -> Chunk | None:
        if not (taken := self._hub.take(wait)):
            return None
        segment, backlog = taken
        is_old = time.monotonic() - segment.queued_at > patience
        return self._chunk(segment, is_old and backlog > self._backlog_steps)

    def _decide(self, question: Question) -> Answer:
        is_exam = question.episode.is_exam
        return (self._greedy if is_exam and self._greedy else self._exploring).decide(question)

    def _chunk(self, segment: Segment, is_behind: bool) -> Chunk:
        agent, steps, count = self._agent, segment.steps, len(segment.steps)
        agent.steps += count
        if "mask" in segment.last_columns and not agent.spaces.masked:
            agent.spaces = msgspec.structs.replace(agent.spaces, masked=True)
        seen = [*(step.columns for step in steps), segment.last_columns]
        frames = kept_frames(agent, self._hub.reader.frame_stack, seen)
        # After a dropped or skipped segment, the episode goes on as if it were a new one.
        step, age = self._next.get(segment.stream, (0, 0))
        first_age = age if segment.first_age and segment.first_step == step else 0
        is_skipped = is_behind and agent.ON_POLICY
        next_age = 0 if is_skipped else first_age + count
        self._next[segment.stream] = (segment.first_step + count, next_age)
        terminated = np.zeros((count, 1), bool)
        terminated[-1] = segment.terminated
        return Chunk(
            obs={name: column[:-1] for name, column in frames.items()},
            action=np.array([step.action for step in steps]),
            reward=np.array([[step.reward] for step in steps], np.float32),
            terminated=terminated,
            next_obs={name: column[1:] for name, column in frames.items()},
            age=first_age + np.arange(count)[:, None],
            extras=self._extras(segment),
            episodes=[segment.outcome] if segment.outcome else [],
            first_stream=segment.stream,
            is_behind=is_behind,
        )

    def _extras(self, segment: Segment) -> dict[str, np.ndarray]:
        agent, steps, extras = self._agent, segment.steps, dict[str, list[Any]]()
        if agent.state_size:
            zeros = np.zeros((1, agent.state_size), np.float32)
            extras["state"] = [zeros if step.state is None else step.state for step in steps]
        if agent.ON_POLICY:
            unknown = np.zeros(1, np.float32)
            answers = [step.answer for step in steps]
            extras["log_prob"] = [a.decision.notes["log_prob"] if a else unknown for a in answers]
            extras["credited"] = [[step.credited] for step in steps]
            extras["version"] = [[a.version if a else agent.alg.updates] for a in answers]
            if agent.state_size:
                pairs = zip(answers, extras["state"], strict=True)
                extras["next_state"] = [a.decision.state if a else state for a, state in pairs]
        return {name: np.array(rows) for name, rows in extras.items()}
