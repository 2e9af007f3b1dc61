"""One's own environment, Model and Algorithm.

python train/dqn.py --env examples/own_parts.py:Fetch --target-return 0.8
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from paddle import Tensor, nn

import parl_agents as pa
from parl_agents.algorithms import DQN, Batch
from parl_agents.models import Model


class Fetch(gymnasium.Env):
    """Walk to the key, then to the door. A step costs 0.01, and opening the door pays 1."""

    SIDE = 5
    MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])
    action_space = spaces.Discrete(4)
    observation_space = spaces.Dict(
        position=spaces.Box(0, SIDE - 1, (2,)),
        key=spaces.MultiDiscrete([SIDE, SIDE]),
        has_key=spaces.Discrete(2),
    )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.position, self.key = self.np_random.integers(self.SIDE, size=(2, 2))
        self.has_key, self.steps = False, 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        self.position = (self.position + self.MOVES[action]).clip(0, self.SIDE - 1)
        self.has_key |= bool((self.position == self.key).all())
        self.steps += 1
        opened = self.has_key and not self.position.any()  # The door is at (0, 0).
        return self.observe(), opened - 0.01, opened, self.steps == 50, {}

    def observe(self) -> dict:
        return {"position": self.position, "key": self.key, "has_key": int(self.has_key)}


class NormedNet(Model):
    def __init__(self, obs_size: int, n_actions: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(obs_size, 128), nn.LayerNorm(128), nn.ReLU(), nn.Linear(128, n_actions)
        )

    def forward(self, obs: Tensor) -> Tensor:  # [B, obs_size] -> [B, n_actions]
        return self.layers(obs)


class CautiousDQN(DQN):
    """Adds a small penalty on large values, as DQN Reg does."""

    penalty = 0.001

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        loss, outputs = super().loss(batch)
        return loss + self.penalty * outputs["q"].mean(), outputs


if __name__ == "__main__":
    run = pa.train(CautiousDQN, env=Fetch, model=NormedNet, target_return=0.8)
    print(run.summary)
