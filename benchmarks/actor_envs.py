"""Environments of CartPole's sizes whose steps cost a set time."""

import time
from typing import Any

import gymnasium
import numpy as np


class Slow(gymnasium.Env):
    """Each step waits `wait` seconds, and computes for `work` seconds of CPU time."""

    observation_space = gymnasium.spaces.Box(-1, 1, (4,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, wait: float = 0.0, work: float = 0.0) -> None:
        self.wait, self.work = wait, work

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.np_random.random(4, np.float32), {}

    def step(self, action: int) -> tuple[Any, ...]:
        if self.wait:
            time.sleep(self.wait)
        until = time.thread_time() + self.work
        while time.thread_time() < until:
            pass
        obs = self.np_random.random(4, np.float32)
        return obs, float(action), bool(obs[0] < 0.01), False, {}
