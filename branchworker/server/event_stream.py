"""The service's notices as server-sent events.

An event is filtered and encoded on the notifier's thread, once for all who see it alike. The event
loop only passes its bytes on, and a listener's queue holds nothing of its neighbours.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from branchworker.events.notices import Notice, Published
from branchworker.events.signals import Signals
from branchworker.server.privacy import TenantView
from branchworker.server.replies import to_json
from branchworker.server.roster import Roster, Tenant
from branchworker.server.schemas import fields_of
from branchworker.server.tokens import ADMIN, Grant

MOST_UNSENT = 10_000
MOST_UNSENT_BYTES = 32 << 20
_KEEP_ALIVE = 15.0


class _Audience(NamedTuple):
    token_digest: str | None  # None on the private socket
    chosen: tuple[Tenant, ...]  # by the admin; none for all


@dataclass(eq=False)
class _Listener:
    unsent: deque[bytes] = field(default_factory=deque)
    unsent_bytes: int = 0
    has_ended: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, event: bytes) -> None:
        if len(self.unsent) >= MOST_UNSENT or self.unsent_bytes >= MOST_UNSENT_BYTES:
            self.end("too_slow")
        elif not self.has_ended:
            self.unsent.append(event)
            self.unsent_bytes += len(event)
            self.changed.set()

    def end(self, reason: str) -> None:
        if not self.has_ended:
            self.has_ended = True
            self.unsent.append(_event("end", {"reason": reason}))
            self.changed.set()


class EventStream:
    """Apart from `close`, it is used on the event loop only."""

    def __init__(self, signals: Signals, tenants: Roster) -> None:
        self._tenants = tenants
        self._listeners: dict[_Audience, set[_Listener]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False
        for signal in signals:
            signal.connect(self._hear)

    def stream(self, token_digest: str | None, chosen: list[Tenant]) -> AsyncIterator[bytes]:
        return self._stream(_Audience(token_digest, tuple(chosen)))

    def end_revoked(self) -> None:
        for audience in self._listeners:
            if audience.token_digest and self._grant(audience.token_digest) is None:
                is_sure = self._tenants.can_judge(audience.token_digest)
                for listener in self._listeners[audience]:
                    listener.end("revoked" if is_sure else "unavailable")

    def close(self) -> None:
        self._closed = True
        self._on_loop(self._end_all)

    async def _stream(self, audience: _Audience) -> AsyncIterator[bytes]:
        listener = _Listener()
        self._loop = asyncio.get_running_loop()
        self._listeners.setdefault(audience, set()).add(listener)
        if self._closed:
            listener.end("shutdown")
        try:
            yield b": connected\n\n"
            while listener.unsent or not listener.has_ended:
                if listener.unsent:
                    listener.unsent_bytes -= len(listener.unsent[0])
                    yield listener.unsent.popleft()
                    await asyncio.sleep(0)
                    continue
                listener.changed.clear()
                try:
                    async with asyncio.timeout(_KEEP_ALIVE):
                        await listener.changed.wait()
                except TimeoutError:
                    yield b": still here\n\n"
        finally:
            self._listeners[audience].remove(listener)
            if not self._listeners[audience]:
                del self._listeners[audience]

    def _grant(self, token_digest: str) -> Grant | None:
        """A reload may have made a listener's token the one for metrics."""
        grant = self._tenants.grant(token_digest) if self._tenants.can_judge(token_digest) else None
        return None if grant is None or grant.role == "metrics" else grant

    def _hear(self, notice: Notice) -> None:
        for audience in list(self._listeners):
            if (fields := self._shown(audience, notice)) is not None:
                self._on_loop(partial(self._spread, audience, _event(notice.signal, fields)))

    def _on_loop(self, work: Callable[[], None]) -> None:
        if self._loop is not None:
            with suppress(RuntimeError):  # the last listener has just left, and the loop has ended
                self._loop.call_soon_threadsafe(work)

    def _spread(self, audience: _Audience, event: bytes) -> None:
        for listener in self._listeners.get(audience, ()):
            listener.add(event)

    def _shown(self, audience: _Audience, notice: Notice) -> dict[str, Any] | None:
        if audience.token_digest is not None:
            # Looked up anew, because the target may have been moved or deleted.
            if (grant := self._grant(audience.token_digest)) is None:
                return None
            if grant.owner != ADMIN:
                tenant = self._tenants.find(grant.owner)
                return self._shown_to(tenant, notice) if tenant else None
        if audience.chosen and not any(self._shown_to(it, notice) for it in audience.chosen):
            return None
        fields = fields_of(notice)
        if isinstance(notice, Published):
            del fields["latencies"]  # one for each call; the metrics have them
        return fields

    def _shown_to(self, tenant: Tenant, notice: Notice) -> dict[str, Any] | None:
        if (notice.remote, notice.branch) != tenant.origin:
            return None
        return TenantView(tenant).event(notice)

    def _end_all(self) -> None:
        for listeners in self._listeners.values():
            for listener in listeners:
                listener.end("shutdown")


def _event(name: str, fields: dict[str, Any]) -> bytes:
    return f"event: {name}\ndata: {to_json(fields)}\n\n".encode()
