"""Every operation of the API in one table, from which both the router and OpenAPI are made."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from starlette.responses import Response

from branchworker.admission import Snapshot
from branchworker.events.outcomes import RefusedWrite
from branchworker.reports.shapes import ConflictCopy, TargetDiff, TargetLog, TargetStatus
from branchworker.server import (
    browsing,
    decisions,
    files,
    receipt_replies,
    reloading,
    remotes,
    reporting,
    schemas,
    targets,
    unpublished,
    writing,
)
from branchworker.server.calls import Call
from branchworker.server.config import RemoteSettings, TargetSettings
from branchworker.server.files import BYTES
from branchworker.server.overview import Overview
from branchworker.server.schemas import Done, Query, ReceiptReply, TargetReply, WaitQuery


@dataclass(frozen=True, slots=True)
class Operation:
    """A body or a reply is a type, sent as JSON, or the name of another media type."""

    method: str
    path: str
    handler: Callable[[Call, Any], Awaitable[Response]]
    summary: str
    replies: Mapping[int, Any] = field(default_factory=dict)
    _: KW_ONLY
    access: Literal["public", "tenant", "admin", "metrics"] = "tenant"
    query: type[Query] | None = Query  # None ignores the query
    body: Any = None
    headers: tuple[str, ...] = ()


_API = "/api/v1"
_TARGET = _API + "/targets/{name}"
_REMOTE = _API + "/remotes/{name}"
_FILE = _TARGET + "/files/{path}"
_KEY = ("Idempotency-Key",)
_CONDITIONS = ("If-Match", "If-None-Match", *_KEY)
_FRESHNESS = ("Cache-Control",)
_RECEIPTS = {
    **dict.fromkeys((200, 202, 422), ReceiptReply),
    **dict.fromkeys((409, 412), ReceiptReply | schemas.Problem),  # after a wait, or at once
}

# Routes are tried in this order, so the busiest comes first.
OPERATIONS = (
    Operation("PUT", _FILE, files.put_file, "Write a file", _RECEIPTS,
              query=schemas.WriteQuery, body=BYTES, headers=_CONDITIONS),
    Operation("DELETE", _FILE, files.delete_file, "Delete a file", _RECEIPTS,
              query=schemas.DeleteQuery, headers=_CONDITIONS),
    Operation("GET", _FILE, files.get_file, "Read a file's newest accepted version",
              {200: BYTES, 304: None}, query=browsing.AtQuery,
              headers=("If-Match", "If-None-Match", *_FRESHNESS)),
    *(Operation("GET", _TARGET + path, browsing.get_tree, "List a directory",
                {200: browsing.TreePage}, query=browsing.TreeQuery, headers=_FRESHNESS)
      for path in ("/tree", "/tree/{path}")),
    *(Operation("GET", _TARGET + path, browsing.get_history, "List the commits that changed a path",
                {200: browsing.HistoryPage}, query=browsing.HistoryQuery, headers=_FRESHNESS)
      for path in ("/history", "/history/{path}")),
    Operation("POST", _TARGET + "/edits", writing.post_edits, "Send many edits", _RECEIPTS,
              query=WaitQuery, body=schemas.EditsBody, headers=_KEY),
    Operation("POST", _TARGET + "/resync", writing.post_resync, "Match a snapshot", _RECEIPTS,
              query=WaitQuery, body=schemas.ResyncBody, headers=_KEY),
    Operation("POST", _TARGET + "/save", writing.post_save, "Close an author's window", _RECEIPTS,
              query=WaitQuery, body=schemas.SaveBody, headers=_KEY),
    Operation("POST", _TARGET + "/flush", writing.post_flush, "Publish the branch now",
              {200: Done}, query=schemas.FlushQuery, body=schemas.FlushQuery),
    Operation("GET", _TARGET + "/refused", unpublished.get_refused,
              "List writes that were set aside", {200: list[RefusedWrite]},
              query=schemas.RefusedQuery),
    Operation("POST", _TARGET + "/refused/{id}/retry", unpublished.retry_refused,
              "Submit a refused write again", _RECEIPTS, query=schemas.RetryQuery),
    Operation("DELETE", _TARGET + "/refused/{id}", unpublished.discard_refused,
              "Discard a refused write", {200: Done}),
    Operation("DELETE", _TARGET + "/pending", unpublished.discard_pending,
              "Discard the edits that are not published yet", {200: schemas.Withdrawn},
              query=schemas.PendingQuery),
    Operation("POST", _TARGET + "/pending/move", unpublished.move_pending,
              "Move edits that wait for an earlier remote or branch",
              {200: schemas.Withdrawn}, query=schemas.PendingQuery),
    Operation("POST", _TARGET + "/suspend", unpublished.suspend,
              "Stop publishing the branch, and keep accepting edits", {200: Done}),
    Operation("POST", _TARGET + "/resume", unpublished.resume, "Publish the branch again",
              {200: Done}),
    Operation("GET", _TARGET + "/conflicts", decisions.get_conflicts,
              "List files that are kept twice", {200: list[ConflictCopy]}),
    Operation("POST", _TARGET + "/conflicts/resolve", decisions.resolve_conflict,
              "Keep one version of a file, and remove its copies", {200: schemas.Resolved},
              body=schemas.ResolveBody),
    Operation("POST", _TARGET + "/deletions/confirm", decisions.confirm_deletions,
              "Let a folder's held deletions go out", {200: Done}, access="admin"),
    Operation("POST", _API + "/flush", writing.flush_all, "Publish every branch now",
              {200: schemas.Flushed}, access="admin", query=schemas.FlushAllQuery),
    Operation("GET", _API + "/targets", targets.get_targets, "List the targets",
              {200: list[schemas.TargetEntry]}, access="admin", query=schemas.ListTargetsQuery),
    Operation("GET", _API + "/receipts/{id}", receipt_replies.get_receipt, "Look up a receipt",
              {200: ReceiptReply}, query=WaitQuery),
    Operation("GET", _API + "/status", reporting.get_status, "Show the state of targets",
              {200: list[TargetStatus]}, query=schemas.StatusQuery),
    Operation("GET", _API + "/log", reporting.get_log, "List recent commits",
              {200: list[TargetLog]}, query=schemas.LogQuery),
    Operation("GET", _API + "/diff", reporting.get_diff, "Show what is not published yet",
              {200: list[TargetDiff]}, query=schemas.DiffQuery),
    Operation("GET", _API + "/events", reporting.get_events, "Follow what happens",
              {200: "text/event-stream"}, query=schemas.TargetsQuery),
    Operation("GET", _API + "/overview", reporting.get_overview, "Get what the status page shows",
              {200: Overview}, query=schemas.OverviewQuery),
    Operation("GET", _TARGET, targets.get_target, "Read a target's settings",
              {200: schemas.TargetEntry}, access="admin"),
    Operation("PUT", _TARGET, targets.put_target, "Add or replace a target",
              {200: TargetReply, 201: TargetReply}, access="admin", query=schemas.PutTargetQuery,
              body=TargetSettings),
    Operation("DELETE", _TARGET, targets.delete_target, "Remove a target", {200: Done},
              access="admin"),
    Operation("POST", _TARGET + "/read-token", targets.post_read_token,
              "Generate or rotate a target's read-only token", {200: TargetReply}, access="admin",
              query=schemas.OverlapQuery),
    Operation("DELETE", _TARGET + "/read-token", targets.delete_read_token,
              "Revoke a target's read-only token", {200: Done}, access="admin"),
    Operation("GET", _API + "/remotes", remotes.get_remotes, "List the remotes",
              {200: list[schemas.RemoteEntry]}, access="admin"),
    Operation("GET", _REMOTE, remotes.get_remote, "Read a remote's settings",
              {200: schemas.RemoteEntry}, access="admin"),
    Operation("PUT", _REMOTE, remotes.put_remote, "Add or replace a remote",
              dict.fromkeys((200, 201), schemas.RemoteEntry), access="admin", body=RemoteSettings),
    Operation("DELETE", _REMOTE, remotes.delete_remote, "Remove a remote that no target names",
              {200: Done}, access="admin"),
    Operation("POST", _API + "/reload", reloading.post_reload, "Read the configuration again",
              {200: schemas.Reloaded}, access="admin", query=schemas.OverlapQuery),
    Operation("GET", _API + "/debug/subprocess-admission", reporting.get_admission,
              "Show the Git processes that run and wait", {200: Snapshot}, access="admin"),
    Operation("GET", "/metrics", reporting.get_metrics, "Get Prometheus metrics",
              {200: "text/plain"}, access="metrics"),
    Operation("GET", "/readyz", reporting.get_readiness, "See that requests should be sent here",
              {200: Done, 503: schemas.Problem}, access="public", query=None),
    Operation("GET", "/healthz", reporting.get_health, "See that the process needs no restart",
              {200: Done, 503: schemas.Problem}, access="public", query=None),
)  # fmt: skip
