"""Handlers that list a directory and give a path's history, a page at a time."""

import base64
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from starlette.responses import Response

from branchworker.events.edits import checked_commit
from branchworker.events.errors import InvalidInput
from branchworker.events.paths import as_directory, parse_place
from branchworker.reads.listing import TreeEntry
from branchworker.reads.past import Revision
from branchworker.reads.view import Freshness
from branchworker.server import conditions
from branchworker.server.calls import Call
from branchworker.server.replies import reply
from branchworker.server.schemas import Query


class AtQuery(Query):
    at: str | None = None
    """A commit of the branch, to look at instead of the present."""


class PageQuery(AtQuery):
    after: str = ""
    """The `next` of the page before."""


class TreeQuery(PageQuery):
    recursive: bool = False
    limit: Annotated[int, Field(ge=1, le=10_000)] = 1000


class HistoryQuery(PageQuery):
    limit: Annotated[int, Field(ge=1, le=1000)] = 20


@dataclass(frozen=True, slots=True)
class TreePage:
    entries: list[TreeEntry]
    next: str | None


@dataclass(frozen=True, slots=True)
class HistoryPage:
    commits: list[Revision]
    next: str | None


def freshness_of(call: Call) -> Freshness:
    """Asked now and not when it gets a thread, or a queue of reads would each fetch."""
    return Freshness(call.target().reader.now(), conditions.max_age(call.request.headers))


async def get_tree(call: Call, query: TreeQuery) -> Response:
    target, freshness, at = call.target(), freshness_of(call), checked_commit(query.at)
    prefix, backlog = target.policy.prefix, target.worker.backlog
    directory = as_directory(parse_place(call.file_path(), prefix))
    try:
        after = query.after and prefix + base64.urlsafe_b64decode(query.after)
    except ValueError:
        raise _not_a_next() from None

    def page() -> Response:
        found = target.reader.listing(
            backlog.id,
            directory,
            freshness,
            at=at,
            recursive=query.recursive,
            after=after or b"",
            most=query.limit + 1,
        )
        shown, has_more = found[: query.limit], len(found) > query.limit
        following = base64.urlsafe_b64encode(shown[-1].key[len(prefix) :]) if has_more else None
        entries = [it.within(prefix) for it in shown]
        return reply(TreePage(entries, following.decode() if following else None))

    return await call.in_thread(page, remote=backlog.remote)


async def get_history(call: Call, query: HistoryQuery) -> Response:
    """Later pages count from the first one's newest commit, so new ones shift nothing."""
    target, freshness = call.target(), freshness_of(call)
    prefix, backlog = target.policy.prefix, target.worker.backlog
    path = parse_place(call.file_path(), prefix)
    start, _, position = query.after.partition(".")
    if query.after and not (position.isascii() and position.isdecimal() and len(position) < 7):
        raise _not_a_next()
    at, skipped = checked_commit(start or query.at), int(position or 0)
    end = skipped + query.limit

    def page() -> Response:
        found = target.reader.history(
            backlog.id, prefix, path, freshness, at=at, count=end + 1, discreet=not call.is_admin
        )
        following = f"{at or found[0].id}.{end}" if len(found) > end else None
        return reply(HistoryPage(found[skipped:end], following))

    return await call.in_thread(page, remote=backlog.remote)


def _not_a_next() -> InvalidInput:
    return InvalidInput("query: after: must be the `next` of the page before")
