"""A run's statistics under PyMARL's names: in info.json, in TensorBoard and as a summary."""

import contextlib
import math
import statistics
from collections.abc import Mapping, Sequence

from tensorboardX import SummaryWriter

from parl_agents.evaluation import Evaluation
from parl_agents.experience import Episode
from parl_agents.pymarl.record import Record
from parl_agents.runs.files import writing

_WINDOW = 5  # The summary shows the mean of this many entries.
_PER_LINE = 4


class Stats:
    def __init__(self, record: Record, tensorboard: bool, cleanup: contextlib.ExitStack) -> None:
        self._info = record.info
        self._names: set[str] = set()
        self._events = None
        if tensorboard:
            folder = record.results.resolve() / "tb_logs" / record.token
            with writing(folder):
                self._events = SummaryWriter(str(folder), flush_secs=10)
            cleanup.callback(self._events.close)

    def add(self, values: Mapping[str, float], t_env: int) -> None:
        self._names.update(values)
        for name, value in values.items():
            self._info.setdefault(name, []).append(value)
            self._info.setdefault(f"{name}_T", []).append(t_env)
            if self._events:
                self._events.add_scalar(name, value, t_env)

    def summary(self, t_env: int, episode: int) -> str:
        cells = []
        for name in sorted(self._names - {"episode"}):
            recent = self._info[name][-1 if name == "epsilon" else -_WINDOW :]
            cells.append(f"{name + ':':<25}{statistics.fmean(recent):>8.4f}")
        rows = ["\t".join(cells[i : i + _PER_LINE]) for i in range(0, len(cells), _PER_LINE)]
        return "\n".join([f"Recent Stats | t_env: {t_env:>10} | Episode: {episode:>8}", *rows, ""])


def of_episodes(episodes: Sequence[Episode], prefix: str = "") -> dict[str, float]:
    """An episode whose last info lacks a key counts as 0 for it."""
    result = Evaluation.of(episodes)
    values = {
        f"{key}_mean": math.fsum(info.get(key, 0.0) for info in result.infos) / result.episodes
        for key in {key for info in result.infos for key in info}
    }
    values |= {
        "return_mean": result.mean_return,
        "return_std": result.std_return,
        "ep_length_mean": result.mean_length,
    }
    return {prefix + name: value for name, value in values.items()}
