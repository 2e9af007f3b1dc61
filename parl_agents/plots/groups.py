"""Which runs are seeds of one experiment, and what to call it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from parl_agents.plots.results import Result

_MOST_IN_A_LABEL = 3


@dataclasses.dataclass
class Group:
    results: list[Result]
    folder: Path | None  # If runs are kept apart by the folder that the user named.
    label: str = ""

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def kind(self) -> tuple[Any, ...]:
        """Only settings of one kind can be told apart name by name."""
        return self.first.env, self.first.algorithm, self.first.by_pymarl, self.folder


def group_results(found: dict[Result, Path], by_folder: bool, notes: list[str]) -> list[Group]:
    groups: list[Group] = []
    for result, folder in found.items():
        new = Group([result], folder if by_folder else None)
        for group in groups:
            if (group.kind, group.first.settings) == (new.kind, result.settings):
                group.results.append(result)
                break
        else:
            groups.append(new)
    for group in groups:
        group.label = _label(group, groups, notes)
    envs = [group.first.env for group in groups]
    return sorted(groups, key=lambda group: envs.index(group.first.env))


def drop_repeats(group: Group, metric: str, notes: list[str]) -> None:
    """A seed that was run twice is one piece of evidence. Its longer run stays."""
    kept: list[Result] = []
    for result in sorted(group.results, key=lambda result: -result.steps):
        twins = [other for other in kept if other.seed == result.seed]
        if same := next((twin for twin in twins if _repeats(result, twin, metric)), None):
            notes.append(f"Left out: {result.path} repeats {same.path}, seed {result.seed}.")
            continue
        if twins:
            notes.append(
                f"{result.path} and {twins[0].path} have the same settings and seed, but other "
                "results. Both count. If their code differs, keep them apart with --by-folder."
            )
        kept.append(result)
    group.results = sorted(kept, key=lambda result: str(result.seed))


def _repeats(short: Result, long: Result, metric: str) -> bool:
    # Training returns tell two runs apart best. A run's last point depends on where it ended.
    name = "train_return" if all("train_return" in r.series for r in (short, long)) else metric
    x, y = short.series[name]
    count = max(1, len(x) - 1)
    return np.array_equal([x[:count], y[:count]], np.array(long.series[name])[:, :count])


def _label(group: Group, groups: list[Group], notes: list[str]) -> str:
    siblings = [other.first.settings for other in groups if other.kind == group.kind]
    differences = {
        name: f"{name}={_in_words(group.first.settings.get(name))}"
        for sibling in siblings
        for name in sibling
        if _variety(siblings, [name]) > 1
    }
    shown = list(differences)
    if len(shown) > _MOST_IN_A_LABEL:  # Then just enough to tell the groups apart.
        shown = []
        while _variety(siblings, shown) < _variety(siblings, list(differences)):
            shown.append(max(differences, key=lambda name: _variety(siblings, [*shown, name])))
    label = " ".join([_head(group, groups), *(differences[name] for name in shown)])
    if others := [words for name, words in differences.items() if name not in shown]:
        label += " ..."
        notes.append(f"{label} {' '.join(others)}")
    return label


def _variety(siblings: list[dict[str, Any]], names: list[str]) -> int:
    """How many kinds these settings divide the groups into."""
    values = [[sibling.get(name) for name in names] for sibling in siblings]
    return len({values.index(one) for one in values})


def _head(group: Group, groups: list[Group]) -> str:
    head = group.first.algorithm + " (PyMARL)" * group.first.by_pymarl
    if not group.folder:
        return head
    namesakes = {g.folder for g in groups if g.folder and g.folder.name == group.folder.name}
    return f"{group.folder if len(namesakes) > 1 else group.folder.resolve().name}: {head}"


def _in_words(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_in_words, value))}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
