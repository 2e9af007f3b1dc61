"""Environments that misbehave in an actor. They import no Paddle."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil

IN_ACTOR = sys.argv[0] == "-c" and "actors" in sys.argv[-1]


class Corridor(gymnasium.Env):
    """Ten steps that each pay 1. The observation is the step and the process's id.

    In an actor, `trouble` happens at the 25th step: once in the run, or `always`.
    """

    observation_space = gymnasium.spaces.Box(0, 2**24, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, trouble=None, always=False):
        self.trouble, self.always, self.total = trouble, always, 0
        if IN_ACTOR:
            print("Prints do not disturb the actor's pipes.")
            Path(f"pid-{os.getpid()}").write_text(str("paddle" in sys.modules))
            if trouble == "constructor":
                raise RuntimeError("no licence")
            if trouble == "hang":
                Path(
                    f"pid-{psutil.Popen([sys.executable, '-c', 'import time; time.sleep(99)']).pid}"
                ).touch()

    def reset(self, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return np.array([self.steps, os.getpid()], np.float32)

    def step(self, action):
        self.steps, self.total = self.steps + 1, self.total + 1
        if IN_ACTOR and self.total == 25 and self.trouble and (self.always or first_time()):
            if self.trouble == "nan":
                return self.observe(), float("nan"), False, False, {}
            if self.trouble == "raise":
                raise ZeroDivisionError("the simulator broke")
            if self.trouble == "die":
                os.kill(os.getpid(), signal.SIGTERM)
            if self.trouble == "freeze":
                ctypes.PyDLL(None).sleep(1000)  # It keeps every Python thread from running.
            time.sleep(1000)
        time.sleep(0.002 if self.trouble else 0)
        return self.observe(), 1.0, self.steps == 10, False, {}


def first_time():
    try:
        Path("happened").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
