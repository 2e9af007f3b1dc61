"""Runs a user's code apart from our command line and output, and shows its errors as its own."""

import contextlib
import functools
import importlib
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Any, TextIO

import parl_agents

ITS_ERRORS = (Exception, SystemExit)
_OUR_FILES = (
    *(os.path.join(package.__path__[0], "") for package in (parl_agents, importlib)),
    *(functools.__file__, "<frozen importlib"),  # With importlib, the way into a user's file.
)


class _Muted:
    """A logger that is made meanwhile keeps this stream, which therefore speaks again later."""

    def __init__(self, stream: TextIO, is_muted: bool) -> None:
        self._stream, self.is_muted = stream, is_muted

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return len(text) if self.is_muted else self._stream.write(text)


@contextlib.contextmanager
def hosting(verbose: bool) -> Iterator[None]:
    """A script may parse its arguments, and print a line for each of thousands of episodes."""
    arguments, sys.argv = sys.argv, sys.argv[:1]
    out: Any = _Muted(sys.stdout, not verbose)
    errors: Any = _Muted(sys.stderr, not verbose)
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
            yield
    finally:
        sys.argv = arguments
        out.is_muted = errors.is_muted = False


def their_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(_OUR_FILES)]


def their_traceback(error: BaseException) -> str:
    frames = traceback.format_list(their_frames(error))
    heading = ["Traceback (most recent call last):\n"] if frames else []
    return "".join([*heading, *frames, *traceback.format_exception_only(error)]).rstrip()
