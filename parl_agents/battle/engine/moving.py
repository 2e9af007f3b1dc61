"""Walking: around walls, past other units, and never through either."""

import math

import numpy as np

from parl_agents.battle.engine.jit import part
from parl_agents.battle.engine.records import Unit, Units, length
from parl_agents.battle.terrain import CLIFF, GROUND, SIDE, WALL
from parl_agents.battle.units import LOOPS_PER_SECOND

_WALL_MARGIN = 0.375  # For every size of unit, so that each fits wherever a route leads.
_TURNS = 5  # Of 30 degrees each, tried in order to get past an obstacle.
_COS, _SIN = math.cos(math.pi / 6), math.sin(math.pi / 6)
_LONGEST_PUSH = 0.25


@part
def cell_at(cells: np.ndarray, x: float, y: float) -> int:
    """The kind of cell. Off the map it is one more than WALL."""
    return int(cells[int(x), int(y)]) if 0 <= x < SIDE and 0 <= y < SIDE else WALL + 1


@part
def _can_be_at(unit: Unit, cells: np.ndarray, x: float, y: float) -> bool:
    return cell_at(cells, x, y) <= (WALL if unit.flies else CLIFF if unit.strides else GROUND)


@part
def slide(unit: Unit, cells: np.ndarray, dx: float, dy: float) -> None:
    """Move by under 0.6 along each axis on which no wall is in the way."""
    if _can_be_at(unit, cells, unit.x + dx + math.copysign(_WALL_MARGIN, dx), unit.y):
        unit.x += dx
    if _can_be_at(unit, cells, unit.x, unit.y + dy + math.copysign(_WALL_MARGIN, dy)):
        unit.y += dy


@part
def waypoint(
    unit: Unit, cells: np.ndarray, routes: np.ndarray, x: float, y: float
) -> tuple[float, float]:
    """Where to head for (x, y): straight there, or to the next cell of the way round."""
    dx, dy = x - unit.x, y - unit.y
    samples = int(3 * length(dx, dy)) + 1
    dx, dy = dx / samples, dy / samples
    sample = 1
    while sample < samples and _can_be_at(unit, cells, unit.x + dx * sample, unit.y + dy * sample):
        sample += 1
    if sample == samples:
        return x, y
    goal_x, goal_y, here_x, here_y = int(x), int(y), int(unit.x), int(unit.y)
    shortest = routes[goal_x, goal_y, here_x, here_y]
    for next_x in range(max(here_x - 1, 0), min(here_x + 2, SIDE)):
        for next_y in range(max(here_y - 1, 0), min(here_y + 2, SIDE)):
            cuts_corner = cells[next_x, here_y] != GROUND or cells[here_x, next_y] != GROUND
            if routes[goal_x, goal_y, next_x, next_y] < shortest and not cuts_corner:
                shortest = routes[goal_x, goal_y, next_x, next_y]
                x, y = next_x + 0.5, next_y + 0.5
    return x, y


@part
def _collide(unit: Unit, other: Unit) -> bool:
    return other.alive and unit.flies == other.flies and unit.strides == other.strides


@part
def _obstacle(unit: Unit, units: Units, dx: float, dy: float) -> int:
    """The side (1 left, -1 right) on which to pass whoever bars this stride, or 0 if none does."""
    for index in range(len(units)):
        other = units[index]
        to_x, to_y = other.x - unit.x, other.y - unit.y
        room = unit.radius + other.radius
        if (to_x - dx) * (to_x - dx) + (to_y - dy) * (to_y - dy) < room * room:
            gives_way = other.walking and other.enemy == unit.enemy
            if to_x * dx + to_y * dy > 0 and _collide(unit, other) and not gives_way:
                return -1 if dx * to_y - dy * to_x > 0 else 1
    return 0


@part
def walk(unit: Unit, units: Units, cells: np.ndarray, x: float, y: float, most: float) -> None:
    """One loop's stride towards (x, y), no longer than `most`."""
    distance = length(x - unit.x, y - unit.y)
    unit.walking = distance > 1e-6 and unit.speed > 0
    if not unit.walking:
        return
    share = min(min(unit.speed / LOOPS_PER_SECOND, most) / distance, 1.0)
    dx, dy = (x - unit.x) * share, (y - unit.y) * share
    for turn in range(_TURNS):
        side = _obstacle(unit, units, dx, dy)
        if side == 0:
            slide(unit, cells, dx, dy)
            if turn == 0:
                unit.detour = 0
            elif not _can_be_at(unit, cells, unit.x + 4 * dx, unit.y + 4 * dy):
                unit.detour = -unit.detour
            return
        if unit.detour == 0:  # Keeping to one side gets it out of the nook between two units.
            unit.detour = side
        sine = _SIN * unit.detour
        dx, dy = dx * _COS - dy * sine, dx * sine + dy * _COS
    unit.detour = -unit.detour


@part
def separate(units: Units, cells: np.ndarray) -> None:
    """Push overlapping units apart. One that walks gives way to one that stands."""
    for index in range(len(units)):
        unit = units[index]
        if not unit.alive:
            continue
        for other_index in range(index):
            other = units[other_index]
            dx, dy = unit.x - other.x, unit.y - other.y
            room = unit.radius + other.radius
            if dx * dx + dy * dy < room * room and _collide(unit, other):
                distance = length(dx, dy)
                push = min(room - distance, _LONGEST_PUSH)
                dx, dy = (dx / distance, dy / distance) if distance > 0 else (1.0, 0.0)
                share = 0.5 if unit.walking == other.walking else 1.0 if unit.walking else 0.0
                if unit.speed > 0:
                    slide(unit, cells, dx * push * share, dy * push * share)
                if other.speed > 0:
                    slide(other, cells, dx * push * (share - 1), dy * push * (share - 1))
