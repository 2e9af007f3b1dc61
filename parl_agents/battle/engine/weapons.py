"""Damage, healing, regeneration and death."""

from parl_agents.battle.engine.jit import part
from parl_agents.battle.engine.records import Battle, Unit, Units, length, uniform
from parl_agents.battle.units import BEAM, BURST, HEAL, LOOPS_PER_SECOND, MAX_ENERGY

_LEAST_DAMAGE = 0.5
_BURST_RADIUS = 2.2
_BEAM_HALF_LENGTH, _BEAM_RADIUS = 1.25, 0.15
_HEALING = 9 / LOOPS_PER_SECOND
_ENERGY_PER_HEALTH = 0.33
_ENERGY_GAIN = 0.5625 / LOOPS_PER_SECOND
_SHIELD_GAIN = 2 / LOOPS_PER_SECOND
_SHIELD_DELAY = 10 * LOOPS_PER_SECOND


@part
def can_affect(unit: Unit, other: Unit) -> bool:
    if other.health <= 0:
        return False
    if unit.weapon == HEAL:
        return other.healable and other.enemy == unit.enemy
    return other.enemy != unit.enemy and (unit.hits_air or not other.flies)


@part
def _strike(unit: Unit, victim: Unit) -> None:
    damage = unit.damage + unit.bonus_to_light * victim.light
    damage += unit.bonus_to_armoured * victim.armoured
    for _ in range(unit.hits):
        absorbed = min(victim.shield, damage)
        victim.shield -= absorbed
        rest = damage - absorbed
        wound = max(rest - victim.armour, min(rest, _LEAST_DAMAGE))
        victim.health = max(victim.health - wound, 0.0)
    victim.calm = 0


@part
def _sweep(unit: Unit, target: Unit, units: Units) -> None:
    """Strike all who touch a line through the target, across the line of fire."""
    dx, dy = target.x - unit.x, target.y - unit.y
    distance = length(dx, dy)
    dx, dy = (dx / distance, dy / distance) if distance > 0 else (1.0, 0.0)
    for index in range(len(units)):
        victim = units[index]
        to_x, to_y = victim.x - target.x, victim.y - target.y
        past_the_end = max(abs(to_x * dy - to_y * dx) - _BEAM_HALF_LENGTH, 0.0)
        off_the_line = length(to_x * dx + to_y * dy, past_the_end)
        if off_the_line <= _BEAM_RADIUS + victim.radius and can_affect(unit, victim):
            _strike(unit, victim)


@part
def use_weapon(unit: Unit, units: Units, battle: Battle) -> None:
    """On the unit's target, which is within reach."""
    target = units[unit.target]
    if unit.weapon == HEAL:
        wounds = target.max_health - target.health
        healing = min(_HEALING, wounds, unit.energy / _ENERGY_PER_HEALTH)
        if healing > 0:
            target.health = min(target.health + healing, target.max_health)
            unit.energy = max(unit.energy - healing * _ENERGY_PER_HEALTH, 0.0)
            unit.fired_at = unit.target
    elif unit.cooldown <= 0:
        unit.fired_at = unit.target
        if unit.weapon == BURST:
            unit.health = 0.0
            return
        unit.cooldown += unit.period * LOOPS_PER_SECOND + uniform(battle, -1.0, 2.0)
        if unit.weapon == BEAM:
            _sweep(unit, target, units)
        else:
            _strike(unit, target)


@part
def recover(unit: Unit) -> None:
    """What one loop gives back."""
    if unit.cooldown > 0:
        unit.cooldown -= 1
    unit.calm += 1
    if unit.calm > _SHIELD_DELAY:
        unit.shield = min(unit.shield + _SHIELD_GAIN, unit.max_shield)
    if unit.health > 0:
        unit.health = min(unit.health + unit.regeneration / LOOPS_PER_SECOND, unit.max_health)
    if unit.weapon == HEAL:
        unit.energy = min(unit.energy + _ENERGY_GAIN, MAX_ENERGY)


@part
def remove_dead(units: Units) -> None:
    """A Baneling bursts however it dies, which may set off others."""
    index = 0
    while index < len(units):
        unit = units[index]
        index += 1
        if unit.alive and unit.health <= 0:
            unit.alive = False
            unit.shield = 0.0
            if unit.weapon == BURST:
                for victim_index in range(len(units)):
                    victim = units[victim_index]
                    distance = length(victim.x - unit.x, victim.y - unit.y)
                    if distance <= _BURST_RADIUS + victim.radius and can_affect(unit, victim):
                        _strike(unit, victim)
                index = 0
