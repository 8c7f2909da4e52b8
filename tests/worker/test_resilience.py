"""The pause, crashes, receivers, and targets that come and go."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pykka
import pytest

from branchworker import (
    Closed,
    Delete,
    GitTarget,
    InvalidInput,
    NotPublished,
    Paused,
    Remote,
    StateError,
    Write,
)
from branchworker.testing import advance, send, settle
from branchworker.workers.actor import BranchActor
from branchworker.workers.journal import appends
from branchworker.workers.rules import BranchRules
from fixtures.programs import wait_until
from fixtures.workloads import ADA, BO

OUTAGE = "echo maintenance; exit 1"


def fail(service, remote, site):
    remote.hook("pre-receive", OUTAGE)
    site.write("first.md", "first", key="first")
    with pytest.raises(NotPublished):
        service.flush()


@pytest.mark.parametrize(
    "fill",
    [
        lambda site: site.delete("absent.md"),
        lambda site: site.write("first.md", "first"),
        lambda site: site.resync({}),
    ],
    ids=["deletions", "no-ops", "empty resyncs"],
)
def test_the_pause_latches_until_the_backlog_is_published(start, remote, make_remote, listen, fill):
    service = start(backlog_budget=8192)
    paused, resumed = listen(service.signals.paused), listen(service.signals.resumed)
    site, neighbour = (service.add_target(GitTarget(it, remote.url, path=it)) for it in "ab")
    elsewhere = service.add_target(GitTarget("c", make_remote("other").url))
    fail(service, remote, site)
    with pytest.raises(Paused, match="maintenance"):
        for _ in range(10):
            fill(site)
    assert service.status(["a"], fresh=True)[0].error is None  # a read succeeds
    advance(service, 10)
    with pytest.raises(Paused) as refusal:
        site.write("later.md", "a", key="later")
    neighbour.write("b.md", bytes(4000))  # it has a share of its own
    with pytest.raises(Paused):
        neighbour.write("c.md", "c")
    assert refusal.value.retry_after >= 1
    assert site.write("first.md", "first", key="first").outcome is None
    elsewhere.write("c.md", "c")
    elsewhere.flush()
    remote.hook("pre-receive", None)
    service.flush()
    assert [it.state for it in service.status()] == ["healthy"] * 3
    site.write("later.md", "a", key="later")
    service.flush()
    assert (len(paused), len(resumed)) == (1, 1)
    assert sorted(remote.files()) == ["a/first.md", "a/later.md", "b/b.md"]


def test_the_pause_survives_a_restart(start, remote):
    service = start(backlog_budget=4096)
    site = service.add_target(GitTarget("site", remote.url))
    fail(service, remote, site)
    site.resync({})
    site.write("big.md", "x" * 4096)
    settle(service)
    service = start(backlog_budget=4096)
    site = service.add_target(GitTarget("site", remote.url))
    with pytest.raises(Paused):
        site.write("a.md", "a")
    remote.hook("pre-receive", None)
    advance(service, 10)
    site.write("a.md", "a")
    service.flush()
    assert len(remote.files()) == 3


def test_a_healthy_branch_slows_its_producers(start, remote):
    service = start(backlog_budget=2048, push_cooldown=0)
    site = service.add_target(GitTarget("site", remote.url, window=0))
    for number in range(6):
        site.write(f"{number}.md", "x" * 2048)
        assert service.status()[0].unpublished_edits <= 1
    service.flush()
    assert len(remote.log()) == 6


def test_memory_is_flat_while_the_backlog_grows(site, service, remote):
    fail(service, remote, site)

    def memory_after(batches):
        for _ in range(batches):
            site.submit(Write(f"{n}.md", b"x" * 2000, author=(ADA, BO)[n % 2]) for n in range(100))
        settle(service)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = memory_after(10), memory_after(50)
    finally:
        tracemalloc.stop()
    assert service.status()[0].unpublished_bytes > 12_000_000
    assert after - before < 300_000


def test_a_crashed_actor_restarts_from_the_journal(site, service, remote, listen, monkeypatch):
    crashes = listen(service.signals.crashed)
    site.submit([Write("a.md", "a", author=ADA), Write("b.md", "b", author=BO)])
    settle(service)

    def crash_once(*_):
        monkeypatch.undo()
        raise RuntimeError("planted")

    monkeypatch.setattr(BranchRules, "accepted", crash_once)
    site.write("c.md", "c", author=BO)
    service.flush()
    assert [it.paths for it in remote.log()] == [("a.md",), ("b.md", "c.md")]
    assert ["planted" in it.error for it in wait_until(lambda: crashes)] == [True]


def test_an_open_window_outlives_a_host_that_stops_the_actor(site, service, clock, remote):
    receipt = send(site, Write("a.md", "a"))
    for actor in pykka.ActorRegistry.get_by_class(BranchActor):
        actor.stop()
    clock.advance(5)
    assert receipt.wait(20).commit == remote.tip()


def test_a_key_is_not_spent_by_a_call_that_failed(site, remote, publish, monkeypatch):
    def disk_full(*_, **__):
        raise StateError("full")

    with monkeypatch.context() as patch, pytest.raises(StateError):
        patch.setattr(appends, "events_of", disk_full)
        site.write("a.md", "a", key="k", cursor="1")
    assert site.cursor is None
    assert publish(site.write("a.md", "a", key="k")).commit == remote.log()[0].id


def test_a_receiver_that_raises_or_blocks_harms_no_worker(start, remote, listen):
    service = start(push_cooldown=0)
    release = threading.Event()

    def raises(_):
        raise SystemExit

    service.signals.window_closed.connect(raises)
    service.signals.published.connect(lambda _: release.wait(), weak=False)
    published = listen(service.signals.published)
    site = service.add_target(GitTarget("site", remote.url, window=0))
    try:
        assert [site.write(it, it).wait(30).status for it in "ab"] == ["committed"] * 2
    finally:
        release.set()
    settle(service)
    assert len(published) == 2


def test_what_is_acknowledged_during_shutdown_is_published(site, service, remote):
    acknowledged = []

    def produce(name):
        with suppress(Closed):
            for number in range(10_000):
                site.write(path := f"{name}{number}", "x")
                acknowledged.append(path)

    with ThreadPoolExecutor() as pool:
        producers = pool.map(produce, "abc")
        wait_until(lambda: len(acknowledged) > 10)
        assert service.close() == 0
        list(producers)
    assert sorted(remote.files()) == sorted(acknowledged)


def test_pending_work_goes_out_as_it_was_accepted(service, remote):
    old = service.add_target(GitTarget("site", remote.url, path="old", message="Old {count}"))
    old.write("a.md", "a", cursor="1")
    service.remove_target("site")
    with pytest.raises(Closed):
        old.write("b.md", "b")
    new = service.add_target(GitTarget("site", remote.url, path="new"))
    new.submit([Write("a.md", "a"), Delete("b.md")])
    service.flush()
    assert [it.subject for it in remote.log()] == ["Old 1", "Add new/a.md"]
    assert new.cursor is None
    settle(service)
    service.remove_target("site")
    assert service.workers == []


def test_targets_on_one_branch_may_not_clash(service, http_remote):
    url = http_remote.url
    service.add_target(GitTarget("a", url, path="docs"))
    for path in ("docs", "docs/inner", ""):
        with pytest.raises(InvalidInput, match="overlaps target a"):
            service.add_target(GitTarget("b", url + "/", path=path))
    with pytest.raises(InvalidInput, match="other credentials") as refusal:
        service.add_target(GitTarget("b", Remote(url, token="hunter2-token"), path="other"))
    assert "hunter2" not in str(refusal.value)
    service.add_target(GitTarget("b", url, path="docs2"))
    assert len(service.workers) == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda site: site.submit([Write("a", "a"), Write("../b", "b")]), "'..' part"),
        (lambda site: site.write("a", 5), "bytes or text"),
        (lambda site: site.write("a", "a", base="abc"), "40 hexadecimal"),
        (lambda site: site.write("a", "a", author="... <a@b>"), "punctuation"),
        (lambda site: site.resync({"a": "a", "a/b": "b"}), "both a file and a directory"),
        (lambda site: site.atomic([Write("a", "", author=ADA), Delete("b", author=BO)]), "authors"),
        (lambda site: site.save(message=" "), "empty"),
        (lambda site: GitTarget("a", "r.git", path=".gitmodules"), "as a directory"),
        (lambda site: Remote("https://example.com/r", token=5), "token must be text"),
    ],
)
def test_bad_input_stores_nothing(site, service, call, cause):
    with pytest.raises(InvalidInput, match=cause):
        call(site)
    assert service.close(flush=False) == 0
