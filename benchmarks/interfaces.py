"""The same learning through each interface, on small and large inputs that nothing is tuned to."""

import argparse
import json
import math
import sys
import tempfile
import time
import timeit
from typing import Any

import numpy as np
import threadpoolctl
from measure import ROOT, header, measure, ours, row
from noise import INPUTS, Noise

import parl_agents as pa

ENV = f"{ROOT / 'benchmarks' / 'noise.py'}:Noise"
COMMON = {"eval_episodes": 0, "quiet": True}
SESSIONS = {"sessions": 8, "clock": "virtual", "tick_seconds": 1, "default_action": 0}
TEAMS = ("iql", "vdn", "qmix", "qtran", "coma", "ippo", "mappo")


def train(algorithm: str, env: str, steps: int, **settings: Any) -> tuple[Any, float]:
    """The run, and its microseconds a step. Compiling counts, and starting processes does not."""
    with tempfile.TemporaryDirectory() as folder:
        never = {"checkpoint_every_steps": 10**9}
        run = pa.train(algorithm, env, steps=steps, out=folder, **COMMON | never | settings)
    return run, 1e6 * run.summary["seconds"] / run.summary["steps"]


def own_loop(run: Any, env: Noise, steps: int) -> float:
    """A hand-written loop over one environment, with the run's agent and its ratio of updates."""
    agent, config, start = run.agent, run.config, time.perf_counter()
    replay, rollout, (obs, _) = pa.ReplayBuffer(steps + steps // 100), [], env.reset()
    for step in range(steps):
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
    return 1e6 * (time.perf_counter() - start) / steps


def floor(run: Any) -> float:
    """Microseconds a step for the products of acting and learning, at the rate of large ones."""
    import paddle

    from parl_agents.agents.build import trial

    agent, config, summary = run.agent, run.config, run.summary
    model, columns = agent.alg.model, agent.spaces.example(1)
    with paddle.no_grad():
        products = trial(model, agent.spaces, lambda: agent.probe(columns), "")
    if agent.ON_POLICY:  # Half the network to act, half for the values, and 3 passes an epoch.
        passes = 1 + 3 * agent.alg.epochs
    else:
        passes = 1 + 5 * config.batch_size * summary["updates"] / summary["steps"]
    square = np.ones((512, 512), np.float32)
    with threadpoolctl.threadpool_limits(1):
        seconds = min(timeit.repeat(lambda: square @ square, number=1, repeat=20))
    return 1e6 * passes * products * seconds / math.prod([512] * 3)


def one_agent(algorithm: str, kind: str, steps: int) -> dict[str, float]:
    given = {"env_kwargs": INPUTS[kind]}
    run, microseconds = train(algorithm, ENV, steps, **given)
    return {
        "floor": floor(run),
        "train": microseconds,
        "own loop": own_loop(run, Noise(**INPUTS[kind]), steps),
        "actors": train(algorithm, ENV, steps, actors=2, **given)[1],
        "sessions": train(algorithm, ENV, steps, **SESSIONS | given)[1],
    }


def single(options: argparse.Namespace) -> None:
    names = ("floor", "train", "own loop", "actors", "sessions")
    header(
        "Algorithm",
        "Input",
        "Floor",
        "`train()`",
        "Own loop",
        "2 actors",
        "8 sessions",
        "Script",
        "Peak MB",
    )
    for algorithm in options.algorithms or ("dqn", "a2c", "a3c", "ppo"):
        for kind, kwargs in INPUTS.items():
            steps = (2048 if kind == "images" else 20_480) // (2 if options.quick else 1)
            if options.quick and kind not in ("10 features", "2,000 features"):
                continue
            times = measure([sys.executable, __file__, "--one", algorithm, kind, steps]).report
            flags = ["--env", ENV, "--env-kwargs", json.dumps(kwargs), "--steps", steps]
            script = ours(*flags, "--eval-episodes", 0, algorithm=algorithm)
            whole = round(1e6 * script.seconds / script.report["steps"])
            cells = (
                f"{times[name]:.1f}" if name == "floor" else round(times[name]) for name in names
            )
            row(algorithm, kind, *cells, whole, round(script.megabytes))


def teams(options: argparse.Namespace) -> None:
    header("Algorithm", "Map", "Agents", "Training", "Per agent", "2 actors", "Script", "Peak MB")
    for algorithm in options.algorithms or (("qmix", "mappo") if options.quick else TEAMS):
        for name, agents, steps in (("8m", 8, 10_000), ("27m_vs_30m", 27, 3000))[
            : 2 - options.quick
        ]:
            flags = ["--env", f"battle/{name}", "--steps", steps, "--eval-episodes", 0]
            alone, helped = (
                ours(*flags, *more, algorithm=algorithm) for more in ([], ["--actors", 2])
            )
            own, with_actors = (
                1e6 * r.report["seconds"] / r.report["steps"] for r in (alone, helped)
            )
            whole = 1e6 * alone.seconds / alone.report["steps"]
            row(
                algorithm,
                name,
                agents,
                *map(round, (own, own / agents, with_actors, whole, alone.megabytes)),
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(one_agent(sys.argv[2], sys.argv[3], int(sys.argv[4]))))
        sys.exit()
    tables = {f.__name__: f for f in (single, teams)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--algorithms", nargs="+", help="only these")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    for table in arguments.tables:
        tables[table](arguments)
