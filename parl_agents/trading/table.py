"""Which columns of a price file hold what, and which of its rows are only notes."""

import re
import reprlib
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from parl_agents.csv_table import CellError, Table, possible_tables
from parl_agents.errors import UserError
from parl_agents.trading.options import FileFormat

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


Cells = dict[str, Sequence[str]]  # By the kinds in _HEADERS.


class PriceTable(NamedTuple):
    table: Table
    columns: dict[str, int]

    def blocks(self) -> Iterator[tuple[Sequence[int], Cells]]:
        """The rows' line numbers and cells. Notes may stand only above and below them."""
        price, when = self.columns["price"], self.columns.get("date", self.columns.get("time", 0))
        notes: dict[int, list[str]] = {}
        first_line = 0

        def is_note(line: int, row: list[str]) -> bool:
            if _is_note(row[when], row[price]):
                notes[line] = row
            return line in notes

        for lines, columns in self.table.blocks(when, is_note):
            first_line = first_line or lines[0]
            for line, row in notes.items():
                if line < lines[-1] and (line > first_line or re.search(r"\d", row[price])):
                    note = reprlib.repr(" ".join(row).strip())
                    raise CellError(line, f"{note} has no time. Correct or remove the row.")
            yield lines, {kind: columns[index] for kind, index in self.columns.items()}


def find_table(text: str, form: FileFormat, origin: str) -> PriceTable:
    for table in possible_tables(text):
        if columns := _columns(table.header, form, f"{origin}, line {table.header_line}"):
            return PriceTable(table, columns)
    first = re.search(r"\S[^\r\n]{0,79}", text)
    raise UserError(
        f"{origin} has no header that names a time and a price"
        + (f"; it starts with {first[0]!r}" if first else ", as it is empty")
        + ". It must be a CSV file, with a line such as `time,price,volume` above the rows. "
        "For other names, set time_column and price_column in env_kwargs."
    )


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
