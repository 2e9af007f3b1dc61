"""Each step is an episode. Its reward is 3, or 103 in a process that has loaded Paddle."""

import os
import sys
from pathlib import Path

import gymnasium
import numpy as np

ON_WORKER = "XPARL" in os.environ


class Paying(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        if ON_WORKER:
            assert Path(__file__).is_relative_to(Path.cwd()), "this is not a shipped copy"
            assert not [*Path.cwd().rglob("unused*"), *Path.cwd().rglob("main.py")]
            assert not any("hunter" + "2" in file.read_text() for file in Path.cwd().rglob("*.py"))
            assert os.environ["CUDA_VISIBLE_DEVICES"] == ""

    def reset(self, seed=None, options=None):
        return np.ones(2, np.float32), {}

    def step(self, action):
        return np.ones(2, np.float32), 3 + 100 * ("paddle" in sys.modules), True, False, {}

    def close(self):
        if ON_WORKER:
            print("The environment is closed.")


gymnasium.register("Paying-v0", f"{__name__}:Paying")
