"""The service's notices as server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from branchworker.events.notices import Notice, Published
from branchworker.events.signals import Signals
from branchworker.server.privacy import TenantView
from branchworker.server.replies import to_json
from branchworker.server.tenants import Tenant, Tenants

MOST_UNSENT = 10_000
_KEEP_ALIVE = 15.0


@dataclass(eq=False)
class _Listener:
    token_digest: str | None  # None for the admin
    chosen: list[Tenant]
    origins: set[tuple[str, str]]  # empty for all; spares it the waking for other branches
    queue: asyncio.Queue[Notice | str] = field(default_factory=asyncio.Queue)  # text is the end


class Feed:
    """Apart from `close`, it is used on the event loop only."""

    def __init__(self, signals: Signals, tenants: Tenants) -> None:
        self._tenants = tenants
        self._listeners: set[_Listener] = set()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False
        for signal in signals:
            signal.connect(self._hear)

    async def stream(self, caller: Tenant | None, chosen: list[Tenant]) -> AsyncIterator[str]:
        listener = _Listener(
            caller.token_digest if caller else None, chosen, {it.origin for it in chosen}
        )
        self._loop = asyncio.get_running_loop()
        self._listeners.add(listener)
        if self._closed:
            self._end(listener, "shutdown")
        try:
            yield ": connected\n\n"
            while True:
                try:
                    async with asyncio.timeout(_KEEP_ALIVE):
                        item = await listener.queue.get()
                except TimeoutError:
                    yield ": still here\n\n"
                    continue
                if isinstance(item, str):
                    yield _event("end", {"reason": item})
                    return
                if (fields := self._shown(listener, item)) is not None:
                    yield _event(item.signal, fields)
        finally:
            self._listeners.discard(listener)

    def targets_changed(self) -> None:
        for listener in [it for it in self._listeners if it.token_digest is not None]:
            if (tenant := self._tenants.holding(str(listener.token_digest))) is None:
                self._end(listener, "revoked")
            else:
                listener.origins = {tenant.origin}

    def close(self) -> None:
        self._closed = True
        self._on_loop(self._end_all)

    def _hear(self, notice: Notice) -> None:
        self._on_loop(lambda: self._spread(notice))

    def _on_loop(self, work: Callable[[], None]) -> None:
        if self._listeners and self._loop is not None:
            with suppress(RuntimeError):  # the last listener has just left, and the loop has ended
                self._loop.call_soon_threadsafe(work)

    def _spread(self, notice: Notice) -> None:
        origin = notice.remote, notice.branch
        for listener in [it for it in self._listeners if not it.origins or origin in it.origins]:
            if listener.queue.qsize() >= MOST_UNSENT:
                self._end(listener, "too_slow")
            else:
                listener.queue.put_nowait(notice)

    def _shown(self, listener: _Listener, notice: Notice) -> dict[str, Any] | None:
        if listener.token_digest is not None:
            # Looked up anew, because the target may have been moved or deleted.
            tenant = self._tenants.holding(listener.token_digest)
            return TenantView(tenant, self._tenants).event(notice) if tenant else None
        views = [TenantView(it, self._tenants) for it in listener.chosen]
        if views and not any(view.event(notice) for view in views):
            return None
        fields = asdict(notice)
        if isinstance(notice, Published):
            del fields["latencies"]  # one for each call; the metrics have them
        return fields

    def _end_all(self) -> None:
        for listener in list(self._listeners):
            self._end(listener, "shutdown")

    def _end(self, listener: _Listener, reason: str) -> None:
        self._listeners.discard(listener)
        listener.queue.put_nowait(reason)


def _event(name: str, fields: dict[str, Any]) -> str:
    return f"event: {name}\ndata: {to_json(fields)}\n\n"
