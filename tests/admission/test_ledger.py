"""The host gate and the counters, on the pure ledger."""

import dataclasses
import json

from hypothesis import given
from hypothesis import strategies as st

from branchworker.admission import ClassSnapshot, WorkClass
from branchworker.admission.hosts import Health
from branchworker.admission.ledger import Ledger
from branchworker.admission.ticket import Ticket


def start(ledger: Ledger, host: str | None, count: int = 1, *, local: bool = False) -> list[Ticket]:
    """Those of `count` new commands that run at once."""
    tickets = [Ticket(WorkClass.INTERACTIVE, host=host, host_is_local=local) for _ in range(count)]
    return [granted for ticket in tickets for granted in ledger.enter(ticket, 0)]


def teach(ledger: Ledger, health: Health, *hosts: str) -> None:
    for host in hosts:
        [ticket] = start(ledger, host)
        ledger.leave(ticket, health, 0)


def test_an_unknown_host_gets_one_command_until_one_works():
    ledger = Ledger(12)
    [probe] = start(ledger, "new", 30)
    assert len(ledger.leave(probe, Health.HEALTHY, 0)) == 6


def test_a_local_remote_needs_no_first_command():
    assert len(start(Ledger(12), "/srv/site.git", 30, local=True)) == 6


def test_healthy_hosts_that_hang_each_leave_half_of_what_was_free():
    ledger = Ledger(12)
    teach(ledger, Health.HEALTHY, *"abcd")
    assert [len(start(ledger, host, 30)) for host in "abcd"] == [6, 3, 2, 1]


def test_a_host_that_fails_drops_to_one_command():
    ledger = Ledger(12)
    teach(ledger, Health.HEALTHY, "dying")
    hung = start(ledger, "dying", 30)
    successors = [len(ledger.leave(ticket, Health.FAILING, 0)) for ticket in hung]
    assert successors == [0, 0, 0, 0, 0, 1]


def test_failing_hosts_share_a_quarter_and_take_turns():
    ledger = Ledger(12)
    teach(ledger, Health.FAILING, *"abcde")
    running = [ticket for host in "abcde" for ticket in start(ledger, host, 3)]
    assert len(running) == 3
    for turn in range(7):
        running += ledger.leave(running[turn], Health.FAILING, 0)
    assert {ticket.host for ticket in running} == set("abcde")


def test_thirty_unknown_hosts_leave_room_for_a_healthy_one():
    ledger = Ledger(12)
    teach(ledger, Health.HEALTHY, "good")
    assert sum(len(start(ledger, f"host-{number}")) for number in range(30)) == 9
    assert start(ledger, "good")


def test_a_host_is_first_in_first_out_and_skips_the_cancelled():
    ledger = Ledger(12)
    first, cancelled, third, _ = tickets = [Ticket(WorkClass.BACKGROUND, host="h") for _ in "1234"]
    for ticket in tickets:
        ledger.enter(ticket, 0)
    cancelled.cancellation.cancel()
    assert ledger.leave(first, None, 0) == [third]


def test_commands_at_the_gate_hold_no_slot():
    ledger = Ledger(12)
    start(ledger, "dead", 30)
    assert len(start(ledger, None, 30)) == 11


def test_the_snapshot_tells_waiting_from_running():
    ledger = Ledger(1)
    first, second = Ticket(WorkClass.INTERACTIVE), Ticket(WorkClass.BACKGROUND, host="h:22")
    ledger.enter(first, now=10)
    ledger.enter(second, now=11)
    assert ledger.snapshot().classes["background"] == ClassSnapshot(0, 1, 1, 0, 0)
    ledger.leave(first, None, now=15)
    assert ledger.snapshot().classes["background"] == ClassSnapshot(1, 0, 1, 4, 0)
    ledger.leave(second, Health.FAILING, now=17)
    report = json.loads(json.dumps(dataclasses.asdict(ledger.snapshot())))
    assert report["classes"]["interactive"]["run_seconds"] == 5
    assert report["classes"]["background"]["run_seconds"] == 2
    assert report["hosts"] == [{"host": "h:22", "health": "failing", "passed": 0, "waiting": 0}]


STEPS = st.tuples(
    st.sampled_from(["enter", "enter", "cancel", "leave"]),
    st.sampled_from(WorkClass),
    st.sampled_from([None, "a", "b", "c"]),
    st.sampled_from([None, Health.HEALTHY, Health.FAILING]),
    st.integers(0, 50),
)


@given(capacity=st.integers(1, 6), steps=st.lists(STEPS, min_size=10, max_size=50))
def test_the_cap_holds_and_nobody_waits_for_ever(capacity, steps):
    ledger, present, running = Ledger(capacity), [], []

    def leave(ticket, health):
        present.remove(ticket)
        if ticket in running:
            running.remove(ticket)
        running.extend(ledger.leave(ticket, health, 0))

    for action, work, host, health, pick in steps:
        if action == "enter" or not present:
            present.append(Ticket(work, host=host))
            running.extend(ledger.enter(present[-1], 0))
        elif action == "cancel":
            present[pick % len(present)].cancellation.cancel()
        else:
            leave(present[pick % len(present)], health)
        assert len(running) == ledger.snapshot().in_flight <= capacity
    while ending := running or [it for it in present if it.cancellation.cancelled]:
        leave(ending[0], Health.FAILING)
    assert present == []
    assert ledger.snapshot().waiters == 0
