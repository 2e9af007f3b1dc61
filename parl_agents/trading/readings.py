"""Cells that can be read in more than one way, such as 1,234 or 01/02/2024."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from parl_agents.trading.table import CellError

Reader = Callable[[list[str]], np.ndarray]  # It gives NaN for a cell that it cannot read.


class Misfit(NamedTuple):
    line: int
    cell: str


class Column:
    """Reads its cells in every way that has fitted all of them so far."""

    def __init__(self, readers: Mapping[str, Reader], expected: str) -> None:
        self._readers = readers
        self._expected = expected
        self._blocks: dict[str, list[np.ndarray]] = {way: [] for way in readers}
        self._misfits: list[Misfit] = []
        self.first_doubt: Misfit | None = None  # The first cell on which two ways differ.

    @property
    def ways(self) -> list[str]:
        return list(self._blocks)

    def add(self, cells: list[str], lines: list[int]) -> None:
        for way in self.ways:
            values = self._readers[way](cells)
            self._blocks[way].append(values)
            if (bad := np.isnan(values)).any():
                self._misfits.append(Misfit(lines[bad.argmax()], cells[bad.argmax()]))
                del self._blocks[way]
        if not self._blocks:
            line, cell = max(self._misfits)  # The way that went furthest is the file's.
            raise CellError(line, f"{cell[:60]!r} is not {self._expected}. Correct or remove it.")
        first, *others = (blocks[-1] for blocks in self._blocks.values())
        if not others:
            self.first_doubt = None
        elif not self.first_doubt and (differs := first != others[0]).any():
            self.first_doubt = Misfit(lines[differs.argmax()], cells[differs.argmax()])

    def values(self, way: str) -> np.ndarray:
        return np.concatenate(self._blocks[way])


def each_distinct(read: Callable[[str], float]) -> Reader:
    """Most cells of a column stand in it many times, and are read once."""

    def read_cells(cells: list[str]) -> np.ndarray:
        known = {cell: read(cell) for cell in set(cells)}
        return np.fromiter(map(known.__getitem__, cells), float, len(cells))

    return read_cells
