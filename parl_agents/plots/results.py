"""What a comparison needs of one run, from our own files or from those of PyMARL's Sacred."""

import contextlib
import dataclasses
import datetime as dt
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parl_agents.errors import UserError
from parl_agents.runs.folder import RunFolder
from parl_agents.runs.metrics_file import read_metrics
from parl_agents.settings.algorithms import plain_settings
from parl_agents.user_code import short_name

OUR_NAMES = {
    "test_return_mean": "eval_return",
    "test_battle_won_mean": "eval_win_rate",
    "return_mean": "train_return",
    "battle_won_mean": "train_win_rate",
    "ep_length_mean": "episode_length",
}
_VERDICT = {"eval_return": "eval_return", "eval_win_rate": "win_rate"}  # Names in summary.json.
_NOT_LEARNING_IN_PYMARL = {
    "seed", "env_args.seed", "env_args.replay_dir", "env_args.replay_prefix", "env_args.debug",
    "t_max", "test_nepisode", "test_interval", "log_interval", "runner_log_interval",
    "learner_log_interval", "use_cuda", "buffer_cpu_only", "device", "use_tensorboard",
    "save_model", "save_model_interval", "save_replay", "local_results_path", "repeat_id",
    "unique_token", "use_wandb", "wandb_team", "wandb_project", "wandb_mode", "wandb_save_model",
}  # fmt: skip


class Series(NamedTuple):
    x: np.ndarray  # Rising.
    y: np.ndarray

    @classmethod
    def of(cls, x: Any, y: Any) -> "Series":
        """Without gaps. Of two values at one place, the later one counts."""
        pairs = zip(x, y, strict=False)
        points = {a: b for a, b in pairs if math.isfinite(a) and math.isfinite(b)}
        return cls(*np.array(sorted(points.items()), float).reshape(-1, 2).T)

    @property
    def end(self) -> float:
        return float(self.x[-1]) if len(self.x) else -math.inf


_EMPTY = Series.of((), ())


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    path: Path
    algorithm: str
    env: str
    seed: Any
    settings: dict[str, Any]  # Those that alter learning, with nested names joined by dots.
    series: dict[str, Series]  # Against steps.
    clock: Series  # Seconds against steps.
    by_pymarl: bool = False
    solved: bool | None = None
    stopped_at_goal: bool = False  # It ended itself, because a check reached the target.

    @property
    def steps(self) -> float:
        return max((one.end for one in self.series.values()), default=0)


def is_run(path: Path) -> bool:
    ours = (path / "config.yaml").is_file() and (path / "metrics.csv").is_file()
    return ours or ((path / "config.json").is_file() and (path / "run.json").is_file())


def read_result(path: Path) -> Result:
    try:
        return _read_ours(path) if (path / "metrics.csv").is_file() else _read_pymarl(path)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _read_ours(path: Path) -> Result:
    folder = RunFolder(path)
    config, columns = folder.read_config(), read_metrics(path / "metrics.csv")
    steps = columns.pop("steps")
    summary = _read_json(folder.summary_path)
    if not len(steps) or summary.get("steps") != steps[-1]:
        summary = {}  # The run has gone on since.
    series = {name: Series.of(steps, values) for name, values in columns.items()}
    for name, logged in _sacred_series(path).items():
        if logged.end >= series.get(name, _EMPTY).end:
            series[name] = logged
    for name, key in _VERDICT.items():
        x, y = series.get(name, _EMPTY)
        series[name] = Series.of([*x, summary.get("steps", 0)], [*y, _number(summary.get(key))])
    # A run ends with its last episode, a little past its total, and each seed at another step.
    series = {k: Series.of(np.minimum(x, config.steps), y) for k, (x, y) in series.items()}
    ignored = {"seed", *config.RESUMABLE}
    was_judged = summary.get("eval_return") is not None  # An interrupted run is not.
    return Result(
        path,
        short_name(config.algorithm),
        short_name(config.env),
        config.seed,
        _flat(plain_settings(config), ignored),
        {name: one for name, one in series.items() if len(one.x)},
        series.get("seconds", _EMPTY),
        solved=summary.get("solved"),
        stopped_at_goal=was_judged and summary["steps"] < config.steps,
    )


def _read_pymarl(path: Path) -> Result:
    config = _read_json(path / "config.json")
    if config.get("checkpoint_path") and (config.get("evaluate") or config.get("save_replay")):
        raise UserError(f"{path} only tested a saved model, so it has no curve.")
    settings = _flat(config, _NOT_LEARNING_IN_PYMARL)
    env = str(settings.get("env_args.key") or settings.get("env", "?"))
    if "env_args.map_name" in settings:
        env += f"/{settings['env_args.map_name']}"
    name, seed, series = str(config.get("name", "?")), config.get("seed"), _sacred_series(path)
    result = Result(path, name, short_name(env), seed, settings, series, _EMPTY, by_pymarl=True)
    record = _read_json(path / "run.json")
    with contextlib.suppress(KeyError, TypeError, ValueError):
        times = (record["start_time"], record.get("stop_time") or record["heartbeat"])
        start, stop = map(dt.datetime.fromisoformat, times)
        clock = Series.of((0, result.steps), (0, (stop - start).total_seconds()))
        return dataclasses.replace(result, clock=clock)
    return result


def _sacred_series(path: Path) -> dict[str, Series]:
    info = _read_json(path / "info.json")
    series = {
        OUR_NAMES.get(name, name): Series.of(map(_number, steps), map(_number, values))
        for name, values in info.items()
        if isinstance(values, list) and isinstance(steps := info.get(f"{name}_T"), list)
    }
    return {name: one for name, one in series.items() if len(one.x)}


def _number(value: Any) -> float:
    """Sacred wraps a NumPy number in an object that names its class. Only the number is read."""
    if isinstance(value, dict):
        value = value.get("value", value.get("values"))
    return float(value) if isinstance(value, int | float) else math.nan


def _read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    with contextlib.suppress(ValueError):
        if isinstance(content := json.loads(path.read_bytes()) if path.exists() else {}, dict):
            return content
    raise UserError(f"{path} is damaged, or is being written. Try again, or restore it.")


def _flat(settings: dict[str, Any], ignored: set[str], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= _flat(value, ignored, f"{prefix}{name}.")
        elif f"{prefix}{name}" not in ignored:
            flat[f"{prefix}{name}"] = value
    return flat
