"""What a check found, as data and as text."""

import dataclasses
import html
import textwrap
from collections.abc import Sequence

from parl_agents.checks.causes import Cause

_WIDTH = 88


@dataclasses.dataclass(frozen=True)
class Result:
    """One probe's outcome. It has failed if it has causes, of which the likeliest is first."""

    name: str
    question: str
    evidence: str = ""
    causes: tuple[Cause, ...] = ()
    note: str = ""


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """The probes that were run, up to the first that failed."""

    subject: str
    results: tuple[Result, ...]

    @property
    def failure(self) -> Result | None:
        return next((result for result in self.results if result.causes), None)

    @property
    def passed(self) -> bool:
        return self.failure is None

    @property
    def causes(self) -> tuple[Cause, ...]:
        return self.failure.causes if self.failure else ()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        rows = [("FAILED" if r.causes else "ok", r.name, r.question) for r in self.results]
        parts = [f"Checked {self.subject}.", table(rows)]
        parts += [paragraph(f"Note on '{r.name}': {r.note}") for r in self.results if r.note]
        if failure := self.failure:
            parts += [failure.evidence, _listed(failure.causes)]
        else:
            parts.append(f"All {len(self.results)} probes passed.")
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def paragraph(text: str, bullet: str = "") -> str:
    indents = {"initial_indent": bullet, "subsequent_indent": " " * len(bullet)}
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _listed(causes: Sequence[Cause]) -> str:
    if len(causes) == 1:
        return "Likely cause:\n" + paragraph(causes[0].value, "  ")
    lines = (paragraph(cause.value, f"  {rank}. ") for rank, cause in enumerate(causes, 1))
    return "\n".join(["Likely causes, the likeliest first:", *lines])
