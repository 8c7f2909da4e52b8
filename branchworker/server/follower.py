"""Makes a request wait until this process knows of every change that came before it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from branchworker.events.errors import BranchworkerError
from branchworker.server.event_stream import EventStream
from branchworker.server.roster import Roster
from branchworker.server.tenants import Tenants
from branchworker.service import Service

_INTERVAL = 0.5


class Follower:
    """Used on the event loop only."""

    def __init__(self, service: Service, roster: Roster, event_stream: EventStream) -> None:
        self._tenants = roster if isinstance(roster, Tenants) else None
        self._is_remote = service.context.journal.is_remote
        self._event_stream = event_stream
        self._thread = ThreadPoolExecutor(1, "branchworker-follow")
        self._waiting: list[asyncio.Future[None]] = []  # for a look that has not begun
        self._is_looking = False

    async def catch_up(self) -> None:
        """Requests share a look, if it began after they came. Raises if none is possible."""
        if (tenants := self._tenants) is not None and (self._is_remote or tenants.is_behind()):
            self._waiting.append(looked := asyncio.get_running_loop().create_future())
            self._look(tenants)
            await looked

    async def keep_up(self) -> None:
        """Requests look for themselves. This is for event streams, folders and idle processes."""
        while (tenants := self._tenants) is not None:
            with suppress(BranchworkerError):
                await self.catch_up()
                if tenants.may_retry:
                    await asyncio.to_thread(tenants.catch_up, retry=True)
            self._event_stream.end_revoked()
            await asyncio.sleep(_INTERVAL)

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _look(self, tenants: Tenants) -> None:
        def look() -> None:
            if tenants.is_behind():
                tenants.catch_up()

        if self._waiting and not self._is_looking:
            self._is_looking, served, self._waiting = True, self._waiting, []
            ended = asyncio.get_running_loop().run_in_executor(self._thread, look)
            ended.add_done_callback(partial(self._looked, tenants, served))

    def _looked(
        self, tenants: Tenants, served: list[asyncio.Future[None]], ended: asyncio.Future[None]
    ) -> None:
        self._is_looking, error = False, ended.exception()
        for looked in served:
            if looked.done():  # its request was cancelled
                continue
            if error is None:
                looked.set_result(None)
            else:
                looked.set_exception(error)
        self._look(tenants)
