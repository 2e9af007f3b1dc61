"""metrics.csv and the logs for TensorBoard and VisualDL beside it."""

import array
import contextlib
import csv
import io
import math
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from parl_agents.runs.files import writing
from parl_agents.runs.visualdl_log import VisualDLLog, require_visualdl

__all__ = ["Metrics", "Row", "require_visualdl"]

Row = dict[str, float]
_FIRST_COLUMNS = (
    "steps",
    "updates",
    "episodes",
    "seconds",
    "train_return",
    "episode_length",
    "eval_return",
)


class Metrics:
    """The rows belong to the checkpoint, so a resumed run writes the file afresh from there."""

    def __init__(self, folder: Path, visualdl: bool = False) -> None:
        self.path = folder / "metrics.csv"
        # By column, with NaN for a gap, so that a long run's rows take little memory.
        self._columns = {name: array.array("d") for name in _FIRST_COLUMNS}
        self._written = 0
        self._events: Any = None
        self._wants_visualdl = visualdl
        self._visualdl: VisualDLLog | None = None

    def __len__(self) -> int:
        return len(self._columns["steps"])

    def rows(self, start: int = 0) -> list[Row]:
        lines = zip(*(column[start:] for column in self._columns.values()), strict=True)
        return [
            {k: v for k, v in zip(self._columns, line, strict=True) if not math.isnan(v)}
            for line in lines
        ]

    def open(self, steps: int) -> None:
        self._written = 0
        self._write()
        prefix = self.path.parent.resolve() / "events"
        with writing(prefix):
            self._events = EventsWriter(str(prefix), f".{uuid.uuid4().hex[:8]}")
        # Tells TensorBoard to drop what an earlier process logged past this step.
        self._log_event(step=steps + 1, session_log=SessionLog(status=SessionLog.START))
        if self._wants_visualdl:
            self._visualdl = VisualDLLog(self.path.parent, self.rows())

    def add(self, row: Row) -> None:
        for name in row:
            if name not in self._columns:
                self._columns[name] = array.array("d", [math.nan] * len(self))
                self._written = 0
        for name, column in self._columns.items():
            column.append(row.get(name, math.nan))
        self._write()
        scalars = [Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "steps"]
        self._log_event(step=int(row["steps"]), summary=Summary(value=scalars))
        if self._visualdl:
            self._visualdl.add([row])

    def close(self) -> None:
        for log in filter(None, (self._events, self._visualdl)):
            with contextlib.suppress(OSError):  # A full disk has been reported already.
                log.close()

    def state_dict(self) -> dict[str, Any]:
        return {"columns": list(self._columns), "rows": np.array(list(self._columns.values())).T}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        table = state["rows"].reshape(-1, len(state["columns"]))
        self._columns = {k: array.array("d", table[:, i]) for i, k in enumerate(state["columns"])}

    def _log_event(self, **fields: Any) -> None:
        with writing(self.path.parent):
            self._events.write_event(Event(wall_time=time.time(), **fields))
            self._events.flush()

    def _write(self) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(self._columns), lineterminator="\n")
        if not self._written:
            writer.writeheader()
        writer.writerows(
            {k: f"{v:.10g}" for k, v in row.items()} for row in self.rows(self._written)
        )
        with writing(self.path):
            try:
                with self.path.open(
                    "a" if self._written else "w", encoding="utf-8", newline=""
                ) as file:
                    file.write(text.getvalue())
            except PermissionError:
                return  # On Windows, Excel locks a file that it shows. The next row catches up.
        self._written = len(self)
