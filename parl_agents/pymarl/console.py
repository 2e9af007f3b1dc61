"""PyMARL's console lines, and the copy of the console in cout.txt."""

import contextlib
import io
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO, cast

from parl_agents.runs.files import writing


def new_logger(level: str) -> logging.Logger:
    """It stands outside the tree of loggers, so that a program's own logging stays as it is."""
    logger, handler = logging.Logger("my_main", level), logging.StreamHandler()  # noqa: LOG001
    form = "[{levelname} {asctime}] {name} {message}"
    handler.setFormatter(logging.Formatter(form, "%H:%M:%S", style="{"))
    logger.addHandler(handler)
    return logger


def duration(seconds: float) -> str:
    parts, rest = [], int(seconds)
    for unit, size in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        count, rest = divmod(rest, size)
        parts += [f"{count} {unit}"] if count else []
    return ", ".join([*parts, f"{rest} seconds"])


class Transcript:
    """What Python prints. It waits in memory until `append_to`, so a refused run writes nothing."""

    def __init__(self) -> None:
        self._text = io.StringIO()
        self._is_open = False

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        out, errors = (cast(TextIO, _Tee(stream, self)) for stream in (sys.stdout, sys.stderr))
        self._is_open = True
        try:
            with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
                yield
        finally:
            self._is_open = False  # A library that loaded meanwhile may hold on to its stream.

    def add(self, text: str) -> None:
        if self._is_open:
            self._text.write(text)

    def append_to(self, path: Path) -> None:
        text, self._text = self._text.getvalue(), io.StringIO()
        with writing(path), path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)


class _Tee:
    def __init__(self, stream: TextIO, transcript: Transcript) -> None:
        self._stream = stream
        self._transcript = transcript

    def write(self, text: str) -> int:
        count = self._stream.write(text)
        self._transcript.add(text)
        return count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
