"""xparl jobs through `parl.connect` and `parl.remote_class`, with an end to every wait.

A run has a client of its own, so it leaves alone the one that the user's code may have connected.
"""

import contextlib
import functools
import ipaddress
import itertools
import logging
import pickle
import socket
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import grpc
import zmq

from parl_agents.parl_seam import repaired_remote, replaced, wire
from parl_agents.processes.link import ChildLostError, NoRoomError

SILENCE_SECONDS = 20
_PING_SECONDS = 3.0
_MASTER_ID = "default"  # What the master's heartbeats are signed with.

_parl: Any = repaired_remote()
_heartbeat: Any = _parl.grpc_heartbeat.heartbeat_server
_patching = threading.Lock()
_this_thread = threading.local()
_users_client = _parl.remote_wrapper.get_global_client
_parl.remote_wrapper.get_global_client = lambda: vars(_this_thread).get("client") or _users_client()
logging.getLogger("PARL").addFilter(lambda _: "client" not in vars(_this_thread))


class UnreachableError(NoRoomError):
    """The master gave out a job that does not answer, as it does until it misses a lost host."""


class Connection:
    """`address` is the master's, with its host as an IPv4 number."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.wanted = {_MASTER_ID}
        self.numbers = itertools.count()
        with _patching, _as_client(None):
            own_address = _address_towards(address)
            finder = {"get_ip_address": lambda: own_address}
            servicer = {"GrpcHeartbeatServer": functools.partial(_Heartbeats, self.wanted)}
            with (
                replaced(vars(_parl.client), finder | {"Client": _Client, "GLOBAL_CLIENT": None}),
                replaced(vars(_heartbeat), finder | servicer),
                replaced(vars(_parl.remote_decorator), {"RemoteWrapper": _Wrapper}),
            ):
                _parl.connect(address)
                self.client = _parl.client.GLOBAL_CLIENT
                self.remote_host = _parl.remote_class(_host_class())

    def close(self) -> None:
        """Any job that is left misses its next heartbeat, and ends."""
        self.client.destroy()


class Job:
    """One CPU of the cluster. Only the thread that made it may use it."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._id = connection, str(next(connection.numbers))
        self.host, self._answers = "", True
        client = SimpleNamespace(
            ctx=connection.client.ctx,
            pyfiles=connection.client.pyfiles,
            connected_to_master=True,
            submit_job=self._submit,
        )
        connection.wanted.add(self._id)
        with self._ending_on_failure(), _as_client(client):
            self._remote = connection.remote_host()

    def call(self, method: str, *arguments: Any) -> Any:
        """A method of the host class, which has to return within SILENCE_SECONDS."""
        if not self._answers:  # PARL still holds the lock of the call that failed.
            raise ChildLostError(f"has lost its job on {self.host}")
        with self._ending_on_failure():
            return getattr(self._remote, method)(*arguments)

    def release(self) -> None:
        with self._remote._xparl_remote_wrapper_obj.job_socket as line:
            if self._answers:
                with contextlib.suppress(zmq.ZMQError):
                    line.send(_parl.remote_constants.KILLJOB_TAG)
                    line.recv()
        self._connection.wanted.discard(self._id)

    def _submit(self, *_: Any) -> Any:
        """In place of PARL's, which asks again for five minutes, and drains a lost host's jobs."""
        client = self._connection.client
        sender = (client.reply_master_heartbeat_address, client.client_id)
        try:
            answer = wire.ask(self._connection.address, "[CLIENT_SUBMIT]", *sender, "1", "0")
        except ChildLostError as error:
            raise UnreachableError(str(error)) from None
        if len(answer) == 1:
            raise NoRoomError("found no free CPU")
        job = pickle.loads(answer[1])
        self.host = job.job_address.rpartition(":")[0]
        ping = ("[HEARTBEAT]", client.job_heartbeat_server_addr, "None", "", self._id)
        try:
            wire.ask(job.ping_heartbeat_address, *ping, seconds=_PING_SECONDS)
        except ChildLostError as error:
            raise UnreachableError(str(error)) from None
        return job

    @contextlib.contextmanager
    def _ending_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._answers = False
            self._connection.wanted.discard(self._id)
            if isinstance(error, zmq.ZMQError):
                raise ChildLostError(
                    f"was lost: its job on {self.host} gave no sign for {SILENCE_SECONDS} s"
                ) from None
            if isinstance(error, _parl.RemoteError):
                raise ChildLostError(f"failed in its job on {self.host}: {error}") from None
            raise


