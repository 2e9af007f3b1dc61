"""The ground that battles are fought on. Grids are indexed [x, y] from the south-west corner."""

import functools

import numpy as np

SIDE = 32
GROUND, CLIFF, WALL = range(3)
SYMBOLS = ".^#"  # In the order of the three kinds of cell.
NO_ROUTE = np.iinfo(np.int16).max

# Stretches of ground as (first y, last y, first x, last x).
# fmt: off
_GROUND = {
    "band": [(8, 23, 0, 31)],
    "open": [(3, 28, 3, 28)],
    "octagon": [(5 + cut, 26 - cut, 10 - cut, 21 + cut) for cut in range(6)],
    "pentagon": [(8, 19, 7, 20), *((7 + cut, 20 + cut, 8 + cut, 19 - cut) for cut in range(5))],
    "arena": [(7 + cut, 20 - cut, 9 - cut, 20 + cut) for cut in range(3)],
    "ravine": [(6 + cut, 19 - cut, 3 - cut, 28 + cut) for cut in range(4)],
    "corridor": [
        (1, 2, 2, 13), (2, 11, 1, 12), (11, 12, 2, 13), (12, 12, 2, 14), (13, 13, 11, 25),
        (14, 14, 12, 26), (15, 15, 13, 27), (16, 16, 13, 28), (17, 17, 12, 29), (18, 21, 11, 30),
        *((y, y, y - 10, 30) for y in range(22, 30)), (30, 30, 20, 29),
    ],
    "diagonal": [
        (1, 1, 1, 8), (2, 2, 1, 9), (3, 5, 1, 12), (6, 6, 1, 13), (7, 8, 1, 16), (9, 9, 2, 16),
        (10, 10, 3, 17), (11, 12, 3, 20), (13, 13, 6, 20), (14, 15, 7, 20), (16, 16, 7, 21),
        (17, 17, 8, 26), (18, 18, 9, 26), (19, 19, 12, 26), (20, 20, 13, 27), (21, 22, 13, 30),
        (23, 23, 14, 30), (24, 24, 15, 30), (25, 25, 18, 30), (26, 28, 19, 30), (29, 29, 20, 30),
        (30, 30, 21, 30),
    ],
}
# fmt: on
_CLIFFS = {"ravine": [(12, 12, 4, 27)]}
NAMES = tuple(_GROUND)


def grid(terrain: str | tuple[str, ...]) -> np.ndarray:
    """The cells [SIDE, SIDE] of a named terrain, or of rows of symbols with the north first."""
    cells = np.full((SIDE, SIDE), WALL, np.uint8)
    if isinstance(terrain, str):
        for kind, stretches in (GROUND, _GROUND[terrain]), (CLIFF, _CLIFFS.get(terrain, [])):
            for south, north, west, east in stretches:
                cells[west : east + 1, south : north + 1] = kind
    else:
        for y, row in enumerate(reversed(terrain)):
            cells[: len(row), y] = [SYMBOLS.index(symbol) for symbol in row]
    return cells


@functools.lru_cache(maxsize=len(NAMES))
def routes(terrain: str | tuple[str, ...]) -> np.ndarray:
    """How many cells the walk between any two is long: [goal x, goal y, x, y]."""
    ground = grid(terrain) == GROUND
    front = np.eye(SIDE * SIDE, dtype=bool).reshape((SIDE,) * 4)
    lengths = np.full(front.shape, NO_ROUTE, np.int16)
    unseen, length = ground & ~front, 0
    while front.any():
        lengths[front] = length
        beside = np.zeros_like(front)
        beside[:, :, 1:] |= front[:, :, :-1]
        beside[:, :, :-1] |= front[:, :, 1:]
        beside[..., 1:] |= front[..., :-1]
        beside[..., :-1] |= front[..., 1:]
        front = beside & unseen
        unseen ^= front
        length += 1
    return lengths
