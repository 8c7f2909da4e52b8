"""A large call is stored in slices, between which others go on. It counts whole or not at all."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from branchworker import ABSENT, GitTarget, PreconditionFailed, StateError, Write, blob_id
from branchworker.events.edits import check_edit
from branchworker.workers.journal import appends, large_calls
from branchworker.workers.journal.bulk import ROWS_PER_SLICE
from branchworker.workers.submissions import Kind, Submission

MANY = 2 * ROWS_PER_SLICE + 100


def many(text="large", count=MANY):
    return [Write(f"{n}.md", text) for n in range(count)]


def send(target, edits):
    """Without waiting, so that the journal's own thread can."""
    checked = [check_edit(edit, target.policy.prefix, "") for edit in edits]
    return target.worker.accept(Submission(target.policy, Kind.EDITS, checked))


def rows(service):
    service.context.journal.catch_up()
    with service.context.journal._reading() as db:
        return db.execute("SELECT count(*) FROM edits").fetchone()[0]


@pytest.fixture
def service(start):
    return start()


@pytest.fixture
def site(service, remote):
    remote.commit({"README.md": "0"})
    return service.add_target(GitTarget("site", remote.url, window="1h"))


@pytest.fixture
def between_slices(monkeypatch):
    """`between_slices(action)` runs it once, on the journal's thread, after the first slice."""

    def between_slices(action):
        results, insert = [], appends.insert

        def interrupted(db, submission, part, first):
            if part.start == ROWS_PER_SLICE and not results:
                results.append(None)
                results[0] = action()
            return insert(db, submission, part, first)

        monkeypatch.setattr(appends, "insert", interrupted)
        return results

    return between_slices


@pytest.mark.parametrize("room", [ROWS_PER_SLICE, 1], ids=["in between", "past it"])
def test_a_call_that_is_acknowledged_meanwhile_comes_first(
    service, site, remote, between_slices, monkeypatch, room
):
    monkeypatch.setattr(large_calls, "_ROOM_PER_SLICE", room)
    windows = []
    service.signals.window_closed.connect(windows.append, weak=False)
    site.write("earlier.md", "1")
    small = between_slices(lambda: send(site, [*many("small", 5), Write("own.md", "1")]))
    large = site.submit(many())
    assert small[0].done()
    assert site.read("0.md") == b"large"
    assert service.status()[0].unpublished_edits == rows(service) == MANY + 7
    service.flush()
    expected = {f"{n}.md": b"large" for n in range(MANY)}
    assert remote.files() == expected | {"README.md": b"0", "earlier.md": b"1", "own.md": b"1"}
    assert large.outcome.commit == small[0].result().outcome.commit == remote.tip()
    assert [it.edits for it in windows] == [MANY + 7]
    assert rows(service) == 0


def test_large_calls_land_in_the_order_of_acknowledgement(service, site, remote):
    order = []
    for text, count in [("long", 2 * MANY), ("short", MANY)]:
        send(site, many(text, count)).add_done_callback(lambda _, text=text: order.append(text))
    assert rows(service) == 3 * MANY
    service.flush()
    assert len(order) == 2
    assert remote.git("show", "main:0.md") == order[-1]


def test_nothing_sees_a_part(site, between_slices):
    site.read("0.md")
    seen = between_slices(lambda: site.read("0.md", max_age="1h"))
    site.submit(many())
    assert seen == [None]


def test_a_precondition_is_judged_at_the_end(service, site, between_slices):
    between_slices(lambda: send(site, [Write("lock", "theirs")]))
    with pytest.raises(PreconditionFailed):
        site.submit([Write("lock", "ours", expect=ABSENT), *many()], cursor="1")
    assert (rows(service), site.cursor, site.read("0.md")) == (1, None, None)


def test_a_repeat_is_stored_once(service, site):
    assert site.submit(many(), key="k").id == site.submit(many(), key="k").id
    assert rows(service) == MANY


@pytest.mark.one_engine
def test_a_failure_between_slices_leaves_nothing(service, site, between_slices):
    def fill_the_disk():
        raise sqlite3.OperationalError("database or disk is full")

    between_slices(fill_the_disk)
    with pytest.raises(StateError):
        site.submit(many(), key="k")
    assert rows(service) == 0
    site.submit(many(), key="k")
    assert rows(service) == MANY


@pytest.mark.one_engine
def test_a_crash_between_slices_leaves_nothing(
    start, service, site, remote, between_slices, tmp_path
):
    def as_a_kill_leaves_it():
        (tmp_path / "crashed").mkdir()
        for name in ("journal.sqlite3", "journal.sqlite3-wal"):
            shutil.copy(service.state_dir / name, tmp_path / "crashed")

    site.write("earlier.md", "1")
    between_slices(as_a_kill_leaves_it)
    site.submit(many(), key="k")
    with closing(sqlite3.connect(tmp_path / "crashed/journal.sqlite3")) as db:
        assert db.execute("SELECT count(*) FROM edits").fetchone() == (ROWS_PER_SLICE + 1,)
    service = start(state_dir=tmp_path / "crashed")
    assert rows(service) == 1
    service.flush()
    assert sorted(remote.files()) == ["README.md", "earlier.md"]


def test_settled_rows_count_for_nothing_until_they_are_swept(service, site, remote, monkeypatch):
    monkeypatch.setattr(service.context.journal, "_sweep", lambda: None)
    replaced = b"1\n2\n3\n"
    site.submit([Write("a.md", replaced), *many(), Write("a.md", b"0\n" + replaced)])
    service.flush()
    remote.commit({"0.md": "theirs"})
    assert rows(service) == MANY + 2
    assert (site.read("0.md"), service.status()[0].unpublished_edits) == (b"theirs", 0)
    site.write("a.md", replaced + b"4\n", base=blob_id(replaced))
    service.flush()
    assert remote.files()["a.md"] == b"0\n1\n2\n3\n4\n"


def test_a_discard_leaves_no_row_and_spares_later_calls(service, site, remote):
    receipt = site.submit(many())
    assert service.discard_pending("site") == MANY
    site.submit(many("later", 3))
    service.flush()
    assert (receipt.outcome.status, rows(service)) == ("discarded", 0)
    assert len(remote.files()) == 4


def test_many_windows_are_stored_in_order(service, remote):
    site = service.add_target(GitTarget("site", remote.url, window=0))
    site.submit([Write("a.md", str(n)) for n in range(MANY)])
    site.write("a.md", "last")
    service.flush()
    assert remote.git("rev-list", "--count", "main") == str(MANY + 1)
    assert remote.files() == {"a.md": b"last"}
