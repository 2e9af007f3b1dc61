"""What actors give. docs/cluster.md explains each table.

`xparl` repeats two of them in network namespaces, which need Linux, root and iproute2.
"""

import argparse
import csv
import statistics
import tempfile
from typing import Any
from unittest import mock

import psutil
from actor_envs import Slow
from cluster_hosts import run_on_xparl, started_once_idle
from measure import ROOT, command_line, header, measure, row

import parl_agents as pa
from parl_agents.actors.players import DQNPlayer
from parl_agents.actors.source import ActorSource

UNWATCHED = {"eval_episodes": 0, "quiet": True, "checkpoint_every_steps": 10**12}
NO_LEARNING = {"learning_starts": 10**12}
EARLY = {"learning_starts": 100}


class Repeater(DQNPlayer):
    """Sends its first chunk again and again, so that only the way into replay is timed."""

    def collect(self, *arguments: Any) -> Any:
        if not hasattr(self, "chunk"):
            self.chunk = super().collect(*arguments)
        return self.chunk


def rate(env: Any, steps: int, **settings: Any) -> dict[str, float]:
    """Steps a second and policy lag over the last four fifths of a run."""
    with tempfile.TemporaryDirectory() as folder:
        settings |= UNWATCHED | {"log_every_steps": steps // 10}
        run = pa.train("dqn", env, steps=steps, out=folder, **settings)
        rows = list(csv.DictReader((run.path / "metrics.csv").read_text("utf-8").splitlines()))
    first, last = ({k: float(v or 0) for k, v in rows[i].items()} for i in (1, 9))
    per_second = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
    return {"rate": per_second, "lag": last.get("policy_lag", 0.0)}


def waiting(options: argparse.Namespace) -> None:
    where = {"cluster": options.cluster}
    header("Actors, at 5 ms a step", "Steps a second", "Against one", "Policy lag")
    results = {
        count: rate(Slow, 1200 * count, env_kwargs={"wait": 0.005}, actors=count, **EARLY, **where)
        for count in (1, 16)
    }
    for count, result in results.items():
        row(count, round(result["rate"]), result["rate"] / results[1]["rate"], round(result["lag"]))


def compute(options: argparse.Namespace) -> None:
    plain = {"double": False, "dueling": False, "n_step": 1, "env_kwargs": {"work": 0.001}}
    ours, theirs = [], []
    for _ in range(3):
        ours.append(rate(Slow, 10_000, actors=2, **plain, **EARLY)["rate"])
        script = ROOT / "benchmarks" / "actor_peer.py"
        theirs.append(measure([options.peers, script, 6000]).report["rate"])
    medians = [statistics.median(rates) for rates in (ours, theirs)]
    header("1 ms of work a step", "Ours, steps a second", "SubprocVecEnv", "Ratio")
    row("2 processes", *map(round, medians), medians[0] / medians[1])


def intake(options: argparse.Namespace) -> None:
    header("2 actors, CartPole", "Steps in a message", "Steps a second")
    settings = {"actors": 2, "num_envs": 10, "cluster": options.cluster}
    with mock.patch("parl_agents.families.dqn.DQNPlayer", Repeater):
        for steps in (16, 256):
            result = rate(
                "CartPole-v1", 20_000 * steps, actor_steps=steps, **settings, **NO_LEARNING
            )
            row("stored chunks, no learning", 10 * steps, round(result["rate"]))
    row(
        "played, no learning",
        160,
        round(rate("CartPole-v1", 200_000, **settings, **NO_LEARNING)["rate"]),
    )
    row(
        "played, the preset's updates", 160, round(rate("CartPole-v1", 100_000, **settings)["rate"])
    )


def memory(_: argparse.Namespace) -> None:
    sizes: list[list[int]] = []

    def look(*_: Any) -> dict[str, float]:
        actors = [one for one in psutil.Process().children() if "Actor" in one.cmdline()[-1]]
        sizes.append([process.memory_info().rss for process in actors])
        return {}

    with mock.patch.object(ActorSource, "statistics", look):
        rate("CartPole-v1", 20_000, actors=2)
    header("Resident memory", "MB")
    row("a local actor on CartPole", max(map(max, sizes)) // 10**6)


def xparl(options: argparse.Namespace) -> None:
    if not options.cluster:
        run_on_xparl([9, 9])
    with started_once_idle():
        waiting(options)
        intake(options)


if __name__ == "__main__":
    with command_line(waiting, compute, intake, memory, xparl) as parser:
        parser.add_argument("--cluster", metavar="HOST:PORT")
