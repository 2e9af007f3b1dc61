"""Starts and steps a batch of battles."""

import math

import numpy as np

from parl_agents.battle.engine.jit import kernel, part
from parl_agents.battle.engine.moving import cell_at, separate, slide, walk, waypoint
from parl_agents.battle.engine.observing import write_mask, write_observation, write_state
from parl_agents.battle.engine.opponent import choose_patient, choose_target
from parl_agents.battle.engine.records import (
    DRAWN,
    EAST,
    FIGHTING,
    FIRST_TARGET,
    LOST,
    NOBODY,
    NORTH,
    SOUTH,
    STARTING,
    TIMED_OUT,
    WEST,
    WON,
    Battle,
    Rules,
    Units,
    gap,
    uniform,
)
from parl_agents.battle.engine.weapons import can_affect, recover, remove_dead, use_weapon
from parl_agents.battle.terrain import GROUND
from parl_agents.battle.units import HEAL

REFUSED = -1
_TEAM_SHIFT, _UNIT_SHIFT = 0.5, 0.15  # How far a start varies along each axis.
_INTO_REACH = 0.01  # How far a unit walks past the edge of its reach.


@part
def _scatter(units: Units, battle: Battle, cells: np.ndarray, rules: Rules) -> None:
    """Vary the start, and number the allies of each kind by (x, y), as SMAC does."""
    dx = dy = 0.0
    for index in range(len(units)):
        if index == 0 or index == rules.n_allies:
            dx = uniform(battle, -_TEAM_SHIFT, _TEAM_SHIFT)
            dy = uniform(battle, -_TEAM_SHIFT, _TEAM_SHIFT)
        slide(units[index], cells, dx, dy)
        own_dx = uniform(battle, -_UNIT_SHIFT, _UNIT_SHIFT)
        slide(units[index], cells, own_dx, uniform(battle, -_UNIT_SHIFT, _UNIT_SHIFT))
    for index in range(rules.n_allies):
        for later in range(index + 1, rules.n_allies):
            unit, other = units[index], units[later]
            if unit.type_bit == other.type_bit and other.x < unit.x:
                unit.x, unit.y, other.x, other.y = other.x, other.y, unit.x, unit.y


@part
def _give_orders(units: Units, actions: np.ndarray, rules: Rules) -> None:
    for index in range(len(units)):
        units[index].fired_at = NOBODY
    for agent in range(rules.n_allies):
        unit, action = units[agent], actions[agent]
        unit.action = action
        unit.has_goal = NORTH <= action <= WEST
        unit.goal_x = unit.x + rules.move_amount * ((action == EAST) - (action == WEST))
        unit.goal_y = unit.y + rules.move_amount * ((action == NORTH) - (action == SOUTH))
        unit.target = NOBODY
        if action >= FIRST_TARGET:
            unit.target = action - FIRST_TARGET + (0 if unit.weapon == HEAL else rules.n_allies)


@part
def _play_loop(
    units: Units, battle: Battle, cells: np.ndarray, routes: np.ndarray, rules: Rules
) -> None:
    """All shoot before any walks, and the dead leave last, so that no side gains by its place."""
    for index in range(len(units)):
        unit = units[index]
        if not unit.alive:
            continue
        recover(unit)
        if unit.enemy and unit.weapon == HEAL:
            choose_patient(unit, units, rules)
        elif unit.enemy:
            choose_target(unit, units, battle, rules)
        if unit.target != NOBODY and not can_affect(unit, units[unit.target]):
            unit.target = NOBODY
        if unit.target == NOBODY:
            unit.walking = unit.has_goal
        else:
            unit.walking = gap(unit, units[unit.target]) > unit.reach
            if not unit.walking:
                use_weapon(unit, units, battle)
    remove_dead(units)
    for index in range(len(units)):
        unit = units[index]
        if unit.alive and unit.walking:
            x, y, most = unit.goal_x, unit.goal_y, math.inf
            if unit.target != NOBODY:
                target = units[unit.target]
                x, y = target.x, target.y
                most = max(gap(unit, target) - unit.reach, 0.0) + _INTO_REACH
            is_straight = rules.plain and cell_at(cells, x, y) == GROUND
            if (unit.enemy or unit.target != NOBODY) and not is_straight:
                x, y = waypoint(unit, cells, routes, x, y)
            walk(unit, units, cells, x, y, most)
    separate(units, cells)


@part
def _worth(units: Units, rules: Rules) -> tuple[float, float]:
    """The reward that is still to be had from the allies, and from the enemies."""
    allies = enemies = 0.0
    for index in range(len(units)):
        unit = units[index]
        worth = unit.health + unit.shield + rules.reward_death_value * unit.alive
        allies += 0.0 if unit.enemy else worth
        enemies += worth if unit.enemy else 0.0
    return allies, enemies


