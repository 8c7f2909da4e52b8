"""uvicorn's HTTP/1.1, with JSON errors and with limits on what comes before a token is seen.

It is also safe for clients that offer another protocol. Java's HttpClient and `curl --http2` send
`Upgrade: h2c` with a request. httptools then takes the body for the new protocol's and uvicorn
drops it, which would publish an empty file. So such a request is parsed again, without the offer.
"""

import asyncio
import socket
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from branchworker.events.errors import InvalidInput
from branchworker.server.connections import Connections
from branchworker.server.replies import Rejected, busy, failure
from branchworker.workers.clock import monotonic

_LONGEST_HEAD = 64 << 10
_MOST_HEADERS = 100
_MOST_PIPELINED = 32
_MOST_IGNORED_CHUNKS = 20_000  # of a body whose request has had its answer
_QUIET = 0.25  # seconds without a byte, after which a stop no longer expects a request
_CLOSE = (b"connection", b"close")
_STALL = 60.0  # seconds for which a client may leave its reply unread


class Http(HttpToolsProtocol):
    """A request finds its connection in `scope["state"]`."""

    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.on_lost: Callable[[], None] | None = None
        self.is_lasting = False  # its request waits for a publication, or is a stream
        self._heard_at = monotonic()
        self._bound = connections
        self._plain_head: bytes | None = None
        self._unparsed = 0  # bytes that the parser may be holding
        self._ignored = 0
        self._is_deaf = False
        self._stall: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"connection": self}
        family = getattr(transport.get_extra_info("socket"), "family", None)
        self.is_private = family == socket.AF_UNIX
        # It runs until a head is complete, so one that trickles in does not last either.
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )
        self._bound.opened(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        self.resume_writing()
        self._bound.closed(self)
        if self.on_lost is not None:
            self.on_lost()

    def evict(self) -> None:
        if self.transport.get_write_buffer_size():
            self.transport.abort()
        elif self.cycle is None and not self.transport.is_closing():
            self._answer(busy("too many connections are open"))
        else:
            self.transport.close()

    def is_at_work(self) -> bool:
        """Whether a request may be on its way in, or is about to have its answer."""
        cycle = self.cycle
        if cycle is not None and not cycle.response_complete:
            return cycle.more_body or not self.is_lasting or self._was_just_heard()
        return self._was_just_heard()

    def announce_close(self) -> None:
        """With a reply, since a request may be on its way to a connection that just closes."""
        if (cycle := self.cycle) is not None and not cycle.response_started:
            cycle.default_headers = [*cycle.default_headers, _CLOSE]

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stall = self.loop.call_later(_STALL, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall is not None:
            self._stall.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        self._unparsed += len(data)
        self._heard_at = monotonic()
        while data and not self._is_deaf:
            try:
                self.parser.feed_data(data)
                if self._unparsed > _LONGEST_HEAD:
                    self._turn_away(_head_is_too_large())
                return
            except httptools.HttpParserError as error:
                cause = error.__context__
                self._turn_away(cause if isinstance(cause, Rejected) else _is_not_http(error))
            except httptools.HttpParserUpgrade as stop:
                if self._plain_head is None:  # a CONNECT, which has its answer
                    return
                data, self._plain_head = self._plain_head + data[stop.args[0] :], None
                self.parser = httptools.HttpRequestParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= _MOST_HEADERS:
            raise _head_is_too_large()
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        if len(self.url) + sum([len(a) + len(b) for a, b in self.headers]) >= _LONGEST_HEAD:
            raise _head_is_too_large()
        if len(self.pipeline) >= _MOST_PIPELINED:
            raise busy("too many requests are waiting on this connection")
        if self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers):
            version = self.parser.get_http_version().encode()
            lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
            lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
            self._plain_head = b"\r\n".join([*lines, b"", b""])
        else:
            self._unset_keepalive_if_required()
            earlier = self.cycle
            super().on_headers_complete()
            if self._bound.is_draining:
                if earlier is not None:  # which may be ahead of it in a pipeline
                    earlier.default_headers = [it for it in earlier.default_headers if it != _CLOSE]
                self.announce_close()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if not self.cycle.response_complete:
            super().on_body(body)
        elif (ignored := self._ignored + 1) <= _MOST_IGNORED_CHUNKS:
            self._ignored = ignored
        else:
            raise busy("this body is not wanted")

    def on_message_complete(self) -> None:
        self._ignored = 0
        if self._plain_head is None:
            super().on_message_complete()

    def _was_just_heard(self) -> bool:
        return not self.transport.is_closing() and monotonic() < self._heard_at + _QUIET

    def _turn_away(self, error: Exception) -> None:
        self._is_deaf = True
        cycle = self.cycle
        if cycle is not None and not cycle.response_complete and not cycle.more_body:
            cycle.keep_alive = False  # an answer now would be taken for that of a sound request
        elif self.pipeline or self._ignored:
            self.transport.close()
        else:
            self._answer(error)

    def _answer(self, error: Exception) -> None:
        response = failure(error, for_admin=False)
        status = HTTPStatus(response.status_code)
        lines = [f"HTTP/1.1 {status.value} {status.phrase}".encode()]
        lines += [b"%s: %s" % header for header in response.raw_headers]
        self.transport.write(b"\r\n".join([*lines, b"connection: close", b"", response.body]))
        self.transport.close()


def _head_is_too_large() -> Rejected:
    limits = f"{_LONGEST_HEAD >> 10} KiB, or {_MOST_HEADERS} headers"
    return Rejected(431, "too_large", f"the URL and the headers are over the limit of {limits}")


def _is_not_http(error: Exception) -> InvalidInput:
    return InvalidInput(
        f"this is not valid HTTP/1.1 ({error}); in a URL, percent-encode spaces and whatever"
        " is not ASCII"
    )
