"""A real xparl cluster whose hosts are Linux namespaces. It needs root and iproute2.

xparl listens on every interface and runs what anyone sends it. These hosts reach only each other,
and all their processes end with the one that made them, however that ends.

    with isolated_cluster(cpus=[8, 8]) as cluster:
        cluster.run([sys.executable, "train.py", "--cluster", cluster.address])
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import psutil
from measure import ROOT, skip

REPAIRED = {"XPARL_PYTHON": f"{sys.executable} -m parl_agents.parl_seam"}  # See docs/cluster.md.
_XPARL = [sys.executable, "-c", "from parl.remote.scripts import main; main()"]
_UNSHARE = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
_SUBNET = "10.77.0"
_PORT = 8010
# Each of xparl's many processes would spend three seconds on imports that it never uses.
_QUICK_START = """
import os, sys, types
if any(name in " ".join(sys.orig_argv[1:4]) for name in ("parl/remote", "parl.remote")):
    sys.modules["scipy.signal"] = types.ModuleType("signal")
    os.register_at_fork(after_in_child=lambda: sys.modules.update(paddle=None))
"""


def why_unavailable() -> str:
    """Empty if such a cluster can be made here."""
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        return f"network namespaces need Linux, util-linux and iproute2, and {missing[0]} is absent"
    links = "ip link add name a type bridge && ip link add name b type veth peer name c"
    trial = subprocess.run([*_UNSHARE, "sh", "-c", links], capture_output=True, check=False)
    if trial.returncode:
        return f"network namespaces cannot be made here: {trial.stderr.decode().strip()}"
    return ""


def wait_until(condition: Callable[[], Any], what: str, seconds: float = 180) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:g} s for {what}.")
        time.sleep(0.25)
    return result


class Host:
    """Its own network, processes, mounts and home. With no `switch`, it is the switch."""

    def __init__(self, number: int, home: Path, switch: "Host | None") -> None:
        self.address, self.home = f"{_SUBNET}.{number}", home
        self._switch, self._port = switch, f"port{number}"
        home.mkdir()
        # With no route to the internet, xparl takes the host's name for its address.
        first = f"echo {self.address} > /proc/sys/kernel/hostname; echo; read"
        self._owner = subprocess.Popen(
            [*_UNSHARE, "bash", "-c", first],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._owner.stdout.readline()
        self._pid = psutil.Process(self._owner.pid).children()[0].pid
        self._namespace = os.readlink(f"/proc/{self._pid}/ns/pid")
        self._started: list[subprocess.Popen] = []
        if switch:
            switch._ip(f"link add name {self._port} type veth peer name eth0 netns {self._pid}")
            switch._ip(f"link set dev {self._port} master eth0 up")
        else:
            self._ip("link add name eth0 address 02:00:00:00:00:01 type bridge")
        self._ip(f"address add {self.address}/24 dev eth0")
        self._ip("link set dev eth0 up")
        self._ip("link set dev lo up")

    def start(
        self,
        command: Sequence[Any],
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> subprocess.Popen:
        """The result is `nsenter`, whose only child is the command. `env` adds variables."""
        enter = ["nsenter", "--target", self._pid, "--net", "--uts", "--pid", "--mount"]
        words = [*enter, "env", "--chdir", cwd or self.home, *command]
        variables = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        variables |= {"HOME": str(self.home), "TMPDIR": str(self.home), "PYTHONPATH": str(ROOT)}
        process = subprocess.Popen(list(map(str, words)), env=variables | (env or {}), **options)
        self._started.append(process)
        return process

    def run(self, command: Sequence[Any], **options: Any) -> subprocess.CompletedProcess:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        process = self.start(command, **pipes | options)
        out, errors = process.communicate()
        return subprocess.CompletedProcess(command, process.returncode, out, errors)

    def xparl(self, *words: Any, env: Mapping[str, str] | None = None) -> None:
        with (self.home / "xparl.log").open("ab") as log:
            self.start([*_XPARL, *words], env=env, stdout=log, stderr=log)

    def hide(self, folder: Path) -> None:
        """Cover it with an empty one, for this host only."""
        self.run(["mount", "-t", "tmpfs", "empty", folder]).check_returncode()

    def processes(self, naming: str) -> list[psutil.Process]:
        """This host's processes that have `naming` in their command lines."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                is_here = os.readlink(f"/proc/{process.pid}/ns/pid") == self._namespace
                if is_here and naming in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def actors(self) -> list[psutil.Process]:
        return self.processes("parl_agents.processes.guest")

    def set_link(self, up: bool) -> None:
        """Pull or plug its cable at the switch."""
        self._switch._ip(f"link set dev {self._port} {'up' if up else 'down'}")

    def kill(self) -> None:
        """As a power cut: no process says goodbye, and neither does its kernel."""
        if self._owner.poll() is None:
            if self._switch:
                self.set_link(up=False)
            self._owner.communicate()
        for process in self._started:
            process.wait()

    def _ip(self, words: str) -> None:
        subprocess.run(
            ["nsenter", f"--target={self._pid}", "--net", "ip", *words.split()], check=True
        )


