"""Reads metrics.csv, also after a spreadsheet has saved it in its own way."""

import math
import re
from pathlib import Path

import numpy as np

from parl_agents.csv_table import CellError, possible_tables
from parl_agents.decoding import decoded
from parl_agents.errors import UserError
from parl_agents.settings.values import canonical_name

_Line = tuple[int, list[str]]  # Its number in the file, and its cells.
_MAY_BE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_GAPS = {"", "-", "na", "n/a", "#n/a", "null", "none"}


def read_metrics(path: Path) -> dict[str, np.ndarray]:
    """Each column in the order of `steps`, with NaN for a gap."""
    names, lines = _split(path)
    # A column of someone's remarks has words and no number.
    columns = zip(names, *(cells for _, cells in lines), strict=True)
    names = ["" if name != "steps" and _are_words(cells) else name for name, *cells in columns]
    marks = _decimal_marks(lines)
    table = np.full((len(lines), len(names)), np.nan)
    for row, (number, cells) in zip(table, lines, strict=True):
        for index, (name, cell) in enumerate(zip(names, cells, strict=True)):
            try:
                row[index] = _number(cell, marks) if name else math.nan
            except ValueError:
                raise UserError(
                    f"Cannot read {path}, line {number}: {name} is '{cell}'. Write plain numbers, "
                    "with one decimal mark throughout and no thousands separators."
                ) from None
    steps = table[:, names.index("steps")]
    order = np.argsort(steps, kind="stable")[: np.count_nonzero(~np.isnan(steps))]
    return {name: column for name, column in zip(names, table[order].T, strict=True) if name}


def _split(path: Path) -> tuple[list[str], list[_Line]]:
    for table in possible_tables(decoded(path.read_bytes())):
        names = [canonical_name(cell.strip().replace(" ", "_")) for cell in table.header]
        if "steps" in names and len(names) > 1 and table.separator != " ":
            try:
                return names, [
                    (number, [cell.strip() for cell in cells])
                    for lines, columns in table.blocks(names.index("steps"))
                    for number, *cells in zip(lines, *columns, strict=True)
                ]
            except CellError as error:
                raise UserError(f"Cannot read {path}, {error}") from None
    raise UserError(f"{path} has no header with the column steps. Restore its first line.")


def _are_words(cells: list[str]) -> bool:
    return any(cells) and not any(re.fullmatch(r"\W*\d[\d\W_eE]*", cell) for cell in cells)


def _decimal_marks(lines: list[_Line]) -> set[str]:
    """Those that the file uses for certain. `1,250` may be either, and `0,25` may not."""
    certain = (c for _, cells in lines for c in cells if not _MAY_BE_THOUSANDS.fullmatch(c))
    return {found[1] for cell in certain if (found := re.search(r"\d([.,])\d[^.,]*$", cell))}


def _number(cell: str, marks: set[str]) -> float:
    if cell.lower() in _GAPS:
        return math.nan
    if "," in cell and len(marks) != 1:
        raise ValueError(cell)
    text = re.sub(r"[\s']", "", cell).replace("\N{MINUS SIGN}", "-")
    whole, mark, rest = text.partition("," if marks == {","} else ".")
    text = (re.sub("[.,]", "", whole) + ("." if mark else "") + rest).removesuffix("%")
    return float(text) / (100 if cell.endswith("%") else 1)
