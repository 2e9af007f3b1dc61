"""One battle behind PettingZoo's parallel interface."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from parl_agents.battle.engine.records import NO_OP, STOP
from parl_agents.battle.env import BattleEnv
from parl_agents.errors import UserError

try:
    from pettingzoo import ParallelEnv
except ImportError as error:
    raise UserError("parallel_env needs PettingZoo: python -m pip install pettingzoo") from error


class ParallelBattle(ParallelEnv):
    """Every agent stays until the battle ends, so that a dead one shares what its team earns.

    PettingZoo's tools sample without the mask, so an action that it forbids counts as stop.
    """

    metadata = {"name": "battle_v0", "render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self, map_name: str | os.PathLike[str], render_mode: str | None = None, **env_args: Any
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UserError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.render_mode = render_mode
        self.battle = battle = BattleEnv(map_name, **env_args)
        kinds = battle.teams.scenario.kinds[: battle.n_agents]
        self.possible_agents = [f"{kind}_{kinds[:i].count(kind)}" for i, kind in enumerate(kinds)]
        self.agents: list[str] = []
        self.action_spaces: dict[str, spaces.Space] = {
            agent: spaces.Discrete(battle.n_actions) for agent in self.possible_agents
        }
        self.observation_spaces: dict[str, spaces.Space] = {
            agent: spaces.Dict(
                observation=spaces.Box(-1, 1, (battle.get_obs_size(),), np.float32),
                action_mask=spaces.Box(0, 1, (battle.n_actions,), np.int8),
            )
            for agent in self.possible_agents
        }
        # SMAC's scale lets a cooldown pass 1.
        self.state_space = spaces.Box(-1, 2, (battle.get_state_size(),), np.float32)

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        self.battle.reset(seed)
        self.agents = list(self.possible_agents)
        return self._observations(), {agent: {} for agent in self.agents}

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], dict[str, Any]]:
        team = self.possible_agents
        if actions.keys() - team:
            raise UserError(f"There are actions for {list(actions)}, but the agents are {team}.")
        legal = []
        for agent, mask in zip(team, self.battle.get_avail_actions(), strict=True):
            action = int(actions.get(agent, STOP))
            if not 0 <= action < len(mask):
                raise UserError(f"{agent} has the actions 0 to {len(mask) - 1}, not {action}.")
            legal.append(action if mask[action] else STOP if mask[STOP] else NO_OP)
        reward, ended, info = self.battle.step(legal)
        cut = "episode_limit" in info
        if ended:
            self.agents = []
        return (
            self._observations(),
            dict.fromkeys(team, reward),
            dict.fromkeys(team, ended and not cut),
            dict.fromkeys(team, cut),
            {agent: dict(info) for agent in team},
        )

    def state(self) -> np.ndarray:
        return self.battle.get_state()

    def render(self) -> np.ndarray | None:
        return self.battle.render() if self.render_mode else None

    def save_replay(self, gif: bool = False) -> list[Path]:
        return self.battle.save_replay(gif)

    def _observations(self) -> dict[str, Any]:
        masks = self.battle.teams.mask[0].astype(np.int8)
        return {
            agent: {"observation": obs, "action_mask": mask}
            for agent, obs, mask in zip(
                self.possible_agents, self.battle.get_obs(), masks, strict=True
            )
        }
