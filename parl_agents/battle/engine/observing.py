"""Writes SMAC's masks, observations and state. Each writer returns the column after its last."""

import numpy as np

from parl_agents.battle.engine.jit import part
from parl_agents.battle.engine.moving import cell_at
from parl_agents.battle.engine.records import (
    EAST,
    FIRST_TARGET,
    NO_OP,
    NOBODY,
    NORTH,
    ORDER_RANGE,
    SIGHT,
    SOUTH,
    STOP,
    WEST,
    Rules,
    Unit,
    Units,
    length,
)
from parl_agents.battle.terrain import GROUND, SIDE, WALL
from parl_agents.battle.units import HEAL, MAX_ENERGY

# The points around an agent, in moves. The ninth, its own cell, has a height but no flag.
_AROUND_X = (0, 0, 2, -2, 1, -1, 1, -1, 0)
_AROUND_Y = (2, -2, 0, 0, 1, -1, -1, 1, 0)
_HEIGHTS = (0.5, 0.75, 1.0, 1.0)  # Of ground, cliff, wall and what lies off the map.


@part
def write_mask(unit: Unit, units: Units, cells: np.ndarray, rules: Rules, mask: np.ndarray) -> None:
    """`mask` is [A], all false."""
    if not unit.alive:
        mask[NO_OP] = True
        return
    mask[STOP] = True
    ahead = rules.move_amount / 2
    # SMAC truncates, so that a point less than a cell off the south or west edge is on the map.
    mask[NORTH] = cell_at(cells, unit.x, unit.y + ahead) == GROUND
    mask[SOUTH] = cell_at(cells, unit.x, float(int(unit.y - ahead))) == GROUND
    mask[EAST] = cell_at(cells, unit.x + ahead, unit.y) == GROUND
    mask[WEST] = cell_at(cells, float(int(unit.x - ahead)), unit.y) == GROUND
    heals = unit.weapon == HEAL
    first, end = (0, rules.n_allies) if heals else (rules.n_allies, len(units))
    for index in range(first, end):
        other = units[index]
        if other.alive and not (heals and other.weapon == HEAL):
            in_range = length(other.x - unit.x, other.y - unit.y) <= ORDER_RANGE
            mask[FIRST_TARGET + index - first] = in_range


@part
def _write_traits(
    unit: Unit, rules: Rules, health: bool, shield: bool, row: np.ndarray, column: int
) -> int:
    if health:
        row[column] = unit.health / unit.max_health
    if shield and unit.max_shield > 0:
        row[column + health] = unit.shield / unit.max_shield
    column += health + shield
    if rules.type_bits > 0:
        row[column + unit.type_bit] = 1
    return column + rules.type_bits


@part
def _write_surroundings(unit: Unit, cells: np.ndarray, rules: Rules, obs: np.ndarray) -> int:
    heights = 4 + 8 * rules.obs_pathing_grid
    if rules.obs_pathing_grid or rules.obs_terrain_height:
        for point in range(9):
            x = int(unit.x) + _AROUND_X[point] * rules.move_amount
            cell = cell_at(cells, x, int(unit.y) + _AROUND_Y[point] * rules.move_amount)
            if rules.obs_pathing_grid and point < 8:
                obs[4 + point] = cell == GROUND or cell > WALL
            if rules.obs_terrain_height:
                obs[heights + point] = _HEIGHTS[cell]
    return heights + 9 * rules.obs_terrain_height


@part
def write_observation(
    agent: int,
    units: Units,
    cells: np.ndarray,
    rules: Rules,
    mask: np.ndarray,
    obs: np.ndarray,
) -> None:
    """For a living agent. `mask` [A] is written already, and `obs` [O] is all zero."""
    unit, n_enemies = units[agent], len(units) - rules.n_allies
    for move in range(4):
        obs[move] = mask[NORTH + move]
    column = _write_surroundings(unit, cells, rules, obs)
    health = rules.obs_all_health
    for place in range(len(units)):
        is_enemy = place < n_enemies
        index = place + rules.n_allies if is_enemy else place - n_enemies
        if index == agent:
            continue
        other = units[index]
        shield = health and (rules.enemy_shields if is_enemy else rules.ally_shields)
        with_action = rules.obs_last_action and not is_enemy
        dx, dy = other.x - unit.x, other.y - unit.y
        distance = length(dx, dy)
        if other.alive and distance < SIGHT:
            obs[column] = mask[FIRST_TARGET + place] if is_enemy else True
            obs[column + 1] = distance / SIGHT
            obs[column + 2] = dx / SIGHT
            obs[column + 3] = dy / SIGHT
            end = _write_traits(other, rules, health, shield, obs, column + 4)
            if with_action and other.action != NOBODY:
                obs[end + other.action] = 1
        column += 4 + health + shield + rules.type_bits + with_action * len(mask)
    health = rules.obs_own_health
    _write_traits(unit, rules, health, health and rules.ally_shields, obs, column)


@part
def write_state(units: Units, rules: Rules, n_actions: int, state: np.ndarray) -> None:
    """`state` is [S], all zero."""
    column = 0
    for index in range(len(units)):
        unit = units[index]
        shield = rules.enemy_shields if unit.enemy else rules.ally_shields
        position = column + (1 if unit.enemy else 2)
        if unit.alive:
            state[column] = unit.health / unit.max_health
            if not unit.enemy:
                waiting = max(unit.cooldown, 0.0) / unit.cooldown_scale
                state[column + 1] = unit.energy / MAX_ENERGY if unit.weapon == HEAL else waiting
            state[position] = unit.x / SIDE - 0.5
            state[position + 1] = unit.y / SIDE - 0.5
            _write_traits(unit, rules, False, shield, state, position + 2)
        column = position + 2 + shield + rules.type_bits
    if rules.state_last_action:
        for agent in range(rules.n_allies):
            if units[agent].action != NOBODY:
                state[column + agent * n_actions + units[agent].action] = 1
