"""Dates and times, as people and spreadsheets write them, in seconds."""

import contextlib
import datetime as dt
import functools
import math
import operator
import re
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np
from dateutil import parser

from parl_agents.trading.readings import REMEMBERED_CELLS, Column, Reader, numbers

DAY_SECONDS = 86_400
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.timezone.utc)
_NO_DATE = dt.datetime(1970, 1, 1)
_SHORT_DATE = re.compile(r"(?<![\d:])(\d\d?)[-./ ]+(\d\d?)[-./ ]+(?:\d{4}|\d\d)(?![\d:])")
_AFTER_HOUR = re.compile(r"([0-5]?\d)(?::([0-5]?\d)(?:[.,:](\d+))?)?(?![\d:])(.*)")
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?")
_COMPACT = re.compile(r"((?:19|20)\d{6})(\d{4}|\d{6}|\d{9})?")
_CHINESE = str.maketrans({"年": "-", "月": "-", "日": " ", "时": ":", "分": ":", "秒": ""})
_SPREADSHEET_DAYS = range(20_000, 80_000)  # From 1954 to 2119.


def time_column(first_cell: str, date_order: str | None) -> Column:
    """The first cell says whether these are numbers, and whether a date has a clear order."""
    cell, readers = _tidy(first_cell), dict[str, Reader]()
    if re.fullmatch(r"\d+([.,]\d+)?", cell) and not _spelled_out(cell):
        unit = _unit_seconds(float(cell.replace(",", ".")))
        readers["numbers"] = functools.partial(_scaled, numbers(_number), unit)
    elif _SHORT_DATE.search(cell):
        orders = [date_order] if date_order else ["day_first", "month_first"]
        readers = {order: _TextReader(order) for order in orders}
    else:
        readers["text"] = _TextReader(date_order)
    return Column(readers, "a date or time, written like those before it")


def joined(dates: Sequence[str], clocks: Sequence[str]) -> Sequence[str]:
    """Of a file that has a column for each. Its time may hold the date again."""
    if re.search(r"\d{4}[-./]|[-./]\d+[-./]|^\d{8}\D|^\d{10}", _full_clock(clocks[0])):
        return clocks
    days = {date: f"{_date_of_serial(date) or date} " for date in set(dates)}
    return list(map(operator.add, map(days.__getitem__, dates), map(_full_clock, clocks)))


@functools.lru_cache(REMEMBERED_CELLS)
def _full_clock(clock: str) -> str:
    return _clock_with_colons(_tidy(clock))


class _TextReader:
    """dateutil takes 50 microseconds for a time, so it is asked once for each hour of the file."""

    def __init__(self, date_order: str | None) -> None:
        self._hour = functools.lru_cache(1024)(functools.partial(_moment, date_order=date_order))
        self._after_hour = functools.lru_cache(8192)(_after_hour)

    def __call__(self, cells: Sequence[str]) -> np.ndarray:
        if _PLAIN_ISO.fullmatch(cells[0]) and len(set(map(len, cells))) == 1:
            # If NumPy objects to a cell, the slower way finds it.
            with contextlib.suppress(ValueError, Warning), warnings.catch_warnings():
                warnings.simplefilter("error")
                moments = np.array(cells, "datetime64[us]")
                return (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        return np.fromiter(map(self._seconds, cells), float, len(cells))

    def _seconds(self, cell: str) -> float:
        if not cell.isascii() or ":" not in cell:
            cell = _tidy(cell)
            cell = _spelled_out(cell) or cell
        hour, colon, rest = cell.partition(":")
        if not colon:
            return self._hour(cell)
        seconds, ending = self._after_hour(rest)
        return self._hour(hour + ending) + seconds


def _after_hour(text: str) -> tuple[float, str]:
    """The seconds into the hour, and the text with these set to zero."""
    if not (found := _AFTER_HOUR.fullmatch(text)):
        return math.nan, ""
    minutes, seconds, fraction, ending = found.groups("0")
    return int(minutes) * 60 + float(f"{seconds}.{fraction}"), f":00:00{ending}"


def _moment(text: str, date_order: str | None) -> float:
    text = _tidy(text)
    short_date = _SHORT_DATE.search(text)
    if not re.search(r"\d\D+\d|\d{8}", text) or (short_date and not date_order):
        return math.nan
    day_first = bool(short_date) and date_order == "day_first"
    with contextlib.suppress(ValueError, OverflowError), warnings.catch_warnings():
        warnings.simplefilter("ignore", parser.UnknownTimezoneWarning)
        year_first = date_order == "year_first"
        moment = parser.parse(text, default=_NO_DATE, dayfirst=day_first, yearfirst=year_first)
        # dateutil swaps the day and the month where only that makes a date.
        if not short_date or moment.month == int(short_date[2 if day_first or year_first else 1]):
            return (moment.replace(tzinfo=moment.tzinfo or _EPOCH.tzinfo) - _EPOCH).total_seconds()
    return math.nan


def _tidy(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).strip().strip("='\"")
    if text.isascii():
        return text
    text = re.sub(r"(星期|周)[一二三四五六日天]", "", text).translate(_CHINESE).strip(" :")
    return re.sub(r"([上下])午 ?(.*)", lambda m: m[2] + (" AM" if m[1] == "上" else " PM"), text)


def _spelled_out(cell: str) -> str | None:
    """20240104093005 and 93005, with colons. None for a number that is no such thing."""
    if found := _COMPACT.fullmatch(cell):
        return f"{found[1]} {_clock_with_colons(found[2] or '0')}"
    is_clock = re.fullmatch(r"(9|[01]\d|2[0-3])[0-5]\d[0-5]\d", cell)
    return _clock_with_colons(cell) if is_clock else None


def _clock_with_colons(clock: str) -> str:
    """Spreadsheets drop the leading zero of 0930, 093005 and 093005250."""
    if not clock.isdecimal() or len(clock) > 9:
        return clock
    digits = clock.zfill(next(size for size in (4, 6, 9) if size >= len(clock))).ljust(9, "0")
    return f"{digits[:2]}:{digits[2:4]}:{digits[4:6]}.{digits[6:]}"


def _date_of_serial(cell: str) -> dt.date | None:
    if not re.fullmatch(r"\d{5}", cell.strip()):
        return None
    return dt.date(1899, 12, 30) + dt.timedelta(int(cell))


def _unit_seconds(first: float) -> float:
    """Of a spreadsheet's days, or of Unix time in seconds, milliseconds or finer."""
    if _SPREADSHEET_DAYS.start <= first < _SPREADSHEET_DAYS.stop:
        return DAY_SECONDS
    return next((unit for unit in (1, 1e-3, 1e-6) if first * unit < 1e11), 1e-9)


def _scaled(read: Reader, unit: float, cells: Sequence[str]) -> np.ndarray:
    seconds = (read(cells) * unit).round(6 if unit < DAY_SECONDS else 3)
    return np.where(np.isfinite(seconds), seconds, np.nan)


def _number(cell: str) -> float:
    with contextlib.suppress(ValueError):
        return float(_tidy(cell).replace(",", "."))
    return math.nan
