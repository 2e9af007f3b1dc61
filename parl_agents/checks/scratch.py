"""A stand-in for the current folder, so that a probe's model is not saved over the user's."""

import collections
import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_MOST_ENTRIES, _LARGEST_FILE_BYTES = 500, 200_000


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    """It has the nearest folders and small files, so that settings can be read and models saved."""
    home = Path.cwd()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        _mirror(home, Path(scratch))
        sys.path.append(str(home))  # For what the code imports late.
        os.chdir(scratch)
        try:
            yield
        finally:
            os.chdir(home)
            sys.path.remove(str(home))


def _mirror(home: Path, scratch: Path) -> None:
    folders, room = collections.deque([home]), _MOST_ENTRIES
    while folders and room > 0:
        with contextlib.suppress(OSError):
            entries = sorted(folders.popleft().glob("[!.]*"))[:room]
            room -= len(entries)
            for entry in entries:
                twin = scratch / entry.relative_to(home)
                if entry.is_dir() and entry != scratch:
                    twin.mkdir()
                    folders.append(entry)
                elif entry.is_file() and entry.stat().st_size <= _LARGEST_FILE_BYTES:
                    shutil.copyfile(entry, twin)
