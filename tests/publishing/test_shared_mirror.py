"""Several processes work in one mirror, and none takes anything from under another."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from branchworker import GitTarget
from branchworker.testing import settle
from branchworker.workers.publishing import generations
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.remote import Remote
from fixtures.services import mirror_of

PRELUDE = """
import sys
from pathlib import Path
from branchworker.admission import WorkClass
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.publishing.remote import Remote
state, url, name = sys.argv[1:]
endpoint, work = Remote(url).endpoint, WorkClass.INTERACTIVE
shared = Mirror(Path(state), endpoint.canonical, None)
"""
AT_WORK = """
with shared.in_use() as mirror:
    (tip,) = mirror.fetch(endpoint, ["HEAD"], work, depth=1).values()
    files = [mirror.git_dir / it for it in ("tmp_mine", "objects/pack/tmp_pack_mine")]
    files[0].mkdir(), files[1].touch()
    print(flush=True), input()
    assert all(it.exists() for it in files) and mirror.has([tip])
"""
CREATING = """
print(flush=True), input()
with shared.in_use() as mirror:
    (tip,) = mirror.fetch(endpoint, ["HEAD"], work, depth=1).values()
    assert mirror.has([tip])
"""
PUBLISHING = """
from branchworker import GitTarget, Service
from branchworker.workers.publishing import repack
repack.MOST_PACKS = 2
with Service(state, retry_initial="1h", retry_max="1h") as service:
    target = service.add_target(GitTarget(name, url, name))
    print(flush=True), input()
    for number in range(12):
        target.write(f"{number}.md", f"{name} {number}")
        target.flush()
        assert target.read("old.md") == b"old"
        assert target.read("0.md") == f"{name} 0".encode()
"""


@pytest.fixture
def other(remote):
    """Starts a process, and returns it once it waits for a line."""
    remote.commit({"old.md": "old"})
    with ExitStack() as running:

        def other(program, state, name=""):
            command = [sys.executable, "-c", PRELUDE + program, state, remote.url, name]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            running.enter_context(process)
            running.callback(process.kill)
            assert process.stdout.readline()
            return process

        yield other


def finish(*processes):
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    assert [process.wait(60) for process in processes] == [0] * len(processes)


def test_leftovers_are_swept_only_once_their_process_is_gone(start, remote, other):
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    peer = other(AT_WORK, service.state_dir)
    for left in (2, 0):
        site.write("a.md", str(left))
        site.flush()
        settle(service)
        assert len(list(mirror_of(service).rglob("tmp_*"))) == left
        peer.kill()
        peer.wait()


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_retired_mirror_stays_until_its_last_user_is_gone(tmp_path, remote, other, is_killed):
    peer, mirrors = other(AT_WORK, tmp_path / "state"), tmp_path / "state/mirrors"
    mirror = Mirror(tmp_path / "state", Remote(remote.url).endpoint.canonical, None)
    old = mirror.git_dir.resolve()
    generations.retire(mirror.git_dir)
    mirror.prepare()
    assert not generations.remove_outdated(mirrors)
    if is_killed:
        peer.kill()
        peer.wait()
        assert generations.remove_outdated(mirrors)
    else:
        finish(peer)
    assert not old.exists()
    assert (mirror.git_dir / "HEAD").exists()


def test_processes_that_create_a_mirror_at_once_end_up_with_one(tmp_path, other):
    peers, mirrors = [other(CREATING, tmp_path) for _ in range(3)], tmp_path / "mirrors"
    for peer in peers:
        peer.stdin.write(b"\n")
        peer.stdin.flush()
    while any(peer.poll() is None for peer in peers):
        generations.remove_outdated(mirrors)  # as members that start and close do
    assert [peer.returncode for peer in peers] == [0, 0, 0]
    (link,) = mirrors.glob("*.git")
    assert set(mirrors.iterdir()) == {link, link.resolve()}


def test_a_repack_fails_no_round_or_read_of_another_process(tmp_path, remote, other):
    state = tmp_path / "state"
    Mirror(state, Remote(remote.url).endpoint.canonical, None).prepare()
    before = set(state.glob("mirrors/*"))
    finish(*(other(PUBLISHING, state, name) for name in "abc"))
    assert [len(remote.log(name)) for name in "abc"] == [13] * 3
    assert set(state.glob("mirrors/*")) == before
    assert len(list(state.glob("mirrors/*.git/objects/pack/*.pack"))) < 12
