"""From what the user names to the runs that it holds."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from parl_agents.errors import UserError
from parl_agents.plots.results import Result, is_run, read_result


def find_results(named: Iterable[Any], notes: list[str]) -> dict[Result, Path]:
    """Each run once, with the named folder that it was found in."""
    found: dict[Result, Path] = {}
    seen: set[Path] = set()
    paths, troubles = list(_paths(named)), []
    for folder in paths:
        runs = list(_runs_in(folder))
        if not runs and folder.is_dir():
            troubles.append(
                f"{folder} holds no run: no folder with config.yaml and metrics.csv, or with "
                "Sacred's config.json and run.json."
            )
        for run in runs:
            if run.resolve() not in seen:
                seen.add(run.resolve())
                try:
                    found[read_result(run)] = folder
                except UserError as error:
                    troubles.append(str(error))
    if not found:
        raise UserError("\n".join(troubles) or "Name a run's folder, or a folder of runs.")
    notes += [f"Left out: {trouble}" for trouble in troubles]
    return found


def _paths(named: Iterable[Any]) -> Iterator[Path]:
    for one in named:
        if isinstance(place := getattr(one, "path", one), str | os.PathLike):
            path = Path(place).expanduser()
            # Windows leaves a pattern to the program.
            matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))
            if not (paths := sorted(matches, key=_in_natural_order)):
                raise UserError(f"There is no folder {path}. Check it and the current folder.")
            yield from (p.parent if p.is_file() and is_run(p.parent) else p for p in paths)
        elif isinstance(one, Iterable):
            yield from _paths(one)
        else:
            raise UserError(f"Expected a run or the path of a folder, not {one!r}.")


def _runs_in(folder: Path) -> Iterator[Path]:
    visited: set[Path] = set()  # A link may lead in a circle.
    for place, below, _ in os.walk(folder, followlinks=True):
        path = Path(place)
        below[:] = sorted((name for name in below if name[0] != "."), key=_in_natural_order)
        if path.resolve() in visited:
            below.clear()
        elif is_run(path):
            below.clear()
            yield path
        visited.add(path.resolve())


def _in_natural_order(name: str | Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))
