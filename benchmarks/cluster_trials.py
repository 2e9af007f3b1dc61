"""What the cluster's proof and its tests both do: follow a run, and break things under it."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil
from cluster_hosts import Host, IsolatedCluster, wait_until

# CartPole at 100 steps a second. It needs little CPU.
_NAPPING = """
import time
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TimeLimit

class Napping(CartPoleEnv):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)

def make():
    return TimeLimit(Napping(), 200)
"""
NAPPING = {
    "env": "napping.py:make",
    "steps": 10**8,
    "num_envs": 1,
    "hidden": 16,
    "batch_size": 32,
    "buffer_size": 2000,
    "learning_starts": 100,
    "train_every_steps": 32,
    "updates_per_train": 1,
    "log_every_steps": 100,
    "eval_episodes": 0,
}

_PLAIN_SCRIPT = """
import sys, time
from parl_agents import parl

@parl.remote_class
class Counter:
    def __init__(self):
        self.count = 0

    def add(self):
        self.count += 1
        return self.count

parl.connect(sys.argv[1])
counter = Counter()
for _ in range(int(sys.argv[2])):
    time.sleep(1)
    count = counter.add()
print(count)
"""


class Training:
    """`parl-agents train` under way on the cluster."""

    def __init__(self, cluster: IsolatedCluster, algorithm: str, out: str, **settings: Any) -> None:
        (cluster.folder / "napping.py").write_text(_NAPPING, encoding="utf-8")
        self._path, self._log = cluster.folder / out, cluster.learner.home / f"{out}.log"
        flags = [f"--{name}={value}" for name, value in settings.items()]
        command = [sys.executable, "-m", "parl_agents", "train", algorithm, "--out", out, *flags]
        with self._log.open("wb") as log:
            self._entry = cluster.start(
                [*command, "--cluster", cluster.address], stdout=log, stderr=log
            )

    @property
    def process(self) -> psutil.Process:
        return psutil.Process(self._entry.pid).children()[0]

    @property
    def output(self) -> str:
        return self._log.read_text(encoding="utf-8")

    def column(self, name: str) -> list[float]:
        if not (self._path / "metrics.csv").exists():
            return []
        with (self._path / "metrics.csv").open(encoding="utf-8", newline="") as file:
            return [float(row[name]) for row in csv.DictReader(file) if row.get(name)]

    def latest(self, name: str) -> float:
        return [0, *self.column(name)][-1]

    def wait_until(self, condition: Callable[[], Any], what: str) -> None:
        wait_until(lambda: self._entry.poll() is not None or condition(), what)
        if self._entry.poll() is not None:
            raise RuntimeError(f"The run ended before {what}:\n{self.output}")

    def go_on(self, steps: int = 200) -> None:
        goal = self.latest("steps") + steps
        self.wait_until(lambda: self.latest("steps") >= goal, f"step {goal:g}")

    def interrupt(self) -> dict[str, Any]:
        self.process.send_signal(signal.SIGINT)
        return self.summary(expected_status=130)

    def summary(self, expected_status: int = 0) -> dict[str, Any]:
        if self._entry.wait() != expected_status:
            raise RuntimeError(f"The run ended with {self._entry.returncode}:\n{self.output}")
        return json.loads((self._path / "summary.json").read_bytes())


def start_plain_script(cluster: IsolatedCluster, seconds: int) -> Callable[[], int]:
    """It calls a remote object once a second. The result waits for the count of its answers."""
    script = cluster.folder / "plain" / "plain.py"
    script.parent.mkdir(exist_ok=True)
    script.write_text(_PLAIN_SCRIPT, encoding="utf-8")
    process = cluster.start(
        [sys.executable, script, cluster.address, seconds], stdout=subprocess.PIPE
    )
    return lambda: int(process.communicate(timeout=seconds + 120)[0].split()[-1])


def break_things(cluster: IsolatedCluster, run: Training, actors: int) -> Iterator[dict[str, Any]]:
    """Three failures in turn, and what each cost. Each worker needs a CPU for every actor."""

    def busiest() -> Host:
        return max(cluster.workers, key=lambda host: len(host.actors()))

    def suffer(failure: str, lost: int, cause: Callable[[], None]) -> dict[str, Any]:
        before = {actor.pid for host in cluster.workers for actor in host.actors()}
        restarts, steps = run.latest("actor_restarts"), run.latest("steps")
        start = time.monotonic()
        cause()
        run.wait_until(
            lambda: len({a.pid for w in cluster.workers for a in w.actors()} - before) >= lost,
            f"new actors after a {failure}",
        )
        seconds, steps = time.monotonic() - start, run.latest("steps") - steps
        run.go_on()
        return {
            "failure": failure,
            "actors lost": lost,
            "restarts counted": round(run.latest("actor_restarts") - restarts),
            "seconds to replace": round(seconds, 1),
            "steps meanwhile": round(steps),
        }

    run.go_on()
    yield suffer("killed actor", 1, lambda: os.kill(busiest().actors()[0].pid, signal.SIGKILL))
    victim = busiest()
    (survivor,) = (host for host in cluster.workers if host is not victim)
    yield suffer("killed worker host", len(victim.actors()), victim.kill)
    cluster.add_worker(actors)
    yield suffer("cut link", len(survivor.actors()), lambda: survivor.set_link(up=False))