class IsolatedCluster:
    """The learner has a host of its own, and `folder` is its current one. No worker sees that."""

    def __init__(self, top: Path, cleanup: contextlib.ExitStack, env: Mapping[str, str]) -> None:
        self._top, self._cleanup, self._env = top, cleanup, env
        self._hosts: list[Host] = []
        self.workers: list[Host] = []
        self.folder = top / "project"
        self.folder.mkdir()
        self.master, self.learner = self._new_host(), self._new_host()
        self.address = f"{self.master.address}:{_PORT}"
        self.master.xparl("start", "--port", _PORT, "--cpu_num", 0, env=env)
        self.wait_for_free_cpus(0)

    def add_worker(self, cpus: int) -> Host:
        """It joins some seconds later."""
        self.workers.append(worker := self._new_host())
        worker.hide(self.folder)
        worker.xparl("connect", "--address", self.address, "--cpu_num", cpus, env=self._env)
        return worker

    def start(self, command: Sequence[Any], **options: Any) -> subprocess.Popen:
        return self.learner.start(command, **{"cwd": self.folder} | options)

    def run(self, command: Sequence[Any], **options: Any) -> subprocess.CompletedProcess:
        return self.learner.run(command, **{"cwd": self.folder} | options)

    def cpus(self) -> tuple[int, ...]:
        """Used and free, up to ten seconds ago. Empty if the master does not answer."""
        program = f"import parl_agents.parl_seam.wire as w; print(*w.count_cpus({self.address!r}))"
        return tuple(map(int, self.run([sys.executable, "-c", program]).stdout.split()))

    def wait_for_free_cpus(self, count: int) -> None:
        """Until there are just so many, and none is in use."""
        wait_until(lambda: self.cpus() == (0, count) or time.sleep(1), f"{count} free CPUs")

    def _new_host(self) -> Host:
        number = len(self._hosts) + 1
        host = Host(number, self._top / f"host{number}", self._hosts[0] if self._hosts else None)
        self._hosts.append(host)
        self._cleanup.callback(host.kill)
        return host


@contextlib.contextmanager
def isolated_cluster(
    cpus: Sequence[int], env: Mapping[str, str] | None = None, quick_start: bool = False
) -> Iterator[IsolatedCluster]:
    """A master, and a worker host for each number in `cpus`. `env` adds to xparl's variables."""
    with tempfile.TemporaryDirectory() as top, contextlib.ExitStack() as cleanup:
        variables = dict(env or {})
        if quick_start:
            site = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            (site / "sitecustomize.py").write_text(_QUICK_START, "utf-8")
            variables["PYTHONPATH"] = f"{site}:{ROOT}"
        cluster = IsolatedCluster(Path(top), cleanup, variables)
        for count in cpus:
            cluster.add_worker(count)
        cluster.wait_for_free_cpus(sum(cpus))
        yield cluster


def run_on_xparl(cpus: Sequence[int], *flags: str) -> NoReturn:
    """Print this script's table `xparl` on the learner's host of a new cluster, and exit."""
    if reason := why_unavailable():
        skip(reason)
    with isolated_cluster(cpus, quick_start=True) as cluster:
        command = [sys.executable, Path(sys.argv[0]).resolve(), "xparl", *flags]
        status = cluster.start([*command, "--cluster", cluster.address]).wait()
    sys.exit(status)


def started_once_idle() -> Any:
    """xparl starts a spare job for each one that is taken, and here those share our cores."""
    from parl_agents.actors.source import ActorSource

    connect = ActorSource.connect

    def connect_and_wait(source: ActorSource, stored: Any) -> None:
        connect(source, stored)
        for _ in range(60):
            if psutil.cpu_percent(interval=0.5) < 40:
                break

    return mock.patch.object(ActorSource, "connect", connect_and_wait)
