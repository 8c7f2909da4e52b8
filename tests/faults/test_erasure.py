"""A discarded write leaves nothing in the state directory."""

import random
import signal
import subprocess
import sys

import pytest

from branchworker import GitTarget, NotFound, blob_id
from branchworker.testing import settle
from branchworker.workers import erasure
from branchworker.workers.journal import erasures
from branchworker.workers.journal.queries import JournalReader
from branchworker.workers.journal.sqlite import scrubbing
from branchworker.workers.publishing import lfs
from fixtures import cli
from fixtures.git import git
from fixtures.programs import require, wait_until

MARK = b"AKIA-not-a-real-key;"
REFUSE_SECRETS = """read old new ref
git ls-tree -r $new | grep -q secret || exit 0
echo "secret.txt holds a secret"; exit 1"""

KILLED_AFTER_DISCARD = """
import os, signal, sys
from branchworker import Service
Service(sys.argv[1]).discard_refused(int(sys.argv[2]))
os.kill(os.getpid(), signal.SIGKILL)
"""

SCANNING = """
import pathlib, sys
from branchworker.workers.publishing import lfs
with lfs.being_filled(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def traces(state, secret):
    """By other processes: opening the journal in this one would drop SQLite's locks."""
    found = subprocess.run(["grep", "-rlF", MARK, state], capture_output=True).stdout.split()
    for mirror in state.glob("mirrors/*"):
        look = ["git", "--git-dir", mirror, "cat-file", "-e", blob_id(secret)]
        if subprocess.run(look, capture_output=True).returncode == 0:
            found.append(mirror)
    return found


def refuse(service, secret):
    """Among other writes, so that its pages have been split, freed and used again."""
    site, chance = service.target("site"), random.Random(len(secret))
    site.write("secret.txt", secret)
    site.write("good.md", chance.randbytes(20_000).hex(), author="Bo <bo@example.com>")
    service.flush()
    for number in range(40):
        site.write(f"{number}.md", chance.randbytes(chance.choice([9, 300, 2500])).hex())
    service.flush()
    settle(service)
    (write,) = service.refused()
    return write.id


def wait(service, seconds):
    for _ in range(int(seconds // erasure.DELAY)):
        service.context.clock.advance(erasure.DELAY)
        service._present().housekeeping.erasure.wait_until_idle()


@pytest.fixture
def service(start, remote):
    remote.hook("pre-receive", REFUSE_SECRETS)
    service = start()
    service.add_target(GitTarget("site", remote.url))
    return service


@pytest.mark.parametrize("repeats", [1, 150, 100_000])
@pytest.mark.parametrize("then", ["close", "a minute"])
def test_it_goes_at_close_or_within_a_minute(service, remote, repeats, then):
    secret = MARK * repeats
    refused_id = refuse(service, secret)
    service.target("site").write("pending.md", "stays")
    assert len(traces(service.state_dir, secret)) >= 2
    service.discard_refused(refused_id)
    if then == "close":
        assert service.close(flush=False) == 1
    else:
        wait(service, 60)
        service.flush()
        assert remote.files()["pending.md"] == b"stays"
    assert traces(service.state_dir, secret) == []
    if then != "close":  # the request stays while a publication still has the old mirror
        settle(service)
        wait(service, 30)
    assert JournalReader(service.state_dir).erasure_requests_of("") == []


@pytest.mark.parametrize("by", ["the command line", "a process that is killed"])
def test_it_goes_when_another_process_discards_it(service, start, by):
    refused_id, state = str(refuse(service, MARK)), service.state_dir
    service.close()
    if by == "the command line":
        assert cli.run("refused", "--state-dir", state, "--discard", refused_id).returncode == 0
    else:
        killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_DISCARD, state, refused_id])
        assert killed.returncode == -signal.SIGKILL
        assert traces(state, MARK)
        start()
    assert traces(state, MARK) == []


def test_a_member_finishes_what_another_was_killed_before(start, service, monkeypatch):
    refused_id, state = str(refuse(service, MARK)), service.state_dir
    service.close()
    monkeypatch.setattr(erasure, "_LOOK_INTERVAL", 0.02)
    survivor = start()
    subprocess.run([sys.executable, "-c", KILLED_AFTER_DISCARD, state, refused_id])
    assert traces(state, MARK)
    wait_until(lambda: wait(survivor, 30) or not survivor.context.journal.erasure_requests())
    assert traces(state, MARK) == []


def test_a_member_that_closes_leaves_a_mirror_to_its_user(start, service):
    refused_id, other = refuse(service, MARK), start()
    with service.target("site").worker.publisher.lane.mirror.in_use() as mirror:
        other.discard_refused(refused_id)
        other.close()
        git("--git-dir", mirror.git_dir, "cat-file", "-e", blob_id(MARK))
        assert service.context.journal.erasure_requests()
    assert traces(service.state_dir, MARK) == []


def test_a_long_reader_only_puts_it_off(service):
    refused_id = refuse(service, MARK)
    with service.context.journal._reading() as db:
        db.execute("SELECT * FROM refused").fetchall()
        service.discard_refused(refused_id)
        wait(service, 30)
        assert traces(service.state_dir, MARK)
    wait(service, 30)
    assert traces(service.state_dir, MARK) == []


def test_a_large_journal_is_not_rewritten_under_its_writers(service, monkeypatch):
    monkeypatch.setattr(scrubbing, "_LARGEST_REWRITE", 0)
    journal, secret, statements = service.context.journal, MARK * 100_000, []
    service.discard_refused(refuse(service, secret))
    journal._write(lambda db: db.set_trace_callback(statements.append)).result()
    wait(service, 60)
    assert "VACUUM" not in statements
    assert journal.path.stat().st_size < len(secret) / 4
    service.close()
    assert traces(service.state_dir, secret) == []


def test_discarding_in_a_loop_rebuilds_ever_more_rarely(service, remote, commands):
    site = service.target("site")
    for number in range(32):
        service.context.journal._write(
            lambda db: erasures.request(db, site.worker.backlog.id)
        ).result()
        service._present().housekeeping.erasure.review()
        wait(service, 30)
        site.write("a.md", str(number))
        site.flush()
    assert commands.count("init") == 6  # after 30 s, and then after rests of 30 s to 8 min


def test_an_unknown_id_erases_nothing(service):
    with pytest.raises(NotFound):
        service.discard_refused(7)
    assert service.context.journal.erasure_requests() == []


def test_a_large_file_goes_once_no_scan_can_need_it(service, tmp_path):
    require("git-lfs")
    git("lfs", "install", "--skip-repo", cwd=tmp_path)
    (folder := tmp_path / "folder").mkdir()
    (folder / ".gitattributes").write_text("*.txt filter=lfs -text\n")
    (folder / "secret.txt").write_bytes(MARK)
    service.target("site").attach(folder)
    service.flush()
    (write,) = service.refused()
    with lfs.being_filled(service.state_dir):
        service.discard_refused(write.id)
        wait(service, 30)
        assert traces(service.state_dir, MARK)
    wait(service, 30)
    assert traces(service.state_dir, MARK) == []


def test_a_large_file_stays_while_another_process_scans(service):
    stored = lfs.lfs_storage(service.state_dir) / "tmp" / "being-written"
    stored.parent.mkdir(parents=True)
    stored.touch()
    command = [sys.executable, "-c", SCANNING, service.state_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        service.discard_refused(refuse(service, MARK))
        wait(service, 30)
        assert stored.exists()
    wait(service, 30)
    assert not stored.exists()
