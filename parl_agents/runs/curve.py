"""curve.png. Matplotlib takes as long to load as a short run trains, so it loads in a process of
its own while the run goes on. That process runs `_serve`, and waits for the rows on its input.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

# The current folder leaves the path, so that none of the user's files stands in for a library.
_ENTRY = (
    "import sys; sys.path[0] = sys.argv[1]; import parl_agents; del sys.path[0]; "
    f"from {__name__} import _serve; _serve()"
)


class Curve:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _ENTRY, str(Path(__file__).parents[2])],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is the run's to handle.
        )

    def draw(
        self, path: Path, rows: list[dict[str, float]], title: str, target: float | None
    ) -> str:
        """Returns what went wrong, if anything did."""
        job = {"path": str(path), "rows": rows, "title": title, "target": target}
        _, errors = self._process.communicate(json.dumps(job).encode())
        lines = errors.decode(errors="replace").strip().splitlines() or ["the process was ended"]
        return lines[-1] if self._process.returncode else ""

    def close(self) -> None:
        with self._process:
            self._process.kill()


def _serve() -> None:
    from matplotlib.figure import Figure

    from parl_agents.runs.lettering import letter

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="environment steps", ylabel="episode return")
    axes.grid(alpha=0.3)
    figure.draw_without_rendering()  # Loads the fonts.
    if request := sys.stdin.buffer.read():
        _plot(axes, job := json.loads(request))
        letter(axes.title, job["title"])
        figure.savefig(job["path"], dpi=110)


def _plot(axes: Any, job: dict[str, Any]) -> None:
    for column, label in (("train_return", "training"), ("eval_return", "greedy evaluation")):
        if points := [(row["steps"], row[column]) for row in job["rows"] if column in row]:
            axes.plot(*zip(*points, strict=True), marker="." * (len(points) < 60), label=label)
    if job["target"] is not None:
        axes.axhline(job["target"], color="grey", linestyle="--", linewidth=1, label="solved")
    if axes.lines:
        axes.legend()
