"""SMAC's 23 maps, and users' own."""

import functools
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import msgspec

from parl_agents.battle import terrain
from parl_agents.battle.checking import checked
from parl_agents.battle.units import HEAL, KINDS
from parl_agents.errors import UserError, suggestion
from parl_agents.settings.files import read_settings_file
from parl_agents.user_code import named_file

MAX_UNITS_A_SIDE = 100
MAX_LIMIT = 10_000

Coordinate = Annotated[float, msgspec.Meta(ge=0, lt=terrain.SIDE)]
Point = tuple[Coordinate, Coordinate]


class Group(msgspec.Struct, frozen=True):
    unit: str
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_UNITS_A_SIDE)] = 1
    at: Point | None = None


class MapFile(msgspec.Struct, frozen=True):
    allies: tuple[Group, ...]
    enemies: tuple[Group, ...]
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_LIMIT)]
    terrain: str | tuple[str, ...] = "band"
    attack_point: Point | None = None
    enemy_hunts: bool = False
    enemy_type_order: tuple[str, ...] | None = None


class Map(MapFile, frozen=True):
    """Every group has its point, and the enemy its attack point."""

    name: str = ""

    @property
    def unit_types(self) -> list[str]:
        """The kinds that the type bits stand for. There are none where no side is mixed."""
        sides = [{group.unit for group in side} for side in (self.allies, self.enemies)]
        return sorted(sides[0] | sides[1]) if max(map(len, sides)) > 1 else []


def names() -> list[str]:
    return list(_built_in())


def load(map_name: str | os.PathLike[str]) -> Map:
    """A built-in map by its name, or a user's by the path of its file."""
    name = str(map_name)
    if name in _built_in():
        return _parse(_built_in()[name], name, f"the map {name}")
    path, found = Path(name), named_file(name)
    if path.suffix.lower() not in (".yaml", ".yml") and not os.path.isfile(found):
        same_but_for_case = [known for known in names() if known.lower() == name.lower()]
        nearest = suggestion(next(iter(same_but_for_case), name), names())
        raise UserError(
            f"There is no map '{name}'.{nearest} `parl-agents maps` lists the maps; give one of "
            "your own as the path of its .yaml file."
        )
    if not os.path.isfile(found):
        raise UserError(f"There is no map file {path}. Check the path and the current folder.")
    return _parse(read_settings_file(found), path.stem, str(path))


def table() -> str:
    rows: list[tuple[object, ...]] = [("Map", "Agents", "Enemies", "Limit", "Battle")]
    for one in map(load, names()):
        armies = f"{_army(one.allies)} against {_army(one.enemies)}"
        rows.append((one.name, head_count(one.allies), head_count(one.enemies), one.limit, armies))
    return "\n".join("{:<16} {:>6} {:>8} {:>6}  {}".format(*row) for row in rows)


def head_count(side: tuple[Group, ...]) -> int:
    return sum(group.count for group in side)


def _army(side: tuple[Group, ...]) -> str:
    counts = Counter(group.unit for group in side for _ in range(group.count))
    return ", ".join(f"{count} {unit}" for unit, count in counts.items())


@functools.cache
def _built_in() -> dict[str, Any]:
    return read_settings_file(Path(__file__).with_name("maps.yaml"))


def _parse(content: dict[Any, Any], name: str, origin: str) -> Map:
    for side in "allies", "enemies":
        if side in content and not isinstance(content[side], list):
            raise UserError(
                f"{side} in {origin} must be a list, such as [{{unit: marine, count: 3}}]."
            )
        for group in content.get(side, []):
            checked(group, Group, f"the {side} of {origin}")
    given = checked(content, MapFile, origin)
    allies = _side(given.allies, (9, 16), f"The allies of {origin}")
    result = Map(
        name=name,
        limit=given.limit,
        enemy_hunts=given.enemy_hunts,
        enemy_type_order=given.enemy_type_order,
        terrain=_terrain(given.terrain, origin),
        allies=allies,
        enemies=_side(given.enemies, (23, 16), f"The enemies of {origin}"),
        attack_point=given.attack_point or allies[0].at,
    )
    cells = terrain.grid(result.terrain)
    for point in [*(group.at for group in result.allies + result.enemies), result.attack_point]:
        assert point
        if cells[int(point[0]), int(point[1])] != terrain.GROUND:
            raise UserError(
                f"The point {list(point)} in {origin} is not on open ground. Change `at`, "
                "`attack_point` or the terrain; x runs east and y north from the south-west corner."
            )
    if result.enemy_type_order and sorted(result.enemy_type_order) != result.unit_types:
        raise UserError(f"enemy_type_order in {origin} must be an order of {result.unit_types}.")
    return result


def _side(groups: tuple[Group, ...], start: Point, who: str) -> tuple[Group, ...]:
    groups = tuple(
        Group("_".join(group.unit.lower().split()), group.count, group.at or start)
        for group in groups
    )
    for group in groups:
        if group.unit not in KINDS:
            raise UserError(
                f"{who} have the unknown unit '{group.unit}'.{suggestion(group.unit, KINDS)} "
                f"The units are {', '.join(KINDS)}."
            )
    if all(KINDS[group.unit].weapon == HEAL for group in groups):
        raise UserError(f"{who} have no unit that can attack. Add one.")
    if head_count(groups) > MAX_UNITS_A_SIDE:
        raise UserError(f"{who} are {head_count(groups)} units. Keep to {MAX_UNITS_A_SIDE}.")
    return groups


def _terrain(given: str | tuple[str, ...], origin: str) -> str | tuple[str, ...]:
    if isinstance(given, str):
        if given.strip().lower() in terrain.NAMES:
            return given.strip().lower()
        if not given.lstrip().startswith(tuple(terrain.SYMBOLS)):
            raise UserError(
                f"Unknown terrain '{given}' in {origin}.{suggestion(given, terrain.NAMES)} Draw "
                f"one, or choose from {', '.join(terrain.NAMES)}."
            )
    rows = tuple(given.split()) if isinstance(given, str) else given
    for number, row in enumerate(rows, 1):
        too_large = max(number, len(row)) > terrain.SIDE
        if too_large or len(row) != len(rows[0]) or set(row) - set(terrain.SYMBOLS):
            raise UserError(
                f"Row {number} of the terrain in {origin} does not fit. Draw up to {terrain.SIDE} "
                f"equal rows of up to {terrain.SIDE} cells: . (ground), ^ (cliff) or # (wall)."
            )
    return rows
