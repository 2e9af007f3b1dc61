"""Writing a file so that it is whole or absent, whenever the process dies."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from parl_agents.errors import UserError, WriteError

_ATTEMPTS = 50


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"Cannot write {path}: {error.strerror or error}. Make room, or check that you may "
            "write there."
        ) from error


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a draft's path, and puts the draft in the file's place if the block succeeds."""
    draft = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            _replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def _replace(draft: Path, path: Path) -> None:
    """Windows refuses for as long as another process reads the file."""
    for _ in range(_ATTEMPTS - 1 if path.is_file() else 0):
        with contextlib.suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(0.1)
    draft.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def require_new_file(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} already exists. Choose another name, or remove it first.")
