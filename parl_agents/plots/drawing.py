"""The picture of a comparison: a panel for each environment, and a colour for each group."""

import math
import textwrap
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, PercentFormatter

from parl_agents.plots.comparison import Comparison
from parl_agents.plots.estimates import (
    FEWEST_SEEDS_FOR_INTERVAL,
    confidence,
    curve_of,
    estimate,
    percent,
)
from parl_agents.plots.groups import Group
from parl_agents.runs.lettering import letter

_METRIC_WORDS = {
    "eval_return": "evaluation return",
    "eval_win_rate": "evaluation win rate",
    "train_return": "training return",
    "train_win_rate": "training win rate",
}
_PANELS_IN_A_ROW = 3
_PANEL_INCHES = (6.4, 4.2)
_LEGEND_LINE_INCHES = 0.2
_LEGEND_CHARACTERS = 70
_FEW_POINTS = 3


class Drawing:
    def __init__(self, comparison: Comparison, x: str, title: str | None) -> None:
        self.respelled: dict[str, str] = {}  # Words that no installed font could show.
        self._comparison = comparison
        self._x = x
        self._labels = list(dict.fromkeys(group.label for group in comparison.groups))
        panels: dict[str, list[Group]] = {}
        for group in comparison.groups:
            panels.setdefault(group.first.env, []).append(group)
        columns = min(len(panels), _PANELS_IN_A_ROW)
        rows = math.ceil(len(panels) / columns)
        lines = max(sum(len(_legend_lines(g)) for g in groups) for groups in panels.values())
        width, height = _PANEL_INCHES[0], _PANEL_INCHES[1] + _LEGEND_LINE_INCHES * (lines + 2)
        self.figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
        for number, (env, groups) in enumerate(panels.items(), start=1):
            self._panel(self.figure.add_subplot(rows, columns, number), env, groups)
        if title:
            self._letter(self.figure.suptitle(""), title)

    def _panel(self, axes: Any, env: str, groups: list[Group]) -> None:
        metric, statistic = self._comparison.metric, self._comparison.statistic
        self._letter(axes.title, env)
        self._letter(axes.yaxis.label, f"{_METRIC_WORDS.get(metric, metric)} ({statistic})")
        axes.set_xlabel("environment steps" if self._x == "steps" else "seconds")
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if self._x == "steps" else "{x:,g}")
        axes.grid(alpha=0.3)
        entries = [(self._group(axes, group), "\n".join(_legend_lines(group))) for group in groups]
        if axes.collections:
            entries.append((Patch(color="grey", alpha=0.2), _band_words(groups)))
        if any(line.get_linestyle() == "--" for line in axes.lines):
            dashed = Line2D([], [], color="grey", linestyle="--")
            entries.append((dashed, "with the last value of seeds that had stopped at the target"))
        if metric.endswith("win_rate"):
            axes.set_ylim(-0.02, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        legend = axes.legend(
            [handle for handle, _ in entries],
            ["-"] * len(entries),  # Matplotlib would drop a label that starts with "_".
            loc="upper left",
            bbox_to_anchor=(0, -0.14),
            frameon=False,
            fontsize=9,
        )
        for text, (_, words) in zip(legend.get_texts(), entries, strict=True):
            self._letter(text, words)

    def _group(self, axes: Any, group: Group) -> Any:
        metric, colour = self._comparison.metric, self._colour(group.label)
        for result in group.results:
            curve = curve_of(result, metric, self._x)
            marker = "." * (len(curve.x) == 1)
            axes.plot(*curve, color=colour, linewidth=0.6, alpha=0.35, marker=marker)
        x, middle, interval, until = estimate(
            group.results, metric, self._x, self._comparison.statistic
        )
        if interval is not None and len(x) == 1:
            axes.vlines(x, *interval, color=colour, alpha=0.3, linewidth=6)
        elif interval is not None:
            axes.fill_between(x, *interval, color=colour, alpha=0.15, linewidth=0)
        measured = int((x <= until).sum())
        style = {"color": colour, "linewidth": 2, "marker": "o" * (len(x) <= _FEW_POINTS)}
        if measured < len(x):
            held = slice(max(0, measured - 1), None)
            axes.plot(x[held], middle[held], linestyle="--", **style)
        return axes.plot(x[:measured], middle[:measured], **style)[0]

    def _colour(self, label: str) -> Any:
        index, count = self._labels.index(label), len(self._labels)
        usual = colormaps["tab10"]
        return usual(index) if count <= usual.N else colormaps["turbo"](index / (count - 1))

    def _letter(self, artist: Any, words: str) -> None:
        if (shown := letter(artist, words)) != words:
            self.respelled[words.replace("\n", " ")] = shown.replace("\n", " ")


def _band_words(groups: list[Group]) -> str:
    sizes = sorted(
        {n for group in groups if (n := len(group.results)) >= FEWEST_SEEDS_FOR_INTERVAL}
    )
    levels = ", ".join(f"{percent(confidence(size))} from {size} seeds" for size in sizes)
    return textwrap.fill(f"confidence interval of the median: {levels}", _LEGEND_CHARACTERS)


def _legend_lines(group: Group) -> list[str]:
    count = len(group.results)
    return textwrap.wrap(f"{group.label}, {count} seed{'s' * (count > 1)}", _LEGEND_CHARACTERS)
