"""What a publication knows about its pushes and its folder holds for whoever publishes next."""

import subprocess
import sys
from unittest.mock import Mock

import pytest

from branchworker import GitTarget, NotPublished, StateError
from branchworker.admission import Failure, GitError
from branchworker.testing import ManualClock, advance
from branchworker.workers import backlog
from branchworker.workers.publishing.mirror import Mirror
from fixtures.programs import wait_until

PUSHING = """
import sys
from branchworker import GitTarget, Service
from branchworker.testing import ManualClock
site = Service(sys.argv[1], clock=ManualClock()).add_target(GitTarget("site", sys.argv[2]))
site.write("a", "1")
site.flush()
"""


def fail_pushes(service, monkeypatch, *kinds):
    for kind in kinds:
        with monkeypatch.context() as patch, pytest.raises(NotPublished):
            patch.setattr(Mirror, "push", Mock(side_effect=GitError(kind, "no progress")))
            service.flush()


@pytest.mark.parametrize("retries", [0, 3])
def test_a_push_that_timed_out_holds_up_another_members_discard(
    start, remote, monkeypatch, retries
):
    first, second = start(clock=(clock := ManualClock())), start(clock=clock, resume=False)
    site = first.add_target(GitTarget("site", remote.url))
    site.write("a", "1")
    fail_pushes(first, monkeypatch, Failure.TIMEOUT, *[Failure.NETWORK] * retries)
    site.suspend()
    with pytest.raises(NotPublished, match="less than 10 min ago"):
        second.discard_pending("site")
    advance(second, "10m")
    assert second.discard_pending("site") == 1


def test_a_push_that_was_seen_to_end_holds_up_none(start, remote, monkeypatch):
    first, second = start(), start(resume=False)
    first.add_target(GitTarget("site", remote.url)).write("a", "1")
    fail_pushes(first, monkeypatch, Failure.NETWORK)
    assert second.discard_pending("site") == 1


def test_the_push_of_a_killed_holder_is_not_discarded_while_it_may_land(start, remote, tmp_path):
    held = tmp_path / "held"
    remote.commit({"old": "0"})
    remote.hook("pre-receive", f"touch {held}; while test -e {held}; do sleep 0.02; done")
    command = [sys.executable, "-c", PUSHING, tmp_path / "state", remote.url]
    with subprocess.Popen(command) as holder:
        try:
            wait_until(held.exists)
        finally:
            holder.kill()
    try:
        with pytest.raises(NotPublished, match="interrupted"):
            start(resume=False).discard_pending("site")
    finally:
        held.unlink()
    wait_until(lambda: "a" in remote.files())


@pytest.mark.parametrize("then", ["runs", "ends", "is removed"])
def test_the_rules_of_another_members_folder_keep_a_new_file_back(
    start, remote, tmp_path, monkeypatch, then
):
    monkeypatch.setattr(backlog, "_ATTACHING", 0)
    (folder := tmp_path / "notes").mkdir()
    publisher, watcher = start(), start(resume=False)
    site = publisher.add_target(GitTarget("site", remote.url, path="site"))
    site.write("first", "1")
    fail_pushes(publisher, monkeypatch, Failure.NETWORK)  # so it holds the lease
    for name in ("tax.txt", "a.md"):
        (folder / name).write_text("1")
    watcher.add_target(GitTarget("notes", remote.url, path="notes")).attach(folder).scan()
    (folder / ".gitignore").write_text("tax.txt\n")
    if then == "ends":
        watcher.close(flush=False)
    elif then == "is removed":
        watcher.remove_target("notes")
    publisher.flush()
    assert set(remote.files()) == {"site/first", "notes/a.md"}


def test_a_folders_options_are_those_of_the_member_that_has_it(
    start, remote, tmp_path, monkeypatch
):
    (folder := tmp_path / "notes").mkdir()
    for name in ("tax.txt", "a.md"):
        (folder / name).write_text("1")
    publisher, watcher = start(), start(resume=False)
    notes = GitTarget("notes", remote.url, path="notes")
    site = publisher.add_target(GitTarget("site", remote.url, path="site"))
    publisher.add_target(notes).attach(folder).scan()
    fail_pushes(publisher, monkeypatch, Failure.NETWORK)
    site.suspend()
    publisher.remove_target("notes", forget=False)
    watcher.add_target(notes).attach(folder, exclude=["tax.txt"])
    with pytest.raises(StateError, match="already watched"):
        publisher.add_target(notes).attach(folder)
    site.resume()
    publisher.flush()
    assert set(remote.files()) == {"notes/a.md"}
