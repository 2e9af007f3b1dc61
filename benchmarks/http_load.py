"""A learning server in a process of its own, and clients that play episodes on it."""

import asyncio
import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Load(NamedTuple):
    clients: int
    seconds: float
    features: int = 4
    rate: float = 0  # Decisions a second of all clients together, or as many as can be had.


def served(algorithm: str, load: Load, *flags: Any) -> tuple[list[float], float, dict[str, Any]]:
    """Each decision's latency, the decisions a second, and the server's summary."""
    with tempfile.TemporaryDirectory() as folder:
        words = ["serve", algorithm, "--observations", load.features, "--sessions", load.clients]
        words += ["--port", 0, "--quiet", "--out", folder, *flags]
        command = [sys.executable, "-m", "parl_agents", *map(str, words)]
        server = subprocess.Popen(command, stdout=subprocess.PIPE)
        port = int(server.stdout.readline().rpartition(b":")[2])
        start = time.perf_counter()
        latencies = asyncio.run(_all_clients(port, load))
        speed = len(latencies) / (time.perf_counter() - start)
        server.send_signal(signal.SIGTERM)
        server.communicate()
        return latencies, speed, json.loads(Path(folder, "summary.json").read_bytes())


async def _all_clients(port: int, load: Load) -> list[float]:
    pause, now = load.clients / load.rate if load.rate else 0, time.perf_counter() + 0.05
    rows = np.random.default_rng(0).normal(size=(50, load.features)).round(4)
    episode = [(json.dumps(obs.tolist()), obs[0] > 0) for obs in rows]
    starts = [now + pause * index / load.clients for index in range(load.clients)]
    clients = (_client(port, episode, load.seconds, pause, start) for start in starts)
    return [latency for some in await asyncio.gather(*clients) for latency in some]


async def _client(
    port: int, steps: list[tuple[str, bool]], seconds: float, pause: float, start: float
) -> list[float]:
    """A paced call's latency counts from when it was due."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)

    async def post(path: str, text: str) -> dict[str, Any]:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n"
        writer.write((head + text).encode())
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        assert answer[9:10] == b"2", answer
        length = int(answer.partition(b"content-length:")[2].split()[0])
        return json.loads(await reader.readexactly(length))

    latencies: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        episode, reward = "/episodes/" + (await post("/episodes", "{}"))["episode"], "null"
        for obs, best in steps:
            due = start + len(latencies) * pause if pause else time.perf_counter()
            if pause:
                await asyncio.sleep(due - time.perf_counter())
            answer = await post(f"{episode}/act", f'{{"obs": {obs}, "reward": {reward}}}')
            latencies.append(time.perf_counter() - due)
            reward = str(float(answer["action"] == best))
        await post(f"{episode}/end", f'{{"reward": {reward}}}')
    writer.close()
    return latencies
