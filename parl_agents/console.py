"""Lines for the user to read while a command works."""

import sys

from tqdm import tqdm


def say(text: str) -> None:
    """Write one line to standard error, above the progress bar if there is one."""
    tqdm.write(_encodable(text, sys.stderr), file=sys.stderr)


def show(text: str) -> None:
    """Write a result to standard output."""
    print(_encodable(text, sys.stdout), flush=True)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and hasattr(ipython.get_ipython(), "kernel"))


def _encodable(text: str, stream: object) -> str:
    """A name or a path may hold characters that the console lacks, as a GBK one does."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
