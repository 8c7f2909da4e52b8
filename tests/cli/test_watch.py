import json
import os
import pty
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from fixtures import cli
from fixtures.folders import ADA, without_privileges, write
from fixtures.programs import wait_until


def status(folder):
    (report,) = json.loads(cli.run("status", folder, "--json").stdout)
    return report


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_burst_is_one_commit_and_a_signal_flushes_it(notes, remote, number):
    with cli.Running("watch", notes, "--remote", remote.url, "--window", "1m") as watch:
        watch.wait_for(f"Watching {notes}: publishing to main of {remote.url}")
        for save in range(20):
            write(notes, {"a.md": f"save {save}"})
        assert watch.stop(number) == 0
        assert watch.output.count("Pushed 1 commit to main") == 1
    assert remote.files() == {"a.md": b"save 19"}
    assert len(remote.log()) == 1


def test_commands_for_a_running_folder(notes, remote):
    options = ("--remote", remote.url, "--window", "1m", "--author", ADA)
    with cli.Running("watch", notes, *options) as watch:
        watch.wait_for("Watching")
        assert cli.run("flush", notes).returncode == 0
        write(notes, {"a.md": "b\n"})
        wait_until(lambda: status(notes)["window"])
        assert "-a\n+b\n" in cli.run("diff", cwd=notes).stdout
        assert "Published" in cli.run("save", notes, "-m", "Say b").stdout
        late = cli.run("save", notes, "-m", "Too late")
        assert "message was not used" in late.stderr and "--window" in late.stderr
        assert "Ada: Say b" in cli.run("log", notes).stdout
        second = cli.run("sync", notes, *options)
        assert second.returncode == 1 and "already watched" in second.stderr
    assert [commit.subject for commit in remote.log()] == ["Add a.md", "Say b"]


def test_two_folders_of_one_name_share_a_deep_state_directory(notes, remote, tmp_path):
    write(other := tmp_path / "other" / "notes", {"b.md": "b\n"})
    state = ("--state-dir", tmp_path / ("deep" * 30))
    options = (*state, "--remote", remote.url, "--window", "1m")
    with (
        cli.Running("watch", notes, *options, "--branch", "one") as one,
        cli.Running("watch", other, *options, "--branch", "two") as two,
    ):
        one.wait_for("Watching")
        two.wait_for("Watching")
        assert "uvloop" not in Path(f"/proc/{one.process.pid}/maps").read_text()
        again = cli.run("sync", other, *options, "--branch", "three")
        assert again.returncode == 1 and "`branchworker flush`" in again.stderr
        assert cli.run("flush", other, *state).returncode == 0
        assert remote.branches() == ["two"]
        reports = json.loads(cli.run("status", *state, "--json").stdout)
        assert sorted(it["folder"] for it in reports) == [str(notes), str(other)]
        two.stop(signal.SIGKILL)
        assert "no `watch` is running" in cli.run("flush", other, *state).stderr
        write(other, {"b.md": "changed\n"})
        _, stopped = json.loads(cli.run("status", *state, "--fresh", "--json").stdout)
        assert (stopped["running"], stopped["changed"][0]["path"]) == (False, "b.md")
        assert "is running" in cli.run("flush", *state, "--target", stopped["target"]).stderr
        assert "Published" in cli.run("save", notes, *state, "-m", "Begin").stdout
        assert cli.run("sync", other, *options, "--branch", "two").returncode == 0
    assert (set(remote.files("one")), set(remote.files("two"))) == ({"a.md"}, {"b.md"})


def test_an_outage_is_told_and_its_edits_wait_for_the_next_run(notes, http_server, http_remote):
    options = ("--remote", http_remote.url, "--branch", "main", "--window", "0")
    http_server.fail(503)
    with cli.Running("watch", notes, *options) as watch:
        watch.wait_for("Next retry in")
        assert watch.stop() == 1
        assert "1 edit could not be published yet" in watch.output
    report = status(notes)
    assert (report["running"], report["unpublished_edits"]) == (False, 1)
    stopped = cli.run("flush", notes)
    assert stopped.returncode == 1 and "sync" in stopped.stderr
    assert "sync FOLDER -m" in cli.run("save", notes, "-m", "Too late").stderr
    http_server.heal()
    with cli.Running("watch", notes, *options) as watch:
        watch.wait_for("Pushed 1 commit")
    assert http_remote.files() == {"a.md": b"a\n"}


def test_a_first_watch_waits_to_learn_the_default_branch(notes, http_server):
    remote = http_server.create(default_branch="trunk")
    remote.commit({"README": "theirs"})
    http_server.fail(503)
    with cli.Running("watch", notes, "--remote", remote.url, "--window", "0") as watch:
        watch.wait_for("Next retry in")
        http_server.heal()
        watch.wait_for("Pushed 1 commit to trunk")
    assert remote.branches() == ["trunk"]


def test_the_wait_for_the_default_branch_can_be_stopped(notes, home, http_server, http_remote):
    http_server.fail(503)
    with cli.Running("watch", notes, "--remote", http_remote.url) as watch:
        watch.wait_for("give --branch")
        assert watch.stop() == 130 and "Traceback" not in watch.output
    assert list(home.iterdir()) == []


def test_the_command_for_held_deletions_works_as_printed(notes, remote, tmp_path):
    options = ("--remote", remote.url, "--state-dir", tmp_path / "my state", "--window", "0")
    with cli.Running("watch", notes, *options) as watch:
        watch.wait_for("Pushed")
        notes.rename(tmp_path / "away")
        notes.mkdir()
        watch.wait_for("deletions are held")
        command = watch.output.partition("confirm with `branchworker ")[2].partition("`")[0]
        assert cli.run(*shlex.split(command)).returncode == 0
    assert remote.files() == {}


def test_a_directory_that_becomes_readable_is_watched(notes, remote, monkeypatch):
    write(notes, {"locked/x": "1"})
    (notes / "locked").chmod(0)
    monkeypatch.setattr(cli, "COMMAND", [*without_privileges(), *cli.COMMAND])
    options = ("--remote", remote.url, "--window", "0", "--cooldown", "0")
    with cli.Running("watch", notes, *options) as watch:
        try:
            watch.wait_for("locked is not published")
        finally:
            (notes / "locked").chmod(0o700)
        for text in (b"1", b"2", b"3"):
            write(notes, {"locked/x": text})
            wait_until(lambda text=text: remote.files().get("locked/x") == text)


def test_a_terminal_shows_progress_on_a_large_import(notes):
    write(notes, {f"{number}.bin": bytes([number]) * 2**22 for number in range(3)})
    ours, theirs = pty.openpty()
    command = [*cli.COMMAND, "sync", notes]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as sync:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal reports its end
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert sync.returncode == 0
    assert shown.index(b"Reading files") < shown.index(b"Read 4 files") < shown.index(b"Added")
