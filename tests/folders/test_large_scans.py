"""Scans that go in several parts, and work that must not grow with the folder."""

import os
import shutil
import time
from collections import Counter
from itertools import count

import pytest

from branchworker import GitTarget, Paused, Service
from branchworker.folders import sender
from branchworker.folders.baselines import StoredView
from branchworker.folders.file_reader import FINE_TICK, Reader
from branchworker.testing import ManualClock, settle
from fixtures.folders import ADA, Site, pages


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(sender, "PART_FILES", 3)


def scan_half_way(site, monkeypatch):
    reads, raw = count(), Reader.raw
    with monkeypatch.context() as failing, pytest.raises(ZeroDivisionError):
        failing.setattr(Reader, "raw", lambda *args: raw(*args) if next(reads) < 8 else 1 / 0)
        site.folder.scan()


def test_a_scan_in_parts_is_one_commit(site, small_parts):
    site.write(pages(12))
    site.start()
    for name in pages(6):
        (site.path / name).unlink()
    site.write(pages(12, "new/"))
    site.flush()
    assert [len(commit.paths) for commit in site.remote.log()] == [12, 18]


def test_a_failure_half_way_leaves_no_stuck_window_or_conflict(site, small_parts, monkeypatch):
    site.write({"was-directory/x": "x", "was-file": "y"})
    site.start(clock=ManualClock())
    shutil.rmtree(site.path / "was-directory")
    (site.path / "was-file").unlink()
    site.write({"was-directory": "z", **pages(12, "was-file/")})
    scan_half_way(site, monkeypatch)
    settle(site.service)
    assert len(site.remote.log()) == 2
    assert site.flush() == {"was-directory": b"z", **pages(12, "was-file/")}
    assert not any("conflict" in line for line in site.said)


def test_an_interrupted_first_attachment_is_still_a_first_one(site, small_parts, monkeypatch):
    site.remote.commit(dict.fromkeys(pages(12), "theirs"))
    site.write(pages(12))
    site.open()
    site.folder = site.target.attach(site.path, author=ADA)
    scan_half_way(site, monkeypatch)
    site.start()
    assert site.remote.files() == pages(12)


def test_an_interrupted_change_of_attributes_is_taken_up_again(site, small_parts, monkeypatch):
    site.write(dict.fromkeys(pages(12, "docs/"), "text\r\n"))
    site.start()
    site.write({".gitattributes": "*.md text\n"})
    time.sleep(FINE_TICK * 2)  # so that its stamp is trusted
    stored, calls = Reader._stored, count()
    with monkeypatch.context() as failing, pytest.raises(ZeroDivisionError):
        failing.setattr(Reader, "_stored", lambda *it: stored(*it) if next(calls) < 8 else 1 / 0)
        site.folder.scan()
    site.start()
    assert set(site.remote.files().values()) == {b"*.md text\n", b"text\n"}


def test_a_paused_branch_is_left_alone_and_then_gets_all(tmp_path, small_parts, http_server):
    site, clock = Site(tmp_path, http_server.create()), ManualClock()
    with Service(site.state_dir, backlog_budget=1, clock=clock) as service:
        target = service.add_target(GitTarget("notes", site.remote.url, window=0))
        folder = target.attach(site.path)
        http_server.fail(503)
        site.write({"first.md": "1"})
        folder.scan()
        settle(service)
        requests = len(http_server.requests)
        site.write(pages(12))
        with pytest.raises(Paused):
            folder.scan()
        settle(service)
        assert len(http_server.requests) == requests
        http_server.heal()
        target.flush(timeout=30)
        assert site.remote.files() == {"first.md": b"1", **pages(12)}


@pytest.fixture
def touched(site, monkeypatch):
    """Counts the calls that look at the folder, and the baseline rows that are loaded."""
    counts, inside = Counter(), os.fsencode(site.path) + b"/"

    def spy(name, original):
        def call(path, *args, **options):
            if isinstance(path, bytes) and path.startswith(inside):
                counts[name, path.removeprefix(inside)] += 1
            return original(path, *args, **options)

        return call

    def rows(view, directory, below=StoredView.below):
        found = below(view, directory)
        counts.update(("row", path) for path in found)
        return found

    for name in ("lstat", "listdir", "open"):
        monkeypatch.setattr(os, name, spy(name, getattr(os, name)))
    monkeypatch.setattr(StoredView, "below", rows)
    return counts


def test_a_save_and_a_deletion_look_at_no_other_file(site, touched):
    site.write(pages(50, "docs/") | pages(50))
    time.sleep(FINE_TICK * 2)  # or they are all due for a second look
    site.start(watch=True)
    touched.clear()
    site.write({"docs/page-07.md": "saved"})
    (site.path / "docs/page-08.md").unlink()
    site.wait_until_like_git()
    looked_at = {path for _, path in touched if not path.endswith((b".git", b".sqlite3"))}
    assert looked_at == {b"docs", b"docs/page-07.md", b"docs/page-08.md"}


def test_a_restart_reads_no_file_and_enters_no_ignored_tree(site, touched):
    site.write({".gitignore": "node_modules/\n", **pages(20), **pages(5, "node_modules/x/")})
    site.start()
    assert touched["open", b"page-00.md"]
    touched.clear()
    site.start()
    assert [path for call, path in touched if call == "open" or b"node_modules/" in path] == []
