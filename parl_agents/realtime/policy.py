"""What answers live episodes."""

import threading
from typing import Any

import msgspec
import numpy as np

from parl_agents.acting.dqn import DQNActing
from parl_agents.acting.policy import PolicyActing
from parl_agents.acting.solo import SoloActing
from parl_agents.actors.policies import Publisher, open_policy
from parl_agents.parts import Parts
from parl_agents.realtime.steps import Answer, Question
from parl_agents.seeding import Purpose, generator
from parl_agents.spaces import Columns


def _stop_tracing(agent: Any) -> None:
    """Eager Paddle can crash the process while another thread traces."""
    from parl_agents.compile import Function

    for function in vars(agent).values():
        if isinstance(function, Function):
            function.stay_eager("runs beside a live policy that does not compile")


class RestingPolicy:
    """An agent that is not learning answers greedily itself, so its Model is not built again."""

    def __init__(self, agent: Any) -> None:
        self._agent, self._lock = agent, threading.Lock()
        self._act(agent.spaces.example(1), None)  # It is compiled before the first deadline.

    def decide(self, question: Question) -> Answer:
        return self._act(question.columns, question.state)

    def _act(self, columns: Columns, state: np.ndarray | None) -> Answer:
        with self._lock, self._agent.evaluating():
            return Answer(self._agent.act(columns, state, False), self._agent.alg.updates)


class LivePolicy:
    """A copy, apart from the weights that are learning. It answers one row at a time, so an action
    does not depend on what other sessions ask.
    """

    def __init__(self, agent: Any, parts: Parts, explores: bool) -> None:
        self._agent, self._explores = agent, explores
        self._kind = PolicyActing if agent.ON_POLICY else DQNActing
        self._fixed = {name: getattr(agent, name) for name in self._kind.FIXED}
        # Whether masks come is not known before the first observation, so the graph takes one.
        masked = msgspec.structs.replace(agent.spaces, masked=not agent.spaces.continuous)
        actor = self._actor(0)
        actor.spaces = masked
        inputs = actor.exploring_inputs(1)
        example = inputs if explores else {k: v for k, v in inputs.items() if k != "noise"}
        self._no_mask: Columns = {"mask": example["mask"]} if masked.masked else {}
        self._publisher = Publisher(agent, parts, {"_policy": example})
        self._lock = threading.Lock()
        self._form: Any = None
        self._version = -1
        self.refresh()

    @property
    def is_stale(self) -> bool:
        return self._agent.alg.updates != self._version

    def refresh(self, anyway: bool = False) -> None:
        """In the learner's thread. Acting waits only while the weights are copied."""
        self._epsilon = self._agent.epsilon
        if anyway or self.is_stale:
            version, form, weights = self._publisher.snapshot()
            if isinstance(form, bytes):
                _stop_tracing(self._agent)
            graphs = self._graphs if form is self._form else open_policy(form)
            with self._lock:
                graphs.set_weights(weights)
                self._graphs: Any = graphs
                self._form, self._version = form, version

    def decide(self, question: Question) -> Answer:
        episode = question.episode
        actor = episode.actor = episode.actor or self._actor(episode.seed)
        columns: dict[str, np.ndarray] = self._no_mask | question.columns
        with self._lock:
            actor._policy, actor.epsilon = self._graphs.functions["_policy"], self._epsilon
            return Answer(actor.act(columns, question.state, self._explores), self._version)

    def _actor(self, seed: int) -> SoloActing:
        actor = self._kind()
        vars(actor).update(self._fixed, steps=0)
        if self._explores:
            actor.rng = generator(seed, Purpose.AGENT)
        return actor
