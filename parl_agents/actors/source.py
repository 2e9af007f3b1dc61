"""Experience from actors.

Each actor has at most one call under way, and gets its next as the learner takes its answer. So it
collects while the learner learns, nothing piles up, and a slow learner holds the actors back.
An on-policy learner's actors instead get their next call once it has learned from their answers.
"""

import concurrent.futures
import dataclasses
import queue
import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from parl_agents.acting.base import Source
from parl_agents.actors.crew import Crew
from parl_agents.actors.players import Player
from parl_agents.actors.policies import Publisher
from parl_agents.console import say
from parl_agents.errors import HaltError, NonFiniteError, StoppedError, UserError
from parl_agents.parts import Parts
from parl_agents.processes.link import ChildLostError, ChildRaisedError, NoRoomError
from parl_agents.processes.shipping import pack

MAX_FAILURES = 4  # Of one actor in a row, each before it had proved healthy.
_HEALTHY_AFTER_SECONDS = 60.0
_LEAST_SECONDS_TO_START = 120.0
_POLL_SECONDS = 0.1


@dataclasses.dataclass(eq=False)
class _Seat:
    """One actor's place, which outlasts its processes."""

    index: int
    call: Future = dataclasses.field(default_factory=Future)
    asked_at: float = 0.0
    deadline: float = 0.0
    is_starting: bool = True
    is_idle: bool = False  # Its answer was taken, and it waits for the update.
    seed: int = 0
    form: Any = None
    version: int = -1  # Of the weights that the call under way acts with.
    epsilon: float = 0.0
    working_since: float | None = None
    failures: int = 0


