import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import parl_agents as pa
from parl_agents.compile.trace import paddle_can_trace

ROOT = Path(__file__).resolve().parents[1]
TASKS = ROOT / "tests" / "tasks.py"
QUICK = {
    "steps": 600,
    "hidden": [16],
    "batch_size": 16,
    "learning_starts": 100,
    "train_every_steps": 10,
    "updates_per_train": 2,
    "target_sync_steps": 50,
    "epsilon_decay_steps": 500,
    "eval_episodes": 4,
    "eval_every_steps": 250,
    "log_every_steps": 100,
    "stop_when_solved": False,
    "quiet": True,
}
COMPILED = "compiled" if paddle_can_trace() else "eager"
needs_compiler = pytest.mark.skipif(not paddle_can_trace(), reason="this Paddle runs eagerly")


@pytest.fixture(autouse=True)
def in_empty_folder_and_seeded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sys.modules["paddle"].seed(0)


@pytest.fixture
def no_curve(monkeypatch):
    """Spares a test the half second that Matplotlib takes to load."""

    class NoCurve:
        def draw(self, *_):
            return ""

        def close(self):
            pass

    monkeypatch.setattr("parl_agents.training.start.Curve", NoCurve)


def quick_train(env, algorithm="dqn", drop=(), **settings):
    base = {name: value for name, value in QUICK.items() if name not in drop}
    if settings.keys() & {"target_tau", "target_sync_episodes"}:
        del base["target_sync_steps"]
    if "model" in settings:
        del base["hidden"]
    return pa.train(algorithm, env=env, **base | settings)


def flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name}", str(value))]


def start_python(*words, **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **options.pop("env", {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([sys.executable, *map(str, words)], env=environment, **pipes | options)


def python(*words, **options):
    process = start_python(*words, **options)
    out, errors = process.communicate(timeout=200)
    return subprocess.CompletedProcess(words, process.returncode, out, errors)


def succeed(*words, **options):
    result = python(*words, **options)
    assert result.returncode == 0, result.stderr
    return result


def metrics(run):
    """The rows of metrics.csv, times aside."""
    with (Path(run) / "metrics.csv").open(encoding="utf-8", newline="") as file:
        return [{k: v for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)]


def same(first, second):
    """Whether two nested states are equal bit for bit."""
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same(first[k], second[k]) for k in first)
    return first == second if isinstance(first, list) else np.array_equal(first, second)


def random_steps(rng, rows=32, size=4, actions=2):
    """The arguments of `agent.learn`."""
    obs, next_obs = rng.normal(size=(2, rows, size)).astype(np.float32)
    reward = rng.normal(size=rows).astype(np.float32)
    return obs, rng.integers(actions, size=rows), reward, next_obs, rng.random(rows) < 0.2
