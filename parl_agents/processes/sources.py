"""The user's own files on their way to another host: loaded modules, and files that were named."""

import dataclasses
import importlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from parl_agents import user_code
from parl_agents.errors import UserError

MAX_BYTES = 10_000_000
_NEVER_SHIPPED = {"__main__", "parl", "parl_agents", "sitecustomize", "usercustomize"}
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


@dataclasses.dataclass
class _Files:
    root: Path  # On the learner's host.
    contents: dict[Path, bytes]  # By the path below the root.

    def are_in(self, root: Path) -> bool:
        try:
            return all((root / path).read_bytes() == data for path, data in self.contents.items())
        except OSError:
            return False

    def provide(self, spare: Path) -> Path:
        """Their root on this host. Originals are best, since data files may lie beside them."""
        if self.are_in(self.root):
            return self.root
        for path, data in self.contents.items():
            (spare / path).parent.mkdir(parents=True, exist_ok=True)
            (spare / path).write_bytes(data)
        return spare


@dataclasses.dataclass
class Sources:
    packages: dict[str, _Files]  # By their top-level names. A lone module counts as one.
    named: dict[str, _Files]  # One file each, by the name that the user gave.

    def settle(self, folder: Path) -> None:
        """On the other host: make the files importable, with any copies in `folder`."""
        copies = folder / "modules"
        lacking = [files for name, files in self.packages.items() if not _has(name, files)]
        sys.path[:0] = map(str, dict.fromkeys([copies, *(f.provide(copies) for f in lacking)]))
        importlib.invalidate_caches()
        for number, (name, files) in enumerate(self.named.items()):
            (path,) = files.contents
            user_code.SHIPPED_FILES[name] = files.provide(folder / f"file-{number}") / path


def gather() -> Sources:
    packages: dict[str, _Files] = {}
    for package, root, path in _own_modules():
        files = packages.setdefault(package, _Files(root, {}))
        files.contents[path] = (root / path).read_bytes()
    named = {
        name: _Files(path.parent, {Path(path.name): path.read_bytes()})
        for name, path in list(user_code.NAMED_FILES.items())
        if path.is_file()
    }
    sizes = {n: sum(map(len, f.contents.values())) for n, f in [*packages.items(), *named.items()]}
    if (total := sum(sizes.values())) > MAX_BYTES:
        raise UserError(
            f"Your own source files are {total / 1e6:.1f} MB, and at most {MAX_BYTES / 1e6:g} MB "
            f"are shipped. The largest part is '{max(sizes, key=sizes.__getitem__)}': install it "
            "with pip (without -e) here and on every worker host."
        )
    return Sources(packages, named)


def _own_modules() -> Iterator[tuple[str, Path, Path]]:
    """Each one's top-level name, the folder that it is imported from, and its path below that."""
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
            yield parts[0], file.parents[depth - 1], path


def _has(package: str, files: _Files) -> bool:
    """Whether this host has the same package installed."""
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.has_location:
        return False
    return files.are_in(Path(str(spec.origin)).parents[bool(spec.submodule_search_locations)])
