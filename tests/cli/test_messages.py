"""What a newcomer reads: help, holds, and reports that claim no more than is known."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from branchworker.cli import app_for
from branchworker.events.errors import NotPublished
from branchworker.events.notices import Published
from branchworker.events.outcomes import Commit
from fixtures import cli
from fixtures.clones import User
from fixtures.folders import ADA, PRIVATE_KEY, write
from fixtures.git import BareRemote, git

COMMANDS = {it: get_command(app_for([it])).commands[it] for it in get_command(app_for([])).commands}


def said(*args, exits=0):
    done = cli.run(*args)
    assert done.returncode == exits, done.stdout + done.stderr
    return done.stdout + done.stderr


def local_history(output):
    return BareRemote(Path(re.search(r"To get the history: .* (\S+)$", output, re.MULTILINE)[1]))


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_is_in_plain_words_and_its_examples_parse(command):
    shown = CliRunner().invoke(app_for(command.split()), [*command.split(), "-h"])
    assert shown.exit_code == 0
    assert not re.search("(?i)journal|accepted|(?<!--)target", shown.output)
    assert "one-way" in shown.output or command not in ("", "watch", "sync")
    for example in shown.output.partition("Examples:")[2].strip().splitlines():
        _, name, *arguments = shlex.split(example.strip().partition("   ")[0])
        COMMANDS[name].make_context(name, arguments)


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "branchworker", "watch", "-h"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Examples:" in done.stdout
    assert not re.search(r"\| +(pygit2|pykka|sqlite3|watchdog|loguru)\n", done.stderr)


def test_holds_show_in_a_dry_run_a_sync_and_the_status(notes, remote):
    write(notes, {".ssh/id_ed25519": PRIVATE_KEY, "a.zip.part": "half"})
    options = (notes, "--remote", remote.url)
    rehearsed = said("sync", *options, "--dry-run", exits=1)
    assert "a.zip.part has the name of an unfinished" in rehearsed and "publish 1 file" in rehearsed
    for output in (rehearsed, said("sync", *options, exits=1), said("status", notes)):
        assert output.count("--allow /.ssh/id_ed25519") == 1
    assert set(remote.files()) == {"a.md"}
    said("sync", *options, "--allow", "/.ssh/id_ed25519")
    assert set(remote.files()) == {"a.md", ".ssh/id_ed25519"}


def test_a_fresh_status_names_what_is_skipped_for_its_name(notes, remote):
    (notes / "chapter1.part").write_text("text")
    said("sync", notes, "--remote", remote.url)
    assert "--allow /chapter1.part" in said("status", notes, "--fresh")


def test_tracked_only_by_gits_setting_is_for_clones_and_is_announced(notes, remote, tmp_path):
    git("config", "--global", "status.showUntrackedFiles", "no")
    assert "tracked" not in said("sync", notes, "--remote", remote.url).replace(str(tmp_path), "")
    git("clone", remote.url, clone := tmp_path / "clone")
    (clone / "b.md").write_text("b")
    assert "--no-tracked-only" in said("sync", clone)
    assert set(remote.files()) == {"a.md"}
    said("sync", clone, "--no-tracked-only")
    assert set(remote.files()) == {"a.md", "b.md"}


@pytest.mark.parametrize("is_clone", [False, True])
def test_a_fresh_status_sees_what_changed_while_nothing_ran(tmp_path, remote, is_clone):
    remote.commit({"README": "theirs"})
    folder = User.cloning(remote, tmp_path / "notes").folder if is_clone else tmp_path / "notes"
    write(folder, {"a.md": "a", "skipped.bin": "x"})
    said("sync", folder, "--remote", remote.url, "--exclude", "*.bin")
    assert "healthy" in said("status", folder, "--fresh")
    write(folder, {"new.md": "new"})
    (folder / "a.md").unlink()
    tip = remote.tip()
    assert "deleted      a.md" in said("status", folder, "--fresh")
    (report,) = json.loads(said("status", folder, "--fresh", "--json"))
    assert (report["state"], report["unpublished_edits"]) == ("waiting", 2)
    assert [it["path"] for it in report["changed"]] == ["a.md", "new.md"]
    stale = said("status", folder)
    assert "healthy" not in stale and "not known" in stale
    assert remote.tip() == tip


@pytest.mark.parametrize("chosen", [(), ("--remote", "origin")])
def test_a_fresh_status_follows_gits_settings_as_sync_would(tmp_path, remote, make_remote, chosen):
    remote.commit({"README": "theirs"})
    user, fork = User.cloning(remote, tmp_path / "notes"), make_remote("fork")
    said("sync", user.folder, *chosen)
    user.git("config", "push.default", "nothing")
    output = said("status", user.folder, "--fresh", exits=0 if chosen else 1)
    assert ("healthy" in output) == ("push.default" not in output) == bool(chosen)
    user.git("config", "push.default", "current")
    user.git("remote", "add", "fork", fork.url)
    user.git("config", "remote.pushDefault", "fork")
    (report,) = json.loads(said("status", user.folder, "--fresh", "--json"))
    there, state = (remote, "healthy") if chosen else (fork, "waiting")
    assert report["remote"].endswith(there.url) and report["remote_head"] == there.tip()
    assert report["state"] == state


def test_a_renamed_folder_continues_its_local_history(notes, tmp_path):
    write(notes, {"b.md": "b", ".env": "KEY=1"})
    output = said("sync", notes, "--branch", "drafts")
    assert "Pushed" not in output and "Added 1 commit to the local history" in output
    diary = notes.rename(tmp_path / "diary")
    (diary / "b.md").unlink()
    assert f"was {notes}" in said("status", diary, exits=2)
    assert "Would publish 0 files and delete 1 file" in said("sync", diary, "--dry-run")
    history = local_history(said("sync", diary))
    assert [commit.subject for commit in history.log("drafts")] == ["Add 3 files", "Delete b.md"]
    assert [it["target"] for it in json.loads(said("status", diary, "--json"))] == ["diary"]

    shutil.copytree(diary, copy := tmp_path / "on-another-disk")
    shutil.rmtree(diary)
    assert f"--state-dir {history.path.parent}" in said("sync", copy)


def test_an_older_copy_is_not_called_up_to_date(notes, remote):
    remote.commit({"a.md": "a\n"})
    remote.commit({"a.md": "newer\n"})
    output = said("sync", notes, "--remote", remote.url)
    assert "older version" in output and "Up to date" not in output


def test_a_clone_tells_a_deletion_that_came_down_and_a_fetch_that_failed(
    tmp_path, http_server, http_remote
):
    http_remote.commit({"a.md": "a", "b.md": "b"})
    user = User.cloning(http_remote, tmp_path / "notes")
    try:
        http_remote.commit({"a.md": "edited", "b.md": None})
        user.sync()
        assert user.said("1 file changed, 1 file deleted")
        http_server.fail(503)
        with pytest.raises(NotPublished, match="could not sync main"):
            user.sync()
        assert user.said("Could not sync main") and not user.said("Could not publish")
        user.write("a.md", "mine")
        with pytest.raises(NotPublished):
            user.sync()
        assert user.said("Could not publish main")
    finally:
        user.stop()


def test_a_push_of_several_commits_does_not_hide_an_earlier_deletion():
    subjects = ["Add a", "Update a; delete b", "Update c"]
    commits = tuple(Commit("0" * 40, ADA, subject, 0, "notes") for subject in subjects)
    assert str(Published("url", "main", "1" * 40, commits)).endswith("delete b; Update c")


def test_a_clone_tells_what_has_yet_to_come_down(remote, tmp_path):
    remote.commit({"a.md": "a", "b.md": "b"})
    user = User.cloning(remote, tmp_path / "clone")
    said("sync", user.folder)
    remote.commit({"a.md": "new"})
    remote.commit({"b.md": None})
    refs = user.git("for-each-ref")
    rehearsed = said("sync", user.folder, "--dry-run")
    assert "incoming a.md (modified)\nincoming b.md (deleted)" in rehearsed
    assert "Would pull 2 commits" in rehearsed and user.git("for-each-ref") == refs
    remote.commit({"c.md": "c"})
    fresh = said("status", user.folder, "--fresh")
    assert ": waiting" in fresh and "3 commits to come down" in fresh
    user.git("fetch")
    assert json.loads(said("status", user.folder, "--json"))[0]["behind"] == 3


def test_being_on_another_branch_is_no_failure(remote, tmp_path):
    remote.commit({"a.md": "a"})
    user = User.cloning(remote, tmp_path / "clone")
    user.sync()
    user.write("a.md", "edited")
    user.scan()
    user.git("switch", "-c", "side")
    with pytest.raises(NotPublished):
        user.sync()
    assert user.running.status()[0].state == "suspended"
    user.stop()
    status = ("status", "--state-dir", user.state_dir)
    for shown in (said(*status), said(*status, "--fresh")):
        assert ": suspended" in shown and "git switch main" in shown
        assert not re.search("error|failure|failing", shown.replace(str(tmp_path), ""))
    user.git("switch", "main")
    assert ": waiting" in said(*status, "--fresh")


def test_nor_is_losing_races(remote, tmp_path):
    remote.commit({"a.md": "a"})
    user = User.cloning(remote, tmp_path / "clone")
    rival = "-c user.name=Bo -c user.email=bo@example.com commit-tree -m Rival -p main main:"
    at = f"git --git-dir={shlex.quote(str(remote.path))}"
    user.hook("pre-push", f"{at} update-ref refs/heads/main $({at} {rival})")
    user.write("a.md", "edited")
    with pytest.raises(NotPublished):
        user.sync()
    (status,) = user.running.status()
    user.stop()
    assert (status.state, status.error_kind) == ("waiting", "moved")


def test_a_dry_run_knows_an_older_copy(notes, remote):
    remote.commit({"a.md": "a\n", "b.md": "theirs"})
    remote.commit({"a.md": "newer\n"})
    write(notes, {"b.md": "mine"})
    rehearsed = said("sync", notes, "--remote", f"file://{remote.path}", "--dry-run")
    assert "older    a.md" in rehearsed and "modified b.md" in rehearsed
    assert "Would publish 1 file\n" in rehearsed


def test_a_message_is_never_dropped_in_silence(notes, remote):
    options = (notes, "--remote", remote.url)
    assert "not used" not in said("sync", *options, "-m", "First")
    assert "not used: there was nothing to commit" in said("sync", *options, "-m", "Second")
    write(notes, {".env": "TOKEN=1"})
    assert "not used: what has changed is held" in said("sync", *options, "-m", "Third", exits=1)
    with cli.Running("watch", *options, "--window", "1h") as watch:
        watch.wait_for("Watching")
        shown = said("save", notes, "-m", "Fourth")
        assert "--allow /.env" in shown and "not used: if it is about a held file" in shown
        write(notes, {"a.md": "edited"})
        shown = said("save", notes, "-m", "Fifth")
        assert "--allow /.env" in shown and "Published" in shown
