"""Finds the table in a price file's text, and hands over its cells in blocks of rows."""

import csv
import dataclasses
import itertools
import re
import reprlib
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from parl_agents.errors import UserError
from parl_agents.trading.options import FileFormat

MAX_LINES_ABOVE_HEADER = 50
_BLOCK_ROWS = 100_000
_BLOCK_CHARACTERS = 1 << 20
_SEPARATORS = ",;\t|\N{FULLWIDTH COMMA} "
_LINE_END = re.compile(r"\r*\n|\r")
_SPREADSHEET_ERROR = re.compile(r"###+|#[A-Z/0]+[!?]?")
# Where a file has several names of one kind, the earliest here is taken.
_HEADERS = {
    "time": "time datetime timestamp tradetime opentime gmttime localtime 时间 日期时间 交易时间 "
    "成交时间 更新时间 时间戳 時間",
    "date": "date tradedate tradingday day 日期 交易日期 交易日",
    "price": "price last lastprice close closeprice close/last 最新价 成交价 成交价格 价格 现价 "
    "最新 收盘价 收盘 最新價 收盤價 mid midprice adjclose",
    "volume": "volume vol size qty quantity 成交量 现手 数量",
    "symbol": "symbol ticker code tscode instrument instrumentid 代码 股票代码 证券代码 合约代码",
}


class CellError(Exception):
    """What is wrong with a line. The reader adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line = line


class Block(NamedTuple):
    lines: list[int]
    cells: dict[str, list[str]]  # By the kinds in _HEADERS.


@dataclasses.dataclass
class Table:
    text: str
    separator: str
    header: list[str]
    lines_above: int  # The header is one of them.
    columns: dict[str, int]

    def blocks(self) -> Iterator[Block]:
        rows = self._rows()
        while True:
            block = Block([], {kind: [] for kind in self.columns})
            places = [(block.cells[kind].append, index) for kind, index in self.columns.items()]
            for line, row in itertools.islice(rows, _BLOCK_ROWS):
                block.lines.append(line)
                for append, index in places:
                    append(row[index])
            if not block.lines:
                return
            yield block

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Without empty rows, comments, repeated headers, and notes above or below the rows."""
        lines = itertools.islice(_lines(self.text), self.lines_above, None)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        width, price = len(self.header), self.columns["price"]
        when = self.columns.get("date", self.columns.get("time", 0))
        note, has_begun, line = None, False, self.lines_above
        try:
            for row in reader:
                first_line, line = line + 1, self.lines_above + reader.line_num
                is_plain = len(row) == width and row[when][:1].isdigit()
                if not is_plain:
                    if self._says_nothing(row):
                        continue
                    row = self._fitted(row, first_line)  # noqa: PLW2901
                    if _is_note(row[when], row[price]):
                        if has_begun or re.search(r"\d", row[price]):
                            note = note or (first_line, " ".join(row).strip())
                        continue
                if note:
                    raise CellError(
                        note[0], f"{reprlib.repr(note[1])} has no time. Correct or remove the row."
                    )
                has_begun = True
                yield first_line, row
        except csv.Error as error:
            raise CellError(line + 1, f"{error}. Look for a quote that is not closed.") from None

    def _says_nothing(self, row: list[str]) -> bool:
        text = "".join(row).strip()
        is_comment = text.startswith("#") and not _SPREADSHEET_ERROR.fullmatch(row[0])
        return not text or is_comment or row == self.header

    def _fitted(self, row: list[str], line: int) -> list[str]:
        width = len(self.header)
        if "".join(row[width:]).strip():
            raise CellError(
                line,
                f"the row has {len(row)} cells, but the header has {width}. Put a number with a "
                "comma in quotes, or save the file with semicolons between the cells.",
            )
        return row + [""] * (width - len(row))


def find_table(text: str, form: FileFormat, origin: str) -> Table:
    top = list(itertools.islice(_lines(text), MAX_LINES_ABOVE_HEADER + 1))
    for (index, line), separator in itertools.product(enumerate(top), _SEPARATORS):
        header = _cells(line, separator)
        if columns := _columns(header, form, f"{origin}, line {index + 1}"):
            return Table(text, separator, header, index + 1, columns)
    first = next((line for line in top if line.strip()), "")
    raise UserError(
        f"{origin} has no header that names a time and a price"
        + (f"; it starts with {first.strip()[:80]!r}" if first else ", as it is empty")
        + ". It must be a CSV file, with a line such as `time,price,volume` above the rows. "
        "For other names, set time_column and price_column in env_kwargs."
    )


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _columns(header: list[str], form: FileFormat, origin: str) -> dict[str, int] | None:
    names = list(map(_plain_name, header))
    asked = {"time": form.time_column, "price": form.price_column, "volume": form.volume_column}
    columns = {}
    for kind, usual in _HEADERS.items():
        wanted = [_plain_name(name)] if (name := asked.get(kind)) else usual.split()
        if found := next((name for name in wanted if name in names), None):
            columns[kind] = names.index(found)
    if "price" not in columns or not columns.keys() & {"time", "date"}:
        return None
    for kind, name in asked.items():
        if name and kind not in columns:
            raise UserError(f"{origin} has no column {name!r}. Its columns: {', '.join(header)}.")
    if names.count(names[columns["price"]]) > 1:
        raise UserError(
            f"{origin} has several columns of prices named like {header[columns['price']]!r}. "
            "Keep one, or rename the others."
        )
    if columns.get("date") == columns.get("time"):
        del columns["date"]
    return columns


def _plain_name(cell: str) -> str:
    """Without case, spaces, marks, and units in brackets."""
    name = unicodedata.normalize("NFKC", cell).casefold()
    return re.sub(r"\(.*\)|\[.*\]|[^\w/]|_", "", name)


def _is_note(time: str, price: str) -> bool:
    """Such as a total, or the source of the data."""
    if time.strip()[:1].isdigit():
        return False
    return not re.search(r"\d", time) or not price.strip()


def _lines(text: str) -> Iterator[str]:
    """A piece at a time: the list of all lines would take several times the text's memory."""
    start = 0
    while start < len(text):
        found = _LINE_END.search(text, start + _BLOCK_CHARACTERS)
        end = found.end() if found else len(text)
        piece = text[start:end].replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        yield from piece.removesuffix("\n").split("\n")
        start = end
