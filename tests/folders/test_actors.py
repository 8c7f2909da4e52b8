"""Folders and clones share their threads, and hold none while they are idle."""

import threading

import pykka
import pytest

from branchworker import GitTarget, Service
from branchworker.admission import Threads, WorkClass
from branchworker.folders import scan_scheduler
from branchworker.folders.scanner import Scanner
from branchworker.workers import mailbox
from branchworker.workers.clock import SystemClock
from branchworker.workers.mailbox import Mailbox
from fixtures.folders import write
from fixtures.git import git
from fixtures.programs import wait_until


@pytest.fixture
def system_clock():
    yield (clock := SystemClock())
    clock.close()


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(mailbox, "REST_AFTER", 0.2)
    monkeypatch.setattr(scan_scheduler, "HEARTBEAT", 0.02)


def actors():
    return pykka.ActorRegistry.get_by_class(mailbox._Actor)


def test_no_call_is_lost_or_reordered_when_actors_rest_or_are_stopped(system_clock, monkeypatch):
    monkeypatch.setattr(mailbox, "REST_AFTER", 0)
    box, made = Mailbox(system_clock), []

    def send(sender):
        for number in range(2000):
            box.tell(made.append, (sender, number))
            if number % 50 == 0:
                box.tell(lambda: 1 / 0)
                for actor in actors():
                    actor.stop()

    threads = Threads(3, "senders")
    for sent in [threads.submit(send, sender) for sender in range(3)]:
        sent.result(30)
    wait_until(lambda: len(made) == 6000 and not actors())
    for sender in range(3):
        assert [number for it, number in made if it == sender] == list(range(2000))


def test_calls_are_made_when_no_thread_can_start(system_clock, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    box, made = Mailbox(system_clock), []
    monkeypatch.setattr(threading.Thread, "start", refuse)
    box.tell(lambda: (box.tell(made.append, 2), made.append(1)))
    assert (made, actors()) == ([1, 2], [])


def test_an_idle_folder_rests_and_still_notices_a_replaced_root(site, quick):
    site.write({"a.md": "1"})
    site.start(watch=True)
    wait_until(lambda: not actors())
    site.path.rename(site.path.with_name("old"))
    site.write({"a.md": "2"})
    site.wait_until_like_git()
    wait_until(lambda: not actors())
    site.write({"a.md": "3"})
    site.wait_until_like_git()


def test_an_idle_clone_rests_and_still_notices_a_commit(user, remote, tmp_path, quick):
    with Service(tmp_path / "own-state", push_cooldown=0) as service:
        service.add_clone(user.folder, window=0).flush()
        wait_until(lambda: not actors())
        git("commit", "--allow-empty", "-m", "By hand", cwd=user.folder)
        wait_until(lambda: "By hand" in [it.subject for it in remote.log()])


def test_a_folder_and_a_clone_outlast_a_host_that_stops_all_actors(user, remote, tmp_path):
    write(folder := tmp_path / "plain", {"a.md": "0"})
    with Service(tmp_path / "own-state", push_cooldown=0) as service:
        service.add_clone(user.folder, window=0)
        service.add_target(GitTarget("plain", remote.url, branch="plain", window=0)).watch(folder)
        service.flush()
        pykka.ActorRegistry.stop_all()
        for place in (folder, user.folder):
            write(place, {"a.md": "1"})
        wait_until(lambda: remote.files()["a.md"] == remote.files("plain")["a.md"] == b"1")


def attach(service, remote, root, name):
    write(root / name, {"a.md": name})
    target = service.add_target(GitTarget(name, remote.url, branch=name, window="1h"))
    return target, target.attach(root / name)


def test_scans_that_wait_for_room_keep_no_other_folder_waiting(remote, tmp_path, monkeypatch):
    monkeypatch.setattr(scan_scheduler, "MOST_SCANS", 1)
    monkeypatch.setattr(scan_scheduler, "_TURN", 0.02)
    with Service(tmp_path / "state") as service:
        (target, full), (_, other) = (attach(service, remote, tmp_path, it) for it in "ab")
        target.worker.gate.enter("a", 2**40, lambda: None, lambda _: None)
        waiting = full.request_scan(WorkClass.INTERACTIVE)
        wait_until(lambda: target.worker.gate._lines)
        try:
            other.request_scan(WorkClass.INTERACTIVE).result(30)
            assert not waiting.done()
        finally:
            target.worker.gate.leave("a", 2**40)
        waiting.result(30)
    assert remote.files("a") == {"a.md": b"a"}


def test_only_so_many_scans_run_at_once(remote, tmp_path, monkeypatch):
    monkeypatch.setattr(scan_scheduler, "MOST_SCANS", 2)
    monkeypatch.setattr(scan_scheduler, "_TURN", 600)
    scan, running, counts = Scanner.scan, set(), []

    def counted(self, *args, **kwargs):
        running.add(self)
        counts.append(len(running))
        try:
            return scan(self, *args, **kwargs)
        finally:
            running.remove(self)

    monkeypatch.setattr(Scanner, "scan", counted)
    with Service(tmp_path / "state") as service:
        folders = [attach(service, remote, tmp_path, it)[1] for it in "abcdef"]
        for done in [it.request_scan(WorkClass.INTERACTIVE) for it in folders]:
            done.result(30)
    assert max(counts) <= 2
