"""Finds the class that `file.py:Name` or `module:Name` names, and names the one that is passed."""

import contextlib
import importlib
import importlib.util
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from parl_agents.errors import UserError, suggestion

RUN_FILES: set[str] = set()  # The names under which files named as FILE.py are in sys.modules.
NAMED_FILES: dict[str, Path] = {}  # Each file as the user has named it, and where it was found.
SHIPPED_FILES: dict[str, Callable[[], Path]] = {}  # On a cluster's worker: each fetches its file.


def named_file(name: str) -> Path:
    """Where to read a file that the user has named. An actor on a cluster gets a copy of it."""
    fetch = SHIPPED_FILES.get(name)
    NAMED_FILES[name] = fetch() if fetch else Path(name).expanduser().resolve()
    return NAMED_FILES[name]


def import_user_module(source: str) -> ModuleType:
    if source.lower().endswith(".py"):
        return _run_file(named_file(source))
    if "" not in sys.path:
        sys.path.append("")  # The current folder, as with `python -m`.
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        raise UserError(
            f"Cannot import '{source}': {error}. Install it, or name a file as FILE.py:Name."
        ) from error


def resolve(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    if not source or not name.isidentifier():
        raise UserError(f"'{reference}' names no class. Write FILE.py:Name or module:Name.")
    module = import_user_module(source)
    if not hasattr(module, name):
        raise UserError(f"{source} defines no '{name}'.{suggestion(name, vars(module))}")
    return getattr(module, name)


def reference_to(part: Any) -> str:
    """How to name this class, function or object's class again; `<Name>` if it has no file."""
    if isinstance(part, str):
        return part
    named = part if hasattr(part, "__qualname__") else type(part)
    module = sys.modules.get(named.__module__)
    file = getattr(module, "__file__", None)
    if named is not part or module is None or not file or not named.__qualname__.isidentifier():
        return f"<{named.__name__.strip('<>')}>"
    if module.__package__:
        return f"{module.__name__}:{named.__name__}"
    with contextlib.suppress(ValueError):
        file = Path(file).relative_to(Path.cwd())
    return f"{file}:{named.__name__}"


def short_name(reference: str) -> str:
    """The class's name or the id, without the file or module that it comes from."""
    return reference.rpartition(":")[2].strip("<>")


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"There is no file {path}. Check the path and the current folder.")
    # The time is in the name so that a notebook sees the file's edits.
    name = f"{path.stem}_{zlib.crc32(os.fsencode(f'{path}{path.stat().st_mtime_ns}')):08x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # It may import the files beside it.
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
        RUN_FILES.add(name)
    return sys.modules[name]
