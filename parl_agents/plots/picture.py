"""`plot`: compares runs, and writes the picture to a new file."""

import dataclasses
import io
import itertools
from pathlib import Path
from typing import Any

from parl_agents.console import show
from parl_agents.errors import UserError
from parl_agents.plots.comparison import Row, compare
from parl_agents.runs.files import atomically, require_new_file

_FORMATS = (".png", ".svg", ".pdf")
_DPI = 130


@dataclasses.dataclass(frozen=True)
class Plot:
    """A notebook shows it as its picture."""

    path: Path
    rows: list[Row] = dataclasses.field(repr=False)
    notes: list[str] = dataclasses.field(repr=False)
    table: str = dataclasses.field(repr=False)  # With the notes, as it is printed.
    figure: Any = dataclasses.field(repr=False)  # Matplotlib's.

    def _repr_png_(self) -> bytes:
        self.figure.savefig(picture := io.BytesIO(), format="png", dpi=100)
        return picture.getvalue()


def plot(
    *runs: Any,
    metric: str | None = None,
    x: str = "steps",
    statistic: str = "median",
    by_folder: bool = False,
    min_steps: float = 0,
    title: str | None = None,
    out: str | Path | None = None,
    quiet: bool = False,
) -> Plot:
    """Draw runs, grouped by their settings, and print their table. See docs/plots.md.

    Each of `runs` is a run's folder, a folder of runs, PyMARL's `sacred` folder, a pattern, what
    `train` or `train_seeds` returned, or a list of those.
    """
    path = _new_file(out)
    comparison = compare(runs, metric, x, statistic, by_folder, min_steps)

    from parl_agents.plots.drawing import Drawing

    drawing = Drawing(comparison, x, title)
    if drawing.respelled:
        comparison.notes.append(
            "No installed font has all the characters, so the picture spells them in Latin "
            "letters. For Chinese, install a font such as Noto Sans CJK."
        )
        comparison.notes += [f"  {new}  is  {old}" for old, new in drawing.respelled.items()]
    with atomically(path) as draft:
        drawing.figure.savefig(draft, format=path.suffix[1:].lower(), dpi=_DPI)
    if not quiet:
        show(f"{comparison}\nWrote {path}")
    return Plot(path, comparison.rows, comparison.notes, str(comparison), drawing.figure)


def _new_file(out: str | Path | None) -> Path:
    if out is None:
        names = itertools.chain(["plot.png"], map("plot-{}.png".format, itertools.count(2)))
        return next(path for path in map(Path, names) if not path.exists())
    path = Path(out).expanduser()
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"{path} names no picture. End it in one of {', '.join(_FORMATS)}.")
    require_new_file(path)
    return path
