"""Draws a battle as pictures, for `render` and for GIFs."""

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from parl_agents.battle.engine.records import NOBODY
from parl_agents.battle.scenario import Scenario
from parl_agents.battle.terrain import WALL
from parl_agents.battle.units import HEAL, KINDS

# The first three are in the order of the kinds of cell. The replay page uses them too.
COLOURS = {
    "ground": "#1d2530",
    "cliff": "#4a4336",
    "wall": "#0b0e13",
    "ally": "#4da3ff",
    "enemy": "#ff6b57",
    "health": "#5fd068",
    "shield": "#bfe9ff",
    "empty": "#39424f",
    "text": "#f2f4f8",
}
_INK = {name: index for index, name in enumerate(COLOURS)}
_WIDTH = 480
_MARGIN = 2.5  # Cells around the units.


def letter(kind: str) -> str:
    return "+" if KINDS[kind].weapon == HEAL else "R" if kind == "marauder" else kind[0].upper()


class Painter:
    """Shows all the open ground, or only as much as holds `places` [..., 2]."""

    def __init__(self, scenario: Scenario, places: np.ndarray | None = None) -> None:
        self._scenario = scenario
        if places is None:
            places = np.argwhere(scenario.cells != WALL) + 0.5
        low, high = places.reshape(-1, 2).min(0) - _MARGIN, places.reshape(-1, 2).max(0) + _MARGIN
        self._west, self._north = low[0], high[1]
        self._zoom = _WIDTH / max(high - low)
        width, height = ((high - low) * self._zoom).round().astype(int).tolist()
        self._ground = Image.new("P", (width, height), _INK["wall"])
        self._ground.putpalette([c for code in COLOURS.values() for c in ImageColor.getrgb(code)])
        pen = ImageDraw.Draw(self._ground)
        for (x, y), cell in np.ndenumerate(scenario.cells):
            pen.rectangle((*self._pixel(x, y + 1), *self._pixel(x + 1, y)), int(cell))

    def paint(self, frame: np.ndarray, caption: str = "") -> Image.Image:
        """`frame` is [U, FIELDS]."""
        picture = self._ground.copy()
        pen = ImageDraw.Draw(picture)
        rows = list(zip(frame.tolist(), self._scenario.units, self._scenario.kinds, strict=True))
        for (x, y, _, _, fired_at), unit, _ in rows:
            if fired_at != NOBODY:
                ink = "health" if unit.weapon == HEAL else "enemy" if unit.enemy else "ally"
                pen.line((self._pixel(x, y), self._pixel(*frame[int(fired_at), :2])), _INK[ink])
        for (x, y, health, shield, _), unit, kind in rows:
            if health <= 0:
                continue
            left, top = self._pixel(x - unit.radius, y + unit.radius)
            right, bottom = self._pixel(x + unit.radius, y - unit.radius)
            pen.ellipse((left, top, right, bottom), _INK["enemy" if unit.enemy else "ally"])
            middle, level = self._pixel(x, y)
            pen.text((middle - 3, level - 6), letter(kind), _INK["wall"])
            bars = [("health", health / unit.max_health)]
            bars += [("shield", shield / unit.max_shield)] if unit.max_shield else []
            for number, (ink, share) in enumerate(bars, 1):
                bar = top - 4 * number
                pen.rectangle((left, bar, right, bar + 2), _INK["empty"])
                if share > 0:
                    pen.rectangle((left, bar, left + (right - left) * share, bar + 2), _INK[ink])
        pen.text((6, 4), caption, _INK["text"])
        return picture

    def _pixel(self, x: float, y: float) -> tuple[int, int]:
        return round((x - self._west) * self._zoom), round((self._north - y) * self._zoom)
