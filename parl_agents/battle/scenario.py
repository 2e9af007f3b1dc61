"""Turns a map and its env_args into what the engine reads: units, rules, terrain and sizes."""

import os
from typing import Any

import numpy as np

from parl_agents.battle import maps, terrain
from parl_agents.battle.engine.records import FIRST_TARGET, NOBODY, RULES, UNIT
from parl_agents.battle.options import read_options
from parl_agents.battle.units import HEAL, KINDS
from parl_agents.errors import UserError
from parl_agents.teams.base import TeamSpaces

_START_ENERGY = 50
_ELBOW_ROOM = 0.25  # Between neighbours at the start.
_PLACES_A_CELL = 4


class Scenario:
    def __init__(self, map_name: str | os.PathLike[str], env_args: dict[str, Any]) -> None:
        self.map = maps.load(map_name)
        self.options = read_options(env_args)
        self.cells = terrain.grid(self.map.terrain)
        self.routes = terrain.routes(self.map.terrain)
        self.n_allies = maps.head_count(self.map.allies)
        self.n_enemies = maps.head_count(self.map.enemies)
        groups = [*sorted(self.map.allies, key=lambda group: group.unit), *self.map.enemies]
        members = [group for group in groups for _ in range(group.count)]
        self.kinds = [group.unit for group in members]  # [U]
        self.units = self._muster(members)  # [U], as they stand before the start is varied.
        allies, enemies = self.units[: self.n_allies], self.units[self.n_allies :]
        self._shields = bool(allies["max_shield"].any()), bool(enemies["max_shield"].any())
        self.max_reward = self.options.reward_win + float(
            (enemies["health"] + enemies["shield"] + self.options.reward_death_value).sum()
        )
        bits = [f"type_{bit}" for bit in range(len(self.map.unit_types))]
        ally_traits, enemy_traits = (["shield"] * shield + bits for shield in self._shields)
        self.ally_features = ["health", "energy/cooldown", "rel_x", "rel_y", *ally_traits]
        self.enemy_features = ["health", "rel_x", "rel_y", *enemy_traits]
        self.rules = self._rules()  # [1]
        self.spaces = self._spaces()

    def _muster(self, members: list[maps.Group]) -> np.ndarray:
        units, types = np.zeros(len(members), UNIT), self.map.unit_types
        for index, group in enumerate(members):
            unit, kind = units[index], KINDS[group.unit]
            for name, figure in kind._asdict().items():
                unit[name] = figure
            unit.alive, unit.enemy = True, index >= self.n_allies
            unit.health, unit.shield = kind.max_health, kind.max_shield
            unit.energy = _START_ENERGY * (kind.weapon == HEAL)
            unit.target = unit.fired_at = unit.action = NOBODY
            order = (unit.enemy and self.map.enemy_type_order) or types
            unit.type_bit = order.index(group.unit) if types else 0
        for point in dict.fromkeys(group.at for group in members):
            assert point
            self._place(units, [i for i, group in enumerate(members) if group.at == point], point)
        return units

    def _place(self, units: np.ndarray, indices: list[int], point: maps.Point) -> None:
        """Each unit takes the free place nearest to the point, on ground that leads there."""
        offsets = np.arange(-terrain.SIDE, terrain.SIDE, 1 / _PLACES_A_CELL)
        axes = [axis[(axis >= 0) & (axis < terrain.SIDE)] for axis in np.add.outer(point, offsets)]
        x, y = (axis.ravel() for axis in np.meshgrid(*axes, indexing="ij"))
        walk = self.routes[int(point[0]), int(point[1]), x.astype(int), y.astype(int)]
        distance = np.hypot(x - point[0], y - point[1]).round(6)
        # Ties go to the rear, so that opposing armies mirror each other.
        rear = -np.hypot(x - terrain.SIDE / 2, y - terrain.SIDE / 2).round(6)
        order = np.lexsort((rear, np.maximum(distance, walk / 2 - 1)))
        order = order[walk[order] != terrain.NO_ROUTE]
        x, y = x[order], y[order]
        room = np.full(len(x), np.inf)  # From each place to the edge of the nearest unit.
        for unit in units[(units["x"] > 0) | (units["y"] > 0)]:
            room = np.minimum(room, np.hypot(x - unit.x, y - unit.y) - unit.radius)
        for index in indices:
            unit = units[index]
            free = np.flatnonzero(room >= unit.radius + _ELBOW_ROOM - 1e-9)
            if not len(free):
                raise UserError(
                    f"The map {self.map.name} has no room for its units around {list(point)}. "
                    "Use fewer units or more open ground."
                )
            unit.x, unit.y = x[free[0]], y[free[0]]
            room = np.minimum(room, np.hypot(x - unit.x, y - unit.y) - unit.radius)

    def _rules(self) -> np.ndarray:
        options, rules = self.options, np.zeros(1, RULES)
        if options.reward_scale and self.max_reward <= 0:
            raise UserError(
                f"Rewards cannot be scaled, since a win would return {self.max_reward:g}. Raise "
                "reward_win or reward_death_value, or set reward_scale=False."
            )
        for name in set(RULES.names or ()) & set(options.__struct_fields__):
            rules[name] = getattr(options, name)
        rules["n_allies"], rules["limit"] = self.n_allies, self.map.limit
        assert self.map.attack_point
        rules["attack_x"], rules["attack_y"] = self.map.attack_point
        rules["enemy_hunts"] = self.map.enemy_hunts
        ground = self.cells == terrain.GROUND
        rules["plain"] = ground.sum() == np.prod(np.ptp(np.argwhere(ground), axis=0) + 1)
        rules["type_bits"] = len(self.map.unit_types)
        rules["ally_shields"], rules["enemy_shields"] = self._shields
        rules["reward_factor"] = (
            options.reward_scale_rate / self.max_reward if options.reward_scale else 1
        )
        return rules

    def _spaces(self) -> TeamSpaces:
        options, allies, enemies = self.options, self.n_allies, self.n_enemies
        heals = HEAL in self.units["weapon"][:allies]
        actions = FIRST_TARGET + max(enemies, allies * heals)
        bits = len(self.map.unit_types)
        ally_row, enemy_row = (
            4 + options.obs_all_health * (1 + shield) + bits for shield in self._shields
        )
        obs = 4 + 8 * options.obs_pathing_grid + 9 * options.obs_terrain_height
        obs += enemies * enemy_row + (allies - 1) * (ally_row + actions * options.obs_last_action)
        obs += options.obs_own_health * (1 + self._shields[0]) + bits
        obs += 2 * options.obs_timestep_number  # SMAC puts a spare zero before the time.
        state = allies * len(self.ally_features) + enemies * len(self.enemy_features)
        state += allies * actions * options.state_last_action + options.state_timestep_number
        return TeamSpaces(
            allies, actions, obs, allies * obs if options.obs_instead_of_state else state
        )
