"""Handlers for work that has not gone out: refused writes, pending edits and suspension."""

from functools import partial

from starlette.responses import Response

from branchworker.events.errors import NotFound
from branchworker.events.outcomes import RefusedWrite
from branchworker.events.text import printable
from branchworker.server.calls import Call
from branchworker.server.receipt_replies import answer, outcome_of
from branchworker.server.replies import forbidden, reply
from branchworker.server.schemas import (
    Done,
    PendingQuery,
    Query,
    RefusedQuery,
    RetryQuery,
    Withdrawn,
)


async def discard_pending(call: Call, query: PendingQuery) -> Response:
    service, name = call.parts.service, call.name()
    discard = partial(service.discard_pending, name, force=query.force, former=call.is_admin)
    return reply(Withdrawn("discarded", await call.in_thread(discard, kind="pending")))


async def move_pending(call: Call, query: PendingQuery) -> Response:
    service, name = call.parts.service, call.name()
    move = partial(service.move_pending, name, force=query.force, former=call.is_admin)
    return reply(Withdrawn("moved", await call.in_thread(move, kind="pending")))


async def suspend(call: Call, _: Query) -> Response:
    await _set_suspended(call, True)
    return reply(Done("suspended"))


async def resume(call: Call, _: Query) -> Response:
    await _set_suspended(call, False)
    return reply(Done("resumed"))


async def _set_suspended(call: Call, suspended: bool) -> None:
    if not call.is_admin and call.target().worker.gate.sharers > 1:
        raise forbidden("this applies to the whole branch, so it takes the admin's token")
    change = partial(call.parts.service.set_suspended, call.name(), suspended)
    await call.in_thread(change, kind="pending")


async def get_refused(call: Call, query: RefusedQuery) -> Response:
    def page() -> list[RefusedWrite]:
        writes = [it for it in _refused_writes(call, name) if it.id > query.after]
        if len(writes) > query.limit:
            last = writes[query.limit - 1].id
            headers["Link"] = f'<?after={last}&limit={query.limit}>; rel="next"'
        return writes[: query.limit]

    name, headers = call.target().name, dict[str, str]()
    return await call.report(page, headers=headers)


async def retry_refused(call: Call, query: RetryQuery) -> Response:
    service, refused_id = call.parts.service, await _refused_id(call)
    retry = partial(service.retry_refused, refused_id, on_conflict=query.on_conflict)
    receipt = await call.in_thread(retry)
    return await answer(call, receipt, await outcome_of(call, receipt, query))


async def discard_refused(call: Call, _: Query) -> Response:
    await call.in_thread(partial(call.parts.service.discard_refused, await _refused_id(call)))
    return reply(Done("discarded"))


async def _refused_id(call: Call) -> int:
    wanted = call.request.path_params["id"]
    for write in await call.in_thread(partial(_refused_writes, call, call.name())):
        if str(write.id) == wanted:
            return write.id
    raise NotFound(f"this target has no refused write with the id '{printable(wanted[:64])}'")


def _refused_writes(call: Call, name: str) -> list[RefusedWrite]:
    return view.refused() if (view := call.view) else call.parts.service.refused(name)
