"""The records that hold a battle, and the small questions that every part asks of them."""

import math
from typing import Any, TypeAlias, get_type_hints

import numpy as np

from parl_agents.battle.engine.jit import part
from parl_agents.battle.units import Kind

# Records of the types below, whose fields mypy cannot see.
Unit: TypeAlias = Any
Units: TypeAlias = Any  # [U]
Battle: TypeAlias = Any
Rules: TypeAlias = Any

NO_OP, STOP, NORTH, SOUTH, EAST, WEST, FIRST_TARGET = range(7)
SIGHT, ORDER_RANGE = 9.0, 6.0  # From centre to centre, for every kind of unit.
NOBODY = -1
UNSTARTED, STARTING, FIGHTING, WON, LOST, DRAWN, TIMED_OUT = range(7)


def _record(**fields: type) -> np.dtype:
    types = [(name, np.int64 if kind is int else kind) for name, kind in fields.items()]
    return np.dtype((np.record, np.dtype(types, align=True)), align=True)


UNIT = _record(
    x=float,
    y=float,
    alive=bool,
    enemy=bool,
    walking=bool,  # In this loop. A unit that stands is an obstacle, and is not pushed aside.
    has_goal=bool,
    goal_x=float,
    goal_y=float,
    health=float,
    shield=float,
    energy=float,
    cooldown=float,  # Loops until the next attack.
    calm=int,  # Loops since the last damage.
    target=int,
    patience=int,  # Loops until an enemy looks for another target.
    fired_at=int,  # Whom it attacked or healed in this step.
    detour=int,  # The side on which it is passing an obstacle: 1 left, -1 right, 0 none.
    action=int,  # The last one, or NOBODY before the first step.
    type_bit=int,
    **get_type_hints(Kind),
)

BATTLE = _record(random=np.uint64, phase=int, steps=int, dead_allies=int, dead_enemies=int)

RULES = _record(
    n_allies=int,
    limit=int,
    attack_x=float,
    attack_y=float,
    enemy_hunts=bool,
    plain=bool,  # The ground is one rectangle, so every way across it is straight.
    type_bits=int,
    ally_shields=bool,
    enemy_shields=bool,
    reward_factor=float,
    # The rest are env_args.
    step_mul=int,
    move_amount=float,
    obs_all_health=bool,
    obs_own_health=bool,
    obs_last_action=bool,
    obs_pathing_grid=bool,
    obs_terrain_height=bool,
    obs_instead_of_state=bool,
    obs_timestep_number=bool,
    state_last_action=bool,
    state_timestep_number=bool,
    reward_sparse=bool,
    reward_only_positive=bool,
    reward_death_value=float,
    reward_win=float,
    reward_defeat=float,
    reward_negative_scale=float,
)


@part
def uniform(battle: Battle, low: float, high: float) -> float:
    """The battle's next random number, by SplitMix64."""
    battle.random += np.uint64(0x9E3779B97F4A7C15)
    bits = battle.random
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return low + (high - low) * ((bits ^ (bits >> np.uint64(31))) / 2.0**64)


@part
def length(dx: float, dy: float) -> float:
    return math.sqrt(dx * dx + dy * dy)


@part
def gap(unit: Unit, other: Unit) -> float:
    """From edge to edge."""
    return length(other.x - unit.x, other.y - unit.y) - unit.radius - other.radius
