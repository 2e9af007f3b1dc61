"""A cooperative task of your own, with PettingZoo's parallel interface. It needs no PettingZoo.

parl-agents train qmix --env examples/own_team_env.py:Switches
"""

from typing import Any

import numpy as np
from gymnasium import spaces

ByAgent = dict[str, Any]


class Switches:
    """Two agents in a corridor open a door by standing on the switches at its two ends at once.

    Each sees both positions, its own first. Opening the door pays each 0.5 and ends the episode,
    so the best team return is 1. After `episode_limit` steps the episode is cut.
    """

    possible_agents = ("red", "blue")

    def __init__(self, length: int = 5) -> None:
        self.length = length
        self.episode_limit = 2 * length
        self.agents: list[str] = []

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.MultiDiscrete([self.length, self.length])

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(3)  # Stay, left, right.

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self.agents = list(self.possible_agents)
        self.positions = np.random.default_rng(seed).integers(1, self.length - 1, size=2)
        self.steps = 0
        return self._observations(), self._infos(opened=False)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ...]:
        self.positions += [(0, -1, 1)[actions[agent]] for agent in self.possible_agents]
        self.steps += 1
        opened = sorted(self.positions) == [0, self.length - 1]
        timed_out = not opened and self.steps == self.episode_limit
        rewards, terminations, truncations = (
            dict.fromkeys(self.agents, value) for value in (0.5 * opened, opened, timed_out)
        )
        if opened or timed_out:
            self.agents = []
        return self._observations(), rewards, terminations, truncations, self._infos(opened)

    def _observations(self) -> ByAgent:
        return {"red": self.positions.copy(), "blue": self.positions[::-1].copy()}

    def _infos(self, opened: bool) -> ByAgent:
        return {
            agent: {"action_mask": [True, at > 0, at < self.length - 1], "opened": opened}
            for agent, at in zip(self.possible_agents, self.positions, strict=True)
        }
