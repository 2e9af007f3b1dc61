"""A progress bar on a terminal or in a notebook, and plain lines elsewhere."""

import html
import importlib
import io
import sys
import time
from typing import Any

from tqdm import tqdm

from parl_agents.console import in_notebook, say

_SHOWN = {
    "train_return": "return",
    "eval_return": "greedy",
    "eval_win_rate": "won",
    "loss": "loss",
    "epsilon": "epsilon",
    "entropy": "entropy",
}
_SECONDS_BETWEEN_LINES = 5.0


class _NotebookBar(tqdm):
    """An output that updates itself. tqdm's own needs ipywidgets, in the kernel and the browser."""

    _output: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        text = str(self)
        bar = f'<progress value="{self.n}" max="{self.total}" style="width:20em"></progress>'
        shown = {"text/plain": text, "text/html": f"{bar} {html.escape(text)}"}
        if self._output:
            self._output.update(shown, raw=True)
        else:
            self._output = importlib.import_module("IPython.display").display(
                shown, raw=True, display_id=True
            )


class Progress:
    def __init__(self, steps: int, total: int, quiet: bool) -> None:
        live = sys.stderr.isatty() or in_notebook()
        options: dict[str, Any] = {"total": total, "initial": steps, "unit": "step"}
        self._bar: tqdm = (
            _NotebookBar(**options, disable=quiet, file=io.StringIO(), ncols=0, mininterval=0.5)
            if in_notebook()
            else tqdm(**options, disable=quiet or not live, dynamic_ncols=True)
        )
        self._total = total
        self._plain = not (quiet or live)
        self._latest: dict[str, float] = {}
        self._next_line = 0.0

    def advance(self, steps: int) -> None:
        self._bar.update(steps)

    def change_total(self, steps: int) -> None:
        self._total += steps
        self._bar.total = self._total

    def show(self, row: dict[str, float]) -> None:
        self._latest |= row
        latest = self._latest
        text = "  ".join(
            f"{label} {latest[name]:.4g}" for name, label in _SHOWN.items() if name in latest
        )
        self._bar.set_postfix_str(text, refresh=False)
        if self._plain and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(f"step {int(row['steps']):,} of {self._total:,}  {text}".rstrip())

    def close(self) -> None:
        self._bar.close()
