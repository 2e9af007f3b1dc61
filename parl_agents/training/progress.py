"""A progress bar on a terminal or in a notebook, and plain lines elsewhere."""

import sys
import time

from tqdm import tqdm

from parl_agents.console import say

_SHOWN = {
    "train_return": "return",
    "eval_return": "greedy",
    "eval_win_rate": "won",
    "loss": "loss",
    "epsilon": "epsilon",
    "entropy": "entropy",
}
_SECONDS_BETWEEN_LINES = 5.0


class Progress:
    def __init__(self, steps: int, total: int, quiet: bool) -> None:
        live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            total=total, initial=steps, unit="step", disable=quiet or not live, dynamic_ncols=True
        )
        self._total = total
        self._plain = not (quiet or live)
        self._latest: dict[str, float] = {}
        self._next_line = 0.0

    def advance(self, steps: int) -> None:
        self._bar.update(steps)

    def show(self, row: dict[str, float]) -> None:
        self._latest |= row
        latest = self._latest
        text = "  ".join(
            f"{label} {latest[name]:.4g}" for name, label in _SHOWN.items() if name in latest
        )
        self._bar.set_postfix_str(text, refresh=False)
        if self._plain and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            say(f"step {int(row['steps']):,} of {self._total:,}  {text}")

    def close(self) -> None:
        self._bar.close()
