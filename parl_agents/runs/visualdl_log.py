"""A run's metrics for VisualDL, which AI Studio shows."""

import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from parl_agents.errors import UserError
from parl_agents.runs.files import writing

_SUFFIX = ".metrics"  # Tells the run's own records from a user's in the same folder.


def require_visualdl() -> Any:
    try:
        return importlib.import_module("visualdl")
    except ImportError as error:
        raise UserError(
            f"The setting visualdl needs VisualDL ({error}). Install it:\n"
            '  python -m pip install visualdl "protobuf==3.20.3"'
        ) from None


class VisualDLLog:
    """VisualDL reads only a folder's newest file, so a resumed run writes all its rows again."""

    def __init__(self, folder: Path, rows: Iterable[Mapping[str, float]]) -> None:
        self._folder = folder
        with writing(folder):
            for earlier in folder.glob(f"vdlrecords.*{_SUFFIX}"):
                earlier.unlink()
            self._writer = require_visualdl().LogWriter(
                str(folder.resolve()), filename_suffix=_SUFFIX
            )
        self.add(rows)

    def add(self, rows: Iterable[Mapping[str, float]]) -> None:
        with writing(self._folder):
            for row in rows:
                for name, value in row.items():
                    if name != "steps":  # VisualDL refuses a % in a name.
                        self._writer.add_scalar(name.replace("%", "_"), value, int(row["steps"]))
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()
