"""One live episode: the calls through which any loop asks for actions and reports rewards."""

import asyncio
import threading
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from parl_agents.errors import ClosedError, UserError
from parl_agents.experience import Episode
from parl_agents.realtime.reading import checked_reward
from parl_agents.realtime.steps import Answer, Question, Segment, Step
from parl_agents.spaces import Columns

if TYPE_CHECKING:
    from parl_agents.realtime.hub import Hub

REWARD_WINDOW = 1000  # Decisions that stay open to a late reward, unless `act` settles them.
_MAX_KEYS = 100_000


class LiveEpisode:
    """Any thread may call it. As a context manager it closes itself.

    Decisions are numbered from 0. `decision` is the latest one's number, and `missed` says whether
    the default action took its place.
    """

    def __init__(self, hub: "Hub", session: int, seed: int, is_exam: bool) -> None:
        self.session = session
        self.seed = seed  # For the environment's reset.
        self.is_exam = is_exam  # It is played greedily, and not learned.
        self.decision = -1
        self.missed = False
        self.total_reward = 0.0
        self.terminated = self.truncated = False
        self.last_obs: Any = None
        self.heard_at = time.monotonic()
        self.actor: Any = None  # The policy's, with this episode's own randomness.
        self._hub = hub
        self._turn = threading.Lock()  # Held through `act`.
        self._lock = threading.RLock()  # Never held while waiting.
        self._over = threading.Event()
        self._steps: list[Step] = []  # Those that have not gone to the learner.
        self._settled = 0  # Decisions whose rewards are complete.
        self._last_columns: Columns | None = None
        self._state: np.ndarray | None = None
        self._question: Question | None = None
        self._keys: dict[Any, None] = {}
        self._is_released = False
        self._delays = np.random.default_rng([seed, 1]) if hub.rules.jitter else None

    def __enter__(self) -> "LiveEpisode":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    @property
    def has_ended(self) -> bool:
        return self.terminated or self.truncated

    @property
    def is_closed(self) -> bool:
        return self._over.is_set()

    def act(
        self, obs: Any, mask: Any = None, *, reward: Any = None, since: float | None = None
    ) -> Any:
        """The action to execute: the policy's or, if that is late, the default.

        `reward` is the previous decision's, and says that no earlier one has more to come, so they
        can be learned at once. The deadline counts from `since`, on `time.perf_counter`, or now.
        """
        hub, clock = self._hub, self._hub.clock
        with self._turn:
            hub.let_learner_finish(self._over)
            since = clock.now() if since is None else since
            deadline = since + (hub.rules.allowed or float("inf"))
            question = self._pose(obs, mask, reward)
            answer = hub.answering.ask(question, deadline, self._over)
            ready = max(clock.now(), since + hub.rules.drawn_delay(self._delays))
            clock.wait_until(min(ready, deadline), self._over)
            ready = max(ready, clock.now())
            return self._decide(question, answer, ready - since, is_late=ready > deadline)

    async def act_async(self, obs: Any, mask: Any = None, *, reward: Any = None) -> Any:
        """`act` for asyncio. No other call ever waits."""
        since = self._hub.clock.now()
        return await asyncio.to_thread(self.act, obs, mask, reward=reward, since=since)

    def reward(self, value: Any, decision: int | None = None, key: Any = None) -> None:
        """Add to a decision's reward, by default the latest's. A repeated `key` counts once."""
        with self._lock:
            if key is not None and key in self._keys:
                return
            step, value = self._open_step(decision), checked_reward(value)
            step.reward = checked_reward(step.reward + value)
            self.total_reward += value
            if key is not None:
                self._keys[key] = None
                if len(self._keys) > _MAX_KEYS:
                    del self._keys[next(iter(self._keys))]

    def executed(self, action: Any, decision: int | None = None) -> None:
        """Report what was really done. If it is not what `act` gave, that counts as a miss."""
        with self._lock:
            step, row = self._open_step(decision), self._hub.reader.action(action)
            if not np.allclose(row, step.action, rtol=1e-6, atol=1e-9):
                self._hub.count("missed_deadlines", step.credited)
                step.action, step.credited = row, False

    def end(
        self,
        obs: Any = None,
        mask: Any = None,
        *,
        reward: Any = None,
        truncated: bool = False,
        keep_open: bool = False,
    ) -> None:
        """No decision follows. With `truncated` it was a time limit, whose value goes on from
        `obs`. With `keep_open`, rewards may still come until `close`.
        """
        with self._lock:
            self._require_running()
            if obs is None and truncated:
                raise UserError("A truncated episode needs its last observation. Pass it to end().")
            columns = self._steps[-1].columns if self._steps else None
            if obs is not None and columns:
                columns = self._hub.reader.read(obs, mask, columns, is_last=True)
            if reward is not None:
                self._add_last_reward(reward)
            self._last_columns, self.last_obs = columns, obs
            self.terminated, self.truncated = not truncated, bool(truncated)
            if not keep_open:
                self.close()

    def close(self) -> None:
        """Hand all over. An episode that has not ended is cut: it is not scored, its last decision
        is dropped, and its value goes on from the observation of that.
        """
        self._over.set()
        if (question := self._question) and question.future:
            question.future.cancel()
        with self._lock:
            if not self._is_released:
                self._is_released, self._settled = True, self.decision + 1
                while self._hand_over(whole_segments=False):
                    pass
                self._hub.release(self, self._outcome())
                self._steps, self._question, self.actor = [], None, None

    def wait_until(self, moment: float) -> None:
        """Sleep until this time on `time.perf_counter`. Being closed interrupts it."""
        self._hub.clock.wait_until(moment, self._over)
        self._require_open()

    def _pose(self, obs: Any, mask: Any, reward: Any) -> Question:
        with self._lock:
            self._require_running()
            before = self._steps[-1].columns if self._steps else None
            columns = self._hub.reader.read(obs, mask, before)
            if reward is not None:
                self._add_last_reward(reward)
                self._settled = self.decision + 1
            self._question = Question(self, obs, columns, self._state)
            return self._question

    def _decide(self, asked: Question, answer: Answer | None, latency: float, is_late: bool) -> Any:
        hub = self._hub
        with self._lock:
            self._require_running()
            self.missed = answer is None or is_late
            action = answer.decision.action if answer and not is_late else hub.default_action
            asked.step = Step(asked.columns, self._state, action, answer, not self.missed)
            self._steps.append(asked.step)
            self._state = answer.decision.state if answer else self._state
            self.decision += 1
            self._settled = max(self._settled, self.decision - REWARD_WINDOW)
            hub.count_decision(self, latency)
            while self._hand_over(whole_segments=True):
                pass
            return hub.reader.for_env(action)

    def _add_last_reward(self, reward: Any) -> None:
        if self.decision >= 0:
            self.reward(reward)
        elif checked_reward(reward):
            raise UserError("A reward is the previous decision's, and there is none. Leave it out.")

    def _outcome(self) -> Episode | None:
        is_whole = self.has_ended and self.decision >= 0
        return Episode(self.total_reward, self.decision + 1) if is_whole else None

    def _hand_over(self, whole_segments: bool) -> bool:
        """Send the learner one segment, if there is one."""
        steps, first = self._steps, self.decision + 1 - len(self._steps)
        ready = min(self._settled - first, len(steps) - (self._last_columns is None))
        wanted = self._hub.steps_wanted(self.session)
        if ready < (wanted if whole_segments else 1):
            return False
        sent, self._steps = steps[: min(ready, wanted)], steps[min(ready, wanted) :]
        last = self._steps[0].columns if self._steps else self._last_columns
        assert last
        ending = (False, None) if self._steps else (self.terminated, self._outcome())
        if not self.is_exam:
            self._hub.deliver(
                Segment(
                    self.session,
                    self._hub.sent[self.session],
                    first,
                    sent,
                    last,
                    *ending,
                    time.monotonic(),
                )
            )
        return True

    def _open_step(self, decision: int | None) -> Step:
        self._require_open()
        number = self.decision if decision is None else decision
        if not (isinstance(number, int | np.integer) and 0 <= number <= self.decision):
            made = f"are 0 to {self.decision}" if self.decision >= 0 else "begin with act()"
            raise UserError(f"There is no decision {number}: this episode's decisions {made}.")
        if number < self._settled:
            raise UserError(
                f"Decision {number} is settled. A decision stays open for {REWARD_WINDOW:,} more, "
                "or until a later act() is given a reward. Report late rewards only with reward()."
            )
        return self._steps[number - self.decision - 1]

    def _require_running(self) -> None:
        self._require_open()
        if self.has_ended:
            raise UserError("The episode has ended. Open another.")

    def _require_open(self) -> None:
        if self._over.is_set():
            raise ClosedError(
                "The episode is closed. For rewards that come after its end, end it with keep_open."
                if self.has_ended
                else "The episode was cut: it was closed or silent too long, or the run is over."
            )
        self.heard_at = time.monotonic()
