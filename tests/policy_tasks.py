"""What the tests of the actor-critics share. The environments import no Paddle."""

import os
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
from actor_tasks import IN_ACTOR, first_time
from gymnasium import spaces
from tasks import ZERO, Guess, Task

import parl_agents as pa

_SHARED = {
    "hidden": [16], "activation": "tanh", "lr": 0.01, "lr_end": None, "gamma": 0.9,
    "gae_lambda": 0.9, "entropy_weight": 0.01, "value_weight": 0.5, "max_grad_norm": 0.5,
    "optimizer": "adam", "normalize_observations": False, "normalize_rewards": False,
    "normalize_advantages": True, "recurrent": False, "steps": 640, "eval_episodes": 20,
    "check_episodes": 2, "eval_every_steps": 10**6, "log_every_steps": 160,
    "stop_when_solved": False, "quiet": True,
}  # fmt: skip
_PPO = {"epochs": 2, "batch_size": 16, "clip": 0.2, "max_kl": None}
_TEAM = _PPO | {"num_envs": 8, "batch_size": 64, "obs_last_action": False, "obs_agent_id": True}
PINNED = {
    "a2c": _SHARED | {"num_envs": 4, "rollout_steps": 4},
    "a3c": _SHARED | {"num_envs": 2, "rollout_steps": 8, "actors": 3, "actor_processes": 1},
    "ppo": _SHARED | _PPO | {"num_envs": 4, "rollout_steps": 8},
    "ippo": _SHARED | _TEAM,
    "mappo": _SHARED | _TEAM | {"critic_hidden": [16]},
}


def train(algorithm, env, base=None, **settings):
    """A short run that no change of the defaults alters. `base` names a subclass's base."""
    pinned = dict(PINNED[base or algorithm])
    if "model" in settings:
        del pinned["hidden"], pinned["activation"], pinned["recurrent"]
    if "mixer" in settings:
        del pinned["critic_hidden"]
    return pa.train(algorithm, env=env, **pinned | settings)


def aim_at(space, zero, one):
    """One step, which pays more the nearer the action is to the one that the bit names."""

    class Aim(Guess):
        action_space = space

        def act(self, action):
            assert action.dtype == space.dtype
            miss = np.abs(action - np.float64(one if self.bit else zero))
            return ZERO, -float(np.mean(miss / np.abs(np.subtract(one, zero, dtype=float)))), True

    return Aim


class Drift(Task):
    """Continuous and noisy, with true ends and cuts of many lengths."""

    observation_space = spaces.Box(-9, 9, (2,))
    action_space = spaces.Box(np.float32([-1, 2]), np.float32([1, 5]))
    time_limit = 13

    def begin(self):
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.x, 0])

    def act(self, action):
        self.x += 0.1 * action.prod() + self.np_random.normal(0, 0.3)
        return np.float32([self.x, self.t / 13]), 0.1 * self.x, bool(abs(self.x) > 1.7)


class Menu(Task):
    """Two choices, which pay their sum. The highest of one of them is illegal."""

    action_space = spaces.MultiDiscrete([3, 4], start=[-1, 1])

    def begin(self):
        self.barred = int(self.np_random.integers(2))
        return ZERO

    def info(self):
        masks = np.ones(3, np.int8), np.ones(4, np.int8)
        masks[self.barred][-1] = 0
        return {"action_mask": masks}

    def act(self, action):
        assert action[self.barred] != (1, 4)[self.barred], "an illegal action arrived"
        return ZERO, float(action.sum()), True


class MenuInObservation(Menu):
    observation_space = spaces.Dict(
        x=Task.observation_space,
        action_mask=spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary(4)]),
    )

    def info(self):
        return {}

    def begin(self):
        return {"x": super().begin(), **super().info()}

    def act(self, action):
        return {"x": ZERO, **super().info()}, *super().act(action)[1:]


class Tally(Task):
    """Ten steps that each pay 1. In an actor, one worker has `trouble` at its 10th step."""

    time_limit = 10

    def __init__(self, trouble=None):
        self.trouble, self.total = trouble, 0

    def act(self, action):
        self.total += 1
        if IN_ACTOR:
            Path(f"worker-{os.getpid()}-{threading.get_ident()}").touch()
        if IN_ACTOR and self.trouble and self.total == 10 and first_time():
            if self.trouble == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.trouble == "nan":
                return ZERO, float("nan"), False
            time.sleep(1000)
        return ZERO, 1.0, False


class TeamCue(gymnasium.Env):
    """Each agent sees a bit of its own at step 0, and is paid 1 for naming it at step `length`."""

    observation_space = spaces.Tuple([spaces.Box(-1, 1, (2,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def __init__(self, length=1):
        self.length = length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.t = self.np_random.integers(2, size=2), 0
        return tuple(np.float32([2 * bit - 1, 0]) for bit in self.bits), {}

    def step(self, actions):
        self.t += 1
        ended = self.t == self.length
        obs = (np.float32([0, self.t == self.length - 1]),) * 2
        return obs, (ended * (self.bits == actions)).tolist(), ended, False, {}


class Commons(TeamCue):
    """Action 1 pays the agent 1, and costs the other 3."""

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, [actions[0] - 3 * actions[1], actions[1] - 3 * actions[0]], *rest


class Departures:
    """PettingZoo's interface. Agent i is paid i + 1 a step, and leaves after i + 1 steps."""

    possible_agents = ("first", "second", "third")

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        present, self.agents = self.agents, self.agents[1:]
        rewards = {agent: self.possible_agents.index(agent) + 1 for agent in reversed(present)}
        return dict.fromkeys(present, 1), rewards, {present[0]: True}, {}, {}
