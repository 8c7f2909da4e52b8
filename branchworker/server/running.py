"""A service with its HTTP server: started together, and stopped in order."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import uvicorn
import uvloop

from branchworker.control import ControlServer
from branchworker.events.errors import BranchworkerError, StateError
from branchworker.server.activity import Activity
from branchworker.server.app import application
from branchworker.server.calls import Parts
from branchworker.server.config import Config, parse_listen
from branchworker.server.connections import Connections, affordable
from branchworker.server.feed import Feed
from branchworker.server.metrics import Metrics
from branchworker.server.overview import Overviews
from branchworker.server.protocol import Http
from branchworker.server.tenants import Tenants
from branchworker.service import Service
from branchworker.workers.journal.queries import JournalReader

_BACKLOG = 4096
_MOST_THREADS = 256  # made on demand, for reads and reports
_BODY_THREADS = 8  # their work needs the GIL, so more would only slow the event loop
_KEEP_ALIVE = 75  # longer than a proxy's or a client's, so that they are the ones to hang up
_LAST_REPLIES = 2.0


class Server:
    """Listens from its creation and answers inside its `with` block, on a thread of its own."""

    def __init__(self, config: Config, **service_options: Any) -> None:
        with ExitStack() as undo:
            self._socket = undo.enter_context(_listen(config.settings.listen))
            if JournalReader(config.state_dir).is_in_use():
                raise StateError(f"{config.state_dir} is in use by another branchworker")
            self.service = Service(config.state_dir, **config.service_options | service_options)
            undo.callback(self.service.close, flush=False)
            self._activity = Activity(self.service)
            undo.callback(self._activity.close)
            metrics = Metrics(self.service.signals)
            self.tenants = Tenants(self.service, config)
            self._control = ControlServer(self.service)
            undo.pop_all()
        self._feed = Feed(self.service.signals, self.tenants)
        overviews = Overviews(self.service, self.tenants, self._activity)
        metrics.follow(overviews)
        self._body_threads = ThreadPoolExecutor(_BODY_THREADS, "branchworker-body")
        connections = Connections(affordable())
        parts = Parts(
            self.service,
            self.tenants,
            self._feed,
            overviews,
            metrics,
            self._body_threads,
            connections,
        )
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
        self._thread = threading.Thread(target=self._run, name="branchworker-http", daemon=True)
        host, port = self._socket.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.unpublished = 0
        """How many edits were left in the journal, once the block has ended."""

    def __enter__(self) -> Self:
        self._control.__enter__()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Connections outlast the flush, so that waiting requests and streams hear how it went."""
        self._http.should_exit = True
        try:
            self._control.__exit__()
            self._activity.close()
            self.unpublished = self.service.close()
        except KeyboardInterrupt:  # a second signal has cut the flush short
            self.unpublished = self.service.close(flush=False)
        finally:
            self._feed.close()
            self._thread.join(_LAST_REPLIES)  # not for a client that has stopped reading or sending

    def _run(self) -> None:
        async def serve() -> None:
            threads = ThreadPoolExecutor(_MOST_THREADS, "branchworker-request")
            asyncio.get_running_loop().set_default_executor(threads)
            await self._http.serve([self._socket])

        with self._body_threads:
            uvloop.run(serve())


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
