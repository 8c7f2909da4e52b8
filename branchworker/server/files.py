"""Handlers for one file: read it, write it and delete it."""

import asyncio
from collections.abc import Awaitable
from functools import partial

from starlette.responses import Response, StreamingResponse

from branchworker.events.edits import MAX_FILE_BYTES, blob_id, checked_commit, meets
from branchworker.events.errors import NotFound
from branchworker.events.outcomes import Outcome
from branchworker.events.paths import parse_path
from branchworker.events.text import printable
from branchworker.reads.files import File
from branchworker.reads.inquiry import unmet
from branchworker.server import conditions
from branchworker.server.bodies import SMALL
from branchworker.server.browsing import AtQuery, freshness_of
from branchworker.server.calls import Call
from branchworker.server.receipt_replies import answer, outcome_of
from branchworker.server.replies import INERT
from branchworker.server.schemas import DeleteQuery, WriteQuery
from branchworker.server.spool import Spool
from branchworker.workers.receipts import Receipt

BYTES = "application/octet-stream"

# A tenant's HTML or SVG must never run on the origin that holds the status page's token.
_AS_BYTES = INERT | {
    "Content-Disposition": "attachment",
    "Content-Security-Policy": "default-src 'none'; sandbox",
}


async def put_file(call: Call, query: WriteQuery) -> Response:
    target, path = call.target(), call.file_path()
    author, expect = call.author(query.author), conditions.expectation(call.request.headers)
    parse_path(path, target.policy.prefix, writing=True)  # before the body is waited for
    blob = ""

    def send(content: bytes) -> Awaitable[Receipt]:
        nonlocal blob
        blob = blob_id(content)
        return call.writes(target).write(
            path,
            content,
            author=author,
            base=query.base,
            expect=expect,
            executable=query.executable,
            key=call.key(),
            cursor=query.cursor,
        )

    receipt = await call.store(target, send, MAX_FILE_BYTES, "a file")
    outcome = await outcome_of(call, receipt, query)
    response = await _answer(call, receipt, outcome)
    merged = outcome is not None and any(it.resolution == "merged" for it in outcome.conflicts)
    # A body that equals its base changes nothing, whatever the file holds by now.
    if response.status_code < 300 and not merged and blob != query.base:
        response.headers["ETag"] = conditions.tag_of(blob)
    return response


async def delete_file(call: Call, query: DeleteQuery) -> Response:
    receipt = await call.writes(call.target()).delete(
        call.file_path(),
        author=call.author(query.author),
        base=query.base,
        expect=conditions.expectation(call.request.headers),
        key=call.key(),
        cursor=query.cursor,
    )
    return await _answer(call, receipt, await outcome_of(call, receipt, query))


async def get_file(call: Call, query: AtQuery) -> Response:
    target, name, request = call.target(), call.file_path(), call.request
    path, backlog = parse_path(name, target.policy.prefix), target.worker.backlog
    required, unwanted = (
        conditions.if_match(request.headers),
        conditions.if_none_match(request.headers),
    )
    freshness, at = freshness_of(call), checked_commit(query.at)
    spool = call.parts.spools.setdefault(target, Spool())

    def respond(file: File) -> Response:
        headers = _AS_BYTES | {"ETag": conditions.tag_of(file.oid)}
        if required and not meets(required, file.oid):
            raise unmet(path.removeprefix(target.policy.prefix), file.oid)
        if unwanted and not meets(unwanted, file.oid):
            return Response(None, 304, headers)
        headers["Content-Length"] = str(size := file.size())
        if request.method == "HEAD":
            return Response(None, 200, headers, BYTES)
        if size <= SMALL:
            return Response(file.content(), 200, headers, BYTES)
        return StreamingResponse(spool.hold(file, size).chunks(), 200, headers, BYTES)

    read = partial(target.reader.read, backlog.id, path, freshness, respond, at)
    if (response := await call.in_thread(read, remote=backlog.remote)) is None:
        raise NotFound(f"target {target.name} has no file '{printable(name)}'")
    return response


async def _answer(call: Call, receipt: Receipt, outcome: Outcome | None) -> Response:
    """A client that is told 412 tries again by itself, so nothing is left for an operator."""
    response = await answer(call, receipt, outcome)
    if response.status_code == 412:
        await asyncio.wrap_future(
            call.parts.service.context.journal.forget_preconditions(receipt.id)
        )
    return response
