"""The command line's client for the HTTP API, on a process's socket or at a URL."""

import json
import os
import re
import select
import socket
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import HTTPHandler, ProxyHandler, Request, build_opener

from branchworker import command_sockets
from branchworker.events.errors import BranchworkerError, InvalidInput

_TOKEN_VARIABLE = "BRANCHWORKER_TOKEN"
_PATIENCE = 300
_SILENCE = 5.0  # before a process is asked for a sign of life, and twice that for the sign


class Unreachable(BranchworkerError):
    pass


class Silent(BranchworkerError):
    def __init__(self, socket_path: Path) -> None:
        super().__init__(
            f"the process at {socket_path} does not answer. If it was stopped, as by Ctrl-Z, let it"
            " go on or kill it; if it is still starting, try again. It may yet do what was asked"
        )


class Client:
    def __init__(self, place: Path | str) -> None:
        self._token = self._patience = None
        if isinstance(place, Path):
            self._url, self._name, self._blame = "http://localhost", "the running process", ""
            self._opener = build_opener(ProxyHandler({}), _OverSocket(place))
            return
        if not re.fullmatch(r"https?://[^@?#\s]+", place):
            raise InvalidInput("write --url like http://127.0.0.1:8417")
        self._token, self._patience = os.environ.get(_TOKEN_VARIABLE, "").strip(), _PATIENCE
        if not re.fullmatch("[!-~]+", self._token):
            raise InvalidInput(f"--url needs the admin's or a target's token in {_TOKEN_VARIABLE}")
        self._url, self._name, self._blame = place.rstrip("/"), place, f"{place}: "
        self._opener = build_opener()

    def ask(self, method: str, *route: object, body: object = None, **query: Any) -> Any:
        """Values of None are left out of the query."""
        path = "/".join(quote(str(it), safe="", errors="surrogateescape") for it in route)
        given = {name: it for name, it in query.items() if it is not None}
        url = f"{self._url}/api/v1/{path}?{urlencode(given, True, errors='surrogateescape')}"
        try:
            content = None if body is None else json.dumps(body).encode()
            request = Request(url, content, {"Content-Type": "application/json"}, method=method)
            if self._token:
                request.add_unredirected_header("Authorization", f"Bearer {self._token}")
            try:
                with self._opener.open(request, timeout=self._patience) as response:
                    return json.load(response)
            except HTTPError as error:
                problem = json.load(error)
                kind = InvalidInput if error.code in (400, 413) else BranchworkerError
                failure = kind(self._blame + problem["message"])
        except OSError as error:
            cause = getattr(error, "reason", error)
            raise Unreachable(f"cannot reach {self._name}: {cause}") from None
        except (ValueError, LookupError, TypeError, HTTPException):
            failure = BranchworkerError(f"{self._name} does not answer like a branchworker service")
        raise failure


class _OverSocket(HTTPHandler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def http_open(self, req: Request) -> HTTPResponse:
        path = self._path

        class Connection(HTTPConnection):
            def connect(self) -> None:
                self.sock = socket.socket(socket.AF_UNIX)
                self.sock.settimeout(_PATIENCE)
                command_sockets.connect(self.sock, path)

            def getresponse(self) -> HTTPResponse:
                """A flush may take any time, as long as its process is alive."""
                silent_for = 0.0
                while not select.select([self.sock], [], [], _SILENCE)[0]:
                    silent_for = 0 if _shows_life(path) else silent_for + _SILENCE
                    if silent_for > _PATIENCE:
                        raise Silent(path)
                return super().getresponse()

        return self.do_open(Connection, req)


def _shows_life(path: Path) -> bool:
    """False if it no longer listens, as during its last flush."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(2 * _SILENCE)
        try:
            command_sockets.connect(probe, path)
            probe.sendall(b"GET /api/v1/ HTTP/1.1\r\nHost: localhost\r\n\r\n")
            return bool(probe.recv(1))
        except TimeoutError:
            raise Silent(path) from None
        except OSError:
            return False
