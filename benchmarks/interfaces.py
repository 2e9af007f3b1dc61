"""The same learning through `train()` and a hand-written loop, as observations grow."""

import tempfile
import time
from typing import Any

import gymnasium
import numpy as np
from measure import header, row

import parl_agents as pa
from parl_agents.algorithms import DQN
from parl_agents.models import QNetwork

STEPS, BATCH, STEPS_PER_UPDATE = 20_000, 64, 4


class Noise(gymnasium.Env):
    """Costs next to nothing, so that the time is the library's."""

    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, features: int) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (features,))
        self.rows = np.random.default_rng(0).random((201, features), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self.t = 0
        return self.rows[0], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.t += 1
        return self.rows[self.t], float(action == self.t % 4), self.t == 200, False, {}


def through_train(features: int, **settings: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        common = {"steps": STEPS, "batch_size": BATCH, "eval_episodes": 0, "quiet": True}
        start = time.perf_counter()
        pa.train("dqn", lambda: Noise(features), out=folder, **common | settings)
        return time.perf_counter() - start


def through_own_loop(features: int) -> float:
    start, env = time.perf_counter(), Noise(features)
    agent = pa.DQNAgent(DQN(QNetwork(features, 4, (128, 128), dueling=True)), seed=0)
    replay, (obs, _) = pa.ReplayBuffer(100_000, seed=0), env.reset()
    for step in range(STEPS):
        action = agent.sample(obs)
        next_obs, reward, terminated, _, _ = env.step(action)
        replay.append(obs, action, reward, next_obs, terminated)
        obs = env.reset()[0] if terminated else next_obs
        if step >= 1_000 and step % STEPS_PER_UPDATE == 0:
            agent.learn(*replay.sample_batch(BATCH))
    return time.perf_counter() - start


if __name__ == "__main__":
    variants = {
        "10 copies": {"num_envs": 10},
        "rainbow": {"preset": "rainbow"},
        "eager": {"compile": False},
    }
    header("Features", "`train()` s", "own loop", *variants)
    for features in (10, 100, 1000):
        base = through_train(features)
        others = [
            through_own_loop(features),
            *(through_train(features, **s) for s in variants.values()),
        ]
        row(features, base, *(f"{seconds / base:.2f} x" for seconds in others))
