"""One battle behind the interface of SMAC's StarCraft2Env."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, SupportsInt

import numpy as np

from parl_agents.battle.drawing import Painter
from parl_agents.battle.engine.records import TIMED_OUT, UNSTARTED
from parl_agents.battle.recording import frames_of
from parl_agents.battle.teams import BattleTeams
from parl_agents.errors import UserError


class BattleEnv:
    """Takes SMAC's arguments. With `record`, all episodes are kept in memory for `save_replay`."""

    def __init__(
        self, map_name: str | os.PathLike[str] = "8m", *, record: bool = False, **env_args: Any
    ) -> None:
        self.teams = BattleTeams(1, map_name, **env_args)
        self._scenario, self._spaces = self.teams.scenario, self.teams.spaces
        self.map_name = self._scenario.map.name
        self.episode_limit = self._scenario.map.limit
        self.n_agents, self.n_enemies = self._scenario.n_allies, self._scenario.n_enemies
        self.n_actions = self._spaces.n_actions
        self.battles_won = self.battles_game = self.timeouts = 0
        self._seeds = _generator(self.seed())
        self._record = record
        if record:
            self.teams.start_recording()

    def reset(self, seed: int | None = None) -> tuple[list[np.ndarray], np.ndarray]:
        """With `seed`, carry on as a new environment with that seed would."""
        if seed is not None:
            self._seeds = _generator(seed)
        if not self._record:
            self.teams.start_recording(afresh=True)
        self.teams.reset([int(self._seeds.integers(2**63))])
        return self.get_obs(), self.get_state()

    def step(self, actions: Iterable[SupportsInt]) -> tuple[float, bool, dict[str, Any]]:
        chosen = [int(action) for action in actions]
        if len(chosen) != self.n_agents:
            raise UserError(f"Give an action for each of {self.n_agents} agents, not {chosen}.")
        rewards, endings = self.teams.step(np.array([chosen]), np.ones(1, bool))
        info = {
            key: int(value) if key.startswith("dead_") else bool(value)
            for key, value in self.teams.info(0).items()
        }
        self.battles_game += len(endings)
        self.battles_won += info["battle_won"]
        self.timeouts += int(self.teams.battles["phase"][0] == TIMED_OUT)
        return float(rewards[0]), bool(endings), info

    def get_obs(self) -> list[np.ndarray]:
        return list(self._started.obs[0].copy())

    def get_obs_agent(self, agent_id: int) -> np.ndarray:
        return self._started.obs[0, agent_id].copy()

    def get_state(self) -> np.ndarray:
        return self._started.state[0].copy()

    def get_state_dict(self) -> dict[str, Any]:
        options, state = self._scenario.options, self.get_state()
        if options.obs_instead_of_state:
            raise UserError("With obs_instead_of_state the state has no blocks. Use get_state().")
        shapes = {
            "allies": (self.n_agents, len(self._scenario.ally_features)),
            "enemies": (self.n_enemies, len(self._scenario.enemy_features)),
        }
        if options.state_last_action:
            shapes["last_action"] = (self.n_agents, self.n_actions)
        blocks: dict[str, Any] = {}
        for name, (rows, columns) in shapes.items():
            blocks[name], state = state[: rows * columns].reshape(rows, -1), state[rows * columns :]
        if options.state_timestep_number:
            blocks["timestep"] = float(state[0])
        return blocks

    def get_avail_actions(self) -> list[list[int]]:
        return self._started.mask[0].astype(int).tolist()

    def get_avail_agent_actions(self, agent_id: int) -> list[int]:
        return self._started.mask[0, agent_id].astype(int).tolist()

    def get_obs_size(self) -> int:
        return self._spaces.obs_size

    def get_state_size(self) -> int:
        return self._spaces.state_size

    def get_total_actions(self) -> int:
        return self.n_actions

    def get_env_info(self) -> dict[str, Any]:
        return {
            "state_shape": self.get_state_size(),
            "obs_shape": self.get_obs_size(),
            "n_actions": self.n_actions,
            "n_agents": self.n_agents,
            "episode_limit": self.episode_limit,
            "agent_features": list(self._scenario.ally_features),
            "enemy_features": list(self._scenario.enemy_features),
        }

    def get_stats(self) -> dict[str, float]:
        return {
            "battles_won": self.battles_won,
            "battles_game": self.battles_game,
            "battles_draw": self.timeouts,
            "win_rate": self.battles_won / max(self.battles_game, 1),
            "timeouts": self.timeouts,
            "restarts": 0,
        }

    def seed(self) -> int | None:
        return self._scenario.options.seed

    def save_replay(self, gif: bool = False) -> list[Path]:
        """Write the latest episode, or with `record` all, to `replay_dir` or else `replays`."""
        return self.teams.save_replay(Path("replays"), gif)

    def render(self, mode: str = "rgb_array") -> np.ndarray:
        """The battle as it stands, [height, width, 3]."""
        if mode != "rgb_array":
            raise UserError("A battle opens no window. Use render('rgb_array') or save_replay().")
        picture = Painter(self._scenario).paint(frames_of(self._started.units[0]))
        return np.array(picture.convert("RGB"))

    def close(self) -> None:
        self.teams.close()

    @property
    def _started(self) -> BattleTeams:
        if self.teams.battles["phase"][0] == UNSTARTED:
            raise UserError("The battle has not begun. Call reset first.")
        return self.teams


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else int(seed) % 2**64)
