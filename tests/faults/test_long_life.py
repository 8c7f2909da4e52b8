"""Nothing piles up: not packs, receipts or large files, nor the processes of failed pushes."""

import os
import subprocess
import sys
from functools import partial

import psutil
import pytest

from branchworker import GitTarget, NotPublished, Remote
from branchworker.admission import Budget, runner
from branchworker.testing import advance
from branchworker.workers.publishing import lfs
from fixtures.git import git
from fixtures.programs import require, wait_until, write_script
from fixtures.soak import growth, soak

# As the first process of a container does, it inherits the orphans of its children.
FAILING_PUSHES = """
import ctypes, sys, psutil
from branchworker import GitTarget, NotPublished, Service
from branchworker.testing import ManualClock, settle
PR_SET_CHILD_SUBREAPER = 36
assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1) == 0
with Service(sys.argv[1], clock=ManualClock()) as service:
    site = service.add_target(GitTarget("site", sys.argv[2]))
    site.write("a.md", "1")
    descriptors = []
    for _ in range(500):
        try:
            service.flush()
        except NotPublished:
            descriptors.append(psutil.Process().num_fds())
    settle(service)
    print(len(descriptors), len(psutil.Process().children()), min(descriptors[-20:]) < 30)
    service.close(flush=False)
"""


def test_ten_thousand_commits_stay_flat(tmp_path):
    samples = list(soak(tmp_path, 10_000, per_push=200, samples=5))
    assert samples[-1].commits == 10_000
    assert set(growth(samples)) <= {"memory_mib", "threads"}  # which other tests share


def test_500_failed_pushes_leave_no_zombie(remote, tmp_path, home):
    helper = write_script(tmp_path / "ssh", "sleep 60 >/dev/null 2>&1 </dev/null &\nexit 255")
    (home / ".gitconfig").write_text(
        f"[core]\nsshCommand = {helper}\n[ssh]\nvariant = ssh\n"
        f'[url "ssh://127.0.0.1/"]\npushInsteadOf = {remote.url}\n'
    )
    command = [sys.executable, "-c", FAILING_PUSHES, tmp_path / "state", remote.url]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "500 0 True\n"


def test_ssh_that_hangs_is_ended_and_retried(start, ssh_server, tmp_path, monkeypatch):
    remote = ssh_server.create()
    hang, pids = tmp_path / "hang", tmp_path / "pids"
    hang.touch()
    script = f"""if [ -e '{hang}' ]; then sleep 600 & echo $$ $! >> '{pids}'; wait; fi
exec {ssh_server.ssh_command} "$@"
"""
    monkeypatch.setenv("GIT_SSH_COMMAND", str(write_script(tmp_path / "bin" / "ssh-hangs", script)))
    monkeypatch.setenv("GIT_SSH_VARIANT", "ssh")
    service = start()
    site = service.add_target(GitTarget("site", Remote(remote.url, ssh_key=ssh_server.key)))
    receipt = site.write("a.md", "1")
    with monkeypatch.context() as patch, pytest.raises(NotPublished, match="timed out"):
        patch.setattr(runner, "_NETWORK_BUDGET", Budget(idle=1))
        service.flush()
    for pid in pids.read_text().split():
        wait_until(partial(has_ended, int(pid)))
    hang.unlink()
    advance(service, 2)
    assert receipt.outcome.commit == remote.tip()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def album(start, remote, tmp_path):
    """A folder whose `.mp3` files are kept in LFS."""
    require("git-lfs")
    git("lfs", "install", "--skip-repo", cwd=tmp_path)
    folder = tmp_path / "album"
    folder.mkdir()
    (folder / ".gitattributes").write_text("*.mp3 filter=lfs -text\n")
    (folder / "a.mp3").write_bytes(b"music")
    service = start()
    service.add_target(GitTarget("album", remote.url)).attach(folder)
    return service


def large_files(directory):
    return [file for file in directory.glob("lfs/**/*") if file.is_file() and len(file.name) == 64]


def prune_a_day_later(service):
    lfs.prune(service.context.journal)
    for file in large_files(service.state_dir):
        os.utime(file, (0, 0))
    lfs.prune(service.context.journal)


def test_an_lfs_object_is_kept_until_it_is_uploaded_and_a_day_more(album, remote):
    remote.hook("pre-receive", "echo read-only; exit 1")
    with pytest.raises(NotPublished):
        album.flush()
    prune_a_day_later(album)
    assert len(large_files(album.state_dir)) == 1
    remote.hook("pre-receive", None)
    album.flush()
    for _ in range(2):
        lfs.prune(album.context.journal)
    assert len(large_files(album.state_dir)) == 1
    prune_a_day_later(album)
    assert large_files(album.state_dir) == []
    assert [file.read_bytes() for file in large_files(remote.path)] == [b"music"]


def test_an_lfs_object_that_was_set_aside_during_its_scan_is_uploaded(album, remote, monkeypatch):
    worker = album.target("album").worker

    def accept_late(*args, accept=worker.accept, **options):
        lfs.prune(album.context.journal)
        assert [file.parent.name for file in large_files(album.state_dir)] == ["retired"]
        return accept(*args, **options)

    monkeypatch.setattr(worker, "accept", accept_late)
    album.flush()
    assert [file.read_bytes() for file in large_files(remote.path)] == [b"music"]
