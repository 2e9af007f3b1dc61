"""Reads the user's CSV file of prices, once for all copies of the environment."""

import functools
import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from parl_agents.console import say
from parl_agents.csv_table import CellError
from parl_agents.decoding import decoded
from parl_agents.errors import UserError
from parl_agents.trading.amounts import price_column, volume_column
from parl_agents.trading.options import FileFormat
from parl_agents.trading.readings import Column
from parl_agents.trading.series import Series
from parl_agents.trading.table import Cells, find_table
from parl_agents.trading.times import DAY_SECONDS, joined, time_column

MAX_FILE_BYTES = 500_000_000
_READING = threading.Lock()  # Sessions make their environments in threads of their own.


def read_prices(name: str, form: FileFormat, expected_checksum: str | None = None) -> Series:
    with _READING:
        path, stamp = _version(name)
        if expected_checksum and _checksum(path, stamp) != expected_checksum:
            raise UserError(
                f"{name} has changed since the run began, so its held-out part is another. Put "
                "the old file back, or start a new run from this one's weights with --init."
            )
        return _read(path, stamp, form)


def pinned(name: str | None) -> dict[str, str | None]:
    """The settings with which a run finds this very file again, from any working folder."""
    if not name:
        return {"prices": None, "prices_checksum": None}
    path, stamp = _version(name)
    return {"prices": str(path), "prices_checksum": _checksum(path, stamp)}


def _version(name: str) -> tuple[Path, tuple[int, int]]:
    """The file, and what tells it from an earlier one in its place."""
    path = Path(name).expanduser().absolute()
    if not path.is_file():
        raise UserError(f"There is no price file {path}. Check the path and the current folder.")
    status = path.stat()
    if status.st_size > MAX_FILE_BYTES:
        raise UserError(
            f"{path} is over {MAX_FILE_BYTES // 10**6} MB. Keep fewer rows, or only the columns "
            "of time, price and volume."
        )
    return path, (status.st_size, status.st_mtime_ns)


@functools.lru_cache(2)
def _checksum(path: Path, _stamp: tuple[int, int]) -> str:
    return "sha256-" + hashlib.sha256(_content(path)).hexdigest()[:16]


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check that you may.") from None


@functools.lru_cache(2)
def _read(path: Path, _stamp: tuple[int, int], form: FileFormat) -> Series:
    try:
        columns = _columns(path, form)
        seconds = _seconds(columns.pop("time"), form, path)
        amounts = _amounts(columns, path)
    except CellError as error:
        raise UserError(f"{path}, {error}") from None
    order = _time_order(seconds)
    volumes = amounts["volume"][order] if "volume" in amounts else None
    series = Series(seconds[order], amounts["price"][order], volumes, form.max_gap_seconds)
    is_total = form.cumulative_volume
    if is_total is None and (is_total := series.has_running_totals()):
        say(
            f"The volumes in {path} hardly ever fall, so they are read as running totals. If they "
            "are not, set cumulative_volume to false in env_kwargs."
        )
    if is_total:
        series.undo_running_total()
    return series


def _columns(path: Path, form: FileFormat) -> dict[str, Column]:
    found = find_table(decoded(_content(path)), form, str(path))
    columns: dict[str, Column] = {}
    symbol = None
    for lines, cells in found.blocks():
        if "date" in cells:
            dates = cells["date"]
            cells["time"] = joined(dates, cells["time"]) if "time" in cells else dates
        columns = columns or _empty_columns(found.table.separator, cells, form)
        if "symbol" in cells:
            symbol = symbol or cells["symbol"][0]
            _require_one_symbol(lines, cells["symbol"], symbol)
        for kind, column in columns.items():
            column.add(cells[kind], lines)
    if not columns:
        raise UserError(f"{path} has no rows of prices below its header. Export it again.")
    return columns


def _empty_columns(separator: str, first: Cells, form: FileFormat) -> dict[str, Column]:
    # Where commas part the cells, one in a number is in quotes; a price without any has a point.
    has_points = separator == "," and not any("," in cell for cell in first["price"])
    decimal = form.decimal or ("point" if has_points else None)
    columns = {
        "time": time_column(first["time"][0], form.date_order),
        "price": price_column(decimal),
    }
    return columns | ({"volume": volume_column(decimal)} if "volume" in first else {})


def _require_one_symbol(lines: Sequence[int], symbols: Sequence[str], symbol: str) -> None:
    for line, other in zip(lines, symbols, strict=True):
        if other != symbol and other.strip() not in ("", symbol.strip()):
            raise CellError(
                line, f"the row is of {other!r}, and earlier ones of {symbol!r}. Keep only one."
            )


def _seconds(times: Column, form: FileFormat, path: Path) -> np.ndarray:
    seconds = times.values(times.ways[0])
    # Within one day, the order of day and month changes nothing.
    if times.first_doubt and np.ptp(seconds - times.values(times.ways[1])) > 1:
        raise CellError(
            times.first_doubt.line,
            f"in {times.first_doubt.cell!r}, the day or the month may come first, and no other "
            "row tells. Set date_order to day_first or month_first in env_kwargs.",
        )
    is_inferred = times.ways[0].endswith("_first") and not form.date_order
    steps = np.diff(seconds) if is_inferred else np.zeros(0)
    if (steps < -DAY_SECONDS).any() and (steps > DAY_SECONDS).any():
        raise UserError(
            f"The dates of {path} are out of order when read as {times.ways[0]}. Set date_order "
            "to day_first, month_first or year_first in env_kwargs."
        )
    return seconds


def _amounts(columns: dict[str, Column], path: Path) -> dict[str, np.ndarray]:
    ways = [way for way in columns["price"].ways if all(way in c.ways for c in columns.values())]
    if not ways:
        raise UserError(
            f"{path} has decimal points in one column and decimal commas in another. Write the "
            "prices and the volumes alike."
        )
    for column in columns.values() if len(ways) > 1 else ():
        # Only ratios count, so a whole column that is 1,000 times too large changes nothing.
        if column.first_doubt and not _are_proportional(*map(column.values, ways)):
            raise CellError(
                column.first_doubt.line,
                f"the mark in {column.first_doubt.cell!r} may start the decimals or part the "
                "thousands, and no other row tells. Set decimal to point or comma in env_kwargs.",
            )
    return {kind: column.values(ways[0]) for kind, column in columns.items()}


def _are_proportional(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first / first.max(), second / second.max(), rtol=1e-9, atol=0)


def _time_order(seconds: np.ndarray) -> np.ndarray | slice:
    """Rows of one time keep the file's direction. Times of day with no date cannot be sorted."""
    rises, falls = (seconds[1:] > seconds[:-1]).sum(), (seconds[1:] < seconds[:-1]).sum()
    direction = slice(None, None, -1 if falls > rises else 1)
    if not (rises and falls) or seconds.max() < DAY_SECONDS:
        return direction
    return np.arange(len(seconds))[direction][np.argsort(seconds[direction], kind="stable")]