class _Client(_parl.client.Client):
    def read_local_files(self, _: Any) -> bytes:
        """PARL would upload every Python file beside the script."""
        return pickle.dumps({"python_files": {}, "other_files": {}, "empty_subfolders": ()})

    def destroy(self) -> None:
        """PARL's waits for threads that sleep ten seconds, and closes other threads' sockets."""
        self.connected_to_master = self.client_is_alive.value = False
        self.dead_job_queue.put("exit")
        self.master_heartbeat_thread.exit()
        for server in (self.master_heartbeat_thread, self.job_heartbeat_process):
            server.grpc_server.stop(0).wait(2)

    def _create_sockets(self, master_address: str) -> None:
        self.ctx.set(zmq.MAX_SOCKETS, self.ctx.get(zmq.SOCKET_LIMIT))  # 1,023 by default.
        super()._create_sockets(master_address)
        self.master_heartbeat_thread.heartbeat_exit_callback_func = lambda: None  # It prints.

    def _update_client_status_to_master(self) -> None:
        with self.submit_job_socket:
            super()._update_client_status_to_master()

    def _update_job_status(self, dead_job_queue: Any) -> None:
        """A call finds a job lost sooner than its missing heartbeats do."""
        while dead_job_queue.get() != "exit":
            pass


class _Heartbeats(_heartbeat.GrpcHeartbeatServer):
    """A job whose heartbeat is refused ends itself, so one that was given up frees its CPU."""

    def __init__(self, wanted: set[str], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._wanted = wanted

    def Send(self, request: Any, context: Any) -> Any:  # noqa: N802
        if request.client_id not in self._wanted:
            context.abort(grpc.StatusCode.NOT_FOUND, "This job was given up.")
        return super().Send(request, context)


class _Wrapper(_parl.remote_wrapper.RemoteWrapper):
    def __del__(self) -> None:
        """PARL's would use the socket from whichever thread collects the garbage."""

    def _receive_from_remote_instance(self, _: str) -> list[bytes]:
        """PARL's waits for ever for a job that died before its first heartbeat."""
        self.job_socket.rcvtimeo = 1000 * SILENCE_SECONDS
        return self.job_socket.recv_multipart()


def _host_class() -> type:
    """It travels by value and uses no global, so it also runs where parl-agents is missing."""

    class Host:
        __module__ = "builtins"  # PARL sends the source file of a class that has one.

        def versions(self, packages: list[str]) -> dict[str, str]:
            import contextlib
            import importlib.metadata

            found = {}
            for package in packages:
                with contextlib.suppress(ImportError):
                    found[package] = importlib.metadata.version(package)
            found.pop("parl-agents", None)  # A checkout's metadata may be stale or absent.
            with contextlib.suppress(ImportError, AttributeError, OSError):
                found["parl-agents"] = importlib.import_module("parl_agents").__version__
            return found

        def open(self, *arguments: Any) -> None:
            import sys

            from parl_agents.processes.relay import Relay

            # PARL's own folder, whose `utils` or `client` would pass for the user's.
            sys.path[:] = [path for path in sys.path if not path.endswith("parl/remote")]
            self.relay = Relay(*arguments)

        def tell(self, method: str, *arguments: Any) -> Any:
            return getattr(self.relay, method)(*arguments)

    return Host


@contextlib.contextmanager
def _as_client(client: Any) -> Iterator[None]:
    """In this thread, PARL takes this client for its global one, and logs nothing."""
    _this_thread.client = client
    try:
        yield
    finally:
        del _this_thread.client


def _address_towards(master: str) -> str:
    """Where jobs reach this machine. PARL takes the interface that leads to the internet."""
    host, _, port = master.partition(":")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, int(port)))
        own = probe.getsockname()[0]
    return (ipaddress.ip_address(own).is_loopback and _parl.client.get_ip_address()) or own
