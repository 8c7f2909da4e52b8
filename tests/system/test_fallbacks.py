"""Real work with no call that only Linux has. `pytest --portable` runs any other test that way."""

import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from branchworker import system
from branchworker.folders.descriptors import close_kept, is_open_for_writing
from branchworker.system import mounts, processes
from fixtures.clones import LINES, User, changed
from fixtures.folders import DatabaseUser, Site, rows_of
from fixtures.programs import wait_until

pytestmark = pytest.mark.usefixtures("portable")


@pytest.fixture
def site(tmp_path, remote):
    site = Site(tmp_path, remote)
    yield site
    site.stop()


@pytest.fixture
def user(remote, tmp_path):
    remote.commit({"a.md": LINES, "b.md": "b"})
    user = User.cloning(remote, tmp_path / "clone")
    yield user
    user.stop()


def test_a_watched_folder_ends_as_git_add_would(site):
    site.write({"a.md": "a", "docs/b.md": "b", "out/c.md": "c"})
    site.start(watch=True)
    site.write({"a.md": "changed", "new/d.md": "d"})
    (site.path / "docs").rename(site.path / "moved")
    (site.path / "out").rename(site.path.parent / "out")
    site.wait_until_like_git()


def test_a_clone_merges_with_a_pull(user, remote):
    user.write("a.md", changed(1))
    remote.commit({"a.md": changed(20), "b.md": None, "new/c.md": "c"})
    user.sync()
    assert user.files() == remote.files() == {"a.md": changed(1, 20).encode(), "new/c.md": b"c"}
    user.assert_level(remote)


def test_a_pull_leaves_a_file_to_the_program_that_writes_it(user, remote):
    user.sync()
    with open(user.folder / "a.md", "a") as file:
        writer = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
    with writer:
        wait_until(lambda: is_open_for_writing(user.folder / "a.md"))
        remote.commit({"a.md": changed(1)})
        user.pull()
        assert user.read("a.md") == LINES
        writer.communicate(b"late\n")
    user.sync()
    assert user.read("a.md") == changed(1) + "late\n"
    user.assert_level(remote)


def test_a_commit_that_waits_in_an_editor_is_waited_for(user, remote):
    user.start()
    command = ["git", "-c", "core.editor=read -r line; echo Mine >", "commit", "--allow-empty"]
    with subprocess.Popen(command, cwd=user.folder, stdin=subprocess.PIPE) as commit:
        wait_until((user.folder / ".git/COMMIT_EDITMSG").exists)
        before = user.head
        user.write("a.md", changed(1))
        user.scan()
        user.advance(60)
        assert user.head == before
        commit.communicate(b"\n")
    assert commit.returncode == 0
    user.sync()
    assert "Mine" in user.subjects() and remote.files()["a.md"] == changed(1).encode()


def test_half_of_another_programs_transaction_is_held(site):
    with DatabaseUser(site.path / "app.db", "MEMORY") as app:  # only its lock shows
        app.add(1)
        site.start()
        app.run("PRAGMA cache_size = 1")
        app.run("BEGIN")
        app.add(*range(2, 20))
        assert rows_of(site.flush()["app.db"]) == [1] and "in use" in site.folder.problems[0]
        app.run("COMMIT")
        assert rows_of(site.flush()["app.db"]) == [*range(1, 20)]


def test_the_host_programs_database_keeps_its_locks_and_is_held_until_closed(site):
    with closing(sqlite3.connect(site.path / "app.db", isolation_level=None)) as db:
        db.executescript("CREATE TABLE t (n); BEGIN IMMEDIATE; INSERT INTO t VALUES (1)")
        site.start()
        assert "in use" in site.folder.problems[0]
        close_kept(idle=0)
        with DatabaseUser(site.path / "app.db", None) as rival:
            assert rival.run("BEGIN IMMEDIATE") == "database is locked"
        db.execute("COMMIT")
    assert rows_of(site.flush()["app.db"]) == [1]


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="compares with Linux")
def test_mounts_and_ancestors_are_as_linux_tells_them(monkeypatch):
    def seen():
        return mounts.mounts_inside(Path("/")), [*processes.ancestors()]

    portable = seen()
    monkeypatch.setattr(system, "LINUX", True)
    assert portable == seen() and all(portable)
