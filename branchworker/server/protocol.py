"""uvicorn's HTTP/1.1, with JSON errors, and safe for clients that offer another protocol.

Java's HttpClient and `curl --http2` send `Upgrade: h2c` with a request. httptools then takes the
body for the new protocol's and uvicorn drops it, which would publish an empty file.
"""

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from branchworker.events.errors import InvalidInput
from branchworker.server.replies import failure


class Http(HttpToolsProtocol):
    """Parses a request with such an offer again, without it."""

    _plain_head: bytes | None = None

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError as error:
                self._turn_away(error)
                return
            except httptools.HttpParserUpgrade as stop:
                if self._plain_head is None:  # a CONNECT, which has its answer
                    return
                data, self._plain_head = self._plain_head + data[stop.args[0] :], None
                self.parser = httptools.HttpRequestParser(self)

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers):
            version = self.parser.get_http_version().encode()
            lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
            lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
            self._plain_head = b"\r\n".join([*lines, b"", b""])
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if self._plain_head is None:
            super().on_message_complete()

    def _turn_away(self, error: Exception) -> None:
        message = (
            f"this is not valid HTTP/1.1 ({error}); in a URL, percent-encode spaces and whatever"
            " is not ASCII"
        )
        response = failure(InvalidInput(message), for_admin=False)
        headers = [b"%s: %s" % header for header in response.raw_headers]
        lines = [b"HTTP/1.1 400 Bad Request", *headers, b"connection: close", b"", response.body]
        self.transport.write(b"\r\n".join(lines))
        self.transport.close()
