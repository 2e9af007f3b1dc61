"""The user's own files on their way to another host: loaded modules, and files that were named.

That host is told only their names. It gets a file when it imports or opens it, and so none that it
does not need.
"""

import dataclasses
import functools
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple

from parl_agents import user_code

_NEVER_SHIPPED = {"__main__", "parl", "parl_agents", "sitecustomize", "usercustomize"}
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_STAND_IN = b"raise ImportError('This file was not shipped. Import it in the actor first.')\n"


class File(NamedTuple):
    root: Path  # On the learner's host.
    path: Path  # Below the root.
    content: bytes

    def is_at(self, place: Path) -> bool:
        try:
            return place.read_bytes() == self.content
        except OSError:
            return False

    def provide(self, spare: Path) -> Path:
        """Its root on this host. The original is best, since data files may lie beside it."""
        if self.is_at(self.root / self.path):
            return self.root
        _write(spare / self.path, self.content)
        return spare


class Question(NamedTuple):
    name: str
    is_module: bool


@dataclasses.dataclass
class Catalogue:
    modules: dict[str, Path]  # Each one's path below the folder that it is imported from.
    named: list[str]


class Sources:
    """On the learner's host."""

    def __init__(self) -> None:
        self._modules = {
            name: File(root, path, (root / path).read_bytes())
            for name, root, path in _own_modules()
        }
        self._named = {
            name: File(path.parent, Path(path.name), path.read_bytes())
            for name, path in list(user_code.NAMED_FILES.items())
            if path.is_file()
        }
        paths = {name: file.path for name, file in self._modules.items()}
        self.catalogue = Catalogue(paths, list(self._named))

    def answer(self, question: Question) -> File:
        return (self._modules if question.is_module else self._named)[question.name]


class Fetcher:
    """On the other host: an import hook. `ask` reaches `Sources.answer`. Copies go to `folder`."""

    def __init__(self, catalogue: Catalogue, ask: Callable[[Question], File], folder: Path) -> None:
        self._catalogue, self._ask, self._folder = catalogue, functools.cache(ask), folder
        self._copies = folder / "modules"

    def install(self) -> None:
        # They give packages their folders, and a package that lists its modules finds them all.
        for path in self._catalogue.modules.values():
            _write(self._copies / path, _STAND_IN)
        sys.path.append(str(self._copies))
        sys.meta_path.insert(0, self)
        os.register_at_fork(
            after_in_child=self._catalogue.modules.clear
        )  # It has no line to ask on.
        for number, name in enumerate(self._catalogue.named):
            user_code.SHIPPED_FILES[name] = functools.cache(
                functools.partial(self._named_file, name, self._folder / f"file-{number}")
            )

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._catalogue.modules:
            return None
        file = self._ask(Question(name, is_module=True))
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        installed = next(filter(None, others), None)
        if installed and installed.origin and file.is_at(Path(installed.origin)):
            return installed
        root = file.provide(self._copies)
        if str(root) not in sys.path:  # For the files beside it, and the processes that it starts.
            sys.path.insert(sys.path.index(str(self._copies)), str(root))
        return importlib.util.spec_from_file_location(name, root / file.path)

    def _named_file(self, name: str, spare: Path) -> Path:
        file = self._ask(Question(name, is_module=False))
        return file.provide(spare) / file.path


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _own_modules() -> Iterator[tuple[str, Path, Path]]:
    """Each one's name, the folder that it is imported from, and its path below that."""
    library = sysconfig.get_path("stdlib")
    files = {
        name: Path(file).absolute()
        for name, module in sys.modules.copy().items()
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and name.partition(".")[0] not in _NEVER_SHIPPED
    }
    compiled = {name.partition(".")[0] for name, file in files.items() if file.suffix == ".so"}
    for name, file in files.items():
        if _INSTALL_FOLDERS.intersection(file.parts) or file.is_relative_to(library):
            continue
        parts = name.split(".")
        path = Path(*parts, file.name) if file.stem == "__init__" else Path(f"{'/'.join(parts)}.py")
        depth = len(path.parts)
        if file.parts[-depth:] == path.parts and parts[0] not in compiled and file.is_file():
            yield name, file.parents[depth - 1], path
