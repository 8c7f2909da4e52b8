"""JSON replies, and the status that each error gets."""

import json
import math

from loguru import logger
from starlette.responses import Response

from branchworker.admission import AdmissionCancelled, GitError, redact
from branchworker.events import errors
from branchworker.events.text import printable
from branchworker.server import privacy
from branchworker.server.roster import Configured, InUse
from branchworker.server.schemas import Problem, fields_of

INERT = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
_LONGEST_MESSAGE = 5000  # it may quote the request


class Rejected(errors.BranchworkerError):
    """A request that the HTTP layer itself turns away."""

    def __init__(
        self, status: int, code: str, message: str, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or {}


def forbidden(message: str) -> Rejected:
    return Rejected(403, "forbidden", message)


def not_reloaded() -> Rejected:
    message = "this process cannot reload its configuration as the others did; its log says why"
    return Rejected(503, "unavailable", message, {"Retry-After": "1"})


def busy(cause: str) -> Rejected:
    return Rejected(503, "busy", f"{cause}; send this one again", {"Retry-After": "5"})


# The first match decides.
_STATUSES: tuple[tuple[type[Exception], int, str], ...] = (
    (errors.TooLarge, 413, "too_large"),
    (errors.KeyReused, 409, "key_reused"),
    (errors.PreconditionFailed, 412, "precondition_failed"),
    (errors.InvalidInput, 400, "invalid_input"),
    (errors.NotFound, 404, "not_found"),
    (Configured, 409, "configured"),
    (InUse, 409, "in_use"),
    (errors.Paused, 503, "paused"),
    (errors.Closed, 503, "closed"),
    (AdmissionCancelled, 503, "closed"),
    (errors.WaitTimeout, 504, "timeout"),
    (errors.NotPublished, 502, "not_published"),
    (GitError, 502, "remote_failed"),
    (errors.Unavailable, 503, "unavailable"),
    (errors.StateError, 507, "storage_failed"),
)


# ASCII, because a path that is not UTF-8 can only be written with escapes.
to_json = json.JSONEncoder(default=fields_of, separators=(",", ":")).encode


def reply(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(content) + "\n", status, INERT | (headers or {}), "application/json")


def failure(error: Exception, *, for_admin: bool, is_write: bool = False) -> Response:
    if isinstance(error, Rejected):
        return reply(Problem(error.code, str(error)), error.status, error.headers)
    for kind, status, code in _STATUSES:
        if isinstance(error, kind):
            text = str(error) if for_admin else privacy.error_text(error, is_write=is_write)
            wait = error.retry_after if isinstance(error, errors.Paused) else 1
            headers = {"Retry-After": str(math.ceil(wait))} if status == 503 else {}
            return reply(Problem(code, printable(redact(text)[:_LONGEST_MESSAGE])), status, headers)
    logger.opt(exception=error).error("A request failed")
    cause = printable(redact(errors.cause_of(error))[:_LONGEST_MESSAGE])  # `watch` keeps no log
    text = cause if for_admin else "the service failed; its log has the cause"
    return reply(Problem("internal", text), 500)
