"""Listens until the run is over or a signal comes."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

from aiohttp import web

from parl_agents.errors import UserError
from parl_agents.realtime.hub import POLL_SECONDS
from parl_agents.realtime.own_loop import Live
from parl_agents.training.signals import StopRequest

_IDLE_CONNECTION_SECONDS = 75.0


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

    async def listen() -> None:
        runner = web.AppRunner(
            app,
            access_log=None,
            shutdown_timeout=0.1,
            keepalive_timeout=_IDLE_CONNECTION_SECONDS,
            auto_decompress=False,
        )
        await runner.setup()
        await web.SockSite(runner, listener).start()
        host, port = listener.getsockname()[:2]
        print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        while live.running and not stop():
            await asyncio.sleep(POLL_SECONDS)
        await runner.cleanup()

    with stop.listening():
        asyncio.run(listen())
