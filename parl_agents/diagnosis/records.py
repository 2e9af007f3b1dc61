"""A run's records, in the terms that the findings need."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from parl_agents.errors import UserError
from parl_agents.loading import stored_config
from parl_agents.runs.folder import RunFolder
from parl_agents.runs.metrics_file import read_metrics
from parl_agents.settings.algorithms import base_of
from parl_agents.settings.values import settings_of

_STANDARD_ERRORS = 3


@dataclasses.dataclass
class Records:
    config: Any
    spaces: dict[str, Any]
    metrics: dict[str, np.ndarray]
    census: dict[str, float]  # Empty if it does not cover most of the run.
    summary: dict[str, Any]  # Empty while the run goes on.

    @classmethod
    def read(cls, run: str | Path) -> "Records":
        folder = RunFolder(run)
        state = folder.read_latest(["config", "spaces", "census"])
        if state is None or not (folder.path / "metrics.csv").is_file():
            raise UserError(
                f"{folder.path} is not a run's folder: that has checkpoints and metrics.csv."
            )
        metrics = read_metrics(folder.path / "metrics.csv")
        steps = metrics["steps"].max(initial=0)
        census, summary = state.get("census", {}), _summary(folder.summary_path)
        return cls(
            stored_config(state),
            state["spaces"],
            metrics,
            census if census.get("steps", 0) >= max(1, steps / 2) else {},
            summary if summary.get("steps", 0) >= steps else {},  # Else it has been resumed since.
        )

    @property
    def algorithm(self) -> str:
        return base_of(self.config)

    def has(self, setting: str) -> bool:
        return setting in settings_of(self.config.__class__)

    def setting(self, name: str) -> Any:
        """None if the algorithm has no such setting."""
        return getattr(self.config, name) if self.has(name) else None

    def column(self, name: str) -> np.ndarray:
        values = self.metrics.get(name, np.zeros(0))
        return values[~np.isnan(values)]

    def last(self, name: str) -> float:
        return float(values[-1]) if len(values := self.column(name)) else 0.0

    def lately(self, name: str) -> float | None:
        """The median over the last fifth of the rows."""
        values = self.column(name)
        return float(np.median(values[-max(1, len(values) // 5) :])) if len(values) else None

    @functools.cached_property
    def has_improved(self) -> bool:
        """Whether the last quarter's returns are clearly above the first rows'."""
        for name in ("train_return", "eval_return"):
            returns = self.column(name)
            if len(returns) >= 4:
                early, late = (
                    returns[: max(1, len(returns) // 20)],
                    returns[-max(2, len(returns) // 4) :],
                )
                error = late.std(ddof=1) * np.sqrt(1 / len(early) + 1 / len(late))
                if late.mean() - early.mean() > _STANDARD_ERRORS * error + 1e-9:
                    return True
        return False

    @property
    def is_solved(self) -> bool:
        return self.summary.get("solved") is True

    @property
    def is_in_trouble(self) -> bool:
        """It missed its target or, having none, shows no progress."""
        solved = self.summary.get("solved")
        return solved is False or (solved is None and not self.has_improved)


def _summary(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged. Remove it: the other records are enough.") from None
