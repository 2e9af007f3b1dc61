"""Single questions to xparl's master and jobs.

PARL's client asks them all on one socket, which a single late answer breaks for good, with its
lock held. Here each question has a socket and a time limit of its own.
"""

import re
from typing import NamedTuple

import zmq

from parl_agents.processes.link import ChildLostError

MASTER_SECONDS = 8.0


class Cpus(NamedTuple):
    used: int
    free: int


def ask(address: str, *frames: str, seconds: float = MASTER_SECONDS) -> list[bytes]:
    with zmq.Context() as context, context.socket(zmq.REQ) as socket:
        socket.linger = 0
        socket.connect(f"tcp://{address}")
        socket.send_multipart([frame.encode() for frame in frames])
        if not socket.poll(round(1000 * seconds)):
            raise ChildLostError(f"got no answer from {address} within {seconds:g} s")
        return socket.recv_multipart()


def master_versions(address: str) -> dict[str, str]:
    _, parl, major, minor, arrow = (frame.decode() for frame in ask(address, "[CHECK_VERSION]"))
    return {"Python": f"{major}.{minor}", "PARL": parl, "pyarrow": arrow.replace("None", "absent")}


def count_cpus(address: str) -> Cpus:
    """As the workers last reported, which is up to ten seconds ago."""
    used, free = re.findall(r"(\d+) \w+ cpus", ask(address, "[STATUS]")[1].decode())
    return Cpus(int(used), int(free))
