"""Every operation of the API in one table, from which both the router and OpenAPI are made."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from starlette.responses import Response

from branchworker.admission import Snapshot
from branchworker.events.outcomes import RefusedWrite
from branchworker.reports.shapes import ConflictCopy, TargetDiff, TargetLog, TargetStatus
from branchworker.server import answers, decisions, files, reading, shapes, unpublished, writing
from branchworker.server.calls import Call
from branchworker.server.config import TargetSettings
from branchworker.server.files import BYTES
from branchworker.server.overview import Overview
from branchworker.server.shapes import Done, Query, ReceiptReply, TargetReply, WaitQuery


@dataclass(frozen=True, slots=True)
class Operation:
    """A body or a reply is a type, sent as JSON, or the name of another media type."""

    method: str
    path: str
    handler: Callable[[Call, Any], Awaitable[Response]]
    summary: str
    replies: Mapping[int, Any] = field(default_factory=dict)
    _: KW_ONLY
    access: Literal["public", "tenant", "admin"] = "tenant"
    query: type[Query] | None = Query  # None ignores the query
    body: Any = None
    headers: tuple[str, ...] = ()


_API = "/api/v1"
_TARGET = _API + "/targets/{name}"
_FILE = _TARGET + "/files/{path}"
_KEY = ("Idempotency-Key",)
_CONDITIONS = ("If-Match", "If-None-Match", *_KEY)
_RECEIPTS = {
    **dict.fromkeys((200, 202, 422), ReceiptReply),
    **dict.fromkeys((409, 412), ReceiptReply | shapes.Problem),  # after a wait, or at once
}

# Routes are tried in this order, so the busiest comes first.
OPERATIONS = (
    Operation("PUT", _FILE, files.put_file, "Write a file", _RECEIPTS,
              query=shapes.WriteQuery, body=BYTES, headers=_CONDITIONS),
    Operation("DELETE", _FILE, files.delete_file, "Delete a file", _RECEIPTS,
              query=shapes.DeleteQuery, headers=_CONDITIONS),
    Operation("GET", _FILE, files.get_file, "Read a file's newest accepted version",
              {200: BYTES, 304: None}, headers=("If-Match", "If-None-Match", "Cache-Control")),
    Operation("POST", _TARGET + "/edits", writing.post_edits, "Send many edits", _RECEIPTS,
              query=WaitQuery, body=shapes.EditsBody, headers=_KEY),
    Operation("POST", _TARGET + "/resync", writing.post_resync, "Match a snapshot", _RECEIPTS,
              query=WaitQuery, body=shapes.ResyncBody, headers=_KEY),
    Operation("POST", _TARGET + "/save", writing.post_save, "Close an author's window", _RECEIPTS,
              query=WaitQuery, body=shapes.SaveBody, headers=_KEY),
    Operation("POST", _TARGET + "/flush", writing.post_flush, "Publish the branch now",
              {200: Done}, query=shapes.FlushQuery, body=shapes.FlushQuery),
    Operation("GET", _TARGET + "/refused", unpublished.get_refused,
              "List writes that were set aside", {200: list[RefusedWrite]},
              query=shapes.RefusedQuery),
    Operation("POST", _TARGET + "/refused/{id}/retry", unpublished.retry_refused,
              "Submit a refused write again", _RECEIPTS, query=shapes.RetryQuery),
    Operation("DELETE", _TARGET + "/refused/{id}", unpublished.discard_refused,
              "Discard a refused write", {200: Done}),
    Operation("DELETE", _TARGET + "/pending", unpublished.discard_pending,
              "Discard the edits that are not published yet", {200: shapes.Withdrawn},
              query=shapes.PendingQuery),
    Operation("POST", _TARGET + "/pending/move", unpublished.move_pending,
              "Move edits that wait for an earlier remote or branch",
              {200: shapes.Withdrawn}, query=shapes.PendingQuery),
    Operation("POST", _TARGET + "/suspend", unpublished.suspend,
              "Stop publishing the branch, and keep accepting edits", {200: Done}),
    Operation("POST", _TARGET + "/resume", unpublished.resume, "Publish the branch again",
              {200: Done}),
    Operation("GET", _TARGET + "/conflicts", decisions.get_conflicts,
              "List files that are kept twice", {200: list[ConflictCopy]}),
    Operation("POST", _TARGET + "/conflicts/resolve", decisions.resolve_conflict,
              "Keep one version of a file, and remove its copies", {200: shapes.Resolved},
              body=shapes.ResolveBody),
    Operation("POST", _TARGET + "/deletions/confirm", decisions.confirm_deletions,
              "Let a folder's held deletions go out", {200: Done}, access="admin"),
    Operation("POST", _API + "/flush", writing.flush_all, "Publish every branch now",
              {200: shapes.Flushed}, access="admin", query=shapes.FlushAllQuery),
    Operation("GET", _API + "/targets", reading.get_targets, "List this process's targets",
              {200: list[shapes.RunningTarget]}, access="admin"),
    Operation("GET", _API + "/receipts/{id}", answers.get_receipt, "Look up a receipt",
              {200: ReceiptReply}, query=WaitQuery),
    Operation("GET", _API + "/status", reading.get_status, "Show the state of targets",
              {200: list[TargetStatus]}, query=shapes.StatusQuery),
    Operation("GET", _API + "/log", reading.get_log, "List recent commits",
              {200: list[TargetLog]}, query=shapes.LogQuery),
    Operation("GET", _API + "/diff", reading.get_diff, "Show what is not published yet",
              {200: list[TargetDiff]}, query=shapes.DiffQuery),
    Operation("GET", _API + "/events", reading.get_events, "Follow what happens",
              {200: "text/event-stream"}, query=shapes.TargetsQuery),
    Operation("GET", _API + "/overview", reading.get_overview, "Get what the status page shows",
              {200: Overview}, query=shapes.OverviewQuery),
    Operation("PUT", _TARGET, reading.put_target, "Add or replace a target",
              {200: TargetReply, 201: TargetReply}, access="admin", query=shapes.PutTargetQuery,
              body=TargetSettings),
    Operation("DELETE", _TARGET, reading.delete_target, "Remove a target", {200: Done},
              access="admin"),
    Operation("GET", _API + "/debug/subprocess-admission", reading.get_admission,
              "Show the Git processes that run and wait", {200: Snapshot}, access="admin"),
    Operation("GET", "/metrics", reading.get_metrics, "Get Prometheus metrics",
              {200: "text/plain"}, access="admin"),
    Operation("GET", "/healthz", reading.get_health, "See that the service can accept edits",
              {200: Done, 503: shapes.Problem}, access="public", query=None),
)  # fmt: skip
