"""The counters, on the pure slots."""

import dataclasses
import json

from hypothesis import given
from hypothesis import strategies as st

from branchworker.admission import ClassSnapshot, WorkClass
from branchworker.admission.slots import Slots
from branchworker.admission.ticket import Ticket


def test_the_snapshot_tells_waiting_from_running():
    slots = Slots(1)
    first, second = Ticket(WorkClass.INTERACTIVE), Ticket(WorkClass.BACKGROUND)
    slots.enter(first, now=10)
    slots.enter(second, now=11)
    assert slots.snapshot().classes["background"] == ClassSnapshot(0, 1, 1, 0, 0)
    slots.leave(first, now=15)
    assert slots.snapshot().classes["background"] == ClassSnapshot(1, 0, 1, 4, 0)
    slots.leave(second, now=17)
    report = json.loads(json.dumps(dataclasses.asdict(slots.snapshot())))
    assert report["classes"]["interactive"]["run_seconds"] == 5
    assert report["classes"]["background"]["run_seconds"] == 2


STEPS = st.tuples(
    st.sampled_from(["enter", "enter", "cancel", "leave"]),
    st.sampled_from(WorkClass),
    st.integers(0, 50),
)


@given(capacity=st.integers(1, 6), steps=st.lists(STEPS, min_size=10, max_size=50))
def test_the_cap_holds_and_nobody_waits_for_ever(capacity, steps):
    slots, present, running = Slots(capacity), [], []

    def leave(ticket):
        present.remove(ticket)
        if ticket in running:
            running.remove(ticket)
        running.extend(slots.leave(ticket, 0))

    for action, work, pick in steps:
        if action == "enter" or not present:
            present.append(Ticket(work))
            running.extend(slots.enter(present[-1], 0))
        elif action == "cancel":
            present[pick % len(present)].cancellation.cancel()
        else:
            leave(present[pick % len(present)])
        assert len(running) == slots.snapshot().in_flight <= capacity
    while ending := running or [it for it in present if it.cancellation.cancelled]:
        leave(ending[0])
    assert present == []
    assert slots.snapshot().waiters == 0
