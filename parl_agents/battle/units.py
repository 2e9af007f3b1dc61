"""The kinds of unit, by the figures of StarCraft II: Wings of Liberty without upgrades."""

from typing import NamedTuple

LOOPS_PER_SECOND = 16
MAX_ENERGY = 200.0

SHOT, BEAM, BURST, HEAL = range(4)


class Kind(NamedTuple):
    max_health: float
    radius: float
    speed: float  # Cells a second.
    reach: float  # The weapon's range, from edge to edge.
    damage: float = 0
    period: float = 0  # Seconds between attacks.
    cooldown_scale: float = 1  # What SMAC's state divides the cooldown by.
    hits: int = 1
    weapon: int = SHOT
    hits_air: bool = False
    bonus_to_light: float = 0
    bonus_to_armoured: float = 0
    max_shield: float = 0
    armour: float = 0
    regeneration: float = 0  # Health a second.
    light: bool = False
    armoured: bool = False
    healable: bool = False
    flies: bool = False
    strides: bool = False  # Over cliffs and other units.


_ZERG = 0.2734

# fmt: off
KINDS = {
    "baneling": Kind(
        30, radius=0.375, speed=2.5, reach=0.25, damage=20, weapon=BURST, bonus_to_light=15,
        regeneration=_ZERG, healable=True,
    ),
    "colossus": Kind(
        200, radius=1, speed=2.25, reach=6, damage=20, period=2.2, cooldown_scale=24, hits=2,
        weapon=BEAM, max_shield=150, armour=1, armoured=True, strides=True,
    ),
    "hydralisk": Kind(
        80, radius=0.625, speed=2.25, reach=5, damage=12, period=0.83, cooldown_scale=10,
        hits_air=True, regeneration=_ZERG, light=True, healable=True,
    ),
    "marauder": Kind(
        125, radius=0.5625, speed=2.25, reach=6, damage=10, period=1.5, cooldown_scale=25,
        bonus_to_armoured=10, armour=1, armoured=True, healable=True,
    ),
    "marine": Kind(
        45, radius=0.375, speed=2.25, reach=5, damage=6, period=0.8608, cooldown_scale=15,
        hits_air=True, light=True, healable=True,
    ),
    "medivac": Kind(
        150, radius=0.75, speed=2.75, reach=4, weapon=HEAL, armour=1, armoured=True, flies=True,
    ),
    "spine_crawler": Kind(
        300, radius=0.875, speed=0, reach=7, damage=25, period=1.6, cooldown_scale=26,
        bonus_to_armoured=5, armour=2, regeneration=_ZERG, armoured=True,
    ),
    "stalker": Kind(
        80, radius=0.625, speed=2.9531, reach=6, damage=10, period=1.44, cooldown_scale=35,
        hits_air=True, bonus_to_armoured=4, max_shield=80, armour=1, armoured=True,
    ),
    "zealot": Kind(
        100, radius=0.5, speed=2.25, reach=0.1, damage=8, period=1.2, cooldown_scale=22, hits=2,
        max_shield=50, armour=1, light=True, healable=True,
    ),
    "zergling": Kind(
        35, radius=0.375, speed=2.9531, reach=0.1, damage=5, period=0.696, cooldown_scale=11,
        regeneration=_ZERG, light=True, healable=True,
    ),
}
# fmt: on
