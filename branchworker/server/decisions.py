"""Handlers for what waits for a person: conflicts, and a folder's held deletions."""

from functools import partial

from starlette.responses import Response

from branchworker.events.errors import InvalidInput
from branchworker.events.paths import parse_path
from branchworker.events.text import to_text
from branchworker.server.calls import Call
from branchworker.server.replies import reply
from branchworker.server.schemas import Done, Query, ResolveBody, Resolved


async def get_conflicts(call: Call, _: Query) -> Response:
    ask, view = partial(call.parts.service.conflicts, call.name()), call.view
    return await call.report(lambda: view.conflicts(ask()) if view else ask(), kind="conflicts")


async def resolve_conflict(call: Call, _: Query) -> Response:
    def resolve() -> Resolved:
        prefix = next((it.policy.prefix for it in service.context.journal.targets(name)), b"")
        path = to_text(parse_path(body.path, prefix))
        return Resolved(*service.resolve(name, path, mine=body.mine, keep=body.keep, author=author))

    service, name = call.parts.service, call.name()
    body, author = await call.small_json(ResolveBody), call.author(None)
    return await call.report(resolve, kind="conflicts")


async def confirm_deletions(call: Call, _: Query) -> Response:
    if (folder := (target := call.target()).folder) is None:
        raise InvalidInput(f"this process watches no folder for target {target.name}")
    await call.in_thread(partial(folder.scan, confirm_deletions=True), kind="pending")
    return reply(Done("confirmed"))
