"""Lines for the user to read while a command works."""

import sys

from tqdm import tqdm


def say(text: str) -> None:
    """Write one line to standard error, above the progress bar if there is one."""
    tqdm.write(text, file=sys.stderr)
