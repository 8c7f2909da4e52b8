"""Neither a failing operation nor the hourly upkeep holds up the journal's other writes."""

import errno
import itertools
import os
import threading
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from branchworker import GitTarget, KeyReused, NotFound, StateError
from branchworker.workers.journal import expiry
from branchworker.workers.journal.sqlite import database


@contextmanager
def gathered(journal):
    """What is queued in the block waits together. Yields the statements that are then run."""
    statements, entered, released = [], threading.Event(), threading.Event()

    def hold(db):
        entered.set()
        released.wait(60)
        db.set_trace_callback(statements.append)

    journal._write(hold, durable=False)
    entered.wait(60)
    try:
        yield statements
    finally:
        released.set()
    journal.catch_up()


def keep_version(db, name, kept_at=1e12, size=0):
    query = "INSERT INTO versions (branch, path, oid, kept_at, content) VALUES (1, x'', ?, ?, ?)"
    db.execute(query, (str(name), kept_at, bytes(size)))


def versions(journal):
    with journal._reading() as db:
        return {oid for (oid,) in db.execute("SELECT oid FROM versions")}


def pass_hours(service, hours):
    for _ in range(hours):
        service.context.clock.advance("1h")
        service._present().housekeeping._expiring.result(60)


def test_no_call_is_acknowledged_unless_the_log_was_synced(
    start, remote, monkeypatch, either_system
):
    service = start()
    site = service.add_target(GitTarget("site", remote.url, window="1h"))
    synced = []

    def fail(descriptor):
        synced.append(os.fstat(descriptor).st_ino)
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch:
        patch.setattr(database, "sync_data", fail)
        for _ in ("stored", "found by its key"):
            with pytest.raises(StateError, match="Input/output error; the change may take effect"):
                site.write("a.md", "1", key="once")
    assert synced == [(service.state_dir / "journal.sqlite3-wal").stat().st_ino] * 2
    site.write("a.md", "1", key="once")
    assert service.status()[0].unpublished_edits == 1


def test_reused_keys_break_no_group(start, remote, monkeypatch):
    service = start()
    site = service.add_target(GitTarget("site", remote.url, window="1h"))
    sent, accept = [], site.worker.accept
    with monkeypatch.context() as patch:
        patch.setattr(site.worker, "accept", lambda it, **_: sent.append(it) or accept(it))
        site.write("first.md", "1", key="used")
        with pytest.raises(KeyReused):
            site.write("first.md", "2", key="used")
        site.write("a.md", "3")
    _, reusing, plain = sent
    with gathered(service.context.journal) as statements:
        results = [accept(plain if number % 200 else reusing) for number in range(2000)]
    assert Counter(type(it.exception()) for it in results) == {type(None): 1990, KeyReused: 10}
    assert statements.count("BEGIN IMMEDIATE") <= 6
    assert not any("SAVEPOINT" in it or "ROLLBACK" in it for it in statements)
    service.flush()
    assert [commit.paths for commit in remote.log()] == [("a.md", "first.md")]


@pytest.mark.parametrize("how", ["before a change", "after a change", "with the transaction"])
def test_a_failure_is_undone_alone_and_runs_once(start, how):
    journal, runs = start().context.journal, Counter()

    def operation(number, db):
        runs[number] += 1
        fails = number % 30 == 7
        if not fails or how != "before a change":
            keep_version(db, number)
        if fails and how == "with the transaction":  # as SQLite may do on a full disk
            db.rollback()
        if fails:
            raise ValueError(number)
        return number

    order = []
    with gathered(journal) as statements:
        results = [journal._write(partial(operation, n)) for n in range(100)]
        for result in results:
            result.add_done_callback(order.append)
    failed = {number for number, it in enumerate(results) if it.exception()}
    assert failed == {7, 37, 67, 97}
    assert {runs[number] for number in failed} == {1}
    assert order == results
    assert versions(journal) == {str(number) for number in set(range(100)) - failed}
    attempts = {"before a change": 1, "after a change": 2, "with the transaction": 5}[how]
    assert statements.count("BEGIN IMMEDIATE") <= attempts + 1  # and one to catch up


def test_edits_are_acknowledged_between_the_steps_of_a_clean_up(start, remote, monkeypatch):
    service = start()
    site = service.add_target(GitTarget("site", remote.url, window="2d"))
    journal, now = service.context.journal, service.context.clock.wall()
    receipt = site.write("a.md", "1")

    def fill(db):
        db.executemany(
            "INSERT INTO receipts (public_id, branch, policy, target, kind, author, prune, first,"
            " last, accepted_at, remaining, settled_at)"
            " VALUES (?, 1, 1, 'site', 'edits', '', 0, 0, 0, 0, 0, ?)",
            [(str(number), now - 24 * 3600) for number in range(5000)],
        )
        for number in range(80):
            keep_version(db, number, now - 24 * 3600, 2**18)
        keep_version(db, "young", now)

    def measure(db):
        counts = "(SELECT count(*) FROM receipts), (SELECT count(*) FROM versions), page_count"
        return db.execute(f"SELECT {counts} FROM pragma_page_count").fetchone()

    def step(*args, step=expiry.step, **options):
        between.append(journal._write(measure))
        return step(*args, **options)

    between = [journal._write(lambda db: fill(db) or measure(db))]
    monkeypatch.setattr(expiry, "step", step)
    pass_hours(service, 1)
    sizes = [it.result() for it in between]
    for column, largest_step in enumerate([500, 4, 130]):
        assert max(a[column] - b[column] for a, b in itertools.pairwise(sizes)) <= largest_step
    assert sizes[-1][:2] == (1, 1)
    assert sizes[-1][2] < 100
    assert receipt.outcome is None


@pytest.mark.parametrize("jump", [timedelta(), timedelta(days=400), timedelta(days=-400)])
@pytest.mark.parametrize("and_back", [False, True])
def test_a_jump_of_the_date_expires_nothing(start, remote, jump, and_back):
    service = start()
    clock, site = service.context.clock, service.add_target(GitTarget("site", remote.url))

    def shift(by):
        clock.set_date(datetime.fromtimestamp(clock.wall(), UTC) + by)

    if and_back:
        shift(-jump)
        pass_hours(service, 1)
    receipt = site.write("a.md", "1", key="once")
    service.flush()
    service.context.journal._write(lambda db: keep_version(db, "base", clock.wall()))
    shift(jump)
    pass_hours(service, 24)
    assert site.write("a.md", "1", key="once").id == receipt.id
    assert "base" in versions(service.context.journal)
    if jump >= timedelta():
        pass_hours(service, 2)
        with pytest.raises(NotFound):
            service.receipt(receipt.id)
        assert "base" not in versions(service.context.journal)
