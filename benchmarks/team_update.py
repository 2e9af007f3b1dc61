"""One multi-agent update, sampling included, and replay's memory, side by side with PyMARL.

It needs a checkout of PyMARL in .peers/pymarl.
"""

import contextlib
import statistics
import subprocess
import timeit
from collections.abc import Iterator
from typing import Any

import numpy as np
from measure import PEERS, ROOT, header, row, skip
from team_batches import BATCH_SIZES, MAPS, episodes

from parl_agents import EpisodeBuffer
from parl_agents.agents.build_team import build_agent
from parl_agents.parts import Parts
from parl_agents.settings.algorithms import SCHEMAS
from parl_agents.teams.base import TeamSpaces

ROUNDS, UPDATES = 7, 3


def filled_buffer(name: str, count: int) -> EpisodeBuffer:
    buffer = EpisodeBuffer(TeamSpaces(*MAPS[name][0]), count, seed=0)
    for fields in episodes(name, count):
        slots = np.zeros(len(fields["obs"]), buffer.slot_type)
        for field, values in fields.items():
            slots[field] = values
        buffer.add(slots)
    return buffer


@contextlib.contextmanager
def pymarl(algorithm: str, name: str, count: int) -> Iterator[tuple[Any, int]]:
    """The peer's process, and the bytes in its buffer."""
    checkout, python = PEERS / "pymarl", PEERS / "bin" / "python"
    script = ROOT / "benchmarks" / "team_peer.py"
    command = [python, "-W", "ignore", script, checkout, algorithm, name, str(count)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        yield process, int(process.stdout.readline())


def compare(algorithm: str, name: str) -> None:
    """The two sides take turns, so that a change in the machine's load meets both."""
    targets = {} if algorithm == "coma" else {"td_lambda": 0.0}
    config = SCHEMAS[algorithm](optimizer="rmsprop", hidden=(64,), **targets)
    agent = build_agent(config, TeamSpaces(*MAPS[name][0]), Parts())
    buffer, size = filled_buffer(name, 200), BATCH_SIZES[algorithm]
    times: dict[Any, list[float]] = {"ours": [], 1: [], 2: []}
    with pymarl(algorithm, name, 200) as (peer, _):
        for _ in range(ROUNDS + 1):
            seconds = timeit.timeit(lambda: agent.learn_from(buffer, size), number=UPDATES)
            times["ours"].append(seconds / UPDATES)
            for threads in (1, 2):
                print(threads, UPDATES, file=peer.stdin, flush=True)
                times[threads].append(float(peer.stdout.readline()))
    ours, *theirs = (1e3 * statistics.median(series[1:]) for series in times.values())
    row(algorithm, name, round(ours), *map(round, theirs), min(theirs) / ours)


if __name__ == "__main__":
    if not (PEERS / "pymarl").exists():
        skip("there is no checkout of PyMARL in .peers/pymarl")
    header("Update", "Sizes", "Ours ms", "PyMARL, 1 thread", "2 threads", "Its best over ours")
    for algorithm in BATCH_SIZES:
        for name in MAPS:
            compare(algorithm, name)
    header("5,000 episodes of", "Ours MB", "PyMARL MB", "Ratio")
    with pymarl("qmix", "2s3z", 5000) as (_, their_bytes):
        our_bytes = filled_buffer("2s3z", 5000).nbytes
    row("2s3z", our_bytes // 10**6, their_bytes // 10**6, our_bytes / their_bytes)
