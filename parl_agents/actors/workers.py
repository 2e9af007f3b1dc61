"""A3C's workers. One actor hosts several, each with a thread, environments and weights of its own.

A worker plays a rollout, takes its gradient, and then waits only for the weights that the learner
makes with it. Those arrive as a message that is never written to, and the worker copies them.
"""

import contextlib
import functools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from parl_agents.actors.players import Orders, Player, PolicyPlayer
from parl_agents.experience import Episode, Outcomes
from parl_agents.experience.advantages import Estimator, block_size, minibatches
from parl_agents.experience.trajectories import Trajectories, from_chunks
from parl_agents.processes.shipping import pack, unpack
from parl_agents.spaces import Columns

_WATCH_SECONDS = 0.5
_QUICK_STEP_SECONDS = 4e-4
_LONGEST_TURN_SECONDS = 0.05


class Gradient(NamedTuple):
    version: int  # The learner's updates when the worker took its weights.
    gradient: np.ndarray
    outputs: dict[str, float]
    steps: int
    episodes: list[Episode]
    seen: Trajectories  # For the statistics of a normalisation, and the census.


class Gradients(list[Gradient]):
    @property
    def steps(self) -> int:
        return sum(one.steps for one in self)

    @property
    def episodes(self) -> list[Episode]:
        return [episode for one in self for episode in one.episodes]

    def outcomes(self) -> list[Outcomes]:
        return [(one.seen.reward, one.seen.terminated, one.seen.inputs) for one in self]


class Worker(PolicyPlayer):
    FIXED = (*PolicyPlayer.FIXED, "sequence_length")

    sequence_length: int
    version: int
    estimator: Estimator
    _values: Callable[[Columns], Columns]
    _gradient: Callable[[Columns], Columns]

    @functools.cached_property
    def _value_rows(self) -> int:
        rows = (self.config.rollout_steps + 1) * self.config.num_envs
        return block_size(self.spaces.example(1), rows)

    def examples(self) -> dict[str, Columns]:
        rows = self.config.rollout_steps * self.config.num_envs
        zeros, yes = np.zeros(rows, np.float32), np.ones(rows, bool)
        inputs, action = self._with_state(self.spaces.example(rows), None), self.spaces.any_action()
        is_scalar = not (self.spaces.action_array and self.spaces.action_array.shape)
        actions = np.array([action.reshape(() if is_scalar else -1)] * rows)
        steps = Trajectories(inputs, actions, zeros, zeros, yes, yes, yes, yes, zeros, {})
        columns = {"action": actions, "log_prob": zeros, "advantage": zeros, "target": zeros}
        valued = self._with_state(self.spaces.example(self._value_rows), None)
        valued.pop("mask", None)
        batch = self._batch(inputs | columns, steps)
        return super().examples() | {"_values": valued, "_gradient": batch}

    def orders(self, agent: Any, actor: int) -> Orders:
        learning = {"version": agent.alg.updates, "estimator": agent.estimator()}
        return super().orders(agent, actor) | learning

    def collect(self, form: Any, weights: Any, orders: Orders) -> Gradient:
        chunk, config = super().collect(form, weights, orders), self.config
        chunk.first_stream = self.number * config.num_envs
        steps = from_chunks([chunk], config.clip_rewards)
        columns, statistics = self.estimator.estimate(steps, self._values, self._value_rows)
        outputs = dict(self._gradient(self._batch(columns, steps)))
        gradient = outputs.pop("gradient").copy()
        statistics |= {name: float(value.mean()) for name, value in outputs.items()}
        return Gradient(self.version, gradient, statistics, len(steps), chunk.episodes, steps)

    def _batch(self, columns: Columns, steps: Trajectories) -> Columns:
        return next(minibatches(columns, steps, self.sequence_length))


