"""Handlers with which the admin lists, adds and removes targets, and makes their tokens."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from starlette.responses import Response

from branchworker.events.errors import InvalidInput
from branchworker.events.text import printable
from branchworker.server import tokens
from branchworker.server.calls import Call
from branchworker.server.config import TargetSettings
from branchworker.server.definitions import Definitions, ring_row, row
from branchworker.server.replies import reply
from branchworker.server.roster import Configured, Roster, unknown_target
from branchworker.server.schemas import (
    Done,
    ListTargetsQuery,
    OverlapQuery,
    PutTargetQuery,
    Query,
    TargetEntry,
    TargetReply,
)
from branchworker.server.tenants import Change, Tenants
from branchworker.workers.journal.definitions import Definition

T = TypeVar("T")

_REACH = {
    "path": '"" for the root',
    "branch": "the new branch",
    "parent_branch": "null for the remote's HEAD",
    "author": "null to let its token write as anyone",
}


async def get_targets(call: Call, query: ListTargetsQuery) -> Response:
    roster = call.parts.tenants
    names = [it.name for it in roster.listed] + list(roster.dormant if query.dormant else ())
    return await call.report(lambda: list(filter(None, (_entry(roster, it) for it in names))))


async def get_target(call: Call, _: Query) -> Response:
    if (entry := _entry(call.parts.tenants, call.name())) is None:
        raise unknown_target(call.name())
    return reply(entry)


async def put_target(call: Call, query: PutTargetQuery) -> Response:
    def propose(now: Definitions) -> tuple[Change, Response]:
        _check_is_changeable(now, name)
        if (before := now.stored.get(name)) is not None:
            _check_reach_is_stated(now.given(name), settings)
        token = kept = None
        if settings.token_env is None and settings.token_file is None:
            kept = before.token_sha256 if before and not query.rotate_token else None
            if kept is None:
                kept = tokens.digest(token := tokens.generate())
        rows = [row(name, settings.model_dump(exclude_unset=True), kept)]
        if before is None:  # a target that has left the file may have had this name
            rows.append(ring_row(name, tokens.Ring()))
        elif (settings.read_token_env or settings.read_token_file) and now.ring(name).read:
            rows.append(ring_row(name, now.ring(name)._replace(read=None)))
        answer = reply(TargetReply(name, token), 200 if before else 201)
        return Change(rows, [name], overlap=query.overlap), answer

    if query.overlap and not query.rotate_token:
        raise InvalidInput("query: overlap: applies only with rotate_token=true")
    name, settings = call.name(), await call.small_json(TargetSettings)
    return await changing(call, propose)


async def delete_target(call: Call, _: Query) -> Response:
    """What the target has accepted is still published."""

    def propose(now: Definitions) -> tuple[Change, Response]:
        _check_is_stored(now, name := call.name())
        return Change([Definition(name)], [name], forgotten=[name]), reply(Done("deleted"))

    return await changing(call, propose)


async def post_read_token(call: Call, query: OverlapQuery) -> Response:
    name, token = call.name(), tokens.generate()
    await changing(call, partial(_set_read_token, name, tokens.digest(token), query.overlap))
    return reply(TargetReply(name, token))


async def delete_read_token(call: Call, _: Query) -> Response:
    await changing(call, partial(_set_read_token, call.name(), None, 0))
    return reply(Done("deleted"))


async def changing(call: Call, propose: Callable[[Definitions], tuple[Change, T]]) -> T:
    result = await asyncio.to_thread(call.parts.changeable.change, propose)
    call.parts.event_stream.end_revoked()
    return result


def shown(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        key: "***" if key.endswith("_env") and it and not tokens.is_surely_a_name(it) else it
        for key, it in settings.items()
    }


def _entry(roster: Roster, name: str) -> TargetEntry | None:
    stored = roster.definitions if isinstance(roster, Tenants) else None
    if (tenant := roster.find(name)) is not None:
        is_configured = stored is None or name in stored.configured_targets
        settings = shown(dict(tenant.settings))
        return TargetEntry(name, bool(tenant.target.folder), is_configured, settings, None)
    if stored is None or (error := roster.dormant.get(name)) is None:
        return None
    is_configured = name in stored.configured_targets
    given = dict(stored.configured_targets[name]) if is_configured else stored.given(name)
    return TargetEntry(name, False, is_configured, shown(given), error)


def _set_read_token(
    name: str, digest: str | None, overlap: float, now: Definitions
) -> tuple[Change, None]:
    _check_is_stored(now, name)
    if any(map(now.given(name).get, ("read_token_env", "read_token_file"))):
        raise InvalidInput("the target's settings say where its read token is; change it there")
    ring = now.ring(name) if overlap else now.ring(name).without("read")
    rows = [ring_row(name, ring._replace(read=digest))]
    return Change(rows, [name], overlap=overlap), None


def _check_is_changeable(now: Definitions, name: str) -> None:
    if name in now.configured_targets:
        raise Configured(f"target {name} is defined in {now.file.source}; change it there")


def _check_is_stored(now: Definitions, name: str) -> None:
    _check_is_changeable(now, name)
    if not now.has_target(name):
        raise unknown_target(name)


def _check_reach_is_stated(before: dict[str, Any], after: TargetSettings) -> None:
    """The token is kept, so a key that is merely left out must not take it somewhere else."""
    for key, how_to_lift in _REACH.items():
        present = before.get(key, TargetSettings.model_fields[key].default)
        if key not in after.model_fields_set and present != getattr(after, key):
            raise InvalidInput(
                f"{key}: is missing, and the target has '{printable(present)}'; give that to keep"
                f" it, or {how_to_lift}"
            )
