"""The publishers' limits on network commands: simulated at scale, and with real hooks."""

import heapq
import math
from itertools import count

import pytest

from branchworker import GitTarget, Service
from branchworker.admission import Endpoint, GitError, WorkClass, snapshot
from branchworker.admission.scheduler import Scheduler
from branchworker.admission.ticket import Ticket
from branchworker.testing import ManualClock
from branchworker.workers import patience
from branchworker.workers.network import network
from branchworker.workers.patience import Errand, Patience, Route
from branchworker.workers.repository import Repository
from fixtures.git import git
from fixtures.programs import wait_until

INTERACTIVE, LIFECYCLE, BACKGROUND = WorkClass
LOCAL = None


class Simulation:
    """The real rules and scheduler. A step is (host, pushes, seconds of silence)."""

    def __init__(self, capacity=12):
        self.patience, self.scheduler = Patience(capacity), Scheduler(capacity)
        self.now, self.finished = 0.0, {}
        self._events, self._order, self._then = [], count(), {}

    def job(self, name, steps, at=0.0, work=INTERACTIVE, outlasted=0.0):
        self._at(at, lambda: self._step(name, steps, work, outlasted))

    def run(self, until):
        while self._events and self._events[0][0] <= until:
            self.now, _, event = heapq.heappop(self._events)
            event()

    def _at(self, time, event):
        heapq.heappush(self._events, (time, next(self._order), event))

    def _go(self, granted):
        for it in granted:
            self._then.pop(it)()

    def _step(self, name, steps, work, outlasted):
        if not steps:
            self.finished[name] = self.now
            return
        (host, pushes, seconds), ticket = steps[0], Ticket(work)
        errand = Errand(work, Route(host, pushes), Route(name, pushes), outlasted=outlasted)

        def admitted():
            budget = min(errand.silence, 120) if host else math.inf
            self._at(self.now + min(seconds, budget), lambda: ended(seconds <= budget))

        def ended(answered):
            self._go(self.scheduler.leave(ticket))
            if host:
                self._go(self.patience.leave(errand, answered, self.now))
            silence = 0 if answered else min(errand.silence, patience.MEDIUM)
            self.job(name, steps[answered:], self.now + 0.001, work, silence)

        self._then[ticket] = admitted
        self._then[errand] = lambda: self._go(self.scheduler.enter(ticket))
        self._go(self.patience.enter(errand, self.now) if host else [errand])


def publication(host, fetch=0.1, push=0.1):
    return [(LOCAL, False, 0.01), (host, False, fetch), (LOCAL, False, 0.01), (host, True, push)]


TROUBLES = {
    "hooks of the same host": lambda n: (publication("good", push=math.inf), INTERACTIVE),
    "reads of the same host": lambda n: (publication("good", fetch=math.inf), INTERACTIVE),
    "polls of the same host": lambda n: ([("good", False, math.inf)], BACKGROUND),
    "a dead host": lambda n: (publication("dead", fetch=math.inf), INTERACTIVE),
    "many dead hosts": lambda n: (publication(f"dead-{n}", fetch=math.inf), INTERACTIVE),
}


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("hung", [6, 12, 30, 100])
def test_a_healthy_repository_publishes_within_ten_seconds(trouble, hung):
    simulation = Simulation()
    for number in range(hung):
        steps, work = TROUBLES[trouble](number)
        simulation.job(f"hung-{number}", steps, work=work)
    starts = [2, 15, 50, 125, 400]
    for start in starts:
        simulation.job(start, publication("good"), at=start)
    simulation.run(until=410)
    assert max(simulation.finished[start] - start for start in starts) < 10


@pytest.mark.parametrize("capacity", [1, 2, 12])
@pytest.mark.parametrize("hook", [8, 100])
def test_a_slow_hook_succeeds_among_hung_ones(capacity, hook):
    simulation = Simulation(capacity)
    for number in range(12):
        simulation.job(f"hung-{number}", publication("host", push=math.inf))
    simulation.job("slow", publication("host", push=hook), at=1)
    simulation.run(until=6000 / capacity)
    assert "slow" in simulation.finished


@pytest.mark.parametrize("hook", [8, 100])
def test_a_slow_hook_runs_once_and_at_once_among_those_known_to_hang(hook):
    simulation = Simulation()
    for number in range(12):
        simulation.job(f"hung-{number}", publication("host", push=math.inf))
    simulation.job("slow", publication("host", push=hook), at=500)
    simulation.run(until=500 + hook + 1)
    assert "slow" in simulation.finished


@pytest.mark.parametrize("hung", [8, 20, 40])
def test_a_slow_hook_does_not_wait_for_another_host(hung):
    simulation = Simulation()
    simulation.job("first", publication("good"))
    for number in range(hung):
        simulation.job(f"hung-{number}", publication("dead", fetch=math.inf), at=1)
    simulation.job("slow", publication("good", push=3.5), at=10)
    simulation.run(until=20)
    assert "slow" in simulation.finished


