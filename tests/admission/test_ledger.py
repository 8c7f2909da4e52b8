"""The counters, on the pure ledger."""

import dataclasses
import json

from hypothesis import given
from hypothesis import strategies as st

from branchworker.admission import ClassSnapshot, WorkClass
from branchworker.admission.ledger import Ledger
from branchworker.admission.ticket import Ticket


def test_the_snapshot_tells_waiting_from_running():
    ledger = Ledger(1)
    first, second = Ticket(WorkClass.INTERACTIVE), Ticket(WorkClass.BACKGROUND)
    ledger.enter(first, now=10)
    ledger.enter(second, now=11)
    assert ledger.snapshot().classes["background"] == ClassSnapshot(0, 1, 1, 0, 0)
    ledger.leave(first, now=15)
    assert ledger.snapshot().classes["background"] == ClassSnapshot(1, 0, 1, 4, 0)
    ledger.leave(second, now=17)
    report = json.loads(json.dumps(dataclasses.asdict(ledger.snapshot())))
    assert report["classes"]["interactive"]["run_seconds"] == 5
    assert report["classes"]["background"]["run_seconds"] == 2


STEPS = st.tuples(
    st.sampled_from(["enter", "enter", "cancel", "leave"]),
    st.sampled_from(WorkClass),
    st.integers(0, 50),
)


@given(capacity=st.integers(1, 6), steps=st.lists(STEPS, min_size=10, max_size=50))
def test_the_cap_holds_and_nobody_waits_for_ever(capacity, steps):
    ledger, present, running = Ledger(capacity), [], []

    def leave(ticket):
        present.remove(ticket)
        if ticket in running:
            running.remove(ticket)
        running.extend(ledger.leave(ticket, 0))

    for action, work, pick in steps:
        if action == "enter" or not present:
            present.append(Ticket(work))
            running.extend(ledger.enter(present[-1], 0))
        elif action == "cancel":
            present[pick % len(present)].cancellation.cancel()
        else:
            leave(present[pick % len(present)])
        assert len(running) == ledger.snapshot().in_flight <= capacity
    while ending := running or [it for it in present if it.cancellation.cancelled]:
        leave(ending[0])
    assert present == []
    assert ledger.snapshot().waiters == 0
