"""Handlers with which the admin lists, adds and removes targets."""

import asyncio
from functools import partial

from starlette.responses import Response

from branchworker.server.calls import Call
from branchworker.server.config import TargetSettings
from branchworker.server.replies import reply
from branchworker.server.schemas import (
    Done,
    PutTargetQuery,
    Query,
    RunningTarget,
    TargetReply,
)


async def get_targets(call: Call, _: Query) -> Response:
    targets = call.parts.service.targets
    return await call.report(lambda: [RunningTarget(it.name, bool(it.folder)) for it in targets])


async def put_target(call: Call, query: PutTargetQuery) -> Response:
    name = call.request.path_params["name"]
    settings = await call.small_json(TargetSettings)
    put = partial(call.parts.changeable.put, name, settings, rotate=query.rotate_token)
    is_new, token = await asyncio.to_thread(put)
    call.parts.event_stream.targets_changed()
    return reply(TargetReply(name, token), 201 if is_new else 200)


async def delete_target(call: Call, _: Query) -> Response:
    await asyncio.to_thread(call.parts.changeable.delete, call.request.path_params["name"])
    call.parts.event_stream.targets_changed()
    return reply(Done("deleted"))
