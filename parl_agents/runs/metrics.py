"""metrics.csv and the TensorBoard events beside it."""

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

    def __init__(self, folder: Path) -> None:
        self.path = folder / "metrics.csv"
        self.rows: list[Row] = []
        self._columns = list(_FIRST_COLUMNS)
        self._written = 0
        self._events: Any = None

    def open(self, steps: int) -> None:
        self._written = 0
        self._write()
        prefix = self.path.parent.resolve() / "events"
        with writing(prefix):
            self._events = EventsWriter(str(prefix), f".{uuid.uuid4().hex[:8]}")
        # Tells TensorBoard to drop what an earlier process logged past this step.
        self._log_event(step=steps + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, row: Row) -> None:
        self.rows.append(row)
        if new_columns := [name for name in row if name not in self._columns]:
            self._columns += new_columns
            self._written = 0
        self._write()
        scalars = [Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "steps"]
        self._log_event(step=int(row["steps"]), summary=Summary(value=scalars))

    def close(self) -> None:
        if self._events:
            with contextlib.suppress(OSError):  # A full disk has been reported already.
                self._events.close()

    def state_dict(self) -> dict[str, Any]:
        table = [[row.get(name, math.nan) for name in self._columns] for row in self.rows]
        return {"columns": self._columns, "rows": np.array(table, float)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._columns = state["columns"]
        self.rows = [
            {
                name: value
                for name, value in zip(self._columns, row, strict=True)
                if not math.isnan(value)
            }
            for row in state["rows"].tolist()
        ]

    def _log_event(self, **fields: Any) -> None:
        with writing(self.path.parent):
            self._events.write_event(Event(wall_time=time.time(), **fields))
            self._events.flush()

    def _write(self) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        if not self._written:
            writer.writeheader()
        writer.writerows(
            {k: f"{v:.10g}" for k, v in row.items()} for row in self.rows[self._written :]
        )
        with writing(self.path):
            try:
                with self.path.open(
                    "a" if self._written else "w", encoding="utf-8", newline=""
                ) as file:
                    file.write(text.getvalue())
            except PermissionError:
                return  # On Windows, Excel locks a file that it shows. The next row catches up.
        self._written = len(self.rows)
