"""Prices and volumes, as people and spreadsheets write them."""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from parl_agents.trading.readings import Column, Reader, numbers

SMALLEST_PRICE, LARGEST_AMOUNT = 1e-12, 1e18
_DECORATION = re.compile(r"^[=\"'$¥€£+\s]+|[\"$¥€£元手股\s]+$")
_MULTIPLES = {"万": 1e4, "亿": 1e8, "K": 1e3, "M": 1e6, "B": 1e9}
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # Of decimals, and of thousands.
_NUMBERS = {
    way: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{thousands} '\N{{RIGHT SINGLE QUOTATION MARK}}]\d{{2,3}})*"
        rf"[{thousands} '\N{{RIGHT SINGLE QUOTATION MARK}}]\d{{3}})(?:[{decimals}](\d*))?"
        rf"([eE][-+]?\d+)? ?([{''.join(_MULTIPLES)}])?"
    )
    for way, (decimals, thousands) in _MARKS.items()
}


def price_column(decimal: str | None) -> Column:
    readers = {way: _reader(_amount, way, SMALLEST_PRICE) for way in _ways(decimal)}
    return Column(readers, "a price above 0, written like those before it")


def volume_column(decimal: str | None) -> Column:
    readers = {way: _reader(_volume, way, 0) for way in _ways(decimal)}
    return Column(readers, "a volume of 0 or more, written like those before it")


def _ways(decimal: str | None) -> list[str]:
    return [decimal] if decimal else list(_MARKS)


def _reader(read: Callable[..., float], way: str, least: float) -> Reader:
    read_numbers = numbers(functools.partial(read, way=way), _MARKS[way][0])

    def read_cells(cells: Sequence[str]) -> np.ndarray:
        amounts = read_numbers(cells)
        return np.where((least <= amounts) & (amounts <= LARGEST_AMOUNT), amounts, np.nan)

    return read_cells


def _volume(cell: str, way: str) -> float:
    return _amount(cell, way) if cell.strip().strip("-") else 0.0


def _amount(cell: str, way: str) -> float:
    found = _NUMBERS[way].fullmatch(cell) or _NUMBERS[way].fullmatch(
        _DECORATION.sub("", unicodedata.normalize("NFKC", cell))
    )
    if not found or not (found[1] or found[2]):
        return math.nan
    whole, fraction, exponent, multiple = found.groups("")
    digits = whole if whole.isdigit() else re.sub(r"\D", "", whole)
    return float(f"{digits}.{fraction}{exponent}") * _MULTIPLES.get(multiple, 1)