class Turns:
    """Lets workers play one rollout at a time, for as long as rollouts are quick.

    Threads that all compute hand Python's lock on at each step, which doubles a small step's cost.
    Once an environment waits, or a network is large, they gain more by running together.
    """

    def __init__(self, steps: int) -> None:
        self._quick_seconds = steps * _QUICK_STEP_SECONDS
        self._lock = threading.Lock()
        self._since = math.inf  # When the turn under way began.
        self._slowness = 0.0  # A running mean of the turns' lengths, in quick rollouts.

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        has_turn = False
        while not (has_turn or self._are_over()):
            has_turn = self._lock.acquire(timeout=_LONGEST_TURN_SECONDS)
        if not has_turn:
            yield
            return
        self._since = time.monotonic()
        try:
            yield
        finally:
            length, self._since = time.monotonic() - self._since, math.inf
            self._slowness += (min(length / self._quick_seconds, 4) - self._slowness) / 16
            self._lock.release()

    def _are_over(self) -> bool:
        return self._slowness > 1 or time.monotonic() - self._since > _LONGEST_TURN_SECONDS


class Host(Player):
    """Stands where one Player would. Process i of n hosts the workers i, i + n and so on."""

    def __init__(self, agent: Any, env: Any, processes: int) -> None:
        self.config = agent.config
        self._processes = processes
        worker = Worker(agent, env)
        self._packed_worker = pack(worker, "Your environment")
        self.examples, self.orders = worker.examples, worker.orders  # type: ignore[method-assign]

    def open(
        self, form: Any, number: int, seed: int, state: Any, cleanup: contextlib.ExitStack
    ) -> None:
        self._form = form
        self._done: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._inboxes: dict[int, queue.SimpleQueue[Any]] = {}
        self._asked_at: dict[int, float] = {}  # Of the workers that are yet to be heard.
        self._failure: BaseException | None = None
        self._turns = Turns(self.config.rollout_steps * self.config.num_envs)
        threads = []
        for index in range(number, self.config.actors, self._processes):
            worker = unpack(self._packed_worker)
            own_seed = int(np.random.SeedSequence([seed, index]).generate_state(1)[0])
            worker.open(form, index, own_seed, None, cleanup)
            self._inboxes[index] = queue.SimpleQueue()
            threads.append(threading.Thread(target=self._work, args=(index, worker), daemon=True))
            threads[-1].start()
        cleanup.callback(functools.partial(self._dismiss, threads))

    def collect(self, form: Any, weights: Any, orders: Orders) -> Gradients:
        """Hand the weights to the workers that wait, and return the next gradients to be ready."""
        self._form = self._form if form is None else form
        for index in self._inboxes.keys() - self._asked_at.keys():
            self._asked_at[index] = time.monotonic()
            self._inboxes[index].put((self._form, weights, orders))
        ready = Gradients()
        while not ready or not self._done.empty():
            if not ready:
                self._require_health()
            with contextlib.suppress(queue.Empty):
                index, result = self._done.get(timeout=_WATCH_SECONDS)
                if isinstance(result, BaseException):
                    self._failure = result  # Raised once the finished gradients are delivered.
                else:
                    del self._asked_at[index]
                    ready.append(result)
        return ready

    def _require_health(self) -> None:
        if self._failure:
            raise self._failure
        index = min(self._asked_at, key=self._asked_at.__getitem__)
        if time.monotonic() - self._asked_at[index] > self.config.actor_timeout_seconds:
            raise TimeoutError(f"Worker {index} gave no gradient within actor_timeout_seconds.")

    def _work(self, index: int, worker: Worker) -> None:
        known = self._form
        try:
            for form, weights, orders in iter(self._inboxes[index].get, None):
                with self._turns.taken():
                    result = worker.collect(None if form is known else form, weights, orders)
                known = form
                self._asked_at[index] = math.inf  # The learner may be long in fetching it.
                self._done.put((index, result))
        except BaseException as error:
            self._done.put((index, error))

    def _dismiss(self, threads: list[threading.Thread]) -> None:
        """So that no environment is closed in the middle of a step, if that can be helped."""
        for inbox in self._inboxes.values():
            inbox.put(None)
        deadline = time.monotonic() + 1
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))
