"""A service with its HTTP server: started together, and stopped in order."""

import asyncio
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Self

import uvicorn
import uvloop
from loguru import logger

from branchworker.command_sockets import member_socket
from branchworker.events.errors import BranchworkerError
from branchworker.server.activity import Activity
from branchworker.server.app import application
from branchworker.server.calls import Parts
from branchworker.server.config import Config, parse_listen
from branchworker.server.connections import Connections, affordable
from branchworker.server.draining import drain
from branchworker.server.event_stream import EventStream
from branchworker.server.follower import Follower
from branchworker.server.limits import Limits
from branchworker.server.metrics import Metrics
from branchworker.server.overview import Overviews
from branchworker.server.protocol import Http
from branchworker.server.reloading import reload
from branchworker.server.roster import Roster
from branchworker.server.tenants import Tenants
from branchworker.service import Service

_BACKLOG = 4096
_MOST_THREADS = 256  # made on demand, for reads and reports
_BODY_THREADS = 8  # their work needs the GIL, so more would only slow the event loop
_KEEP_ALIVE = 75  # longer than a proxy's or a client's, so that they are the ones to hang up
_LAST_REPLIES = 2.0
_DRAIN = 2.0


class Api:
    """The HTTP application of a service, on a thread of its own."""

    def __init__(self, service: Service, tenants: Callable[[], Roster]) -> None:
        with ExitStack() as undo:  # these count from before the first target starts
            self._activity = Activity(service)
            undo.callback(self._activity.close)
            metrics = Metrics(service.context.notifier)
            self.tenants = tenants()
            undo.pop_all()
        self._event_stream = EventStream(service.signals, self.tenants)
        overviews = Overviews(service, self.tenants, self._activity)
        metrics.follow(overviews)
        self._body_threads = ThreadPoolExecutor(_BODY_THREADS, "branchworker-body")
        connections = Connections(affordable())
        self._parts = parts = Parts(
            service,
            self.tenants,
            self._event_stream,
            overviews,
            metrics,
            self._body_threads,
            connections,
            Follower(service, self.tenants, self._event_stream),
            Limits(service),
        )
        self._stop_asked: Future[None] = Future()
        self._stop_asked.set_running_or_notify_cancel()
        self._drained = threading.Event()
        self._http = uvicorn.Server(
            uvicorn.Config(
                application(parts),
                interface="asgi3",
                http=partial(Http, connections),  # type: ignore[arg-type]
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                backlog=_BACKLOG,
                timeout_keep_alive=_KEEP_ALIVE,
            )
        )

    def start(self, *listeners: socket.socket) -> None:
        """It closes its copies of them when it stops listening."""
        self._listeners = [it.dup() for it in listeners]
        self._thread = threading.Thread(target=self._run, name="branchworker-http", daemon=True)
        self._thread.start()

    def stop_listening(self) -> None:
        """Returns once the requests that were under way have been served.

        Connections outlast the flush, so that waiting requests and streams hear how it went.
        """
        if not self._stop_asked.done():
            self._stop_asked.set_result(None)
            self._drained.wait(_DRAIN + 1)
        self._activity.close()

    def close(self) -> None:
        self.stop_listening()
        self._http.should_exit = True
        self._event_stream.close()
        self._thread.join(_LAST_REPLIES)  # not for a client that has stopped reading or sending

    def _run(self) -> None:
        async def serve() -> None:
            threads = ThreadPoolExecutor(_MOST_THREADS, "branchworker-request")
            asyncio.get_running_loop().set_default_executor(threads)
            following = asyncio.create_task(self._parts.follower.keep_up())
            draining = asyncio.create_task(self._drain(following))
            await self._http.serve([it.dup() for it in self._listeners])
            draining.cancel()

        with self._body_threads, closing(self._parts.follower):
            uvloop.run(serve())

    async def _drain(self, following: asyncio.Task[None]) -> None:
        try:
            await asyncio.wrap_future(self._stop_asked)
            following.cancel()
            await drain(self._http, self._listeners, self._parts.connections, _DRAIN)
        finally:
            self._drained.set()


class Server:
    """Listens from its creation, on a port and a socket, and answers inside its `with` block."""

    def __init__(self, config: Config, **service_options: Any) -> None:
        with ExitStack() as undo:
            self._listening = undo.enter_context(ExitStack())
            public = self._listening.enter_context(_listen(config.settings.listen))
            self.service = Service(config.state_dir, **config.service_options | service_options)
            undo.callback(self.service.close, flush=False)
            self._listeners = public, self._listening.enter_context(member_socket(self.service))
            self._api = Api(self.service, partial(Tenants, self.service, config))
            undo.pop_all()
        self.tenants = self._api.tenants
        host, port = public.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.unpublished = 0
        """How many edits were left in the journal, once the block has ended."""

    def __enter__(self) -> Self:
        self._api.start(*self._listeners)
        return self

    def reload(self) -> None:
        """For a signal, which has nobody to answer but the log."""
        assert isinstance(self.tenants, Tenants)
        try:
            reload(self.tenants)
        except BranchworkerError as error:
            logger.error("The configuration was not reloaded: {}", error)

    def __exit__(self, *_: object) -> None:
        try:
            self._listening.close()
            self._api.stop_listening()
            self.unpublished = self.service.close()
        except KeyboardInterrupt:  # a second signal has cut the flush short
            self.unpublished = self.service.close(flush=False)
        finally:
            self._api.close()


def answering(service: Service, listener: socket.socket) -> Api:
    """For a service that has no configuration and no tokens, on a private socket."""
    api = Api(service, partial(Roster, service))
    api.start(listener)
    return api


def _listen(address: str) -> socket.socket:
    host, port = parse_listen(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise BranchworkerError(
            f"cannot listen on {address}: {cause}; choose another address with --listen"
        ) from None
