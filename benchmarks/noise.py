"""An environment that costs next to nothing, so that the time is the library's."""

from typing import Any

import gymnasium
import numpy as np

INPUTS = {
    "10 features": {},
    "2,000 features": {"shape": [2000]},
    "1,000 actions": {"actions": 1000},
    "images": {"shape": [4, 84, 84]},
}


class Noise(gymnasium.Env):
    def __init__(self, shape: tuple[int, ...] = (10,), actions: int = 4) -> None:
        high, dtype = (255, np.uint8) if len(shape) == 3 else (1, np.float32)
        self.observation_space = gymnasium.spaces.Box(0, high, tuple(shape), dtype)
        self.action_space = gymnasium.spaces.Discrete(actions)
        self.rows = (high * np.random.default_rng(0).random((201, *shape))).astype(dtype)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self.t = 0
        return self.rows[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.t += 1
        return self.rows[self.t], float(action == self.t % 4), self.t == 200, False, {}
