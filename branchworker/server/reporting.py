"""Handlers that report: status, log, diff, events, health and metrics."""

import asyncio
from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.responses import Response, StreamingResponse

from branchworker import admission
from branchworker.events.errors import InvalidInput, StateError
from branchworker.reports.shapes import TargetStatus
from branchworker.server.calls import Call
from branchworker.server.replies import INERT, Rejected, not_reloaded, reply
from branchworker.server.schemas import (
    DiffQuery,
    Done,
    LogQuery,
    OverviewQuery,
    Query,
    StatusQuery,
    TargetsQuery,
)

_LONGEST_LOG = 1000


async def get_health(call: Call, _: None) -> Response:
    try:
        call.parts.service.context.journal.check_in_place()
    except StateError:
        raise Rejected(503, "storage_failed", "the service cannot use its storage") from None
    return reply(Done("ok"))


async def get_readiness(call: Call, _: None) -> Response:
    if call.parts.connections.is_draining:
        raise Rejected(503, "closed", "the service is stopping")
    try:
        call.parts.service.context.journal.check_in_reach()
    except StateError:
        raise Rejected(503, "unavailable", "the service cannot reach its database") from None
    if call.parts.tenants.missed_reload is not None:
        raise not_reloaded()
    return await get_health(call, None)


async def get_status(call: Call, query: StatusQuery) -> Response:
    def ask() -> list[TargetStatus]:
        reports = call.parts.service.status(names, fresh=query.fresh, former=call.is_admin)
        return list(map(view.status, reports)) if view else reports

    names, view = call.names(query.target), call.view
    return await call.report(ask)


async def get_log(call: Call, query: LogQuery) -> Response:
    if query.limit > _LONGEST_LOG and not call.is_admin:
        raise InvalidInput(f"query: limit: must be at most {_LONGEST_LOG}")
    ask = partial(call.parts.service.log, call.names(query.target), limit=query.limit)
    view = call.view
    return await call.report(lambda: list(map(view.log, ask())) if view else ask())


async def get_diff(call: Call, query: DiffQuery) -> Response:
    names = call.names(query.target)
    ask = partial(call.parts.service.diff, names, patches=query.patches, former=call.is_admin)
    view = call.view
    return await call.report(lambda: list(map(view.diff, ask())) if view else ask())


async def get_events(call: Call, query: TargetsQuery) -> Response:
    names = call.names(query.target)
    chosen = [call.parts.tenants.named(name) for name in names or ()]
    await call.admit_stream()
    return StreamingResponse(
        call.parts.event_stream.stream(call.token_digest, [] if call.tenant else chosen),
        headers=INERT | {"X-Accel-Buffering": "no"},  # nginx would hold the events back
        media_type="text/event-stream",
    )


async def get_overview(call: Call, query: OverviewQuery) -> Response:
    overviews = call.parts.overviews
    if call.tenant is None:
        return await asyncio.to_thread(lambda: reply(overviews.for_admin(query)))
    return await call.report(partial(overviews.for_tenant, call.tenant, query))


async def get_admission(_: Call, __: Query) -> Response:
    return reply(await asyncio.to_thread(admission.snapshot))


async def get_metrics(call: Call, _: Query) -> Response:
    text = await asyncio.to_thread(call.parts.metrics.exposition)
    return Response(text, headers=INERT, media_type=CONTENT_TYPE_LATEST)
