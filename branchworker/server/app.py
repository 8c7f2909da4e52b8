"""The ASGI application. A request is authorised, and its query checked, before its body is read."""

import asyncio
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.resources import files

from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from branchworker.events.errors import InvalidInput, NotFound
from branchworker.server import openapi
from branchworker.server.bodies import SMALL
from branchworker.server.calls import Call, Parts
from branchworker.server.replies import INERT, Rejected, failure, to_json
from branchworker.server.routes import OPERATIONS, Operation

_CONDITIONS = ("If-Match", "If-None-Match")
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_OWN_ORIGIN_ONLY = INERT | {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
}


class _AnyPath(PathConvertor):
    regex = "(?s:.*)"  # a file name may hold a line break


register_url_convertor("any_path", _AnyPath())


def application(parts: Parts) -> Router:
    by_path: dict[str, dict[str, Operation]] = {}
    for operation in (*OPERATIONS, *_documents()):
        by_path.setdefault(operation.path, {})[operation.method] = operation
    routes = [
        Route(path.replace("{path}", "{path:any_path}"), _Endpoint(parts, operations))
        for path, operations in by_path.items()
    ]
    return Router(routes, redirect_slashes=False, default=_no_route)


class _Endpoint:
    def __init__(self, parts: Parts, operations: dict[str, Operation]) -> None:
        self._parts = parts
        self._operations = operations | ({"HEAD": operations["GET"]} if "GET" in operations else {})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = Call(self._parts, Request(scope, receive))
        try:
            try:
                response = await self._respond(call)
            except ClientDisconnect:
                return  # with half of a body, nothing is stored
            except Exception as error:
                is_write = call.request.method not in ("GET", "HEAD")
                response = failure(error, for_admin=call.is_admin, is_write=is_write)
            await response(scope, receive, partial(_send_in_pieces, send))
        finally:
            call.end()

    async def _respond(self, call: Call) -> Response:
        operation = self._operations.get(call.request.method)
        if operation is None:
            allowed = ", ".join(self._operations)
            raise Rejected(405, "method_not_allowed", f"use {allowed} here", {"Allow": allowed})
        if operation.access != "public":
            await call.authenticate(in_outage=operation.access == "metrics")
            call.check_may(operation.access)
        for name in _CONDITIONS if operation.method != "GET" else ():
            if name in call.request.headers and name not in operation.headers:
                raise InvalidInput(f"{name} applies only to one file; in JSON edits, use `expect`")
        query = operation.query and call.query(operation.query)
        if operation.access != "public":
            is_stream = operation.replies.get(200) == "text/event-stream"
            call.admit(lasting=is_stream or getattr(query, "wait", False))
        return await operation.handler(call, query)


async def _send_in_pieces(send: Send, message: Message) -> None:
    """Each waits for the client, so a request lasts, and counts, until its reply has been taken."""
    body, start = message.get("body", b""), 0
    while len(body) - start > SMALL:
        await send({**message, "body": body[start : start + SMALL], "more_body": True})
        await asyncio.sleep(0)
        start += SMALL
    await send({**message, "body": body[start:]} if start else message)


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    error = NotFound("there is no such route; /openapi.json lists them")
    await failure(error, for_admin=False)(scope, receive, send)


def _documents() -> Iterator[Operation]:
    page = files("branchworker.server") / "page"
    for path, (name, media_type) in _PAGE_FILES.items():
        yield _document(path, (page / name).read_bytes, media_type)
    yield _document("/openapi.json", lambda: to_json(openapi.document()), "application/json")


def _document(path: str, make: Callable[[], str | bytes], media_type: str) -> Operation:
    content = cache(make)

    async def handler(_: Call, __: None) -> Response:
        return Response(content(), 200, _OWN_ORIGIN_ONLY, media_type)

    return Operation("GET", path, handler, "", access="public", query=None)
