"""Each command as a whole process, at a usual size and at ten times that."""

import argparse
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measure import ROOT, Measured, header, measure, row, run_tables

NOISE = ["--env", f"{ROOT / 'benchmarks' / 'noise.py'}:Noise"]


def command(*words: Any) -> Measured:
    return measure([sys.executable, "-m", "parl_agents", *words])


def train(out: Path, algorithm: str, *flags: Any) -> Measured:
    return command("train", algorithm, "--eval-episodes", 0, "--quiet", "--out", out, *flags)


def jobs(folder: Path, scale: int) -> Iterator[tuple[str, Measured, str, int]]:
    """Each with the job of floors.py that stands beside it. `scale` is 1 or 10."""
    steps, filled = 100_000 * scale, folder / "filled"
    buffer = ["--buffer-size", steps, "--learning-starts", 10**9, "--num-envs", 100]
    wide = [*NOISE, "--env-kwargs", "{shape: [100]}", "--checkpoint-every-steps", 10**9]
    done = train(filled, "dqn", *wide, *buffer, "--steps", steps)
    yield "Fill and save a buffer of 100,000", done, "fill", steps
    done = command("train", "dqn", "--resume", filled, *NOISE, "--steps", steps + 100)
    yield "Load it, and save it again", done, "resume", steps
    done = command("evaluate", filled, *NOISE, "--episodes", 100 * scale)
    yield "Evaluate it, 100 episodes", done, "play", 20_000 * scale
    yield "Diagnose it", command("diagnose", filled), "start", 0
    done = train(folder / "ppo", "ppo", *NOISE, "--steps", 10_000 * scale)
    yield "PPO, 10,000 steps", done, "play", 10_000 * scale
    train(folder / "large", "dqn", *NOISE, "--steps", 1, "--hidden", 1000, 1000 * scale)
    done = command("export", folder / "large", "--out", folder / "p.onnx")
    yield "Export a million weights", done, "export", 10**6 * scale
    for index in range(5 * scale):
        copy = shutil.copytree(folder / "ppo", folder / "seeds" / str(index))
        settings = (copy / "config.yaml").read_text("utf-8").replace("seed: 0", f"seed: {index}")
        (copy / "config.yaml").write_text(settings, "utf-8")
    done = command("plot", folder / "seeds", "--out", folder / "plot.png")
    yield "Plot 5 runs of 10 rows", done, "plot", 5 * scale
    battles = ["--env", "battle/27m_vs_30m", "--policy", "random", "--episodes", 10 * scale]
    done = command("replay", *battles, "--out", folder / "replays")
    yield "Replay 10 battles of 27m_vs_30m", done, "fight", 10 * scale


def floor(job: str, size: int) -> float:
    return measure([sys.executable, ROOT / "benchmarks" / "floors.py", job, size]).seconds


def growth(_: argparse.Namespace) -> None:
    floor("fight", 1)  # A new installation compiles the simulator.
    header("Job", "Seconds", "Floor", "Peak MB", "At 10 times: seconds", "Floor", "Peak MB")
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        for both in zip(jobs(Path(small), 1), jobs(Path(large), 10), strict=True):
            cells = ((done.seconds, floor(*job), round(done.megabytes)) for _, done, *job in both)
            row(both[0][0], *itertools.chain(*cells))


def start_up(_: argparse.Namespace) -> None:
    def fastest(*words: Any) -> float:
        return min(measure([sys.executable, *words]).seconds for _ in range(3))

    paddle = fastest("-c", "import paddle")
    header("Process", "Seconds", "Over importing Paddle")
    row("`import paddle`", paddle, 1.0)
    row("`parl-agents --help`", seconds := fastest("-m", "parl_agents", "--help"), seconds / paddle)
    for algorithm, steps in (
        ("dqn", 1100),
        ("ppo", 1024),
        ("a3c", 16),
        ("qmix", 1000),
        ("mappo", 1),
    ):
        with tempfile.TemporaryDirectory() as folder:
            runs = (train(Path(folder, str(n)), algorithm, "--steps", steps) for n in range(3))
            seconds = min(run.seconds for run in runs)
        row(f"{algorithm}, to its first updates and out", seconds, seconds / paddle)


if __name__ == "__main__":
    run_tables(start_up, growth)
