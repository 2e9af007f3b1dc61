"""Cells that can be read in more than one way, such as 1,234 or 01/02/2024."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from parl_agents.csv_table import CellError

Reader = Callable[[Sequence[str]], np.ndarray]  # It gives NaN for a cell that it cannot read.
REMEMBERED_CELLS = 100_000  # More than a day has seconds.


class Misfit(NamedTuple):
    line: int
    cell: str

    @classmethod
    def first(cls, marked: np.ndarray, lines: Sequence[int], cells: Sequence[str]) -> "Misfit":
        row = int(marked.argmax())
        return cls(lines[row], cells[row])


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

    def add(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        for way in self.ways:
            values = self._readers[way](cells)
            self._blocks[way].append(values)
            if (bad := np.isnan(values)).any():
                self._misfits.append(Misfit.first(bad, lines, cells))
                del self._blocks[way]
        if not self._blocks:
            line, cell = max(self._misfits)  # The way that went furthest is the file's.
            raise CellError(line, f"{cell[:60]!r} is not {self._expected}. Correct or remove it.")
        first, *others = (blocks[-1] for blocks in self._blocks.values())
        if not others:
            self.first_doubt = None
        elif not self.first_doubt and (differs := first != others[0]).any():
            self.first_doubt = Misfit.first(differs, lines, cells)

    def values(self, way: str) -> np.ndarray:
        blocks = self._blocks[way]
        blocks[:] = [np.concatenate(blocks)] if len(blocks) > 1 else blocks  # To free them.
        return blocks[0]


def numbers(read: Callable[[str], float], decimal_mark: str = ".") -> Reader:
    """`read` is for blocks that `float` cannot take. It is slow, but most cells come many times."""
    remembering = functools.lru_cache(REMEMBERED_CELLS)(read)

    def read_cells(cells: Sequence[str]) -> np.ndarray:
        plain = cells
        if decimal_mark == ",":  # Then a point parts the thousands, which `float` must refuse.
            plain = "\n".join(cells).replace(".", "?").replace(",", ".").split("\n")
        if "_" not in "".join(cells):  # `float` would take 1_1 as 11.
            with contextlib.suppress(ValueError):
                return np.fromiter(map(float, plain), float, len(cells))
        return np.fromiter(map(remembering, cells), float, len(cells))

    return read_cells
