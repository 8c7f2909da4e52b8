"""Handlers that hand edits to a target, and report what became of them."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from starlette.responses import Response

from branchworker.events.edits import ABSENT, MAX_FILE_BYTES, MAX_REQUEST_BYTES, blob_id
from branchworker.events.errors import InvalidInput, NotFound, NotPublished
from branchworker.events.outcomes import Outcome, RefusedWrite
from branchworker.events.paths import parse_path
from branchworker.events.text import printable
from branchworker.server.calls import Call
from branchworker.server.parsing import parsed
from branchworker.server.replies import INERT, reply
from branchworker.server.shapes import (
    DeleteQuery,
    Done,
    EditsBody,
    FlushQuery,
    Query,
    ReceiptReply,
    RefusedQuery,
    ResyncBody,
    SaveBody,
    WaitQuery,
    WriteQuery,
)
from branchworker.server.validation import M
from branchworker.target import Target
from branchworker.workers.journal.receipts import Receipt

_FEW_CONFLICTS = 100
# A proxy that compresses a reply marks its tag as weak, but it still names the blob.
_TAG = re.compile(r'(?:W/)?"?([0-9a-fA-F]{40})"?')
# A tenant's HTML or SVG must never run on the origin that holds the status page's token.
_AS_BYTES = INERT | {
    "Content-Disposition": "attachment",
    "Content-Security-Policy": "default-src 'none'; sandbox",
}


async def put_file(call: Call, query: WriteQuery) -> Response:
    target, path = call.target(), call.file_path()
    author, base = call.author(query.author), _base(call)
    parse_path(path, target.policy.prefix)  # before the body is waited for
    tag = ""

    def send(content: bytes) -> Awaitable[Receipt]:
        nonlocal tag
        tag = f'"{blob_id(content)}"'
        return target.aio.write(
            path, content, author=author, base=base, executable=query.executable, key=call.key(),
            cursor=query.cursor,
        )  # fmt: skip

    receipt = await _store(call, target, send, MAX_FILE_BYTES, "a file")
    response = await _answer(call, receipt, query)
    if response.status_code < 300:
        response.headers["ETag"] = tag
    return response


async def delete_file(call: Call, query: DeleteQuery) -> Response:
    receipt = await call.target().aio.delete(
        call.file_path(), author=call.author(query.author), base=_base(call), key=call.key(),
        cursor=query.cursor,
    )  # fmt: skip
    return await _answer(call, receipt, query)


async def get_file(call: Call, _: Query) -> Response:
    target, path = call.target(), call.file_path()
    asked_at = time.monotonic()  # not when it gets a thread, or a queue of reads would each fetch

    def read() -> tuple[bytes, str]:
        if (content := target.read(path, asked_at=asked_at)) is None:
            raise NotFound(f"target {target.name} has no file '{printable(path)}'")
        return content, blob_id(content)

    content, blob = await call.in_thread(read, remote=target.worker.backlog.remote)
    headers = _AS_BYTES | {"ETag": f'"{blob}"'}
    known = call.request.headers.get("if-none-match", "")
    if known == "*" or blob in _TAG.findall(known):
        return Response(None, 304, headers)
    return Response(content, 200, headers, "application/octet-stream")


async def post_edits(call: Call, query: WaitQuery) -> Response:
    def send(target: Target, body: EditsBody) -> Awaitable[Receipt]:
        for claimed in {edit.author for edit in body.edits}:
            call.author(claimed)
        intake = target.aio
        submit = partial(intake.atomic, message=body.message) if body.atomic else intake.submit
        return submit(
            body.edits,
            author=call.author(body.author),
            key=call.key(body.key),
            cursor=body.cursor,
        )

    return await _answer(call, await _store_json(call, EditsBody, send), query)


async def post_resync(call: Call, query: WaitQuery) -> Response:
    def send(target: Target, body: ResyncBody) -> Awaitable[Receipt]:
        return target.aio.resync(
            body.snapshot(), prune=body.prune, message=body.message,
            author=call.author(body.author), key=call.key(body.key), cursor=body.cursor,
        )  # fmt: skip

    return await _answer(call, await _store_json(call, ResyncBody, send), query)


async def post_save(call: Call, query: WaitQuery) -> Response:
    def send(target: Target, body: SaveBody) -> Awaitable[Receipt]:
        return target.aio.save(
            author=call.author(body.author), message=body.message, key=call.key(body.key)
        )

    return await _answer(call, await _store_json(call, SaveBody, send), query)


async def post_flush(call: Call, query: FlushQuery) -> Response:
    target = call.target()
    in_body = await call.small_json(FlushQuery)
    timeout = query.timeout if in_body.timeout is None else in_body.timeout
    await call.while_connected(target.flush_async(timeout))
    return reply(Done("flushed"))


async def get_receipt(call: Call, query: WaitQuery) -> Response:
    receipt = call.parts.service.receipt(call.request.path_params["id"])
    call.check_reaches(receipt.target)
    outcome = await call.in_thread(lambda: receipt.outcome, kind="receipts")  # it may be large
    if outcome is None and query.wait:
        outcome = await _settled(call, receipt, query)
    return await _receipt_reply(call, receipt, outcome, 200)


async def get_refused(call: Call, query: RefusedQuery) -> Response:
    def page() -> list[RefusedWrite]:
        writes = [it for it in _refused_writes(call, target) if it.id > query.after]
        if len(writes) > query.limit:
            last = writes[query.limit - 1].id
            headers["Link"] = f'<?after={last}&limit={query.limit}>; rel="next"'
        return writes[: query.limit]

    target, headers = call.target(), dict[str, str]()
    return await call.report(page, headers=headers)


async def retry_refused(call: Call, query: WaitQuery) -> Response:
    retry = partial(call.parts.service.retry_refused, await _refused_id(call))
    return await _answer(call, await call.in_thread(retry), query)


async def discard_refused(call: Call, _: Query) -> Response:
    await call.in_thread(partial(call.parts.service.discard_refused, await _refused_id(call)))
    return reply(Done("discarded"))


async def _refused_id(call: Call) -> int:
    wanted = call.request.path_params["id"]
    for write in await call.in_thread(partial(_refused_writes, call, call.target())):
        if str(write.id) == wanted:
            return write.id
    raise NotFound(f"this target has no refused write with the id '{printable(wanted[:64])}'")


def _refused_writes(call: Call, target: Target) -> list[RefusedWrite]:
    return view.refused() if (view := call.view) else call.parts.service.refused(target.name)


async def _store(
    call: Call, target: Target, send: Callable[[bytes], Awaitable[Receipt]], limit: int, what: str
) -> Receipt:
    """Once this returns, the body is on disk and no longer in memory.

    `send` checks and hashes the edits, which for a large body would hold up every other request.
    """
    with call.body(target) as body:
        content = await body.read(limit, what)
        return await (await call.digested(content, send, raw=call.request.method == "PUT"))


async def _store_json(
    call: Call, model: type[M], send: Callable[[Target, M], Awaitable[Receipt]]
) -> Receipt:
    target = call.target()
    return await _store(
        call, target, lambda body: send(target, parsed(body, model)), MAX_REQUEST_BYTES, "a request"
    )


def _base(call: Call) -> str | None:
    headers = call.request.headers
    expected, unwanted = headers.get("if-match"), headers.get("if-none-match")
    if unwanted is not None:
        if unwanted != "*" or expected is not None:
            raise InvalidInput("a write takes 'If-None-Match: *' or If-Match, and not both")
        return ABSENT
    if expected is None:
        return None
    if (found := _TAG.fullmatch(expected)) is None:
        raise InvalidInput("If-Match must be the one ETag that the edit was made from")
    return found[1]


async def _answer(call: Call, receipt: Receipt, query: WaitQuery) -> Response:
    outcome = await _settled(call, receipt, query) if query.wait else None
    if outcome is None:
        status = 202
    elif outcome.status != "refused":
        status = 200
    else:
        status = 412 if any(it.resolution == "refused" for it in outcome.conflicts) else 422
    location = {"Location": f"/api/v1/receipts/{receipt.id}"}
    return await _receipt_reply(call, receipt, outcome, status, location)


async def _receipt_reply(
    call: Call,
    receipt: Receipt,
    outcome: Outcome | None,
    status: int,
    headers: dict[str, str] | None = None,
) -> Response:
    if outcome is not None and (len(outcome.conflicts) > _FEW_CONFLICTS or outcome.reason):
        describe = partial(_described, call, receipt, outcome)
        return await call.report(describe, status, headers, kind="receipts")
    return reply(_described(call, receipt, outcome), status, headers)


async def _settled(call: Call, receipt: Receipt, query: WaitQuery) -> Outcome | None:
    """None if the time ran out or the service stopped. The edits are durable all the same."""
    with suppress(TimeoutError, NotPublished):
        async with asyncio.timeout(query.timeout):
            return await call.while_connected(receipt)
    return receipt.outcome


def _described(call: Call, receipt: Receipt, outcome: Outcome | None) -> ReceiptReply:
    if outcome is None:
        return ReceiptReply(receipt.id, receipt.target, "pending")
    if (view := call.view) is not None:
        outcome = view.outcome(outcome)
    return ReceiptReply(
        receipt.id, receipt.target, outcome.status, outcome.commit, outcome.conflicts,
        outcome.reason,
    )  # fmt: skip
