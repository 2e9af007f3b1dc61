"""The same learning through each interface, on small and large inputs that nothing is tuned to.

Every figure is microseconds for one step of the environment.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import floors
import numpy as np
from cluster_hosts import run_on_xparl, started_once_idle
from http_load import Load, served
from measure import ROOT, command_line, header, measure, ours, row
from noise import INPUTS, Noise

import parl_agents as pa

ENV = f"{ROOT / 'benchmarks' / 'noise.py'}:Noise"
UNWATCHED = {"eval_episodes": 0, "quiet": True, "checkpoint_every_steps": 10**9}
SESSIONS = {"sessions": 8, "clock": "virtual", "tick_seconds": 1, "default_action": 0}
SINGLE = ("dqn", "a2c", "a3c", "ppo")
TEAMS = ("iql", "vdn", "qmix", "qtran", "coma", "ippo", "mappo")
STEPS = {"images": 2048, "8m": 6000, "27m_vs_30m": 3000}  # Otherwise 20,480.


def job(name: str) -> dict[str, Any]:
    steps = {"steps": STEPS.get(name, 20_480)}
    if name in INPUTS:
        return steps | {"env": ENV, "env_kwargs": INPUTS[name]}
    return steps | {"env": f"battle/{name}"}


def train(algorithm: str, name: str, **settings: Any) -> tuple[Any, float]:
    """The run, and its time. Compiling counts, and starting processes does not."""
    with tempfile.TemporaryDirectory() as folder:
        run = pa.train(algorithm, out=folder, **job(name) | UNWATCHED | settings)
    return run, 1e6 * run.summary["seconds"] / run.summary["steps"]


def script(algorithm: str, name: str) -> list[int]:
    """The whole process's time, and its peak in MB."""
    settings = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in job(name).items()}
    flags = [word for key, value in settings.items() for word in (f"--{key}", value)]
    result = ours(*flags, "--eval-episodes", 0, algorithm=algorithm)
    return [round(1e6 * result.seconds / result.report["steps"]), round(result.megabytes)]


def own_loop(run: Any, name: str) -> float:
    """A hand-written loop over one environment, with the run's agent and its ratio of updates."""
    agent, config, env, start = run.agent, run.config, Noise(**INPUTS[name]), time.perf_counter()
    replay, rollout, (obs, _) = pa.ReplayBuffer(config.steps * 1.01), [], env.reset()
    for step in range(config.steps):
        action = agent.sample(obs)
        next_obs, reward, terminated, _, _ = env.step(action)
        if not agent.ON_POLICY:
            replay.append(obs, action, reward, next_obs, terminated)
            every = config.train_every_steps // config.updates_per_train
            if step >= config.learning_starts and step % every == 0:
                agent.learn(*replay.sample_batch(config.batch_size))
        else:
            rollout.append((obs, action, reward, next_obs, terminated))
            if len(rollout) == config.rollout_steps * config.num_envs:
                agent.learn(*map(np.array, zip(*rollout, strict=True)))
                rollout = []
        obs = env.reset()[0] if terminated else next_obs
    return 1e6 * (time.perf_counter() - start) / config.steps


def own_team_loop(run: Any, name: str) -> float:
    agent, config, steps = run.agent, run.config, 0
    teams, start = pa.make_teams(config.env, config.num_envs, seed=0), time.perf_counter()
    replay = None if agent.ON_POLICY else pa.EpisodeBuffer(agent.spaces, config.buffer_size)
    while steps < config.steps:
        episodes = pa.rollout(agent, teams, range(steps, steps + config.num_envs))
        steps += sum(episode.length for episode in episodes)
        if replay is None:
            agent.learn(episodes)
            continue
        for episode in episodes:
            replay.add(episode.slots)
        if len(replay) >= config.batch_size:
            updates = round(len(episodes) * config.updates_per_episode)
            agent.learn_from(replay, config.batch_size, updates)
    return 1e6 * (time.perf_counter() - start) / steps


def in_python(algorithm: str, name: str) -> list[Any]:
    """The cells that one fresh process measures."""
    run, microseconds = train(algorithm, name)
    is_team = algorithm in TEAMS
    floor = (floors.of_team_step if is_team else floors.of_step)(run)
    times = [microseconds, (own_team_loop if is_team else own_loop)(run, name)]
    times += [train(algorithm, name, actors=2)[1]]
    times += [] if is_team else [train(algorithm, name, **SESSIONS)[1]]
    return [f"{floor:,.{int(floor < 100)}f}", *map(round, times)]


def cells(algorithm: str, name: str) -> list[Any]:
    ours = measure([sys.executable, __file__, "--one", algorithm, name]).report["cells"]
    return [algorithm, name, *ours, *script(algorithm, name)]


def cases(
    options: argparse.Namespace, algorithms: tuple[str, ...], names: Any
) -> Iterator[tuple[str, str]]:
    for algorithm in algorithms:
        if algorithm in (options.algorithms or algorithms):
            yield from ((algorithm, name) for name in list(names)[: 1 if options.quick else None])


def single(options: argparse.Namespace) -> None:
    interfaces = ("`train()`", "Own loop", "2 actors", "8 sessions", "Script")
    header("Algorithm", "Input", "Floor", *interfaces, "Peak MB", "SB3", "SB3 / `train()`")
    for algorithm, name in cases(options, SINGLE, INPUTS):
        own, peer = cells(algorithm, name), ["", ""]
        if algorithm != "a3c" and not options.quick:
            command = [options.peers, ROOT / "benchmarks" / "interface_peer.py", algorithm, name]
            theirs = measure([*command, job(name)["steps"]]).report["microseconds"]
            peer = [round(theirs), f"{theirs / own[3]:.1f}"]
        row(*own, *peer)


def teams(options: argparse.Namespace) -> None:
    script("qmix", "8m")  # A new installation compiles the simulator and the GRU.
    header("Algorithm", "Map", "Floor", "`train()`", "Own loop", "2 actors", "Script", "Peak MB")
    for algorithm, name in cases(options, TEAMS, ("8m", "27m_vs_30m")):
        row(*cells(algorithm, name))


def http(options: argparse.Namespace) -> None:
    """On the virtual clock, so that every step is learned."""
    header("Over HTTP, 8 clients", "10 features", "2,000 features")
    for algorithm in options.algorithms or SINGLE:
        flags = ("--actions", 4, "--clock", "virtual")
        speeds = (served(algorithm, Load(8, 5, features), *flags)[1] for features in (10, 2000))
        row(algorithm, *(round(1e6 / speed) for speed in speeds))


def xparl(options: argparse.Namespace) -> None:
    if not options.cluster:
        run_on_xparl([2, 2], "--algorithms", *(options.algorithms or (*SINGLE, *TEAMS)))
    header("2 actors on xparl", "10 features, or 8m", "2,000 features, or 27m_vs_30m")
    with started_once_idle():
        for algorithm in options.algorithms or (*SINGLE, *TEAMS):
            names = ("8m", "27m_vs_30m") if algorithm in TEAMS else list(INPUTS)[:2]
            runs = (train(algorithm, name, actors=2, cluster=options.cluster) for name in names)
            row(algorithm, *(round(microseconds) for _, microseconds in runs))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps({"cells": in_python(*sys.argv[2:])}))
        sys.exit()
    with command_line(single, teams, http, xparl) as parser:
        parser.add_argument("--algorithms", nargs="+", help="only these")
        parser.add_argument("--cluster", metavar="HOST:PORT", help="your own, for xparl")
        parser.add_argument("--quick", action="store_true", help="small inputs, and no peer")
