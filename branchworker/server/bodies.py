"""Request bodies: read within their limit and their budget."""

import asyncio
from collections.abc import AsyncIterator
from io import BytesIO
from typing import Self

from starlette.requests import Request

from branchworker.events.edits import MAX_REQUEST_BYTES
from branchworker.events.errors import InvalidInput, TooLarge
from branchworker.server.body_budget import BodyBudget, Owner
from branchworker.server.replies import Rejected

SMALL = 256 << 10
"""About what the HTTP server buffers for a connection before anybody reads from it."""

_STALL = 60.0  # seconds in which a body that holds room must grow by SMALL


class BodyBudgets:
    """Small bodies have their own, so that they never wait for an upload."""

    def __init__(self) -> None:
        self.small = BodyBudget(32 << 20)
        self.large = BodyBudget(MAX_REQUEST_BYTES)


class Body:
    """The body of a write, which keeps its room until the `with` block ends.

    A large one takes room before it is read. A small one takes it once it is complete, so a slow
    sender holds none.
    """

    __slots__ = ("_budget", "_budgets", "_held", "_owner", "_request")

    def __init__(self, request: Request, budgets: BodyBudgets, owner: Owner) -> None:
        self._request = request
        self._budgets = budgets
        self._owner = owner
        self._budget = budgets.small
        self._held = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._keep(0)

    async def read(self, limit: int, what: str) -> bytes:
        if (declared := _declared_size(self._request)) > limit:
            raise _too_large(limit, what)
        stream, buffer = self._request.stream(), BytesIO()
        if declared <= SMALL and await _read_within(stream, buffer, min(SMALL, limit)):
            await self._take(self._budgets.small, buffer.tell())
        else:
            await self._take(self._budgets.large, declared or limit)
            if not await _read_steadily(stream, buffer, limit):
                raise _too_large(limit, what)
            self._keep(buffer.tell())
        return buffer.getvalue()  # unlike a join of the chunks, this makes no copy

    async def _take(self, budget: BodyBudget, size: int) -> None:
        if size:
            await budget.take(self._owner, size)
            self._budget, self._held = budget, size

    def _keep(self, size: int) -> None:
        if size < self._held:
            self._budget.give_back(self._owner, self._held - size)
            self._held = size


async def small_body(request: Request) -> bytes:
    """For a request that stores no edit. It takes no room, so a flush gets past waiting writes."""
    buffer = BytesIO()
    if _declared_size(request) > SMALL or not await _read_within(request.stream(), buffer, SMALL):
        raise _too_large(SMALL, "this route")
    return buffer.getvalue()


def _declared_size(request: Request) -> int:
    """Zero for a chunked body."""
    headers = request.headers
    # Stored as they came, each of these would put something other than the file in Git.
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise Rejected(415, "unsupported", "send the body without a Content-Encoding")
    if headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Rejected(415, "unsupported", "send the body itself, not a form that holds it")
    if "content-range" in headers:
        raise InvalidInput("send the whole body, without a Content-Range")
    return int(headers.get("content-length", 0))


async def _read_within(stream: AsyncIterator[bytes], buffer: BytesIO, most: int) -> bool:
    """Whether the body ended before the buffer had more than `most` bytes."""
    async for chunk in stream:
        buffer.write(chunk)
        if buffer.tell() > most:
            return False
    return True


async def _read_steadily(stream: AsyncIterator[bytes], buffer: BytesIO, limit: int) -> bool:
    while buffer.tell() <= limit:
        try:
            async with asyncio.timeout(_STALL):
                if await _read_within(stream, buffer, min(buffer.tell() + SMALL, limit)):
                    return True
        except TimeoutError:
            message = "the body stopped arriving, or came too slowly; send it again"
            raise Rejected(408, "stalled", message, {"Connection": "close"}) from None
    return False


def _too_large(limit: int, what: str) -> TooLarge:
    size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
    return TooLarge(f"the body is larger than the limit of {size} for {what}")
