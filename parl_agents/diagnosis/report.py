"""`diagnose`, and its findings as text."""

import dataclasses
import textwrap
from pathlib import Path
from typing import Any

from parl_agents.diagnosis.findings import Finding, findings_of
from parl_agents.diagnosis.records import Records
from parl_agents.parts import shell_line

_IN_SHORT_FORM = 2


@dataclasses.dataclass(frozen=True, repr=False)
class Diagnosis:
    path: Path
    findings: list[Finding]
    outlook: str  # What is left to say if there is no finding.

    def __repr__(self) -> str:
        blocks = [
            f"{number}. {finding.name.replace('_', ' ').capitalize()}\n"
            + "\n".join(map(_indented, finding[1:]))
            for number, finding in enumerate(self.findings, 1)
        ]
        return "\n\n".join(blocks) or self.outlook

    def in_short(self) -> str:
        lines = [f"{one.evidence} {one.advice}" for one in self.findings[:_IN_SHORT_FORM]]
        if more := len(self.findings) - len(lines):
            command = shell_line(["parl-agents", "diagnose", str(self.path)])
            lines.append(f"And {more} more: {command}")
        return "\n- ".join(["What may have gone wrong:", *lines]) if lines else self.outlook


def diagnose(run: Any) -> Diagnosis:
    """`run` is a run's folder, or what `train` returned."""
    path = Path(getattr(run, "path", run))
    records = Records.read(path)
    return Diagnosis(path, findings_of(records), _outlook(records))


def _outlook(run: Records) -> str:
    if run.is_solved:
        return "No fault found, and the run is solved."
    unseen = "" if run.census else " Its checkpoint tells nothing of its rewards and observations."
    if run.has_improved:
        return f"No fault found, and the returns have risen. More steps may help.{unseen}"
    return (
        f"No known fault found, but the returns have not risen.{unseen} Train longer, try other "
        "seeds, or test your own code with: parl-agents check"
    )


def _indented(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="   ", subsequent_indent="   ")
