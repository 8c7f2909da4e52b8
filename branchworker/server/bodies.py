"""Request bodies: read within their limit and their room, and parsed."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Any, Self

from starlette.requests import Request

from branchworker.events.edits import MAX_REQUEST_BYTES
from branchworker.events.errors import InvalidInput, TooLarge
from branchworker.events.text import printable
from branchworker.server.replies import Rejected
from branchworker.server.room import Owner, Room
from branchworker.server.validation import M, blaming, validated

SMALL = 256 << 10
"""About what the HTTP server buffers for a connection before anybody reads from it."""

_STALL = 60.0  # seconds in which a body that holds room must grow by SMALL


class Rooms:
    """Small bodies have their own, so that they never wait for an upload."""

    def __init__(self) -> None:
        self.small = Room(32 << 20)
        self.large = Room(MAX_REQUEST_BYTES)


class Body:
    """The body of a write, which keeps its room until the `with` block ends.

    A large one takes room before it is read. A small one takes it once it is complete, so a slow
    sender holds none.
    """

    __slots__ = ("_held", "_owner", "_request", "_room", "_rooms")

    def __init__(self, request: Request, rooms: Rooms, owner: Owner) -> None:
        self._request = request
        self._rooms = rooms
        self._owner = owner
        self._room = rooms.small
        self._held = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._keep(0)

    @property
    def is_large(self) -> bool:
        return self._room is self._rooms.large

    async def read(self, limit: int, what: str) -> bytes:
        declared, chunks = _declared_size(self._request), list[bytes]()
        if declared > limit:
            raise _too_large(limit, what)
        stream = self._request.stream()
        if declared <= SMALL and await _read_within(stream, chunks, min(SMALL, limit)):
            content = b"".join(chunks)
            await self._take(self._rooms.small, len(content))
            return content
        await self._take(self._rooms.large, declared or limit)
        if not await _read_steadily(stream, chunks, limit):
            raise _too_large(limit, what)
        content = b"".join(chunks)
        self._keep(len(content))
        return content

    async def _take(self, room: Room, size: int) -> None:
        if size:
            await room.take(self._owner, size)
            self._room, self._held = room, size

    def _keep(self, size: int) -> None:
        if size < self._held:
            self._room.give_back(self._owner, self._held - size)
            self._held = size


async def small_json(request: Request, model: type[M]) -> M:
    """For a request that stores no edit. It takes no room, so a flush gets past waiting writes."""
    chunks: list[bytes] = []
    if _declared_size(request) > SMALL or not await _read_within(request.stream(), chunks, SMALL):
        raise _too_large(SMALL, "this route")
    return parsed(b"".join(chunks), model)


def parsed(body: bytes, model: type[M]) -> M:
    """Whatever the Content-Type says, since `curl -d` calls everything a form."""
    with blaming("body"):
        try:
            data = json.loads(body or b"{}", object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"is not valid JSON: {error}") from None
        return validated(model, data)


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


async def _read_within(stream: AsyncIterator[bytes], chunks: list[bytes], most: int) -> bool:
    """Adds to `chunks`, and says whether the body ended before that was more than `most` bytes."""
    async for chunk in stream:
        chunks.append(chunk)
        if (most := most - len(chunk)) < 0:
            return False
    return True


async def _read_steadily(stream: AsyncIterator[bytes], chunks: list[bytes], limit: int) -> bool:
    size, ended = sum(map(len, chunks)), False
    while size <= limit and not ended:
        more: list[bytes] = []
        try:
            async with asyncio.timeout(_STALL):
                ended = await _read_within(stream, more, min(SMALL, limit - size))
        except TimeoutError:
            message = "the body stopped arriving, or came too slowly; send it again"
            raise Rejected(408, "stalled", message, {"Connection": "close"}) from None
        chunks += more
        size += sum(map(len, more))
    return ended


def _too_large(limit: int, what: str) -> TooLarge:
    size = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
    return TooLarge(f"the body is larger than the limit of {size} for {what}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key '{printable(key[:200])}' appears twice")
        table[key] = value
    return table
