"""One request: who makes it, what it may reach, and its query and body, read within limits."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_origin
from urllib.parse import parse_qsl, unquote
from weakref import WeakValueDictionary

from starlette.requests import Request

from branchworker.events.authors import parse_author
from branchworker.events.edits import MAX_REQUEST_BYTES
from branchworker.events.errors import InvalidInput, TooLarge
from branchworker.events.text import printable
from branchworker.server import tokens
from branchworker.server.feed import Feed
from branchworker.server.metrics import Metrics
from branchworker.server.overview import Overviews
from branchworker.server.privacy import TenantView
from branchworker.server.replies import Rejected, forbidden
from branchworker.server.tenants import Tenant, Tenants
from branchworker.server.validation import M, blaming, validated
from branchworker.service import Service
from branchworker.target import Target

T = TypeVar("T")

_THREADS_PER_TARGET = 4


@dataclass(frozen=True)
class Parts:
    """What handlers work with."""

    service: Service
    tenants: Tenants
    feed: Feed
    overviews: Overviews
    metrics: Metrics
    turns: WeakValueDictionary[str, asyncio.Semaphore] = field(default_factory=WeakValueDictionary)


class Call:
    """`tenant` is None for the admin."""

    __slots__ = ("is_admin", "parts", "request", "tenant")

    def __init__(self, parts: Parts, request: Request) -> None:
        self.parts = parts
        self.request = request
        self.is_admin = False
        self.tenant: Tenant | None = None

    def authenticate(self) -> None:
        scheme, _, token = self.request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            message = "send a token in the header 'Authorization: Bearer TOKEN'"
            raise Rejected(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
        digest, tenants = tokens.digest(token), self.parts.tenants
        self.is_admin = digest == tenants.admin_digest
        self.tenant = tenants.holding(digest)
        if not self.is_admin and self.tenant is None:
            raise forbidden("this token is not valid")

    @property
    def view(self) -> TenantView | None:
        return TenantView(self.tenant, self.parts.tenants) if self.tenant else None

    def check_reaches(self, name: str) -> None:
        """The answer is the same whether or not that other target exists."""
        if self.tenant is not None and name != self.tenant.name:
            raise forbidden(f"this token reaches only the target {self.tenant.name}")

    def target(self) -> Target:
        name = self.request.path_params["name"]
        self.check_reaches(name)
        return (self.tenant or self.parts.tenants.named(name)).target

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
        return whole.split("/", 6)[6]

    def query(self, model: type[M]) -> M:
        values: dict[str, Any] = {}
        text = self.request.scope["query_string"].decode(errors="surrogateescape")
        with blaming("query"):
            for name, value in parse_qsl(text, keep_blank_values=True, errors="surrogateescape"):
                known = model.model_fields.get(name)
                if known is not None and get_origin(known.annotation) is list:
                    values.setdefault(name, []).append(value)
                elif values.setdefault(name, value) != value:
                    raise InvalidInput(f"{printable(name[:200])}: has two values; give one")
            return validated(model, values)

    async def body(self, limit: int, what: str) -> bytes:
        headers = self.request.headers
        # Stored as they came, each of these would put something other than the file in Git.
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise Rejected(415, "unsupported", "send the body without a Content-Encoding")
        if headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise Rejected(415, "unsupported", "send the body itself, not a form that holds it")
        if "content-range" in headers:
            raise InvalidInput("send the whole body, without a Content-Range")
        chunks, size = [], 0
        if int(headers.get("content-length", 0)) <= limit:
            async for chunk in self.request.stream():
                if (size := size + len(chunk)) > limit:
                    break
                chunks.append(chunk)
            else:
                return b"".join(chunks)
        raise TooLarge(f"the body is larger than the limit of {limit >> 20} MiB for {what}")

    async def json(self, model: type[M]) -> M:
        """Whatever the Content-Type says, since `curl -d` calls everything a form."""
        body = await self.body(MAX_REQUEST_BYTES, "a request")
        with blaming("body"):
            try:
                data = json.loads(body or b"{}", object_pairs_hook=_without_repeats)
            except (ValueError, RecursionError) as error:
                raise InvalidInput(f"is not valid JSON: {error}") from None
            return validated(model, data)

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Each caller has few threads for a target, so that a hung remote cannot take them all."""
        caller = self.tenant.name if self.tenant else ""
        lane = f"{caller}/{self.request.path_params.get('name', '')}"
        turn = self.parts.turns.setdefault(lane, asyncio.Semaphore(_THREADS_PER_TARGET))
        async with turn:
            return await asyncio.to_thread(work)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key '{printable(key[:200])}' appears twice")
        table[key] = value
    return table
