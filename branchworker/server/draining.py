"""The first step of a stop: take no more connections, and serve what the open ones have sent."""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from typing import Any

import uvicorn

from branchworker.server.connections import Connections

_STEP = 0.01


async def drain(
    http: uvicorn.Server, listeners: list[socket.socket], bound: Connections, patience: float
) -> None:
    while not http.started:
        await asyncio.sleep(_STEP)
    bound.is_draining = True
    connections: set[Any] = http.server_state.connections
    for connection in connections:
        connection.announce_close()
    for server in http.servers:
        server.close()
    make: Any = http.config.http_protocol_class
    protocol = partial(make, config=http.config, server_state=http.server_state, app_state={})
    for accepted in [it for listener in listeners for it in _last_callers(listener)]:
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(protocol, accepted)
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            await asyncio.sleep(_STEP)  # for what has arrived on an idle connection
            while any(it.is_at_work() for it in connections):
                await asyncio.sleep(_STEP)
    # A proxy would send its next request on a kept connection, and get a 503 instead of a refusal.
    for connection in list(connections):
        connection.shutdown()


def _last_callers(listener: socket.socket) -> list[socket.socket]:
    """Closing it would reset the connections that the kernel has already opened."""
    callers = []
    with listener, suppress(OSError):
        listener.setblocking(False)
        while True:
            callers.append(listener.accept()[0])
    return callers
