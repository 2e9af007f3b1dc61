"""Groups of runs with their final figures, and all that a reader should know about them."""

import dataclasses
import math
import os
import statistics
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from prettytable import PrettyTable, TableStyle

from parl_agents.errors import UserError, suggestion
from parl_agents.plots.estimates import (
    CONFIDENCE,
    FEWEST_SEEDS_FOR_INTERVAL,
    STATISTICS,
    confidence,
    estimate,
    percent,
)
from parl_agents.plots.finding import find_results
from parl_agents.plots.groups import Group, drop_repeats, group_results
from parl_agents.plots.results import OUR_NAMES, Result

AXES = ("steps", "time")
_SHORT_NAMES = {"return": "eval_return", "win_rate": "eval_win_rate"}
_USUAL_METRICS = ("eval_win_rate", "eval_return", "train_return")
_ALMOST_ALL = 0.9


@dataclasses.dataclass(frozen=True)
class Row:
    """A group at the last step that its curve reaches."""

    env: str
    label: str
    runs: tuple[Path, ...]
    steps: int | None  # None, like `value`, if the runs have no step in common.
    value: float | None
    interval: tuple[float, float] | None  # Of the median.
    confidence: float | None  # That of the interval.
    solved: int | None  # How many runs are, if they have a target.
    steps_to_solve: float | None  # The median, if more than half stopped as solved.


@dataclasses.dataclass(repr=False)
class Comparison:
    metric: str
    statistic: str
    groups: list[Group]
    rows: list[Row]
    notes: list[str]

    def __str__(self) -> str:
        columns = {
            "Environment": [row.env for row in self.rows],
            "Group": [row.label for row in self.rows],
            "Seeds": [str(len(row.runs)) for row in self.rows],
            "At step": [_whole(row.steps) for row in self.rows],
            f"{self.metric} ({self.statistic})": [_figure(row.value) for row in self.rows],
            "Median's interval": [_interval(row) for row in self.rows],
            "Solved": [_share(row.solved, len(row.runs)) for row in self.rows],
            "Steps to solve": [_whole(row.steps_to_solve) for row in self.rows],
            "Folder": [_common_folder(row.runs) for row in self.rows],
        }
        table = PrettyTable()
        table.set_style(TableStyle.PLAIN_COLUMNS)
        table.right_padding_width = 2
        for name, cells in columns.items():
            if any(cells):
                table.add_column(name, [cell or "-" for cell in cells], align="l")
        lines = [line.rstrip() for line in table.get_string().splitlines()]
        return "\n".join([*lines, *[""] * bool(self.notes), *self.notes])


def compare(
    runs: Iterable[Any],
    metric: str | None = None,
    x: str = "steps",
    statistic: str = "median",
    by_folder: bool = False,
    min_steps: float = 0,
) -> Comparison:
    for name, value, choices in (("x", x, AXES), ("statistic", statistic, tuple(STATISTICS))):
        if value not in choices:
            raise UserError(f"{name} is {' or '.join(choices)}, not {value!r}.")
    notes: list[str] = []
    found = find_results(runs, notes)
    metric = _choose_metric(metric, found)
    lacks = {result: _lack(result, metric, x, min_steps) for result in found}
    if all(lacks.values()):
        raise UserError("\n".join(["No run is left to draw:", *lacks.values()]))
    notes += [f"Left out: {lack}" for lack in lacks.values() if lack]
    groups = group_results({k: v for k, v in found.items() if not lacks[k]}, by_folder, notes)
    for group in groups:
        drop_repeats(group, metric, notes)
    rows = [_row(group, metric, statistic) for group in groups]
    notes += _caveats(groups, metric, x)
    return Comparison(metric, statistic, groups, rows, notes)


def _choose_metric(asked: str | None, results: Collection[Result]) -> str:
    known = [name for result in results for name in result.series]
    if not known:
        raise UserError("The runs have logged nothing yet. Try again when they have trained on.")
    name = asked.lower().replace("-", "_") if asked else max(_USUAL_METRICS, key=known.count)
    name = asked if asked in known else (_SHORT_NAMES | OUR_NAMES).get(name, name)
    if name not in known:
        raise UserError(
            f"No run has logged {name}.{suggestion(str(name), known)} Set --metric to one of: "
            f"{', '.join(sorted(set(known)))}."
        )
    return str(name)


def _lack(result: Result, metric: str, x: str, min_steps: float) -> str:
    if metric not in result.series:
        return f"{result.path} has no {metric}."
    if x == "time" and not len(result.clock.x):
        return f"{result.path} has no times."
    if result.steps < min_steps and not result.stopped_at_goal:
        return f"{result.path} has only {result.steps:,.0f} steps."
    return ""


def _row(group: Group, metric: str, statistic: str) -> Row:
    results = group.results
    x, middle, interval, _ = estimate(results, metric, "steps", statistic)
    verdicts = [result.solved for result in results if result.solved is not None]
    to_solve = statistics.median(
        result.steps if result.stopped_at_goal and result.solved else math.inf for result in results
    )
    return Row(
        env=group.first.env,
        label=group.label,
        runs=tuple(result.path for result in results),
        steps=round(x[-1]) if len(x) else None,
        value=float(middle[-1]) if len(x) else None,
        interval=None if interval is None else (float(interval[0, -1]), float(interval[1, -1])),
        confidence=None if interval is None else confidence(len(results)),
        solved=sum(verdicts) if verdicts else None,
        steps_to_solve=to_solve if math.isfinite(to_solve) else None,
    )


def _caveats(groups: list[Group], metric: str, x: str) -> Iterable[str]:
    holds = False
    for group in groups:
        ends = {result: result.series[metric].end for result in group.results}
        longest = max(ends.values())
        holds |= any(result.stopped_at_goal and end < longest for result, end in ends.items())
        cut = min((r for r in ends if not r.stopped_at_goal), key=ends.__getitem__, default=None)
        if cut and ends[cut] < _ALMOST_ALL * longest:
            yield (
                f"{group.label}: {cut.path} ends at step {ends[cut]:,.0f} of {longest:,.0f}, and "
                "so does the group. Train it on, or leave it out with --min-steps."
            )
    if holds:
        yield "A seed that stopped at its target counts with its last value from there on."
    sizes = {len(group.results) for group in groups}
    if min(sizes) < FEWEST_SEEDS_FOR_INTERVAL:
        yield "One or two seeds give no interval, and a difference may be luck. Try --seeds 0-5."
    elif confidence(min(sizes)) < CONFIDENCE:
        yield f"Up to five seeds give their range as the interval. Six reach {CONFIDENCE:.0%}."
    if x == "time" and any(group.first.by_pymarl for group in groups):
        yield "PyMARL records only a run's whole time, so that is spread evenly over its steps."


def _whole(number: float | None) -> str:
    return "" if number is None else f"{number:,.0f}"


def _figure(number: float | None) -> str:
    return _whole(number) if number is None or abs(number) >= 1000 else f"{number:.4g}"


def _interval(row: Row) -> str:
    if not (row.interval and row.confidence):
        return ""
    return f"{' to '.join(map(_figure, row.interval))} ({percent(row.confidence)})"


def _share(count: int | None, total: int) -> str:
    return "" if count is None else f"{count} of {total}"


def _common_folder(runs: tuple[Path, ...]) -> str:
    try:
        return os.path.commonpath(runs) or "."
    except ValueError:  # On two drives, or one relative and one not.
        return ""
