"""Scripted teams, as baselines and as a check of what the maps reward.

Each takes a `BattleTeams` and a generator, and returns legal actions [K, N]. They read the true
positions of all units, also beyond an agent's sight.
"""

from collections.abc import Callable, Sequence

import numpy as np

from parl_agents.battle.engine.records import FIRST_TARGET, NO_OP, NORTH, STOP
from parl_agents.battle.teams import BattleTeams
from parl_agents.battle.terrain import SIDE
from parl_agents.battle.units import HEAL

Script = Callable[[BattleTeams, np.random.Generator], np.ndarray]

_COMPASS = np.array([1j, -1j, 1, -1])  # Places are complex numbers, x + iy.
_NEARLY = 0.25  # A target this far out of reach is worth the walk.
_LIFE_PER_ATTACKER = 45  # A unit with no more than this pulls back.


class _View:
    def __init__(self, teams: BattleTeams) -> None:
        count = teams.spaces.n_agents
        self.mask = teams.mask
        self.allies, self.enemies = teams.units[:, :count], teams.units[:, count:]
        places = teams.units["x"] + 1j * teams.units["y"]
        self.here, self.there = places[:, :count], places[:, count:]  # [K, N], [K, M]
        self.heals = self.allies["weapon"] == HEAL
        self.reloading = self.allies["cooldown"] >= teams.scenario.options.step_mul - 1
        hittable = self.allies["hits_air"][..., None] | ~self.enemies["flies"][:, None]
        self.fair_game = hittable & self.enemies["alive"][:, None]  # [K, N, M]
        offsets = self.there[:, None] - self.here[..., None]
        self.distance = np.where(self.fair_game, abs(offsets), np.inf)  # [K, N, M]
        self.nearest = self.distance.argmin(-1)  # [K, N]
        self.in_range = self.fair_game & self.mask[..., FIRST_TARGET:][..., : offsets.shape[-1]]

    def place_of(self, targets: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.there, targets, 1)

    def move(self, heading: np.ndarray) -> np.ndarray:
        """The legal move that is best aimed along `heading` [K, N]."""
        legal = self.mask[..., NORTH:FIRST_TARGET]
        aim = np.where(legal, (heading[..., None] * _COMPASS.conj()).real, -np.inf)
        return np.where(legal.any(-1), NORTH + aim.argmax(-1), STOP)

    def attack(self, targets: np.ndarray) -> np.ndarray:
        """Attack `targets` [K, N] or walk towards them. Healers heal the most hurt instead."""
        in_range = np.take_along_axis(self.in_range, targets[..., None], -1)[..., 0]
        approach = self.move(self.place_of(targets) - self.here)
        actions = np.where(in_range, FIRST_TARGET + targets, approach)
        if self.heals.any():
            health = (self.allies["health"] / self.allies["max_health"])[:, None]
            legal = self.mask[..., FIRST_TARGET:][..., : health.shape[-1]]
            patient = FIRST_TARGET + np.where(legal, health, np.inf).argmin(-1)
            actions = np.where(self.heals, np.where(legal.any(-1), patient, approach), actions)
        return np.where(self.allies["alive"], actions, NO_OP)

    def focus(self) -> np.ndarray:
        """Targets [K, N]: the weakest within reach that is not doomed yet, or else the nearest."""
        life = self.enemies["health"] + self.enemies["shield"]  # [K, M]
        targets, copies = self.nearest.copy(), np.arange(len(life))
        for agent, ally in enumerate(self.allies.T):
            reach = (ally["reach"] + ally["radius"])[:, None] + self.enemies["radius"] + _NEARLY
            choices = self.in_range[:, agent] & (self.distance[:, agent] <= reach) & (life > 0)
            weakest, has_choice = np.where(choices, life, np.inf).argmin(-1), choices.any(-1)
            targets[has_choice, agent] = weakest[has_choice]
            fires = has_choice & ~self.reloading[:, agent]
            life[copies, weakest] -= fires * ally["damage"] * ally["hits"]
        return targets


def random(teams: BattleTeams, generator: np.random.Generator) -> np.ndarray:
    return (generator.random(teams.mask.shape, np.float32) + teams.mask).argmax(-1)


def attack_nearest(teams: BattleTeams, _: np.random.Generator) -> np.ndarray:
    view = _View(teams)
    return view.attack(view.nearest)


def focus_fire(teams: BattleTeams, _: np.random.Generator) -> np.ndarray:
    view = _View(teams)
    return view.attack(view.focus())


def pull_back(teams: BattleTeams, _: np.random.Generator) -> np.ndarray:
    """Focus fire, but a weak unit that is under fire steps away while it reloads."""
    view = _View(teams)
    agents = np.arange(teams.spaces.n_agents)[:, None]
    hostile = view.enemies["alive"] & (view.enemies["weapon"] != HEAL)
    aimed_at = (view.enemies["target"][:, None] == agents) & hostile[:, None]  # [K, N, M]
    attackers, life = aimed_at.sum(-1), view.allies["health"] + view.allies["shield"]
    retreats = (life > 0) & (life <= _LIFE_PER_ATTACKER * attackers) & view.reloading
    away = view.here * attackers - (aimed_at * view.there[:, None]).sum(-1)
    return np.where(retreats, view.move(away), view.attack(view.focus()))


def kite(teams: BattleTeams, _: np.random.Generator) -> np.ndarray:
    """Shoot from a distance, and run when an enemy is close, circling to stay off the walls."""
    view = _View(teams)
    away = view.here - view.place_of(view.nearest)
    away /= abs(away) + 1e-9
    outward = (view.here - SIDE / 2 * (1 + 1j)) / 10
    heading = away + abs(outward) ** 2 * outward * (1j - 1)
    danger = np.where(view.reloading, 5, 3)
    runs = view.allies["alive"] & (view.distance.min(-1) < danger)
    return np.where(runs, view.move(heading), view.attack(view.focus()))


def win_rate(teams: BattleTeams, script: Script, seeds: Sequence[int]) -> float:
    """Play one battle for each seed, all at once."""
    generator, wins = np.random.default_rng([abs(seed) for seed in seeds]), 0.0
    teams.reset(seeds)
    running = np.arange(len(teams)) < len(seeds)
    while running.any():
        for copy, ending in teams.step(script(teams, generator), running)[1].items():
            running[copy] = False
            wins += ending.info["battle_won"]
    return wins / len(seeds)