def test_a_healthy_host_gets_every_slot_and_its_classes_take_turns():
    simulation = Simulation()
    for number in range(60):
        simulation.job(number, [("host", False, 1)], work=BACKGROUND)
    simulation.job("setup", [("host", False, 1)], at=0.5, work=LIFECYCLE)
    simulation.run(until=2.1)
    assert "setup" in simulation.finished
    assert len(simulation.finished) == 24


@pytest.fixture
def service(tmp_path):
    network.reset()
    service = Service(tmp_path / "state", clock=ManualClock())
    yield service
    service.close(flush=False)
    network.reset()


def test_fourteen_real_hooks_hang_and_then_each_write_lands_once(
    service, http_server, http_remote, tmp_path
):
    remotes = [http_server.create(f"hung-{number}") for number in range(14)]
    wait = f"echo >> '{tmp_path}/in'; until [ -e '{tmp_path}/go' ]; do sleep 0.3; done"
    (tmp_path / "in").touch()
    receipts = []
    try:
        for number, remote in enumerate(remotes):
            remote.hook("pre-receive", wait)
            target = service.add_target(GitTarget(f"t{number}", remote.url, window=0))
            receipts.append(target.write("a", "a"))
        wait_until(lambda: len((tmp_path / "in").read_text()) >= 12, timeout=60)
        healthy = service.add_target(GitTarget("healthy", http_remote.url, window=0))
        assert healthy.write("a", "a").wait(18).status == "committed"
        assert not any(it.worker.health.error for it in service.targets)
    finally:
        (tmp_path / "go").touch()
    service.flush(timeout=60)
    for remote, receipt in zip(remotes, receipts, strict=True):
        assert [it.id for it in remote.log()] == [receipt.outcome.commit]


def test_a_mirrors_creation_and_first_fetch_are_lifecycle(service, http_server, http_remote):
    http_remote.commit({"a": "a"})
    site = service.add_target(GitTarget("site", http_remote.url))

    def classes_while_stalled(receipt):
        http_server.stall()
        site.worker.flush(give_up=True)
        http_server.wait_for_stalled()
        running = [name for name, it in snapshot().classes.items() if it.in_flight]
        http_server.heal()
        receipt.wait(30)
        return running

    assert classes_while_stalled(site.write("b", "b")) == ["lifecycle"]
    assert classes_while_stalled(site.resync({"c": "c"})) == ["interactive"]


@pytest.mark.parametrize("hung", ["reads", "polls"])
def test_hung_reads_and_polls_leave_slots_to_publish(
    service, http_server, remote, tmp_path, pool, hung
):
    for number in range(14):
        served = http_server.create(f"r{number}")
        if hung == "reads":
            service.add_target(GitTarget(f"t{number}", served.url))
        else:
            served.commit({"a": "a"})
            clone = served.clone(tmp_path / f"clone-{number}")
            git("remote", "set-url", "origin", served.url, cwd=clone)
            service.add_clone(clone, watch=False)
    http_server.stall()
    try:
        for target in service.targets:
            if hung == "reads":
                pool.submit(target.read, "a", max_age=0)
            else:
                target.worker.sync(BACKGROUND)
        http_server.wait_for_stalled(12)
        healthy = service.add_target(GitTarget("healthy", remote.url, window=0))
        assert healthy.write("a", "a").wait(18).status == "committed"
    finally:
        service.close(flush=False)


def test_a_push_that_was_cut_short_stays_in_doubt_if_its_repetition_is_refused(
    source, remote, tmp_path, monkeypatch
):
    # No place is free for the first try, and the second gets a long one.
    silences = iter([1, patience.FULL])

    def enter(self, errand, now):
        errand.silence = next(silences)
        return [errand]

    monkeypatch.setattr(Patience, "enter", enter)
    remote.hook("pre-receive", f"mkdir '{tmp_path}/seen' && sleep 20; exit 1")
    command, endpoint = ["push", remote.url, "main"], Endpoint.parse(remote.url)
    with pytest.raises(GitError, match="no progress"):
        Repository(source.path, None).git(command, INTERACTIVE, endpoint=endpoint, check=False)
    assert next(silences, None) is None


def test_a_push_that_was_cut_short_and_lands_is_no_failure(service, http_remote, monkeypatch):
    site = service.add_target(GitTarget("site", http_remote.url))
    silences = iter([0.5])

    def enter(self, errand, now):
        errand.silence = next(silences, patience.FULL) if errand.host.pushes else patience.FULL
        return [errand]

    monkeypatch.setattr(Patience, "enter", enter)
    # The first try waits for the second, which waits for the first to land.
    landed = "git rev-parse -q --verify refs/heads/main >/dev/null"
    first = "until [ -d second ]; do sleep 0.05; done"
    second = f"mkdir second; until {landed}; do sleep 0.05; done"
    http_remote.hook("pre-receive", f"if mkdir first 2>/dev/null; then {first}; else {second}; fi")
    receipt = site.write("a", "a")
    service.flush()
    assert [it.id for it in http_remote.log()] == [receipt.outcome.commit]
