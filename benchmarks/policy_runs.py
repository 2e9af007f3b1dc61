"""Whole runs of the actor-critics, beside the peers'. docs/policy-gradients.md has the results."""

import argparse
import json
import statistics
from pathlib import Path

from measure import FIRST_SEED, ROOT, Measured, header, measure, ours, row, run_tables, seeds
from runs import OUTCOME, median_seconds, outcome

ZOO = json.loads(Path(__file__).with_name("policy_zoo.json").read_bytes())
AS_THE_PEERS = "--no-normalize-observations --no-normalize-rewards --eval-episodes 0"


def peer(options: argparse.Namespace, library: str, job: str, seed: int = FIRST_SEED) -> Measured:
    script = ROOT / "benchmarks" / "policy_peer.py"
    return measure([options.peers, script, library, *job.split(), seed])


def preset(algorithm: str, env: str, *flags: object, count: int = 5) -> list[Measured]:
    return [ours("--env", env, "--seed", s, *flags, algorithm=algorithm) for s in seeds(count)]


def same_work(options: argparse.Namespace) -> None:
    header("PPO, CartPole-v1", "Last training return", "Median s", "Peer / ours")
    flags = [word for k, v in ZOO["ppo CartPole-v1"].items() for word in (f"--{k}", v)]
    runs = preset("ppo", "CartPole-v1", *flags, *AS_THE_PEERS.split())
    last = [
        [r["train_return"] for r in run.report["rows"] if r["train_return"]][-1] for run in runs
    ]
    row("ours", statistics.fmean(map(float, last)), median_seconds(runs), 1.0)
    for library, count in (("sbx", 3), ("sb3", 1)):
        theirs = [peer(options, library, "ppo CartPole-v1", seed) for seed in seeds(count)]
        score = statistics.fmean(run.report["train_return"] for run in theirs)
        row(library, score, median_seconds(theirs), median_seconds(theirs) / median_seconds(runs))


def cartpole(options: argparse.Namespace) -> None:
    header("CartPole-v1", *OUTCOME, "SB3's A2C s", "SB3 / ours")
    theirs = peer(options, "sb3", "a2c CartPole-v1").seconds
    for algorithm, flags in (("ppo", []), ("a2c", []), ("a3c", ["--actors", 24])):
        runs = preset(algorithm, "CartPole-v1", *flags)
        row(algorithm, *outcome(runs), theirs, theirs / median_seconds(runs))


def presets(_: argparse.Namespace) -> None:
    header("PPO", *OUTCOME)
    for env in ("LunarLander-v3", "Pendulum-v1"):
        row(env, *outcome(preset("ppo", env)))


def lander_peer(options: argparse.Namespace) -> None:
    header("LunarLander-v3", "Last training return", "Seconds")
    run = peer(options, "sbx", "ppo LunarLander-v3")
    row("sbx", run.report["train_return"], run.seconds)


def teams(_: argparse.Namespace) -> None:
    header("Battle", "Algorithm", "Win rates", *OUTCOME)
    for algorithm in ("mappo", "ippo"):
        runs = preset(algorithm, "battle/3m", count=3)
        wins = ", ".join(f"{run.report['win_rate']:.1%}" for run in runs)
        row("3m", algorithm, wins, *outcome(runs))


if __name__ == "__main__":
    run_tables(same_work, cartpole, presets, lander_peer, teams)
