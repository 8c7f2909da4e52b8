"""Crashes inside the process, clocks that jump, and shutdown."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count

import pytest

from branchworker import Closed, GitTarget, NotPublished
from branchworker.registry import Registry
from branchworker.testing import advance, settle
from branchworker.workers.journal import settlement
from branchworker.workers.publishing.rounds import Round
from branchworker.workers.rules import BranchRules
from fixtures.programs import wait_until

ADA, BO = "Ada <ada@example.com>", "Bo <bo@example.com>"


def break_for(monkeypatch, owner, name, times):
    function, calls = getattr(owner, name), count()

    def broken(*args, **options):
        if next(calls) < times:
            raise RuntimeError("a bug")
        return function(*args, **options)

    monkeypatch.setattr(owner, name, broken)


@pytest.mark.parametrize("times", [1, 6])
@pytest.mark.parametrize("place", ["accepted", "decide", "settled", "succeeded"])
def test_a_crashed_actor_restarts_from_the_journal(start, remote, monkeypatch, place, times):
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    settle(service)
    break_for(monkeypatch, BranchRules, place, times)
    receipts = [site.write("a.md", str(n), author=who) for n, who in enumerate([ADA, BO, ADA])]
    advance(service, "5m")
    assert [commit.author for commit in remote.log()] == [ADA, BO, ADA]
    assert [it.outcome.commit for it in receipts] == [commit.id for commit in remote.log()]


def test_a_flush_does_not_wait_for_an_actor_that_always_crashes(start, remote, monkeypatch):
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    with monkeypatch.context() as patch:
        break_for(patch, BranchRules, "decide", 1000)
        site.write("a.md", "1")
        with pytest.raises(NotPublished, match="a bug"):
            service.flush()
    service.flush(timeout=30)
    assert remote.files() == {"a.md": b"1"}


@pytest.mark.parametrize(
    ("owner", "name"), [(settlement, "settle"), (Round, "run"), (Round, "_build")]
)
def test_a_bug_in_a_publication_is_one_failure(start, remote, monkeypatch, owner, name):
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    receipt = site.write("a.md", "1")
    with monkeypatch.context() as patch:
        break_for(patch, owner, name, 1000)
        with pytest.raises(NotPublished, match="a bug"):
            service.flush()
    advance(service, 2)
    assert [receipt.outcome.commit] == [commit.id for commit in remote.log()]


def test_running_out_of_threads_is_one_failure(start, remote, monkeypatch):
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    site.write("a.md", "1")
    with monkeypatch.context() as patch:
        break_for(patch, threading.Thread, "start", 1000)
        with pytest.raises(NotPublished, match="a bug"):
            service.flush()
    service.flush()
    assert remote.files() == {"a.md": b"1"}


@pytest.mark.parametrize("year", [1960, 2001, 2100])
def test_a_change_of_date_moves_no_deadline(start, remote, year):
    service = start()
    site = service.add_target(GitTarget("site", remote.url, window=5))
    site.write("a.md", "1")
    service.flush()
    receipt = site.write("a.md", "2")
    service.context.clock.set_date(datetime(year, 1, 1, tzinfo=UTC))
    advance(service, 4.9)
    assert receipt.outcome is None
    advance(service, 0.2)
    assert receipt.outcome.commit == remote.tip()
    remote.fsck()


@pytest.mark.parametrize("flush", [True, False])
def test_shutdown_racing_intake(start, remote, flush):
    service = start(clock=None, shutdown_timeout=60)
    site = service.add_target(GitTarget("site", remote.url))
    acknowledged = []

    def produce(producer):
        with pytest.raises(Closed):
            for number in count():
                site.write(path := f"{producer}/{number}.md", "1")
                acknowledged.append(path)

    with ThreadPoolExecutor(6) as pool:
        producers = [pool.submit(produce, producer) for producer in range(4)]
        wait_until(lambda: len(acknowledged) > 20)
        closers = [pool.submit(service.close, flush=flush) for _ in range(2)]
    assert [producer.result() for producer in producers] == [None] * 4
    assert [closer.result() for closer in closers] == [0 if flush else len(acknowledged)] * 2
    if not flush:
        start().flush()
    assert set(remote.files()) == set(acknowledged)


def test_shutdown_does_not_wait_for_a_hung_push(start, http_server, http_remote):
    before = set(threading.enumerate())
    service = start(clock=None, shutdown_timeout=0.2)
    site = service.add_target(GitTarget("site", http_remote.url, window=0))
    http_server.stall(pushes_only=True)
    receipt = site.write("a.md", "1")
    http_server.wait_for_stalled()
    with pytest.warns(RuntimeWarning, match="1 edit could not be published"), service:
        pass
    with pytest.raises(NotPublished):
        receipt.wait()
    http_server.heal()
    wait_until(
        lambda: (
            not [it for it in set(threading.enumerate()) - before if "branch" in it.name.lower()]
        )
    )
    reopened = start()
    reopened.flush()
    assert [reopened.receipt(receipt.id).outcome.commit] == [it.id for it in http_remote.log()]


def test_a_closed_service_starts_nothing(start, remote):
    service = start()
    service.add_target(GitTarget("site", remote.url))
    service.close()
    for call in (
        lambda: service.add_target(GitTarget("other", remote.url, "other")),
        lambda: service.remove_target("site"),
        lambda: service.retry_refused(1),
    ):
        with pytest.raises(Closed):
            call()


def test_slow_housekeeping_holds_up_no_deadline(start, remote, monkeypatch):
    entered, released = threading.Event(), threading.Event()
    monkeypatch.setattr(Registry, "retire_idle", lambda _: (entered.set(), released.wait(60)))
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    try:
        wait_until(entered.is_set)
        service.context.clock.advance("1h")
        receipt = site.write("a.md", "1")
        advance(service, 5)
        assert receipt.outcome.status == "committed"
    finally:
        released.set()
