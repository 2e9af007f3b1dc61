"""Many battles on one map, stepped by one compiled call."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from parl_agents.battle.engine.records import BATTLE, FIGHTING, STARTING, TIMED_OUT, WON
from parl_agents.battle.engine.stepping import REFUSED, advance
from parl_agents.battle.recording import Recorder
from parl_agents.battle.scenario import Scenario
from parl_agents.errors import UserError
from parl_agents.memory import require_memory
from parl_agents.teams.base import Ending, Teams


class BattleTeams(Teams):
    """`map_name` is one of SMAC's maps or the path of a map file, and `env_args` are SMAC's."""

    def __init__(
        self, count: int, map_name: str | os.PathLike[str] = "8m", **env_args: Any
    ) -> None:
        self.scenario = scenario = Scenario(map_name, env_args)
        spaces = scenario.spaces
        floats = spaces.n_agents * (spaces.obs_size + spaces.n_actions) + spaces.state_size
        require_memory(
            count * (4 * floats + scenario.units.nbytes),
            f"A batch of {count:,} battles on {scenario.map.name}",
            "Lower num_envs.",
        )
        super().__init__(count, spaces, scenario.map.limit)
        self.units = np.tile(scenario.units, (count, 1))  # [K, U]
        self.battles = np.zeros(count, BATTLE)  # [K]
        self._recorder: Recorder | None = None

    def reset(self, seeds: Sequence[int]) -> None:
        count = len(seeds)
        if count > len(self):
            raise UserError(f"There are {count} seeds for {len(self)} battles. Give one for each.")
        self.battles["random"][:count] = np.array([int(s) % 2**64 for s in seeds], np.uint64)
        self.battles["phase"][:count] = STARTING
        self.battles["steps"][:count] = 0
        # As bytes, since NumPy copies records one field at a time.
        self.units.view(np.uint8)[:count] = self.scenario.units.view(np.uint8)
        self._advance(np.zeros(self.mask.shape[:2], np.int64), np.arange(len(self)) < count)

    def step(
        self, actions: np.ndarray, running: np.ndarray
    ) -> tuple[np.ndarray, dict[int, Ending]]:
        actions = np.require(actions, np.int64, ["C", "W"])
        running = np.require(running, bool, ["C", "W"])
        if actions.shape != self.mask.shape[:2] or running.shape != (len(self),):
            raise UserError(
                f"A step takes actions of shape {self.mask.shape[:2]} and flags of shape "
                f"{(len(self),)}, not {actions.shape} and {running.shape}."
            )
        rewards, ended = self._advance(actions, running)
        if not ended:
            return rewards, {}
        copies = np.flatnonzero(running & (self.battles["phase"] != FIGHTING)).tolist()
        return rewards, {copy: self._ending(copy) for copy in copies}

    def info(self, copy: int) -> dict[str, float]:
        """SMAC's info for a battle as it stands."""
        _, phase, _, dead_allies, dead_enemies = self.battles[copy].item()
        info = {
            "battle_won": float(phase == WON),
            "dead_allies": float(dead_allies),
            "dead_enemies": float(dead_enemies),
        }
        if phase == TIMED_OUT and self.scenario.options.continuing_episode:
            info["episode_limit"] = 1.0
        return info

    def start_recording(self, afresh: bool = False) -> None:
        if afresh or not self._recorder:
            self._recorder = Recorder(self.scenario)

    def save_replay(self, folder: Path, gif: bool = False) -> list[Path]:
        from parl_agents.battle.replay import save

        if not self._recorder or not self._recorder.played():
            raise UserError("No battle is recorded. Call start_recording(), reset and play first.")
        folder = Path(self.scenario.options.replay_dir or folder).expanduser()
        return save(self._recorder, folder, gif)

    def _advance(self, actions: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, int]:
        scenario, rewards = self.scenario, np.zeros(len(self))
        world = self.units, self.battles, scenario.cells, scenario.routes, scenario.rules
        ended = advance(*world, actions, chosen, rewards, self.obs, self.state, self.mask)
        if ended == REFUSED:
            raise UserError(self._refusal(actions, chosen))
        if self._recorder:
            self._recorder.capture(self.units, self.battles, rewards, chosen)
        return rewards, ended

    def _ending(self, copy: int) -> Ending:
        info = self.info(copy)
        return Ending("episode_limit" not in info, info)

    def _refusal(self, actions: np.ndarray, running: np.ndarray) -> str:
        if (self.battles["phase"][running] != FIGHTING).any():
            return "The battle has ended or has not begun. Call reset before step."
        return next(
            f"Agent {agent} cannot take action {action} now. Choose from those that its mask "
            f"allows: {legal}."
            for copy in np.flatnonzero(running)
            for agent, action in enumerate(actions[copy])
            if action not in (legal := np.flatnonzero(self.mask[copy, agent]).tolist())
        )
