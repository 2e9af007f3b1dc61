"""Each command as a whole process, at a usual size and at ten times that."""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measure import ROOT, Measured, header, measure, row

NOISE = ["--env", f"{ROOT / 'benchmarks' / 'noise.py'}:Noise"]


def command(*words: Any) -> Measured:
    return measure([sys.executable, "-m", "parl_agents", *words])


def train(out: Path, algorithm: str, *flags: Any) -> Measured:
    return command("train", algorithm, "--eval-episodes", 0, "--quiet", "--out", out, *flags)


def jobs(folder: Path, scale: int) -> Iterator[tuple[str, Measured]]:
    """`scale` is 1 or 10."""
    steps, filled = 100_000 * scale, folder / "filled"
    buffer = ["--buffer-size", steps, "--learning-starts", 10**9, "--num-envs", 100]
    wide = [*NOISE, "--env-kwargs", "{shape: [100]}", "--checkpoint-every-steps", 10**9]
    yield (
        "Fill and save a buffer of 100,000",
        train(filled, "dqn", *wide, *buffer, "--steps", steps),
    )
    yield "Resume it", command("train", "dqn", "--resume", filled, *NOISE, "--steps", steps + 100)
    yield (
        "Evaluate it, 100 episodes",
        command("evaluate", filled, *NOISE, "--episodes", 100 * scale),
    )
    yield "Diagnose it", command("diagnose", filled)
    yield "PPO, 10,000 steps", train(folder / "ppo", "ppo", *NOISE, "--steps", 10_000 * scale)
    train(folder / "large", "dqn", *NOISE, "--steps", 1, "--hidden", 1000, 1000 * scale)
    yield (
        "Export a million weights",
        command("export", folder / "large", "--out", folder / "p.onnx"),
    )
    for index in range(5 * scale):
        copy = shutil.copytree(folder / "ppo", folder / "seeds" / str(index))
        settings = (copy / "config.yaml").read_text("utf-8").replace("seed: 0", f"seed: {index}")
        (copy / "config.yaml").write_text(settings, "utf-8")
    yield "Plot 5 runs of 10 rows", command("plot", folder / "seeds", "--out", folder / "plot.png")
    battles = ["--env", "battle/27m_vs_30m", "--policy", "random", "--episodes", 10 * scale]
    yield (
        "Replay 10 battles of 27m_vs_30m",
        command("replay", *battles, "--out", folder / "replays"),
    )


def growth(_: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        header("Job", "Seconds", "Peak MB", "At 10 times: seconds", "Peak MB")
        for (name, usual), (_, tenfold) in zip(
            jobs(Path(small), 1), jobs(Path(large), 10), strict=True
        ):
            row(
                name,
                usual.seconds,
                round(usual.megabytes),
                tenfold.seconds,
                round(tenfold.megabytes),
            )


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
    tables = {f.__name__: f for f in (start_up, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    arguments = parser.parse_args()
    for table in arguments.tables:
        tables[table](arguments)
