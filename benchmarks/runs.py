"""Whole runs, beside the peers'. docs/performance.md explains each table."""

import argparse
import json
import shlex
import statistics
from pathlib import Path

import gymnasium
from measure import (
    FIRST_SEED,
    ROOT,
    Measured,
    command_line,
    header,
    measure,
    ours,
    peer,
    row,
    seeds,
)

from parl_agents.seeding import Purpose, Seeds

ZOO = json.loads(Path(__file__).with_name("zoo.json").read_bytes())
PLAIN_DQN = "--no-double --no-dueling --n-step 1 --num-envs 1 --no-normalize-observations"


def median_seconds(runs: list[Measured]) -> float:
    return statistics.median(run.seconds for run in runs)


def returns(runs: list[Measured]) -> str:
    values = [run.report["eval_return"] for run in runs]
    return f"{statistics.fmean(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def outcome(runs: list[Measured]) -> list[object]:
    solved = f"{sum(bool(run.report['solved']) for run in runs)} of {len(runs)}"
    solved = "no threshold" if runs[0].report["solved"] is None else solved
    steps = int(statistics.median(run.report["steps"] for run in runs))
    return [solved, returns(runs), steps, median_seconds(runs), max(run.seconds for run in runs)]


OUTCOME = ("Solved", "Return: mean (range)", "Median steps", "Median s", "Slowest s")


def cartpole(options: argparse.Namespace) -> None:
    runs = [ours("--seed", seed) for seed in seeds(20)]
    header("Default run", *OUTCOME, "Peak MB")
    row("CartPole-v1", *outcome(runs), max(run.megabytes for run in runs))
    if options.rival:
        rival = median_seconds([measure(shlex.split(options.rival)) for _ in range(3)])
        print(f"\nThe rival takes {rival:.2f} s, {rival / median_seconds(runs):.2f} times as long.")


def same_work(options: argparse.Namespace) -> None:
    header("Same work", "Library", "Updates", "Process s", "Steps/s in training", "Peer / ours")
    for env, hidden, libraries in [
        ("CartPole-v1", "256,256", ["sb3", "sbx"]),
        ("ALE/Pong-v5", "512", ["sb3"]),
    ]:
        flags = [word for name, value in ZOO[env].items() for word in (f"--{name}", value)]
        flags += ["--env", env, "--hidden", hidden, "--td-loss", "huber", "--eval-episodes", 0]
        results = {"ours": ours(*flags, *PLAIN_DQN.split(), "--seed", FIRST_SEED)}
        results |= {name: peer(options.peers, name, env, FIRST_SEED) for name in libraries}
        for name, run in results.items():
            rate = round(ZOO[env]["steps"] / run.report["seconds"])
            ratio = run.seconds / results["ours"].seconds
            row(env, name, run.report["updates"], run.seconds, rate, ratio)


def presets(options: argparse.Namespace) -> None:
    header("Until solved", *OUTCOME, "SBX s", "SBX / ours")
    for env in options.env or ["Acrobot-v1", "MountainCar-v0", "LunarLander-v3"]:
        runs = [ours("--env", env, "--seed", seed) for seed in seeds(5)]
        sbx = peer(options.peers, "sbx", env, FIRST_SEED).seconds
        row(env, *outcome(runs), sbx, sbx / median_seconds(runs))


def scores(options: argparse.Namespace) -> None:
    header("Without stopping", *OUTCOME)
    for env in options.env or ["Acrobot-v1", "MountainCar-v0", "LunarLander-v3"]:
        flags = ["--env", env, "--no-stop-when-solved", "--steps", 2 * ZOO[env]["steps"]]
        row(env, *outcome([ours(*flags, "--seed", seed) for seed in seeds(5)]))


def minatar(_: argparse.Namespace) -> None:
    header("MinAtar", *OUTCOME)
    env = "MinAtar/Breakout-v1"
    row(env, *outcome([ours("--env", env, "--seed", seed) for seed in seeds(3)]))


def defaults(_: argparse.Namespace) -> None:
    header("No preset", *OUTCOME)
    for name, flags in {
        "FrozenLake-v1": ["FrozenLake-v1", "--env-kwargs", "{is_slippery: false}"],
        "Taxi-v4": ["Taxi-v4"],
        "Fetch": [f"{ROOT / 'examples' / 'own_parts.py'}:Fetch", "--target-return", 0.8],
    }.items():
        row(name, *outcome([ours("--env", *flags, "--seed", seed) for seed in seeds(5)]))
    best = statistics.fmean(map(best_taxi_return, seeds(5)))
    print(f"\nOn the same Taxi episodes, the optimal policy's mean return is {best:.2f}.")


def best_taxi_return(seed: int) -> float:
    """By value iteration, on the episodes that judge the run with this seed."""
    env = gymnasium.make("Taxi-v4")
    moves = env.unwrapped.P  # State -> action -> [(1.0, next state, reward, ends)].
    values = dict.fromkeys(moves, 0.0)
    for _ in range(50):
        for state, actions in moves.items():
            values[state] = max(
                r + (not ends) * values[to] for ((_, to, r, ends),) in actions.values()
            )
    episodes = Seeds(seed, Purpose.EVALUATION)
    return statistics.fmean(values[env.reset(seed=episodes[index])[0]] for index in range(100))


if __name__ == "__main__":
    with command_line(cartpole, same_work, presets, scores, minatar, defaults) as parser:
        parser.add_argument("--rival", help="a command to time beside the default run")
        parser.add_argument("--env", nargs="+", help="only these, in presets and scores")
