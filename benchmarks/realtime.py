"""Deadlines on the wall clock and over HTTP, while learning. docs/realtime.md has the results."""

import argparse
import asyncio
import json
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

import gymnasium
import numpy as np
import psutil
from measure import FIRST_SEED, header, row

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


async def _client(port: int, seconds: float, pause: float, start: float) -> list[float]:
    """Episodes of 50 steps. A paced call's latency counts from when it was due."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def post(path: str, body: dict[str, Any]) -> dict[str, Any]:
        text = json.dumps(body)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n"
        writer.write((head + text).encode())
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        assert answer[9:10] == b"2", answer
        length = int(answer.partition(b"content-length:")[2].split()[0])
        return json.loads(await reader.readexactly(length))

    latencies: list[float] = []
    rng, end = np.random.default_rng(), time.perf_counter() + seconds
    while time.perf_counter() < end:
        episode = "/episodes/" + (await post("/episodes", {}))["episode"]
        reward = None
        for obs in rng.normal(size=(50, 4)).tolist():
            due = start + len(latencies) * pause if pause else time.perf_counter()
            if pause:
                await asyncio.sleep(due - time.perf_counter())
            action = (await post(f"{episode}/act", {"obs": obs, "reward": reward}))["action"]
            latencies.append(time.perf_counter() - due)
            reward = float(action == (obs[0] > 0))
        await post(f"{episode}/end", {"reward": reward})
    writer.close()
    return latencies


async def _load(port: int, seconds: float, rate: float, clients: int = 24) -> list[float]:
    pause, now = clients / rate if rate else 0, time.perf_counter() + 0.05
    starts = [now + pause * index / clients for index in range(clients)]
    answers = await asyncio.gather(*(_client(port, seconds, pause, start) for start in starts))
    return [latency for some in answers for latency in some]


def http(options: argparse.Namespace) -> None:
    header(
        "HTTP, 24 clients",
        "Load",
        "Decisions/s",
        "p50 ms",
        "p99 ms",
        "Updates",
        "Steps not learned",
    )
    for algorithm in ("a3c", "ppo"):
        for rate in (0, 1000):
            with tempfile.TemporaryDirectory() as folder:
                words = f"serve {algorithm} --observations 4 --actions 2 --sessions 24 --port 0"
                command = [sys.executable, "-m", "parl_agents", *words.split(), "--quiet"]
                server = subprocess.Popen([*command, "--out", folder], stdout=subprocess.PIPE)
                port = int(server.stdout.readline().rpartition(b":")[2])
                start = time.perf_counter()
                latencies = asyncio.run(_load(port, options.seconds / 2, rate))
                speed = round(len(latencies) / (time.perf_counter() - start))
                server.send_signal(signal.SIGTERM)
                server.communicate()
                with open(f"{folder}/summary.json", encoding="utf-8") as file:
                    summary = json.load(file)
            lost = summary["dropped_steps"] + summary.get("skipped_steps", 0)
            lost += 16 * summary.get("dropped_gradients", 0)
            cuts = statistics.quantiles(latencies, n=100)
            row(
                algorithm,
                rate or "full",
                speed,
                1e3 * cuts[49],
                1e3 * cuts[98],
                summary["updates"],
                lost,
            )


if __name__ == "__main__":
    tables = {f.__name__: f for f in (whole_episode, fast_ticks, many_sessions, http)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--seconds", type=int, default=30, help="about how long each case runs")
    arguments = parser.parse_args()
    for table in arguments.tables:
        tables[table](arguments)
