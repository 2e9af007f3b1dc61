"""The enemy: one attack-move across the map, on which each unit picks its own targets."""

import math

from parl_agents.battle.engine.jit import part
from parl_agents.battle.engine.records import (
    NOBODY,
    Battle,
    Rules,
    Unit,
    Units,
    gap,
    length,
    uniform,
)
from parl_agents.battle.engine.weapons import can_affect
from parl_agents.battle.units import HEAL

_LEAST_SCAN = 5.5  # Like all the distances here, from edge to edge.
_CHASE = 8.0  # A target that gets further away is let go.
_CROWDING = 0.2  # Of a shooter's reach, for each friend that has the same target.
_PATIENCE, _MELEE_PATIENCE = 24, 2  # Loops without a target in reach, between looks about.
_HOLDING_FIRE = 3.0  # How much further an idle shooter seems to a melee unit.
_ARRIVED = 1.0
_ENERGY_TO_START = 5.0
_ESCORT_GAP = 2.0


@part
def _shoots(unit: Unit) -> bool:
    return unit.reach > 1


@part
def choose_target(unit: Unit, units: Units, battle: Battle, rules: Rules) -> None:
    """Keep a target that is within reach. Otherwise look about now and then for a near one."""
    patience = _PATIENCE if _shoots(unit) else _MELEE_PATIENCE
    unit.patience -= 1
    if unit.target != NOBODY:
        target = units[unit.target]
        if target.health <= 0:
            unit.patience = 0
        elif gap(unit, target) <= unit.reach:
            unit.patience = patience
    if unit.patience <= 0:
        unit.patience = patience
        unit.target = _look_about(unit, units, battle, rules)
        unit.goal_x, unit.goal_y = rules.attack_x, rules.attack_y
        unit.has_goal = length(unit.goal_x - unit.x, unit.goal_y - unit.y) > _ARRIVED


@part
def _look_about(unit: Unit, units: Units, battle: Battle, rules: Rules) -> int:
    """The ally that seems nearest, if any is near enough to be noticed.

    Fire is not focused: each distance is misjudged by up to the unit's reach, and to a
    shooter it seems longer for each friend that is after the same ally already.
    """
    scan = math.inf if rules.enemy_hunts else max(_LEAST_SCAN, unit.reach)
    choice, best, alerted = NOBODY, math.inf, False
    for index in range(rules.n_allies):
        other = units[index]
        if not can_affect(unit, other):
            continue
        distance = gap(unit, other)
        alerted |= distance <= (max(scan, _CHASE) if index == unit.target else scan)
        crowd = 0
        if index != unit.target and _shoots(unit):
            for friend in range(rules.n_allies, len(units)):
                crowd += units[friend].target == index and units[friend].alive
        seeming = distance + unit.reach * (uniform(battle, 0.0, 1.0) + _CROWDING * crowd)
        if unit.target != NOBODY and distance <= unit.reach:
            seeming -= _CHASE  # Once in a fight, it would rather shoot than walk.
        if other.target == NOBODY and _shoots(other) and not _shoots(unit):
            seeming += _HOLDING_FIRE
        if other.weapon == HEAL and other.target == NOBODY:
            seeming += _CHASE  # An idle healer is no threat.
        if seeming < best:
            choice, best = index, seeming
    return choice if alerted else NOBODY


@part
def choose_patient(unit: Unit, units: Units, rules: Rules) -> None:
    """Heal one friend until it is whole, the weakest first, or else follow the nearest."""
    if unit.target != NOBODY:
        patient = units[unit.target]
        if 0 < patient.health < patient.max_health and unit.energy > 0.1:
            return
    unit.target = NOBODY
    weakest = nearest = math.inf
    for index in range(rules.n_allies, len(units)):
        friend = units[index]
        if not friend.alive or friend.weapon == HEAL:
            continue
        distance = gap(unit, friend)
        if distance < nearest:
            nearest, unit.goal_x, unit.goal_y = distance, friend.x, friend.y
        in_need = friend.health < min(friend.max_health, weakest) and friend.healable
        if in_need and distance <= _LEAST_SCAN and unit.energy >= _ENERGY_TO_START:
            unit.target, weakest = index, friend.health
    unit.has_goal = _ESCORT_GAP < nearest < math.inf