@part
def _judge(units: Units, battle: Battle, rules: Rules) -> None:
    """Count the dead and set the phase. A side with only healers left is beaten."""
    battle.dead_allies = battle.dead_enemies = 0
    allies_fight = enemies_fight = have_healer = False
    for index in range(len(units)):
        unit = units[index]
        fights = unit.alive and unit.weapon != HEAL
        if unit.enemy:
            battle.dead_enemies += not unit.alive
            enemies_fight |= fights
        else:
            battle.dead_allies += not unit.alive
            allies_fight |= fights
            have_healer |= unit.weapon == HEAL
    if not allies_fight:
        all_dead = battle.dead_allies + battle.dead_enemies == len(units)
        battle.phase = DRAWN if all_dead and not have_healer else LOST
    elif not enemies_fight:
        battle.phase = WON
    else:
        battle.phase = TIMED_OUT if battle.steps >= rules.limit else FIGHTING


@part
def _reward(allies_lost: float, enemies_lost: float, phase: int, rules: Rules) -> float:
    if rules.reward_sparse:
        return ((phase == WON) - (phase == LOST)) * rules.reward_factor
    if rules.reward_only_positive:
        reward = abs(enemies_lost)  # As in SMAC, where an enemy that recovers pays too.
    else:
        reward = enemies_lost - rules.reward_negative_scale * allies_lost
    reward += rules.reward_win * (phase == WON) + rules.reward_defeat * (phase == LOST)
    return reward * rules.reward_factor


@part
def _clear(row: np.ndarray) -> None:
    for column in range(len(row)):
        row[column] = 0


@part
def _is_legal(actions: np.ndarray, mask: np.ndarray) -> bool:
    legal = True
    for agent in range(len(actions)):
        legal = legal and 0 <= actions[agent] < mask.shape[1] and mask[agent, actions[agent]]
    return legal


@kernel
def advance(
    all_units: np.ndarray,  # [K, U]
    battles: np.ndarray,  # [K]
    cells: np.ndarray,
    routes: np.ndarray,
    all_rules: np.ndarray,  # [1]
    actions: np.ndarray,  # [K, N]
    chosen: np.ndarray,  # [K]
    rewards: np.ndarray,  # [K]
    obs: np.ndarray,  # [K, N, O]
    state: np.ndarray,  # [K, S]
    mask: np.ndarray,  # [K, N, A]
) -> int:
    """Start or step each chosen battle, as its phase says, and return how many have now ended.

    Returns REFUSED, with nothing changed, if one is not under way or has an illegal action.
    """
    rules, ended = all_rules[0], 0
    for copy in range(len(battles)):
        phase = battles[copy].phase
        may_step = phase == FIGHTING and _is_legal(actions[copy], mask[copy])
        if chosen[copy] and phase != STARTING and not may_step:
            return REFUSED
    for copy in range(len(battles)):
        if not chosen[copy]:
            continue
        units, battle = all_units[copy], battles[copy]
        allies_before, enemies_before = _worth(units, rules)
        if battle.phase == STARTING:
            _scatter(units, battle, cells, rules)
        else:
            _give_orders(units, actions[copy], rules)
            for _ in range(rules.step_mul):
                _play_loop(units, battle, cells, routes, rules)
            battle.steps += 1
        _judge(units, battle, rules)
        ended += battle.phase != FIGHTING
        allies, enemies = _worth(units, rules)
        rewards[copy] = _reward(
            allies_before - allies, enemies_before - enemies, battle.phase, rules
        )
        _observe(units, battle, cells, rules, obs[copy], state[copy], mask[copy])
    return ended


@part
def _observe(
    units: Units,
    battle: Battle,
    cells: np.ndarray,
    rules: Rules,
    obs: np.ndarray,
    state: np.ndarray,
    mask: np.ndarray,
) -> None:
    time, obs_size = battle.steps / rules.limit, obs.shape[1]
    for agent in range(rules.n_allies):
        _clear(mask[agent])
        _clear(obs[agent])
        write_mask(units[agent], units, cells, rules, mask[agent])
        if units[agent].alive:
            write_observation(agent, units, cells, rules, mask[agent], obs[agent])
        if rules.obs_timestep_number:
            obs[agent, obs_size - 1] = time
        if rules.obs_instead_of_state:
            for column in range(obs_size):
                state[agent * obs_size + column] = obs[agent, column]
    if not rules.obs_instead_of_state:
        _clear(state)
        write_state(units, rules, mask.shape[1], state)
        if rules.state_timestep_number:
            state[len(state) - 1] = time
