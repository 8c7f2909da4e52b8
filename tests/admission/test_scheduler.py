"""The order of admission, on the pure scheduler."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from branchworker.admission import WorkClass
from branchworker.admission.scheduler import Scheduler
from branchworker.admission.ticket import Ticket

INTERACTIVE, LIFECYCLE, BACKGROUND = WorkClass


def queue_behind_one(*classes: WorkClass) -> tuple[Scheduler, Ticket, list[Ticket]]:
    scheduler, holder = Scheduler(1), Ticket(BACKGROUND)
    assert scheduler.enter(holder) == [holder]
    waiters = [Ticket(work) for work in classes]
    assert not any(scheduler.enter(ticket) for ticket in waiters)
    return scheduler, holder, waiters


def drain(scheduler: Scheduler, holder: Ticket) -> list[Ticket]:
    order = []
    while granted := scheduler.leave(holder):
        [holder] = granted
        order.append(holder)
    return order


def test_one_class_may_take_every_slot_and_no_more():
    scheduler = Scheduler(3)
    assert [len(scheduler.enter(Ticket(INTERACTIVE))) for _ in range(5)] == [1, 1, 1, 0, 0]


def test_a_class_is_first_in_first_out():
    scheduler, holder, waiters = queue_behind_one(*[LIFECYCLE] * 4)
    assert drain(scheduler, holder) == waiters


def test_classes_take_turns_and_empty_ones_are_skipped():
    arrivals = [BACKGROUND] * 2 + [LIFECYCLE] + [INTERACTIVE] * 4
    scheduler, holder, _ = queue_behind_one(*arrivals)
    assert "".join(ticket.work[0] for ticket in drain(scheduler, holder)) == "ilbibii"


def test_a_waiter_that_leaves_frees_no_slot():
    scheduler, holder, (gone, stays) = queue_behind_one(INTERACTIVE, INTERACTIVE)
    assert scheduler.leave(gone) == []
    assert drain(scheduler, holder) == [stays]


def test_a_cancellation_beats_a_grant_and_costs_its_class_no_turn():
    scheduler, holder, (cancelled, other, same) = queue_behind_one(
        INTERACTIVE, LIFECYCLE, INTERACTIVE
    )
    cancelled.cancellation.cancel()
    assert drain(scheduler, holder) == [same, other]


def test_leaving_twice_frees_one_slot():
    scheduler, holder, (first, _) = queue_behind_one(INTERACTIVE, INTERACTIVE)
    assert scheduler.leave(holder) == [first]
    assert scheduler.leave(holder) == []


class SchedulerPromises(RuleBasedStateMachine):
    @initialize(capacity=st.integers(1, 3))
    def start(self, capacity):
        self.capacity = capacity
        self.scheduler = Scheduler(capacity)
        self.running, self.waiting, self.everyone = [], [], []
        self.passed_over = dict.fromkeys(WorkClass, 0)

    def record(self, granted):
        for ticket in granted:
            assert ticket is next(it for it in self.waiting if it.work is ticket.work)
            self.waiting.remove(ticket)
            self.running.append(ticket)
            for work in WorkClass:
                self.passed_over[work] += 1
            self.passed_over[ticket.work] = 0
        for work in set(WorkClass) - {ticket.work for ticket in self.waiting}:
            self.passed_over[work] = 0

    @rule(classes=st.lists(st.sampled_from(WorkClass), min_size=1, max_size=4))
    def arrive(self, classes):
        for ticket in map(Ticket, classes):
            self.waiting.append(ticket)
            self.everyone.append(ticket)
            self.record(self.scheduler.enter(ticket))

    @precondition(lambda self: self.running)
    @rule(pick=st.integers(0, 2))
    def finish(self, pick):
        self.record(self.scheduler.leave(self.running.pop(pick % len(self.running))))

    @precondition(lambda self: self.waiting)
    @rule(pick=st.integers(0, 50))
    def cancel_without_leaving_yet(self, pick):
        self.waiting.pop(pick % len(self.waiting)).cancellation.cancel()
        self.record([])

    @precondition(lambda self: self.everyone)
    @rule(pick=st.integers(0, 200))
    def leave_at_any_stage(self, pick):
        ticket = self.everyone[pick % len(self.everyone)]
        self.running = [it for it in self.running if it is not ticket]
        self.waiting = [it for it in self.waiting if it is not ticket]
        self.record(self.scheduler.leave(ticket))

    @invariant()
    def the_cap_holds_and_no_slot_idles(self):
        assert len(self.running) == min(self.capacity, len(self.running) + len(self.waiting))

    @invariant()
    def each_class_is_served_within_three_grants(self):
        assert max(self.passed_over.values()) <= 2


TestSchedulerPromises = SchedulerPromises.TestCase
TestSchedulerPromises.settings = settings(max_examples=60, stateful_step_count=40)
