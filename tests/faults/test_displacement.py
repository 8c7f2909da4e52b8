"""A journal that is deleted or replaced while in use, damaged by a crash, or restored."""

import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from branchworker import GitTarget, StateError, WaitTimeout
from branchworker.workers.journal.queries import JournalReader
from fixtures import cli
from fixtures.programs import wait_until
from fixtures.service import client, write_config

JOURNAL, LOG = "journal.sqlite3", "journal.sqlite3-wal"
GUARANTEES = Path(__file__).parents[2] / "docs" / "guarantees.md"

KILLED_AFTER_WRITES = """
import os, signal, sys
from branchworker import GitTarget, Service
site = Service(sys.argv[1]).add_target(GitTarget("site", sys.argv[2], window="1h"))
for number in range(5):
    site.write(f"{number}.md", f"edit number {number}")
os.kill(os.getpid(), signal.SIGKILL)
"""


def replace(file):
    subprocess.run(["cp", file, file.with_name("copy")], check=True)
    file.with_name("copy").replace(file)


HARMS = {
    "directory deleted": shutil.rmtree,
    "directory moved": lambda state: state.rename(state.with_name("moved")),
    "journal deleted": lambda state: (state / JOURNAL).unlink(),
    "journal moved": lambda state: (state / JOURNAL).rename(state / "moved"),
    "journal replaced": lambda state: replace(state / JOURNAL),
    "log deleted": lambda state: (state / LOG).unlink(),
    "log replaced": lambda state: replace(state / LOG),
}


def documented(heading, state, backup):
    """Run the commands that the manual gives under a heading."""
    script = re.search(rf"### {heading}\n.*?```sh\n(.*?)```", GUARANTEES.read_text(), re.DOTALL)[1]
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    variables = {"PATH": path, "STATE": str(state), "BACKUP": str(backup)}
    subprocess.run(["sh", "-ec", script], env=variables, check=True)


def came_back(service):
    """Whether the unpublished edits are marked as a backup's."""
    with service.context.journal._reading() as db:
        return db.execute("SELECT max(restored_through) > 0 FROM branches").fetchone()[0] == 1


@pytest.fixture
def site(start, remote):
    """With one edit published, and one acknowledged."""
    site = start().add_target(GitTarget("site", remote.url))
    site.write("old.md", "0")
    site.flush()
    site.write("before.md", "1")
    return site


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.mark.parametrize("harm", HARMS)
def test_nothing_is_acknowledged_and_earlier_edits_go_out(start, state, remote, harm):
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    receipt = site.write("before.md", "1")
    HARMS[harm](state)
    with pytest.raises(WaitTimeout) as waiting:
        receipt.wait(0)
    assert "safe" not in str(waiting.value)
    for call in (service.context.journal.check_in_place, lambda: site.write("after.md", "2")):
        with pytest.raises(StateError, match="deleted, moved or replaced"):
            call()
    assert service.close() == 0
    assert remote.files() == {"before.md": b"1"}
    assert not list(state.glob("rescued*"))


@pytest.mark.parametrize("harm", HARMS)
def test_what_cannot_be_published_is_saved(start, state, remote, harm):
    remote.hook("pre-receive", "echo read-only; exit 1")
    with pytest.warns(RuntimeWarning, match="1 edit could not") as said, start() as service:
        service.add_target(GitTarget("site", remote.url)).write("a.md", "1")
        HARMS[harm](state)
    message = str(said[0].message)
    assert "Nothing is lost" not in message
    documented("Restoring", state, re.search(r"saved in (\S+);", message)[1])
    remote.hook("pre-receive", None)
    start().flush()
    assert remote.files() == {"a.md": b"1"}


def test_a_journal_that_is_moved_back_works_again(site, state, remote):
    moved = state.rename(state.with_name("moved"))
    with pytest.raises(StateError):
        site.write("refused.md", "2")
    moved.rename(state)
    site.write("after.md", "3")
    site.flush()
    assert sorted(remote.files()) == ["after.md", "before.md", "old.md"]


@pytest.mark.parametrize("command", [f"cp ../backup {JOURNAL}", f"truncate -s 32 {LOG}"])
def test_files_that_were_overwritten_are_not_trusted(start, state, remote, command):
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    documented("Backing up", state, state.with_name("backup"))
    site.write("before.md", "1")
    subprocess.run(command.split(), cwd=state, check=True)
    for call in (lambda: site.write("after.md", "2"), service.close):
        with pytest.raises(StateError, match="replaced"):
            call()
    assert remote.tip() is None


def test_a_backup_tool_may_empty_the_log(site, state, remote):
    with closing(sqlite3.connect(state / JOURNAL)) as db:
        assert db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0
    site.write("after.md", "2")
    site.flush()
    assert sorted(remote.files()) == ["after.md", "before.md", "old.md"]


