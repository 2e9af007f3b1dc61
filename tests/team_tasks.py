"""What the tests of team training share."""

import numpy as np

import parl_agents as pa

QUICK = {
    "env": "battle/3m", "steps": 600, "num_envs": 4, "hidden": [8], "batch_size": 4,
    "eval_episodes": 4, "check_episodes": 4, "eval_every_steps": 300, "log_every_steps": 150,
    "stop_when_solved": False, "quiet": True,
}  # fmt: skip


def quick(algorithm="qmix", **settings):
    base = {k: v for k, v in QUICK.items() if not (k == "hidden" and "model" in settings)}
    return pa.train(algorithm, **base | settings)


class Forever:
    """PyMARL's interface: one agent, one state that pays 1, cut after five steps."""

    episode_limit = 5

    def __init__(self, continuing=True):
        self.continuing = continuing

    def get_env_info(self):
        sizes = dict.fromkeys(["n_agents", "n_actions", "obs_shape", "state_shape"], 1)
        return sizes | {"episode_limit": 5}

    def reset(self):
        self.steps = 0

    def step(self, actions):
        self.steps += 1
        return 1.0, self.steps == 5, {"episode_limit": self.continuing and self.steps == 5}

    def get_obs(self):
        return [[1.0]]

    def get_state(self):
        return [1.0]

    def get_avail_actions(self):
        return [[1]]

    def close(self):
        pass


class Seeded(Forever):
    """It takes its seed only when it is made, and pays at random."""

    def __init__(self, seed=None):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def step(self, actions):
        return self.rng.random(), *super().step(actions)[1:]
