"""One request: who makes it, what it may reach, its query and its body."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, get_origin
from urllib.parse import parse_qsl, unquote
from weakref import WeakKeyDictionary, WeakValueDictionary

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from branchworker.events.authors import parse_author
from branchworker.events.errors import Closed, InvalidInput, Unavailable
from branchworker.events.text import printable
from branchworker.server import tokens
from branchworker.server.bodies import SMALL, Body, BodyBudgets, small_body
from branchworker.server.body_budget import Owner
from branchworker.server.connections import Connections
from branchworker.server.event_stream import EventStream
from branchworker.server.follower import Follower
from branchworker.server.limits import Limits
from branchworker.server.metrics import Metrics
from branchworker.server.overview import Overviews
from branchworker.server.parsing import parsed
from branchworker.server.privacy import TenantView
from branchworker.server.protocol import Http
from branchworker.server.replies import Rejected, busy, forbidden, not_reloaded, reply
from branchworker.server.roster import Configured, Roster, Tenant
from branchworker.server.spool import Spool
from branchworker.server.tenants import Tenants
from branchworker.server.tokens import Grant
from branchworker.server.validation import M, blaming, validated
from branchworker.service import Service
from branchworker.target import Target
from branchworker.workers.receipts import Receipt
from branchworker.writes import Writes

T = TypeVar("T")

_OWNER = Grant(tokens.ADMIN, "write")  # of the state directory, on its socket
_THREADS_PER_TARGET = 4
_THREADS_PER_REMOTE = 16
_MOST_STREAMS = 100
_MOST_QUERY_VALUES = 1000
_QUICK_JSON = 4 << 10  # parsed in about a millisecond at worst


@dataclass(frozen=True)
class Parts:
    """What handlers work with."""

    service: Service
    tenants: Roster
    event_stream: EventStream
    overviews: Overviews
    metrics: Metrics
    body_threads: Executor  # apart from the others, which may be waiting for a remote
    connections: Connections
    follower: Follower
    limits: Limits
    body_budgets: BodyBudgets = field(default_factory=BodyBudgets)
    spools: WeakKeyDictionary[Target, Spool] = field(default_factory=WeakKeyDictionary)
    turns: WeakValueDictionary[Any, asyncio.Semaphore] = field(default_factory=WeakValueDictionary)

    @property
    def changeable(self) -> Tenants:
        if not isinstance(self.tenants, Tenants):
            raise Configured("only `serve` has targets and remotes to manage")
        return self.tenants


class Call:
    """`tenant` is None for the admin."""

    __slots__ = (
        "_endings",
        "_grant",
        "_was_whole",
        "is_admin",
        "parts",
        "request",
        "tenant",
        "token_digest",
    )

    def __init__(self, parts: Parts, request: Request) -> None:
        self.parts = parts
        self.request = request
        self.is_admin = False
        self.tenant: Tenant | None = None
        self.token_digest: str | None = None
        self._was_whole = False  # its body, by the time that its token had been checked
        self._endings: list[Callable[[], None]] = []

    def admit(self, *, lasting: bool) -> None:
        """Counts the request against its caller's share of the connections, until `end`."""
        connections, connection, caller = self.parts.connections, self._connection, self._caller
        if connection.transport.is_closing():  # it may have been told to send this again
            raise ClientDisconnect
        connection.is_lasting = lasting
        connections.begin(connection, caller, lasting=lasting)
        self._endings.append(partial(connections.end, connection, caller))

    async def admit_stream(self) -> None:
        """A tenant has few, since each event is written once for each."""
        if self.tenant is not None:
            if (turn := self._turn(("streams", self._caller), _MOST_STREAMS)).locked():
                raise busy(f"this token has {_MOST_STREAMS} event streams open")
            await turn.acquire()
            self._endings.append(turn.release)

    def end(self) -> None:
        while self._endings:
            self._endings.pop()()

    async def while_connected(self, waiting: Awaitable[T]) -> T:
        """A wait whose client has left would go on counting against its caller."""
        connection = self._connection
        try:
            async with asyncio.timeout(0 if connection.transport.is_closing() else None) as limit:
                connection.on_lost = lambda: None if limit.expired() else limit.reschedule(0)
                return await waiting
        except TimeoutError:
            if limit.expired():
                raise ClientDisconnect from None
            raise
        finally:
            connection.on_lost = None

    async def authenticate(self, *, in_outage: bool) -> None:
        """With `in_outage`, the tokens as last known will do while the database is away."""
        connection = self._connection
        self.is_admin = connection.is_private
        if not connection.is_private:
            scheme, _, token = self.request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not (token := token.strip()):
                message = "send a token in the header 'Authorization: Bearer TOKEN'"
                raise Rejected(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
            self.token_digest = tokens.digest(token)
        try:
            await self.parts.follower.catch_up()
        except Unavailable:
            if not in_outage:
                raise
        self._was_whole = not connection.cycle.more_body
        self._grant = grant = self._look_up()
        self.is_admin = grant.owner == tokens.ADMIN and grant.role != "metrics"

    def check_may(self, access: str) -> None:
        role = self._grant.role
        if role == "metrics":
            if access != "metrics":
                raise forbidden("this token reaches only /metrics")
        elif access != "tenant" and not self.is_admin:
            raise forbidden("only the admin's token reaches this")
        elif role == "read" and self.request.method not in ("GET", "HEAD"):
            raise forbidden("this token only reads")

    def writes(self, target: Target) -> Writes[Awaitable[Receipt]]:
        """The target's calls, behind its limits."""
        tenant = self.tenant or self.parts.tenants.named(target.name)
        return self.parts.limits.writes(target, tenant.settings, self.in_thread)

    async def from_journal(self, read: Callable[[], T]) -> T:
        """A short read, for which the event loop waits only if the journal is on this machine."""
        if self.parts.service.context.journal.is_remote:
            return await self.in_thread(read, kind="journal")
        return read()

    @property
    def view(self) -> TenantView | None:
        return TenantView(self.tenant) if self.tenant else None

    def check_reaches(self, name: str) -> None:
        """The answer is the same whether or not that other target exists."""
        if self.tenant is not None and name != self.tenant.name:
            raise forbidden(f"this token reaches only the target {self.tenant.name}")

    def target(self) -> Target:
        name = self.name()
        return (self.tenant or self.parts.tenants.named(name)).target

    def name(self) -> str:
        """The admin may name a target that is not running here, or has been deleted."""
        name: str = self.request.path_params["name"]
        self.check_reaches(name)
        return name

    def names(self, wanted: list[str]) -> list[str] | None:
        for name in wanted:
            self.check_reaches(name)
        return [self.tenant.name] if self.tenant else list(dict.fromkeys(wanted)) or None

    def author(self, claimed: str | None) -> str | None:
        if self.tenant is None or (bound := self.tenant.settings.author) is None:
            return claimed
        if claimed is not None and parse_author(claimed) != bound:
            raise forbidden(f"this token writes only as {bound}")
        return bound

    def key(self, in_body: str | None = None) -> str | None:
        in_header = self.request.headers.get("idempotency-key")
        if in_header and in_body is not None and in_header != in_body:
            raise InvalidInput("the Idempotency-Key header and the body's key differ; send one")
        return in_header or in_body

    def file_path(self) -> str:
        """From the raw URL, because the server's own decoding loses bytes that are not UTF-8."""
        whole = unquote(self.request.scope["raw_path"].decode(), errors="surrogateescape")
        return "".join(whole.split("/", 6)[6:])

    def query(self, model: type[M]) -> M:
        values: dict[str, Any] = {}
        text = self.request.scope["query_string"].decode(errors="surrogateescape")
        with blaming("query"):
            if text.count("&") >= _MOST_QUERY_VALUES:
                raise InvalidInput(f"has more than {_MOST_QUERY_VALUES:,} values")
            for name, value in parse_qsl(text, keep_blank_values=True, errors="surrogateescape"):
                known = model.model_fields.get(name)
                if known is not None and get_origin(known.annotation) is list:
                    values.setdefault(name, []).append(value)
                elif values.setdefault(name, value) != value:
                    raise InvalidInput(f"{printable(name[:200])}: has two values; give one")
            return validated(model, values)

    async def store(
        self, target: Target, send: Callable[[bytes], Awaitable[T]], limit: int, what: str
    ) -> T:
        """Once this returns, the body is on disk and no longer in memory.

        `send` checks and hashes the edits, which for a large body would hold up every request.
        """
        owner = Owner(target.name, target.worker.backlog.id)
        with Body(self.request, self.parts.body_budgets, owner) as body:
            content = await body.read(limit, what)
            return await (await self.digested(content, send, raw=self.request.method == "PUT"))

    async def small_json(self, model: type[M]) -> M:
        return await self.digested(await small_body(self.request), partial(parsed, model=model))

    async def digested(self, body: bytes, work: Callable[[bytes], T], *, raw: bool = False) -> T:
        """What `work` makes of a JSON or `raw` body; off the event loop, unless that is quick.

        A caller has one thread for a target: the work needs the GIL, so more would gain nothing.
        """
        if not self._was_whole:  # the token may have been revoked while the body arrived
            await self.parts.follower.catch_up()
        if self._look_up()[:2] != self._grant[:2]:
            raise forbidden("this token has been given another purpose")
        if len(body) <= (SMALL if raw else _QUICK_JSON):
            return work(body)
        async with self._turn((self._lane, "bodies"), 1):
            return await asyncio.wrap_future(self.parts.body_threads.submit(work, body))

    async def in_thread(
        self, work: Callable[[], T], *, remote: str | None = None, kind: str = ""
    ) -> T:
        """Each caller has few threads for a target and `kind`, so that none can take them all.

        Work that is sure to ask a `remote` leaves the caller's other threads free for its status,
        and counts against that remote too, which may have hundreds of targets.
        """
        async with self._turn((self._lane, remote, kind), _THREADS_PER_TARGET):
            if remote is None:
                return await asyncio.to_thread(work)
            async with self._turn(remote, _THREADS_PER_REMOTE):
                return await asyncio.to_thread(work)

    async def report(
        self,
        make: Callable[[], object],
        status: int = 200,
        headers: dict[str, str] | None = None,
        *,
        kind: str = "",
    ) -> Response:
        """A reply of any size, made and encoded off the event loop.

        A large one keeps its turn until it is sent, which bounds what a slow reader holds.
        """
        turn = self._turn(("reports", self._lane, kind), _THREADS_PER_TARGET)
        await turn.acquire()
        self._endings.append(turn.release)
        response = await self.in_thread(lambda: reply(make(), status, headers), kind=kind)
        if len(response.body) <= SMALL:
            self._endings.pop()()
        return response

    def _look_up(self) -> Grant:
        if self.token_digest is None:
            return _OWNER
        if not self.parts.tenants.can_judge(self.token_digest):
            raise not_reloaded()
        if (grant := self.parts.tenants.grant(self.token_digest)) is None:
            raise forbidden("this token is not valid")
        if grant.owner != tokens.ADMIN:
            self.tenant = self.parts.tenants.find(grant.owner)
            if self.tenant is None:
                raise Closed("the target is being changed; send this again")
        return grant

    @property
    def _connection(self) -> Http:
        connection: Http = self.request.scope["state"]["connection"]
        return connection

    @property
    def _caller(self) -> str:
        """Readers have a share of their own, so that they cannot crowd out the writer."""
        return f"{self._grant.owner}/{self._grant.role}"

    @property
    def _lane(self) -> tuple[str, str]:
        return self._caller, self.request.path_params.get("name", "")

    def _turn(self, lane: object, threads: int) -> asyncio.Semaphore:
        return self.parts.turns.setdefault(lane, asyncio.Semaphore(threads))
