"""Receipts as replies, at once or after a wait."""

import asyncio
from contextlib import suppress
from functools import partial

from starlette.responses import Response

from branchworker.events.errors import NotFound, NotPublished, Unavailable
from branchworker.events.outcomes import Outcome
from branchworker.server.calls import Call
from branchworker.server.replies import reply
from branchworker.server.schemas import ReceiptReply, WaitQuery
from branchworker.workers.receipts import Receipt

_FEW_CONFLICTS = 100


async def get_receipt(call: Call, query: WaitQuery) -> Response:
    def find() -> tuple[Receipt, Outcome | None]:
        receipt = call.parts.service.receipt(call.request.path_params["id"])
        call.check_reaches(receipt.target)
        if (view := call.view) is not None and not view.was_given(receipt):
            raise NotFound("that receipt is an earlier target's of this name")
        return receipt, receipt.outcome

    receipt, outcome = await call.in_thread(find, kind="receipts")
    return await _reply(call, receipt, outcome or await outcome_of(call, receipt, query), 200)


async def outcome_of(call: Call, receipt: Receipt, query: WaitQuery) -> Outcome | None:
    """None without a wait, or if the time ran out, the service stopped or the database is away."""
    if not query.wait:
        return None
    receipts = call.parts.service.context.receipts
    with suppress(Unavailable):  # the edits are stored, so the answer must not be 503
        settled = await call.from_journal(partial(receipts.watch_receipt, receipt))
        with suppress(TimeoutError, NotPublished):
            async with asyncio.timeout(query.timeout):
                return await call.while_connected(asyncio.wrap_future(settled))
        return await call.from_journal(lambda: receipt.outcome)
    return None


async def answer(call: Call, receipt: Receipt, outcome: Outcome | None) -> Response:
    if outcome is None:
        status = 202
    elif outcome.status == "refused":
        status = 412 if outcome.lost_to_another_change else 422
    else:
        status = 409 if outcome.status == "discarded" else 200
    location = {"Location": f"/api/v1/receipts/{receipt.id}"}
    return await _reply(call, receipt, outcome, status, location)


async def _reply(
    call: Call,
    receipt: Receipt,
    outcome: Outcome | None,
    status: int,
    headers: dict[str, str] | None = None,
) -> Response:
    if outcome is not None and (len(outcome.conflicts) > _FEW_CONFLICTS or outcome.reason):
        describe = partial(_described, call, receipt, outcome)
        return await call.report(describe, status, headers, kind="receipts")
    return reply(_described(call, receipt, outcome), status, headers)


def _described(call: Call, receipt: Receipt, outcome: Outcome | None) -> ReceiptReply:
    if outcome is None:
        return ReceiptReply(receipt.id, receipt.target, "pending")
    if (view := call.view) is not None:
        outcome = view.outcome(outcome)
    return ReceiptReply(
        receipt.id, receipt.target, outcome.status, outcome.commit, outcome.conflicts,
        outcome.reason,
    )  # fmt: skip
