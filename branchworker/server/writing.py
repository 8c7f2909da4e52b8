"""Handlers that hand a target many edits at once, a save or a flush."""

from collections.abc import Awaitable, Callable
from functools import partial

from starlette.responses import Response

from branchworker.events.edits import MAX_REQUEST_BYTES
from branchworker.server.calls import Call
from branchworker.server.parsing import parsed
from branchworker.server.receipt_replies import answer, outcome_of
from branchworker.server.replies import reply
from branchworker.server.schemas import (
    Done,
    EditsBody,
    FlushAllQuery,
    Flushed,
    FlushQuery,
    ResyncBody,
    SaveBody,
    WaitQuery,
)
from branchworker.server.validation import M
from branchworker.target import Target
from branchworker.workers.receipts import Receipt


async def post_edits(call: Call, query: WaitQuery) -> Response:
    def send(target: Target, body: EditsBody) -> Awaitable[Receipt]:
        for claimed in {edit.author for edit in body.edits}:
            call.author(claimed)
        intake = call.writes(target)
        submit = partial(intake.atomic, message=body.message) if body.atomic else intake.submit
        return submit(
            body.edits,
            author=call.author(body.author),
            key=call.key(body.key),
            cursor=body.cursor,
        )

    return await _accept(call, query, EditsBody, send)


async def post_resync(call: Call, query: WaitQuery) -> Response:
    def send(target: Target, body: ResyncBody) -> Awaitable[Receipt]:
        return call.writes(target).resync(
            body.snapshot(), prune=body.prune, message=body.message,
            author=call.author(body.author), key=call.key(body.key), cursor=body.cursor,
        )  # fmt: skip

    return await _accept(call, query, ResyncBody, send)


async def post_save(call: Call, query: WaitQuery) -> Response:
    def send(target: Target, body: SaveBody) -> Awaitable[Receipt]:
        return call.writes(target).save(
            author=call.author(body.author), message=body.message, key=call.key(body.key)
        )

    return await _accept(call, query, SaveBody, send)


async def post_flush(call: Call, query: FlushQuery) -> Response:
    target = call.target()
    in_body = await call.small_json(FlushQuery)
    timeout = query.timeout if in_body.timeout is None else in_body.timeout
    await call.while_connected(target.flush_async(timeout))
    return reply(Done("flushed"))


async def flush_all(call: Call, query: FlushAllQuery) -> Response:
    def flush() -> Flushed:
        for publish in [it.flush for it in named] or [service.flush]:
            publish(query.timeout)
        folders = [it.folder for it in named or service.targets if it.folder]
        refused = [it for it in service.refused() if not named or it.target in query.target]
        return Flushed([problem for it in folders for problem in it.problems], refused)

    service = call.parts.service
    named = [call.parts.tenants.named(it).target for it in query.target]
    return await call.report(flush, kind="flush")


async def _accept(
    call: Call, query: WaitQuery, model: type[M], send: Callable[[Target, M], Awaitable[Receipt]]
) -> Response:
    target = call.target()
    receipt = await call.store(
        target, lambda body: send(target, parsed(body, model)), MAX_REQUEST_BYTES, "a request"
    )
    return await answer(call, receipt, await outcome_of(call, receipt, query))
