"""Finds the table in the text of a CSV file that a user has saved, and splits it into cells."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

_MAX_LINES_ABOVE_HEADER = 50
_BLOCK_CHARACTERS = 1 << 17  # Its cells stay in the processor's cache.
_SEPARATORS = ",;\t|\N{FULLWIDTH COMMA} "
_LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r|\Z)")
_SPREADSHEET_ERROR = re.compile(r"###+|#[A-Z/0]+[!?]?")

IsNote = Callable[[int, list[str]], bool]  # Of a line's number and its cells.


class CellError(Exception):
    """What is wrong with a line. The reader adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Block(NamedTuple):
    lines: Sequence[int]  # Each row's number in the file.
    columns: Sequence[Sequence[str]]  # One for each name in the header.


@dataclasses.dataclass
class Table:
    text: str
    separator: str
    header: list[str]
    header_line: int
    start: int  # Of the text below the header.

    def blocks(self, key: int, is_note: IsNote = lambda _line, _row: False) -> Iterator[Block]:
        """A row whose cell in the column `key` starts with a digit is data. Of the others, empty
        ones, comments, repeated headers and notes are left out.
        """
        line = self.header_line + 1
        for piece in _pieces(self.text, self.start):
            lines = range(line, line + piece.count("\n") + 1)
            block = self._plain(piece, lines, key) or self._sifted(piece, lines, key, is_note)
            line = lines.stop
            if block.lines:
                yield block

    def _plain(self, piece: str, lines: range, key: int) -> Block | None:
        """A list for each row would take most of the time, and bare rows of data need none."""
        separator, width = self.separator, len(self.header)
        if '"' in piece or f"{separator} " in piece:
            return None
        cells = piece.replace("\n", f"{separator}\n{separator}").split(separator)
        cells.append("\n")
        *columns, ends = (cells[index :: width + 1] for index in range(width + 1))
        if len(cells) != len(lines) * (width + 1) or ends.count("\n") != len(lines):
            return None
        keys = sorted(columns[key])  # They mostly come in order, so this is quicker than min().
        return Block(lines, columns) if keys[0][:1].isdigit() and keys[-1] < ":" else None

    def _sifted(self, piece: str, lines: range, key: int, is_note: IsNote) -> Block:
        width, kept = len(self.header), {}
        for line, row in _rows(piece, self.separator, lines):
            if len(row) != width or not row[key][:1].isdigit():
                if self._says_nothing(row):
                    continue
                if "".join(row[width:]).strip():
                    raise CellError(
                        line,
                        f"the row has {len(row)} cells, but the header has {width}. Put a number "
                        "with a comma in quotes, or save the file with semicolons as separators.",
                    )
                row[:] = row[:width] + [""] * (width - len(row))
                if is_note(line, row):
                    continue
            kept[line] = row
        return Block(list(kept), list(zip(*kept.values(), strict=True)))

    def _says_nothing(self, row: list[str]) -> bool:
        text = "".join(row).strip()
        is_comment = text.startswith("#") and not _SPREADSHEET_ERROR.fullmatch(row[0])
        return not text or is_comment or row == self.header


def possible_tables(text: str) -> Iterator[Table]:
    """Each of the first lines as the header, with each separator. The caller knows its names."""
    top = enumerate(itertools.islice(_LINE.finditer(text), _MAX_LINES_ABOVE_HEADER + 1), 1)
    for (number, line), separator in itertools.product(top, _SEPARATORS):
        try:
            ((_, header),) = _rows(line[1], separator, range(number, number + 1))
        except CellError:
            continue
        yield Table(text, separator, header, number, line.end())


def _rows(piece: str, separator: str, lines: range) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its first line."""
    # A quote that is left open takes in the empty line that is added here.
    reader = csv.reader([*piece.split("\n"), ""], delimiter=separator, skipinitialspace=True)
    line = lines.start
    try:
        for row in reader:
            if reader.line_num > len(lines):
                break
            yield line, row
            line = lines.start + reader.line_num
    except csv.Error:
        pass
    if line in lines:
        raise CellError(line, "the row does not end. Look for a quote that is not closed.")


def _pieces(text: str, start: int) -> Iterator[str]:
    """Whole rows, with one kind of line end. All cells at once would fill the memory."""
    while start < len(text):
        end = _end_of_line(text, start + _BLOCK_CHARACTERS)
        is_in_quotes = text.count('"', start, end) % 2
        while is_in_quotes and (quote := text.find('"', end)) >= 0:
            end = _end_of_line(text, quote)
            is_in_quotes = not text.count('"', quote, end) % 2
        piece = text[start:end]
        if "\r" in piece:
            piece = piece.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
        yield piece.removesuffix("\n")
        start = end


def _end_of_line(text: str, place: int) -> int:
    line = _LINE.match(text, place)
    assert line
    return line.end()
