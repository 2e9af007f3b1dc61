"""What `train` returns."""

import base64
import contextlib
import dataclasses
import html
from pathlib import Path
from typing import Any

from parl_agents.runs.folder import RunFolder


def outcome_of(summary: dict[str, Any]) -> str:
    word = {True: "Solved", False: "Not solved", None: "Trained"}[summary["solved"]]
    return f"{word} after {summary['steps']:,} steps"


@dataclasses.dataclass(frozen=True)
class Run:
    """A notebook shows it as its summary and its curve."""

    agent: Any = dataclasses.field(repr=False)
    config: Any = dataclasses.field(repr=False)
    path: Path
    summary: dict[str, Any]

    def _repr_html_(self) -> str:
        config = self.config
        heading = html.escape(f"{config.algorithm} on {config.env}, seed {config.seed}")
        rows = "".join(
            f"<tr><th>{html.escape(name)}</th><td>{html.escape(_in_words(value))}</td></tr>"
            for name, value in (self.summary | {"folder": self.path}).items()
            if value is not None
        )
        curve = ""
        with contextlib.suppress(OSError):
            picture = base64.b64encode(RunFolder(self.path).curve_path.read_bytes()).decode()
            curve = f'<img src="data:image/png;base64,{picture}" alt="learning curve" width="560">'
        # The classes keep MathJax from reading a name with two $ as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{heading}</b></p>'
            '<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:center">'
            f"<table>{rows}</table>{curve}</div></div>"
        )


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{round(value, 3):,}" if isinstance(value, int | float) else str(value)