def test_serve_answers_507_and_admits_it(tmp_path, remote):
    config = write_config(tmp_path, remote.url, {"site": {"window": "1h"}}, state_dir="state")
    remote.hook("pre-receive", "echo read-only; exit 1")
    with cli.Running("serve", "--config", config) as served:
        url = wait_until(lambda: re.search(r"Listening on (\S+)", served.output))[1]
        with client(url, "token-of-site") as http:
            assert http.put("/targets/site/files/a.md", content="1").status_code == 202
            assert httpx.get(f"{url}/healthz").status_code == 200
            shutil.rmtree(tmp_path / "state")
            assert httpx.get(f"{url}/healthz").status_code == 503
            assert http.put("/targets/site/files/b.md", content="2").status_code == 507
        assert served.stop() == 1
        assert "Nothing is lost" not in served.output
        assert "1 edit could not be published yet. The journal" in served.output


@pytest.fixture
def crashed(state, remote):
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_WRITES, state, remote.url])
    assert killed.returncode == -signal.SIGKILL


@pytest.mark.filterwarnings("error")
def test_a_crash_alone_is_no_loss(crashed, start, remote):
    service = start()
    assert not came_back(service)
    service.flush()
    assert len(remote.files()) == 5


@pytest.mark.parametrize("harm", ["altered", "cut short"])
def test_a_damaged_log_stops_the_start(crashed, start, state, remote, harm):
    log = (state / LOG).read_bytes()
    before, text, after = log.partition(b"edit number 2")
    (state / LOG).write_bytes(before + (text.upper() + after if harm == "altered" else b""))
    files = [state / name for name in (JOURNAL, LOG, "witness")]
    contents = [file.read_bytes() for file in files]
    with pytest.raises(StateError, match="lacks the last 3"), JournalReader(state).snapshot():
        pass  # as `status` does
    for _ in range(2):
        with pytest.raises(StateError, match="lacks the last 3 acknowledged calls") as error:
            start()
    assert [file.read_bytes() for file in files] == contents
    Path(str(error.value).rpartition("delete ")[2]).unlink()
    start().flush()
    assert sorted(remote.files()) == ["0.md", "1.md"]


def test_a_log_that_is_gone_is_reported(crashed, start, state):
    (state / LOG).unlink()
    with pytest.warns(RuntimeWarning, match="lacks the last 5 acknowledged calls"):
        start()


@pytest.mark.parametrize("since", ["more edits", "a publication", "a lost disk"])
def test_the_documented_backup_of_a_running_service_restores(start, state, remote, since):
    backup = state.with_name("backup")
    with start() as service:
        site = service.add_target(GitTarget("site", remote.url))
        site.write("a.md", "1", cursor="7")
        documented("Backing up", state, backup)
        for number in range(2 if since == "more edits" else 0):
            site.write("b.md", str(number))
    if since == "a lost disk":
        shutil.rmtree(state)
    documented("Restoring", state, backup)
    with warnings.catch_warnings(record=True, action="always") as said:
        service = start(resume=False)
    losses = [re.search(r"last (\d+) ack", str(it.message))[1] for it in said]
    assert losses == (["2"] if since == "more edits" else [])
    assert came_back(service)
    assert service.add_target(GitTarget("site", remote.url)).cursor == "7"
    service.close(flush=False)
    with warnings.catch_warnings(action="error"):
        start()


@pytest.mark.parametrize("how", ["untouched", "moved", "copied", "copied over"])
@pytest.mark.filterwarnings("error")
def test_a_copy_of_the_whole_directory_counts_as_a_backup(start, state, remote, how):
    service = start()
    service.add_target(GitTarget("site", remote.url)).write("a.md", "1")
    service.close(flush=False)
    other = state.with_name("other")
    if how == "moved":
        state = state.rename(other)
    elif how != "untouched":
        subprocess.run(["cp", "-a", state, other], check=True)
        start().close()
        if how == "copied":
            state = other
        else:
            subprocess.run(["cp", "-a", other / JOURNAL, other / "witness", state], check=True)
    assert came_back(start(state_dir=state, resume=False)) == how.startswith("copied")


@pytest.mark.filterwarnings("error")
def test_a_journal_of_format_1_is_no_backup(start, state, remote):
    stored = Path(__file__).parents[2] / "fixtures" / "state_v1.sql"
    state.mkdir()
    with closing(sqlite3.connect(state / JOURNAL)) as db:
        db.executescript(stored.read_text().replace("/REMOTE", str(remote.path.resolve())))
    for _ in range(2):
        service = start(resume=False)
        assert not came_back(service)
        service.close(flush=False)


def test_a_dry_run_is_quiet(state, remote, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    command = ["sync", folder, "--remote", remote.url, "--state-dir", state]
    (folder / "a.md").write_text("1")
    assert cli.run(*command).returncode == 0
    rehearsed = cli.run(*command, "--dry-run")
    assert (rehearsed.returncode, rehearsed.stderr) == (0, "")
