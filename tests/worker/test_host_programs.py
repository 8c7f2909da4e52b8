"""The library as a guest: in programs that exit, fork, freeze time or start it again."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from textwrap import dedent

import pytest
from freezegun import freeze_time

from branchworker import GitTarget, InvalidInput, NotPublished, Remote, Service, blob_id
from branchworker.workers.publishing.mirror import Mirror

PROLOGUE = """
import os, sys
import branchworker
from branchworker import Closed, GitTarget, Service
service = Service("state")
site = service.add_target(GitTarget("site", sys.argv[1]))
"""


@pytest.fixture
def run(tmp_path, remote):
    def run(script, prologue=PROLOGUE):
        command = [sys.executable, "-c", prologue + dedent(script), remote.url]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, result.stderr
        return result

    return run


@pytest.mark.parametrize("name", ["testing.ManualClock", "admission.run_git"])
def test_public_modules_need_no_import_of_their_own(run, name):
    run(f"branchworker.{name}", "import branchworker; ")


@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="it may start no thread at exit")
def test_a_service_that_is_never_closed_flushes_at_exit(run, remote, tmp_path):
    (tmp_path / "folder").mkdir()
    for number in range(300):
        (tmp_path / "folder" / f"{number}.md").write_text("1")
    assert run("site.attach('folder'); site.write('a.md', 'a')").stderr == ""
    assert len(remote.files()) == 301


def test_and_says_what_is_left(run, remote):
    remote.hook("pre-receive", "echo protected; exit 1")
    assert "1 edit could not be published" in run("site.write('a.md', 'a')").stderr


def test_a_service_works_in_a_forked_child(run, remote):
    run("""
        with service:
            receipt = site.write("a.md", "a")
            if (child := os.fork()) == 0:
                site.write("b.md", "b", expect=branchworker.ABSENT)
                assert site.read("a.md") == b"a"
                service.flush()
                assert receipt.wait(0).status == "committed"
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
            site.write("c.md", "c")
    """)
    assert [commit.paths for commit in remote.log()] == [("a.md", "b.md"), ("c.md",)]


def test_a_child_that_never_uses_it_harms_nothing(run, remote):
    run("""
        with service:
            site.write("a.md", "a")
            if (child := os.fork()) == 0:
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
            assert service.status()[0].unpublished_edits == 1
    """)
    assert [commit.paths for commit in remote.log()] == [("a.md",)]


def test_a_child_outlives_its_parent(run, remote):
    run("""
        site.write("a.md", "parent")
        waiting, parents_end = os.pipe()
        if os.fork():
            os._exit(0)
        os.close(parents_end)
        os.read(waiting, 1)
        site.write("a.md", "child")
    """)
    assert remote.files() == {"a.md": b"child"}


def test_forks_amid_other_threads_calls(run, remote):
    run("""
        import threading
        done = threading.Event()
        def work(name):
            while not done.is_set():
                site.write(name, "1")
                assert site.read(name) == b"1"
        threads = [threading.Thread(target=work, args=(name,)) for name in "ab"]
        for thread in threads:
            thread.start()
        for number in range(8):
            if (child := os.fork()) == 0:
                site.write(f"child-{number}", "1")
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        done.set()
        for thread in threads:
            thread.join()
    """)
    assert len(remote.files()) == 10


def test_a_folder_stays_with_the_parent(run, remote, tmp_path):
    (tmp_path / "folder").mkdir()
    run("""
        site.attach("folder")
        if (child := os.fork()) == 0:
            try:
                site.attach("folder")
            except branchworker.StateError as error:
                assert "only one process may watch" in str(error)
                sys.exit(0)
            sys.exit(1)
        assert os.waitpid(child, 0)[1] == 0
        open("folder/a.md", "w").close()
    """)
    assert remote.files() == {"a.md": b""}


@pytest.mark.parametrize("ending", ["service.close(); Service('state')", "os._exit(0)"])
@pytest.mark.one_engine
def test_a_forked_child_does_not_keep_the_state_directory(run, tmp_path, ending):
    run(f"""
        import time
        if os.fork() == 0:
            os.close(1), os.close(2)
            for _ in range(1200):
                if not os.path.exists("done"):
                    time.sleep(0.05)
            os._exit(0)
        {ending}
    """)
    try:
        Service(tmp_path / "state").close()
    finally:
        (tmp_path / "done").touch()


def test_frozen_time_dates_commits_and_stops_no_deadline(tmp_path, remote):
    date = datetime(2020, 1, 1, tzinfo=UTC)
    with Service(tmp_path / "state", push_cooldown=0.01) as service:
        site = service.add_target(GitTarget("site", remote.url, window=0.01))
        with freeze_time(date):
            site.write("a.md", "frozen").wait(20)
        assert int(remote.git("log", "-1", "--format=%at", "main")) == date.timestamp()
        assert site.write("a.md", "thawed").wait(20).status == "committed"


def test_reads_work_after_the_block(site, service):
    site.write("a.md", "a")
    service.close()
    assert site.read("a.md") == b"a"
    assert [(len(it.commits), it.error) for it in service.log()] == [(1, None)]


def test_an_object_in_place_of_a_name_is_bad_input(site, service):
    for call in (lambda: service.status([site]), lambda: service.add_target("site")):
        with pytest.raises(InvalidInput):
            call()


def test_resumed_work_takes_the_credential_that_is_added_later(
    start, http_server, http_remote, monkeypatch
):
    monkeypatch.setenv("OLD", "old-token")
    http_server.token = "new-token"
    old = GitTarget("site", Remote(http_remote.url, token_env="OLD"))
    receipt = start().add_target(old).write("a.md", "a")
    service = start()
    with pytest.raises(NotPublished, match="authentication"):
        service.flush()
    service.add_target(GitTarget("site", Remote(http_remote.url, token="new-token")))
    service.flush()
    assert [service.receipt(receipt.id).outcome.commit] == [it.id for it in http_remote.log()]


def test_a_slow_fetch_of_blobs_does_not_pin_the_journals_log(service, site, remote, monkeypatch):
    def fetch_blobs(*args):
        site.write("meanwhile.md", "1")
        with closing(sqlite3.connect(service.state_dir / "journal.sqlite3", timeout=5)) as db:
            blocked.append(db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
        return original(*args)

    blocked, original = [], Mirror.fetch_blobs
    monkeypatch.setattr(Mirror, "fetch_blobs", fetch_blobs)
    remote.commit({"a.md": "base"})
    remote.commit({"a.md": "theirs"})
    site.write("a.md", "ours", base=blob_id(b"base"))
    service.flush()
    assert blocked == [0]
