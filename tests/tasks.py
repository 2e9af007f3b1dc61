"""Tiny environments whose right answers are known."""

import gymnasium
import numpy as np
from gymnasium import spaces

ZERO = np.zeros(1, np.float32)


class Task(gymnasium.Env):
    """A subclass gives `begin() -> obs` and `act(action) -> (obs, reward, ended)`."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)
    time_limit = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.begin(), self.info()

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        obs, reward, ended = self.act(action)
        return obs, reward, ended, self.t == self.time_limit, self.info()

    def begin(self):
        return ZERO

    def info(self):
        return {}


class PaysOne(Task):
    """With gamma 0.9 its value is 1 if it ends at once, and 10 if it is only cut."""

    def __init__(self, ends=False):
        self.ends, self.time_limit = ends, None if ends else 5

    def act(self, action):
        return ZERO, 1.0, self.ends


class Guess(Task):
    """One step: name the bit that the observation shows."""

    def begin(self):
        self.bit = int(self.np_random.integers(2))
        return self.show(self.bit)

    def show(self, bit):
        return np.float32([2 * bit - 1])

    def act(self, action):
        return self.show(self.bit), float(action - self.action_space.start == self.bit), True


class Cue(Guess):
    """The bit shows only at step 0, and pays at the last step, which is the 4th to the 6th."""

    observation_space = spaces.Box(-1, 1, (2,))

    def begin(self):
        self.length = int(self.np_random.integers(4, 7))
        return np.float32([*super().begin(), 0])

    def act(self, action):
        ended = self.t == self.length
        return (
            np.float32([0, self.t == self.length - 1]),
            float(ended and action == self.bit),
            ended,
        )


class Walk(Task):
    """Noisy, with true ends and cuts of many lengths."""

    observation_space = spaces.Box(-9, 9, (2,))
    action_space = spaces.Discrete(3, start=-1)
    time_limit = 23

    def begin(self):
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.x, 0])

    def act(self, action):
        self.x += 0.3 * action + self.np_random.normal(0, 0.3)
        return np.float32([self.x, self.t / 23]), 0.1 * self.x, bool(abs(self.x) > 1.7)


class Tempting(Task):
    """Action 2 pays 10 at the first step, and is illegal at the second, which looks the same to
    the network but for the mask. Action 0 leads there and then pays 1.
    """

    action_space = spaces.Discrete(3)

    def legal(self):
        return np.int8([1, 1, self.t == 0])

    def info(self):
        return {"action_mask": self.legal()}

    def show(self):
        return ZERO

    def begin(self):
        return self.show()

    def act(self, action):
        assert self.t == 1 or action != 2, "an illegal action reached the environment"
        if action == 2:
            return self.show(), 10.0, True
        return self.show(), 1.0, self.t == 2 or action == 1


class TemptingByMethod(Tempting):
    def info(self):
        return {}

    def action_masks(self):
        return self.legal().astype(bool).tolist()


class TemptingInObservation(Tempting):
    observation_space = spaces.Dict(x=Task.observation_space, action_mask=spaces.MultiBinary(3))

    def info(self):
        return {}

    def show(self):
        return {"x": ZERO, "action_mask": self.legal()}


def guess_from(space, zero, one):
    """A Guess whose two observations are `zero` and `one`."""

    class GuessFrom(Guess):
        observation_space = space

        def show(self, bit):
            return one if bit else zero

    return GuessFrom
