"""Listens until the run is over or a signal comes."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import Iterator

from aiohttp import http, web

from parl_agents.errors import UserError
from parl_agents.realtime.hub import POLL_SECONDS
from parl_agents.realtime.own_loop import Live
from parl_agents.training.signals import StopRequest

_CLIENTS_FAULTS = (http.HttpProcessingError, web.RequestPayloadError, ConnectionError)
_log = logging.getLogger(__name__)
_log.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], _CLIENTS_FAULTS))
)


@contextlib.contextmanager
def claimed(host: str, port: int) -> Iterator[socket.socket]:
    """Before the run starts, so that a port in use leaves no folder behind."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}:{port}: {error}. Choose another --port."
        ) from None
    with listener:
        yield listener


def run(app: web.Application, listener: socket.socket, live: Live) -> None:
    stop = StopRequest()
    # Windows' default loop stops listening when one client resets its connection.
    with stop.listening(), contextlib.closing(asyncio.SelectorEventLoop()) as loop:
        loop.run_until_complete(_listen(app, listener, live, stop))


async def _listen(
    app: web.Application, listener: socket.socket, live: Live, stop: StopRequest
) -> None:
    idle = _IdleConnections(live.idle_seconds)
    app.on_response_prepare.append(idle.note_answer)
    runner = web.AppRunner(
        app,
        logger=_log,
        access_log=None,
        shutdown_timeout=0.1,
        keepalive_timeout=live.idle_seconds,
        auto_decompress=False,
    )
    await runner.setup()
    assert runner.server
    await web.SockSite(runner, listener, backlog=socket.SOMAXCONN).start()
    host, port = listener.getsockname()[:2]
    print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
    while live.running and not stop():
        await asyncio.sleep(POLL_SECONDS)
        live.cut_silent()
        idle.close_among(runner.server.connections)
    live.close()
    await runner.cleanup()


class _IdleConnections:
    """aiohttp would wait without end for the rest of a request."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._since: dict[web.RequestHandler, float] = {}

    async def note_answer(self, request: web.Request, _: web.StreamResponse) -> None:
        self._since[request.protocol] = time.monotonic()

    def close_among(self, connections: list[web.RequestHandler]) -> None:
        now = time.monotonic()
        self._since = {connection: self._since.get(connection, now) for connection in connections}
        for connection, since in self._since.items():
            if now - since > self._seconds:
                connection.force_close()
