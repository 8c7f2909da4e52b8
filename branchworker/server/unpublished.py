"""Handlers for work that has not gone out: refused writes, pending edits and suspension."""

from functools import partial

from starlette.responses import Response

from branchworker.events.errors import NotFound
from branchworker.events.outcomes import RefusedWrite
from branchworker.events.text import printable
from branchworker.server.answers import answer, outcome_of
from branchworker.server.calls import Call
from branchworker.server.replies import forbidden, reply
from branchworker.server.shapes import (
    Done,
    PendingQuery,
    Query,
    RefusedQuery,
    RetryQuery,
    Withdrawn,
)
from branchworker.target import Target


async def discard_pending(call: Call, query: PendingQuery) -> Response:
    """The admin may name a target that has been deleted."""
    call.check_reaches(name := call.request.path_params["name"])
    service = call.parts.service
    discard = partial(service.discard_pending, name, force=query.force, former=call.is_admin)
    return reply(Withdrawn("discarded", await call.in_thread(discard, kind="pending")))


async def move_pending(call: Call, query: PendingQuery) -> Response:
    service, name = call.parts.service, call.target().name
    move = partial(service.move_pending, name, force=query.force, former=call.is_admin)
    return reply(Withdrawn("moved", await call.in_thread(move, kind="pending")))


async def suspend(call: Call, _: Query) -> Response:
    await call.in_thread(_whole_branch(call).suspend, kind="pending")
    return reply(Done("suspended"))


async def resume(call: Call, _: Query) -> Response:
    await call.in_thread(_whole_branch(call).resume, kind="pending")
    return reply(Done("resumed"))


def _whole_branch(call: Call) -> Target:
    if (target := call.target()).worker.gate.sharers > 1 and not call.is_admin:
        raise forbidden("this applies to the whole branch, so it takes the admin's token")
    return target


async def get_refused(call: Call, query: RefusedQuery) -> Response:
    def page() -> list[RefusedWrite]:
        writes = [it for it in _refused_writes(call, target) if it.id > query.after]
        if len(writes) > query.limit:
            last = writes[query.limit - 1].id
            headers["Link"] = f'<?after={last}&limit={query.limit}>; rel="next"'
        return writes[: query.limit]

    target, headers = call.target(), dict[str, str]()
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
    for write in await call.in_thread(partial(_refused_writes, call, call.target())):
        if str(write.id) == wanted:
            return write.id
    raise NotFound(f"this target has no refused write with the id '{printable(wanted[:64])}'")


def _refused_writes(call: Call, target: Target) -> list[RefusedWrite]:
    return view.refused() if (view := call.view) else call.parts.service.refused(target.name)
