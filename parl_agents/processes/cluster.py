"""Handlers on an xparl cluster. Importing this needs PARL."""

import concurrent.futures
import contextlib
import importlib.metadata
import pickle
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import parl_agents
from parl_agents.errors import UserError
from parl_agents.parl_seam import SUPPORTED_VERSION, wire
from parl_agents.parl_seam.jobs import Connection, Job, UnreachableError
from parl_agents.processes.link import ChildLostError, Link, NoRoomError
from parl_agents.processes.sources import File, Question, Sources

# Their objects or formats cross the network, so the first two numbers of their versions must agree.
_ALIKE = ("cloudpickle", "gymnasium", "msgspec", "numpy", "onnxruntime")
_ROOM_SECONDS = 12.0  # A worker may have to start a job anew, and reports only every ten.
_CLOSING_SECONDS = 4.0


class Cluster:
    """A run's hold on the cluster at `address`, from which it wants `count` CPUs."""

    def __init__(self, address: str, count: int) -> None:
        self._address, self._count = address, count
        self._versions = {name: importlib.metadata.version(name) for name in _ALIKE}
        self._versions["parl-agents"] = parl_agents.__version__
        self._gathering = threading.Lock()
        self._sources: Sources | None = None
        host, _, port = address.rpartition(":")
        if not 0 < int(port) < 2**16:
            raise UserError(f"The port in --cluster {address} must be from 1 to 65535.")
        try:
            master = f"{socket.gethostbyname(host)}:{port}"
            self._require_fit_master(master)
            self._connection = Connection(master)
        except (OSError, UnicodeError, ChildLostError):
            raise UserError(
                f"No xparl cluster answers at {address}. Check the address, or start one there "
                f"with `xparl start --port {port}`. Without --cluster, the actors run on this "
                "machine."
            ) from None

    def link(self, handler: str, env: Mapping[str, str]) -> Link:
        return _JobLink(lambda: self._open_job(handler, env), self._gathered_sources)

    def require_jobs(self, links: Sequence[Any]) -> None:
        """Wait until each of these links has its job."""
        jobs = [link.job for link in links]
        concurrent.futures.wait(jobs, return_when=concurrent.futures.FIRST_EXCEPTION)
        ended = [job.exception() for job in jobs if job.done()]
        failure = next(filter(None, ended), None)
        if isinstance(failure, UnreachableError):
            raise UserError(
                f"An actor {failure}. This machine and the cluster's hosts must reach each other "
                "on every TCP port. If a host has just gone, try again in a minute."
            )
        if isinstance(failure, NoRoomError):
            raise self._too_few(ended.count(None))
        if failure:
            raise UserError(f"An actor {failure}.")

    def close(self) -> None:
        self._connection.close()

    def _require_fit_master(self, master: str) -> None:
        here = {"Python": "{}.{}".format(*sys.version_info), "PARL": SUPPORTED_VERSION}
        here["pyarrow"] = "absent"  # Or else the jobs would serialise with it.
        for name, version in wire.master_versions(master).items():
            if version != here[name]:
                raise UserError(
                    f"The cluster at {self._address} runs {name} {version}, but this run needs "
                    f"{name} {here[name]}. Start xparl on every host from such an environment."
                )
        deadline = time.monotonic() + _ROOM_SECONDS  # Workers may be joining just now.
        while sum(cpus := wire.count_cpus(master)) < self._count:
            if time.monotonic() > deadline:
                raise self._too_few(cpus.free)
            time.sleep(0.5)

    def _too_few(self, free: int) -> UserError:
        return UserError(
            f"--actors {self._count} needs as many CPUs, but the cluster at {self._address} has "
            f"{free} free. Use fewer, or add some with `xparl connect --address {self._address}`."
        )

    def _open_job(self, handler: str, env: Mapping[str, str]) -> Job:
        job = Job(self._connection)
        try:
            self._require_alike(job.host, job.call("versions", list(self._versions)))
            job.call("open", handler, dict(env))
        except ChildLostError:
            job.release()
            raise
        return job

    def _require_alike(self, host: str, there: dict[str, str]) -> None:
        def telling(name: str, version: str) -> list[str]:
            return version.split(".")[: 2 if name in _ALIKE else None]

        unlike = {
            name: version
            for name, version in self._versions.items()
            if telling(name, there.get(name, "")) != telling(name, version)
        }
        if unlike:
            found = (f"{name} {there[name]}" if name in there else f"no {name}" for name in unlike)
            needed = (f"{name}=={version}" for name, version in unlike.items())
            raise ChildLostError(
                f"cannot run on {host}, which has {', '.join(found)}. Install this machine's "
                f"{' '.join(needed)} there, in the environment that xparl runs from"
            )

    def _gathered_sources(self) -> Sources:
        """Read once, so that a replacement runs the same code whatever was edited since."""
        with self._gathering:
            self._sources = self._sources or Sources()
            return self._sources


class _JobLink(Link):
    def __init__(self, open_job: Callable[[], Job], sources: Callable[[], Sources]) -> None:
        self.job: Future[Job] = Future()
        self._open_job, self._sources = open_job, sources
        self._has_catalogue = False
        self._hung_up, self._finished = threading.Event(), threading.Event()
        super().__init__()

    def hang_up(self) -> None:
        self._hung_up.set()
        super().hang_up()

    def close(self, patience: float = 5.0) -> None:
        self.hang_up()
        self._finished.wait(patience)

    def reply(self, question: Question) -> File:
        return self._sources().answer(question)

    def _work(self) -> None:
        try:
            self.job.set_result(self._wait_for_room())
        except Exception as error:
            self.job.set_exception(error)
        super()._work()

    def _wait_for_room(self) -> Job:
        deadline = time.monotonic() + _ROOM_SECONDS
        while True:
            try:
                return self._open_job()
            except NoRoomError:
                if self._hung_up.wait(1) or time.monotonic() > deadline:
                    raise

    def _exchange(self, request: bytes) -> bytes:
        if not self._has_catalogue:  # Not earlier: the learner has loaded the user's Model by now.
            answer = self._relay(pickle.dumps(self._sources().catalogue))
            if not pickle.loads(answer)[0]:
                return answer
            self._has_catalogue = True
        return self._relay(request)

    def _relay(self, request: bytes) -> bytes:
        job = self.job.result()
        answer = job.call("tell", "pass_on", request)
        while answer is None and not self._hung_up.is_set():
            answer = job.call("tell", "wait")
        if not isinstance(answer, bytes):
            raise ChildLostError(f"{answer or 'was dismissed'} on {job.host}")
        return answer

    def _finish(self) -> None:
        if not self.job.exception():
            with contextlib.suppress(ChildLostError):
                self.job.result().call("tell", "close", _CLOSING_SECONDS)
            self.job.result().release()
        self._finished.set()
