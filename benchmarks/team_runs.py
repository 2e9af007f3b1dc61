"""Whole runs of the multi-agent algorithms. docs/teams.md explains each table."""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from matplotlib.figure import Figure
from measure import FIRST_SEED, ROOT, Measured, command_line, header, ours, row, seeds

from parl_agents import make_teams
from parl_agents.acting.rollouts import play
from parl_agents.evaluation import Evaluation
from parl_agents.teams.random_actor import random_actor

ALGORITHMS = ("iql", "vdn", "qmix", "qtran", "coma")
STEPS = {"3m": 120_000, "2s3z": 200_000}
SEEDS = 3


def train_all(jobs: list[tuple[str, ...]], options: argparse.Namespace) -> list[list[Measured]]:
    """For each algorithm and its flags, the runs of all seeds."""
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = [
            [pool.submit(ours, *flags, "--seed", seed, algorithm=name) for seed in seeds(SEEDS)]
            for name, *flags in jobs
        ]
    return [[run.result() for run in some] for some in runs]


def at_random(env: str) -> Evaluation:
    actor = random_actor(FIRST_SEED)
    played = play(lambda: actor, make_teams(env, 8, seed=FIRST_SEED), seeds(200))
    return Evaluation.of([episode.outcome for episode in played])


def each(runs: list[Measured], entry: str, form: str) -> str:
    return "; ".join(format(run.report[entry], form) for run in runs)


def seconds(runs: list[Measured]) -> str:
    return "; ".join(f"{run.seconds:.0f}" for run in runs)


def battles(options: argparse.Namespace) -> None:
    maps = {"3m": [], "2s3z": [], "5m_vs_6m": ["--steps", "300000"]}
    jobs = [("qmix", "--env", f"battle/{name}", *flags) for name, flags in maps.items()]
    results = train_all(jobs, options)
    header("Map", "Won of 200 fresh battles", "Steps", "Seconds")
    for name, runs in zip(maps, results, strict=True):
        row(name, each(runs, "win_rate", ".1%"), each(runs, "steps", ","), seconds(runs))


def packages(options: argparse.Namespace) -> None:
    envs = ("Foraging-8x8-2p-2f-coop-v3", "pz-mpe-simple-spread-v3")
    results = train_all([("qmix", "--env", env) for env in envs], options)
    header("Environment", "Random play", "Return", "Steps", "Seconds")
    for env, runs in zip(envs, results, strict=True):
        scores = (each(runs, "eval_return", ".2f"), each(runs, "steps", ","), seconds(runs))
        row(env, at_random(env).mean_return, *scores)


def five(options: argparse.Namespace) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    header("Map", "Algorithm", "Won", "Each seed", "Return", "Median s")
    for axes, (name, steps) in zip(figure.subplots(1, 2, sharey=True), STEPS.items(), strict=True):
        flags = ("--env", f"battle/{name}", "--steps", str(steps), "--no-stop-when-solved")
        results = train_all([(algorithm, *flags) for algorithm in ALGORITHMS], options)
        random = at_random(f"battle/{name}")
        row(name, "random", f"{random.win_rate:.0%}", "", random.mean_return, "")
        for algorithm, runs in zip(ALGORITHMS, results, strict=True):
            won, score = (np.mean([r.report[k] for r in runs]) for k in ("win_rate", "eval_return"))
            median = round(statistics.median(run.seconds for run in runs))
            row(name, algorithm, f"{won:.0%}", each(runs, "win_rate", ".0%"), float(score), median)
            checks = [[r["eval_win_rate"] for r in run.report["rows"]] for run in runs]
            wins = 100 * np.array([list(filter(None, some)) for some in checks], float)
            thousands = np.linspace(0, steps / 1000, wins.shape[1] + 1)[1:]
            axes.plot(thousands, wins.mean(axis=0), label=algorithm.upper())
            axes.fill_between(thousands, wins.min(axis=0), wins.max(axis=0), alpha=0.12)
        axes.set(title=name, xlabel="thousand steps")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("greedy battles won, %")
    figure.axes[0].legend()
    figure.savefig(ROOT / "docs" / "five.png", dpi=100)


if __name__ == "__main__":
    with command_line(battles, packages, five) as parser:
        parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
