"""Deadlines on the wall clock and over HTTP, while learning. docs/realtime.md has the results."""

import argparse
import statistics
import tempfile
import threading
import time
from typing import Any

import gymnasium
import psutil
from http_load import Load, served
from measure import FIRST_SEED, command_line, header, row

import parl_agents as pa

LATENCIES = ("latency_p50_ms", "latency_p99_ms", "latency_max_ms")
COLUMNS = ("Decisions", "Missed", "On time %", "Updates", "p50 ms", "p99 ms", "Max ms")


def learn(algorithm: Any, env: Any, **settings: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"clock": "wall", "seed": FIRST_SEED, "quiet": True} | settings
        return pa.train(algorithm, env, out=folder, **settings).summary


def cells(summary: dict[str, Any]) -> list[Any]:
    decisions, missed = summary["decisions"], summary["missed_deadlines"]
    on_time = f"{100 * (1 - missed / decisions):.3f}"
    return [decisions, missed, on_time, summary["updates"], *(summary[k] for k in LATENCIES)]


def whole_episode(_: argparse.Namespace) -> None:
    """The times are taken in the environment, from its first step to its last."""
    episodes: list[list[float]] = []

    class Timed(gymnasium.Wrapper):
        def reset(self, **options: Any) -> Any:
            episodes.append(times := [])
            self.times = times
            return super().reset(**options)

        def step(self, action: Any) -> Any:
            self.times.append(time.perf_counter())
            return super().step(action)

    case = {"sessions": 24, "tick_seconds": 5, "deadline_seconds": 2.5, "default_action": 0}
    summary = learn(
        "a3c", lambda: Timed(pa.make_env("trading")), steps=24 * 24, rollout_steps=8, **case
    )
    off = [abs(times[-1] - times[0] - 5 * (len(times) - 1)) for times in episodes if times]
    header("5 s tick", *COLUMNS, "Episodes", "Last tick off by, ms")
    row("24 sessions", *cells(summary), summary["episodes"], 1000 * max(off))


def fast_ticks(options: argparse.Namespace) -> None:
    from parl_agents.algorithms import A3C

    class Sleeping(A3C):
        """Each update is counted once, which is where the time is spent."""

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "updates" and value:
                self.spend(0.5)
            super().__setattr__(name, value)

        spend = staticmethod(time.sleep)

    class Computing(Sleeping):
        @staticmethod
        def spend(seconds: float) -> None:
            end = time.perf_counter() + seconds
            while time.perf_counter() < end:
                sum(range(100))

    header("20 ms tick, 10 ms deadline", *COLUMNS)
    case = {"sessions": 24, "tick_seconds": 0.02, "deadline_seconds": 0.01, "default_action": 0}
    for name, algorithm in {
        "a3c": "a3c",
        "ppo": "ppo",
        "dqn": "dqn",
        "updates that wait 500 ms": Sleeping,
        "updates of 500 ms in Python": Computing,
    }.items():
        row(name, *cells(learn(algorithm, "CartPole-v1", steps=1200 * options.seconds, **case)))


def many_sessions(options: argparse.Namespace) -> None:
    megabytes, is_over = [], threading.Event()

    def watch() -> None:
        while not is_over.wait(1):
            megabytes.append(psutil.Process().memory_info().rss / 1e6)

    threading.Thread(target=watch).start()
    case = {"sessions": 1000, "tick_seconds": 1, "deadline_seconds": 0.5, "default_action": 0}
    summary = learn("a3c", "CartPole-v1", steps=3000 * options.seconds, **case)
    is_over.set()
    header("1 s tick", *COLUMNS, "MB at half time", "MB at the end")
    row("1,000 sessions", *cells(summary), megabytes[len(megabytes) // 2], megabytes[-2])


def http(options: argparse.Namespace) -> None:
    header("HTTP, 24 clients", "Load", "Decisions/s", "p50 ms", "p99 ms", "Updates", "Not learned")
    for algorithm in ("a3c", "ppo"):
        for rate in (0, 1000):
            load = Load(24, options.seconds / 2, rate=rate)
            latencies, speed, summary = served(algorithm, load, "--actions", 2)
            lost = summary["dropped_steps"] + summary.get("skipped_steps", 0)
            lost += 16 * summary.get("dropped_gradients", 0)
            cuts = statistics.quantiles(latencies, n=100)
            times = (1e3 * cuts[49], 1e3 * cuts[98])
            row(algorithm, rate or "full", round(speed), *times, summary["updates"], lost)


if __name__ == "__main__":
    with command_line(whole_episode, fast_ticks, many_sessions, http) as parser:
        parser.add_argument("--seconds", type=int, default=30, help="about how long each case runs")
