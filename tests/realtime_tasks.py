"""Live sources whose right answers are known, and a hub that needs no learner."""

import queue
import threading
import time

import numpy as np
from gymnasium import spaces
from tasks import ZERO, Task

import parl_agents as pa
from parl_agents.acting.solo import Decision
from parl_agents.realtime.clock import Rules, WallClock
from parl_agents.realtime.hub import Hub
from parl_agents.realtime.reading import Reader, spaces_of
from parl_agents.realtime.steps import Answer

PATIENCE = 60  # Seconds. Only a failing test waits this long.
LINE = spaces.Box(-np.inf, np.inf, (1,))
_SHARED = {"hidden": [16], "gamma": 0.9, "quiet": True, "stop_when_solved": False}
_POLICY = _SHARED | {"lr": 0.01, "rollout_steps": 8, "entropy_weight": 0.0, "gae_lambda": 0.95}
SMALL = {
    "a3c": _POLICY,
    "a2c": _POLICY,
    "ppo": _POLICY | {"epochs": 2, "batch_size": 32},
    "dqn": _SHARED
    | {
        "lr": 0.01,
        "batch_size": 32,
        "learning_starts": 32,
        "train_every_steps": 8,
        "updates_per_train": 2,
        "target_sync_steps": 16,
        "epsilon_decay_steps": 300,
        "epsilon_end": 0.1,
    },
}


def train(algorithm, env, **settings):
    return pa.train(algorithm, env, **SMALL[algorithm] | settings)


def live(algorithm, **settings):
    return pa.live(algorithm, LINE, 2, **SMALL[algorithm] | {"eval_episodes": 0} | settings)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def scripted_hub(choose=lambda obs: 1, clock=None, sessions=1, segment_steps=100, **rules):
    reader = Reader(spaces_of(LINE, 3), 3)
    hub = Hub(reader, Rules(**rules), clock or WallClock(), sessions, 0, segment_steps)
    hub.answering.start(lambda asked: Answer(Decision(np.array([choose(asked.obs)]), None, {}), 0))
    return hub


def segments(hub):
    return [segment for segment, _ in iter(lambda: hub.take(wait=False), None)]


def guess_bit(episode):
    """Guess, played from outside."""
    bit = episode.seed % 2
    episode.end(reward=float(episode.act([2 * bit - 1]) == bit))


class Guessing(pa.LiveSource):
    observation_space, action_space = LINE, 2

    def play(self, episode):
        guess_bit(episode)


class Counting(Task):
    """Shows the step's number, and pays the action."""

    observation_space = LINE
    action_space = spaces.Discrete(3)

    def act(self, action):
        return np.float32([self.t]), float(action), self.t == 6


class Aim(Task):
    """One step: the nearer to 0.5, the better."""

    action_space = spaces.Box(-1, 1, (1,))

    def act(self, action):
        return ZERO, -float(abs(action[0] - 0.5)), True


class Desk(threading.Thread):
    """Three ticks, each of which waits for its action. The last state pays their sum."""

    def __init__(self):
        super().__init__()
        self.states, self.actions, self.is_stopped = queue.Queue(), queue.Queue(), False

    def run(self):
        total = 0
        for tick in range(3):
            self.states.put(({"tick": tick, "book": [1, 2], "symbol": "X"}, False))
            total += self.actions.get()
        self.states.put(({"reward": total}, True))

    def get_state(self):
        return self.states.get()

    def send_action(self, action):
        self.actions.put(action)

    def stop(self):
        self.is_stopped = True


class Recorded:
    """A polled object that gives these states."""

    def __init__(self, *states):
        self.states, self.sent = list(states), []

    def get_state(self):
        return self.states.pop(0), not self.states

    def send_action(self, action):
        self.sent.append(action)