class ActorSource(Source):
    def __init__(self, crew: Crew, player: Player, agent: Any, parts: Parts) -> None:
        self._crew, self._player, self._agent, self._config = crew, player, agent, agent.config
        self._packed_player = pack(player, "Your environment")
        self._publisher = Publisher(agent, parts, player.examples())
        self._snapshot = self._publisher.snapshot()
        self._seats = [_Seat(index) for index in range(len(crew.links))]
        self._answered: queue.SimpleQueue[tuple[_Seat, Future]] = queue.SimpleQueue()
        self._lives = self._turn = 0
        self._lags: list[int] = []  # Since the last statistics.
        self._next_watch = 0.0
        if not self._config.quiet:
            say(
                _introduction(
                    self._config, len(self._seats), isinstance(self._snapshot.form, bytes)
                )
            )

    def connect(self, stored: dict[str, Any] | None) -> None:
        """Wait until every actor has its environment, so that a mistake shows before the run."""
        self._lives = stored["lives"] if stored else 0
        for seat in self._seats:
            self._start(seat, stored and stored["seats"].get(str(seat.index)))
        for seat in self._seats:
            if failure := self._failure(seat, seat.deadline - time.monotonic()):
                cause = getattr(failure, "user_error", None)
                raise UserError(f"Actor {seat.index} cannot start: {cause or _told(failure)}")

    def start(self) -> None:
        for seat in self._seats:
            self._ask(seat)

    def collect(self, steps: int, should_stop: Callable[[], bool]) -> Any:
        """One actor's next experience, whatever `steps`."""
        patience = 2 * max(self._config.actor_timeout_seconds, _LEAST_SECONDS_TO_START)
        give_up_at = time.monotonic() + patience
        if not (self._config.synchronous and self._turn):
            for idle in [seat for seat in self._seats if seat.is_idle]:
                self._ask(idle)
        while not should_stop():
            if time.monotonic() > give_up_at:
                raise HaltError(f"No experience has come for {patience:g} s, so the run is saved.")
            seat = self._next_to_hear()
            if seat is None:
                continue
            if failure := self._failure(seat):
                self._replace(seat, failure)
            elif seat.is_starting:
                self._ask(seat)
            else:
                return self._take(seat)
        raise StoppedError

    def statistics(self) -> dict[str, float]:
        """`policy_lag` is the mean of the updates made between asking an actor and hearing it."""
        lags, self._lags = self._lags, []
        lag = {"policy_lag": statistics.fmean(lags)} if lags else {}
        return lag | {"actor_restarts": self.restarts}

    def state_dict(self) -> dict[str, Any]:
        """A synchronous run keeps each actor's waiting answer, and its state after that."""
        seats: dict[str, Any] = {}
        for seat in self._seats if self._config.synchronous else ():
            if not (seat.is_starting or self._failure(seat, seat.deadline - time.monotonic())):
                seats |= self._stored(seat)
        counts = {"lives": self._lives, "turn": self._turn, "restarts": self.restarts}
        return counts | {"lags": self._lags, "seats": seats}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._turn, self.restarts, self._lags = state["turn"], state["restarts"], state["lags"]
        for seat in self._seats:
            if stored := state["seats"].get(str(seat.index)):
                seat.is_starting, seat.version = False, stored["version"]
                seat.epsilon, seat.call = stored["epsilon"], Future()
                seat.is_idle = stored["answer"] is None
                seat.call.set_result(stored["answer"] and self._player.restored(stored["answer"]))
            else:
                self._ask(seat)

    def _stored(self, seat: _Seat) -> dict[str, Any]:
        link, seconds = self._crew.links[seat.index], self._config.actor_timeout_seconds
        try:
            state = link.call(("state_dict",), seconds)
        except ChildLostError:
            return {}  # Its next call finds it lost, too.
        fields = {name: getattr(seat, name) for name in ("seed", "version", "epsilon")}
        answer = None if seat.is_idle else self._player.stored(seat.call.result())
        return {str(seat.index): fields | {"state": state, "answer": answer}}

    def _start(self, seat: _Seat, stored: dict[str, Any] | None = None) -> None:
        if stored:
            seat.seed = stored["seed"]
        else:
            self._lives += 1  # Each process of the run, also after a resume, has a seed of its own.
            seeds = np.random.SeedSequence([self._config.seed, self._lives])
            seat.seed = int(seeds.generate_state(1)[0])
        seat.is_starting, seat.form, seat.working_since = True, self._snapshot.form, None
        state = stored and stored["state"]
        message = ("start", self._packed_player, seat.form, seat.index, seat.seed, state)
        self._call(seat, message, max(self._config.actor_timeout_seconds, _LEAST_SECONDS_TO_START))

    def _ask(self, seat: _Seat) -> None:
        version, form, weights = self._snapshot = self._publisher.snapshot()
        orders = self._player.orders(self._agent, seat.index)
        message = ("collect", None if form is seat.form else form, weights, orders)
        seat.is_starting = seat.is_idle = False
        seat.form, seat.version, seat.epsilon = form, version, orders["epsilon"]
        seat.working_since = seat.working_since or time.monotonic()
        self._call(seat, message, self._config.actor_timeout_seconds)

    def _call(self, seat: _Seat, message: tuple[Any, ...], seconds: float) -> None:
        seat.call = self._crew.links[seat.index].submit(message)
        seat.asked_at = time.monotonic()
        seat.deadline = seat.asked_at + seconds
        if not self._config.synchronous:
            seat.call.add_done_callback(lambda call: self._answered.put((seat, call)))

    def _take(self, seat: _Seat) -> Any:
        experience = seat.call.result()
        self._lags.append(self._agent.alg.updates - seat.version)
        self._player.receive(self._agent, experience, seat.index, seat.epsilon)
        self._turn = (seat.index + 1) % len(self._seats)
        if self._agent.ON_POLICY:
            seat.is_idle = True
        else:
            self._ask(seat)
        return experience

    def _next_to_hear(self) -> _Seat | None:
        """A seat whose call is answered or overdue, if there is one soon."""
        now = time.monotonic()
        if self._config.synchronous:
            seat = self._seats[self._turn]
            done, _ = concurrent.futures.wait([seat.call], _POLL_SECONDS)
            return seat if done or now > seat.deadline else None
        if now > self._next_watch:
            for seat in self._seats:
                if now > seat.deadline and not seat.call.done():
                    return seat
            self._next_watch = now + _POLL_SECONDS
        try:
            seat, call = self._answered.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return None
        return seat if call is seat.call else None  # Not a replaced actor's.

    def _failure(self, seat: _Seat, seconds: float = 0.0) -> BaseException | None:
        try:
            return seat.call.exception(max(0.0, seconds))
        except concurrent.futures.TimeoutError:
            return ChildLostError("gave no answer within actor_timeout_seconds")

    def _replace(self, seat: _Seat, failure: BaseException) -> None:
        if cause := getattr(failure, "user_error", None):
            kind = NonFiniteError if isinstance(cause, NonFiniteError) else HaltError
            raise kind(f"In actor {seat.index}: {cause}")
        if not isinstance(failure, NoRoomError):
            say(f"Actor {seat.index} {_told(failure)}")
            since = seat.working_since or time.monotonic()
            was_healthy = not seat.is_starting and seat.asked_at - since > _HEALTHY_AFTER_SECONDS
            seat.failures = 1 if was_healthy else seat.failures + 1
            if seat.failures == MAX_FAILURES:
                raise HaltError(
                    f"Actor {seat.index} failed {MAX_FAILURES} times in a row, so the run is "
                    "saved. Mend the cause above."
                )
            say("A new one takes its place, and its running episodes are dropped.")
            self.restarts += 1
        self._crew.replace(seat.index)
        self._start(seat)


def _told(failure: BaseException) -> str:
    if isinstance(failure, ChildRaisedError):
        return f"raised:\n{failure}".rstrip()
    return f"{failure}." if isinstance(failure, ChildLostError) else f"sent no answer: {failure!r}"


def _introduction(config: Any, processes: int, uses_paddle: bool) -> str:
    place = f"on {config.cluster}" if config.cluster else "on this machine"
    line = f"Actors: {config.actors} {place}, each with {config.num_envs} environments"
    line += f", in {processes} process{'es' * (processes > 1)}" * (processes < config.actors)
    line += ", and Paddle on the CPU." if uses_paddle else "."
    if not config.synchronous:
        other = "a2c" if "synchronous" in config.WITHOUT else "--synchronous"
        line += f" They are heard as they finish, so the run is not repeatable; {other} is."
    return line
