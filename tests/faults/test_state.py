"""The state directory: damaged, full, from another release, or open to other users."""

import os
import resource
import shutil
import sqlite3
import stat
import subprocess
import threading
from contextlib import closing, contextmanager

import pytest

from branchworker import GitTarget, NotPublished, StateError
from branchworker.registry import Registry
from branchworker.testing import advance, settle
from fixtures.damage import flip_middle
from fixtures.programs import wait_until

TEXT = b"an edit that has not been published yet\n"


@pytest.fixture
def journal(start, remote):
    """The file, closed, with one edit in it."""
    service = start()
    service.add_target(GitTarget("site", remote.url)).write("a.md", TEXT)
    service.close(flush=False)
    return service.state_dir / "journal.sqlite3"


@pytest.mark.parametrize(
    "harm",
    [
        lambda content: b"",
        lambda content: content[:50],
        lambda content: content[: len(content) // 2],
        lambda content: b"not a database" * 1000,
        lambda content: content[:60] + bytes(4) + content[64:],
        lambda content: content.replace(TEXT, TEXT.upper()),
        flip_middle,
    ],
    ids=["empty", "half a header", "cut short", "other file", "no version", "one edit", "garbled"],
)
def test_a_damaged_journal_stops_the_start_and_is_kept(start, journal, remote, harm):
    healthy = journal.read_bytes()
    journal.write_bytes(harm(healthy))
    with pytest.raises(StateError, match=r"is damaged .* was left as it is") as error:
        start()
    assert str(journal) in str(error.value)
    assert journal.read_bytes() == harm(healthy)
    journal.write_bytes(healthy)
    start().flush()
    assert remote.files() == {"a.md": TEXT}


def test_moving_a_damaged_journal_away_starts_afresh(start, journal):
    journal.write_bytes(flip_middle(journal.read_bytes()))
    with pytest.raises(StateError):
        start()
    journal.rename(journal.with_name("damaged"))
    with pytest.warns(RuntimeWarning, match="is gone, with any edits"):
        assert start().close() == 0


def test_a_log_without_its_journal_is_not_thrown_away(start, journal):
    log = journal.with_name("journal.sqlite3-wal")
    log.write_bytes(b"acknowledged edits")
    journal.unlink()
    with pytest.raises(StateError, match="only its -wal file"):
        start()
    assert log.read_bytes() == b"acknowledged edits"


def test_a_newer_journal_is_refused_untouched(start, journal, tmp_path):
    newer = tmp_path / "newer"
    with closing(sqlite3.connect(journal)) as db:  # as a killed process leaves it: in the log
        db.execute("PRAGMA user_version = 3")
        shutil.copytree(journal.parent, newer)
    files = [newer / "journal.sqlite3", newer / "journal.sqlite3-wal"]
    before = [file.read_bytes() for file in files]
    with pytest.raises(StateError, match=r"has format 3.*upgrade"):
        start(state_dir=newer)
    assert [file.read_bytes() for file in files] == before


def test_a_start_that_fails_half_way_leaves_nothing_behind(start, journal, remote, monkeypatch):
    def resume_and_fail(registry, resume=Registry.resume):
        resume(registry)
        raise OSError("out of something")

    before = set(threading.enumerate())
    with monkeypatch.context() as patch, pytest.raises(OSError, match="out of something"):
        patch.setattr(Registry, "resume", resume_and_fail)
        start(clock=None)
    wait_until(lambda: set(threading.enumerate()) <= before)
    start().flush()
    assert remote.files() == {"a.md": TEXT}


@pytest.mark.parametrize(("before", "after"), [(None, 0o700), (0o755, 0o700), (0o1777, 0o1777)])
def test_it_is_private(start, remote, tmp_path, before, after):
    state = tmp_path / "state"
    if before:
        state.mkdir()
        state.chmod(before)
    umask = os.umask(0)
    try:
        service = start()
        service.add_target(GitTarget("site", remote.url)).write("a.md", TEXT)
        service.flush()
    finally:
        os.umask(umask)
    assert stat.S_IMODE(state.stat().st_mode) == after
    assert [it.name for it in state.iterdir() if it.stat().st_mode & 0o077] == []


@pytest.fixture
def disk(tmp_path):
    """`with disk():` leaves no room in the state directory, on a real file system if it may."""
    state = tmp_path / "state"
    state.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "tmpfs", state]
    mounted = os.getuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0

    @contextmanager
    def full():
        if mounted:
            with pytest.raises(OSError, match="No space"):
                (state / "ballast").write_bytes(bytes(5 * 2**20))
        else:
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            size = (state / "journal.sqlite3-wal").stat().st_size
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            if mounted:
                (state / "ballast").unlink()
            else:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    yield full
    if mounted:
        subprocess.run(["umount", "--lazy", state], check=True)


def test_a_full_disk_acknowledges_nothing_and_recovers(disk, start, remote):
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    receipt = site.write("before.md", "1")
    with disk():
        with pytest.raises(StateError, match="full"):
            site.write("refused.md", bytes(50_000), key="try")
        with pytest.raises(NotPublished, match="full"):
            service.flush()
        settle(service)
        assert "full" in site.worker.health.error
    advance(service, "1m")
    assert receipt.outcome.status == "committed"
    site.write("after.md", "2", key="try")
    service.flush()
    assert [commit.paths for commit in remote.log()] == [("before.md",), ("after.md",)]
    assert site.worker.health.error is None


def test_a_disk_that_fills_during_the_push_publishes_once(disk, start, remote, commands):
    service = start()
    site = service.add_target(GitTarget("site", remote.url, window=0))
    site.write("a.md", "0")
    service.flush()
    receipts = [site.write("a.md", text) for text in "12"]
    filling = disk()
    commands.before = lambda name: name == "push" and filling.__enter__()
    with pytest.raises(NotPublished, match="full"):
        service.flush()
    filling.__exit__(None, None, None)
    commands.before = lambda name: None
    service.flush()
    assert [it.outcome.commit for it in receipts] == [it.id for it in remote.log()[1:]]


def test_closing_on_a_full_disk_says_what_is_left(disk, start, remote):
    service = start()
    service.add_target(GitTarget("site", remote.url)).write("a.md", TEXT)
    with disk():
        assert service.close() == 1
    start().flush()
    assert remote.files() == {"a.md": TEXT}
