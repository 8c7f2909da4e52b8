import os
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from branchworker import GitTarget, Service
from fixtures import cli
from fixtures.folders import ADA, added_tree, pages, published_tree, without_privileges, write
from fixtures.git import BareRemote, git


def sync(*args, exits=0):
    done = cli.run("sync", *args)
    assert done.returncode == exits, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def snapshot(folder):
    return {path: path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))}


def test_the_standard_library_over_http(tmp_path, http_remote):
    folder = tmp_path / "stdlib"
    for package in ("json", "email", "venv", "tomllib"):
        shutil.copytree(Path(sysconfig.get_path("stdlib"), package), folder / package)
    before = snapshot(folder)
    git("config", "--global", "user.name", "Ada")
    git("config", "--global", "user.email", "ada@example.com")
    assert "Pushed 1 commit to main" in sync(folder, "--remote", http_remote.url)
    assert "Up to date" in sync(folder, "--remote", http_remote.url)
    assert published_tree(http_remote) == added_tree(folder, tmp_path / "reference.git")
    assert [commit.author for commit in http_remote.log()] == [ADA]
    assert snapshot(folder) == before
    http_remote.fsck()


def test_with_no_remote_and_no_identity_it_says_how_to_clone(notes, tmp_path):
    output = sync(notes, "--message", "Notes: {summary} ({count})", "--path", "my docs")
    command = shlex.split(output.partition("To get the history: ")[2].splitlines()[0])
    subprocess.run([*command, tmp_path / "copy"], check=True, capture_output=True)
    assert (tmp_path / "copy/my docs/a.md").read_text() == "a\n"
    assert git("log", "--format=%s", cwd=tmp_path / "copy") == "Notes: Add my docs/a.md (1)"


def test_a_failure_exits_1_and_a_recreated_remote_is_filled_again(notes, make_remote):
    remote = make_remote("trunk", default_branch="trunk")
    remote.commit({"README": "theirs"})
    sync(notes, "--remote", remote.url)
    assert set(remote.files()) == {"README", "a.md"}
    shutil.rmtree(remote.path)
    assert "Nothing is lost" in sync(notes, "--remote", remote.url, exits=1)
    BareRemote(remote.path, default_branch="trunk")
    sync(notes, "--remote", remote.url)
    assert set(remote.files()) == {"a.md"}
    assert "name it with --remote" in sync(notes, exits=2)


def test_a_branch_that_lost_the_folder_is_not_called_up_to_date(notes, remote, tmp_path):
    remote.commit({"README": "theirs"})
    options = (notes, "--remote", remote.url, "--branch", "notes")
    sync(*options)
    remote.delete_branch("notes")
    assert "notes lacks 1 of" in sync(*options, exits=1)
    sync(*options, "--state-dir", tmp_path / "new")
    assert set(remote.files("notes")) == {"README", "a.md"}


def test_a_new_branch_that_would_not_differ_has_lost_nothing(notes, remote):
    sync(notes, "--remote", remote.url)
    assert "Up to date" in sync(notes, "--remote", remote.url, "--branch", "draft")
    assert remote.branches() == ["main"]


def test_held_deletions_fail_until_confirmed(notes, remote):
    write(notes, pages(10))
    sync(notes, "--remote", remote.url)
    for file in list(notes.iterdir()):
        file.unlink()
    assert "11 files vanished" in sync(notes, "--remote", remote.url, exits=1)
    assert len(remote.files()) == 11
    sync(notes, "--remote", remote.url, "--confirm-deletions")
    assert remote.files() == {}


def test_what_cannot_be_read_fails_the_sync_and_is_not_deleted(notes, remote):
    write(notes, {"locked/x": "x", "unsearchable/y": "y", "z": "z"})
    sync(notes, "--remote", remote.url)
    write(notes, {"a.md": "edited"})
    for name, mode in (("locked", 0), ("unsearchable", 0o400), ("z", 0)):
        (notes / name).chmod(mode)
    command = [*without_privileges(), *cli.COMMAND, "sync", notes, "--remote", remote.url]
    done = subprocess.run(command, capture_output=True, text=True)
    for name in ("locked", "unsearchable"):
        (notes / name).chmod(0o700)
    assert done.returncode == 1
    assert done.stderr.count("Permission denied") == 3
    assert remote.files() == {
        "a.md": b"edited",
        "locked/x": b"x",
        "unsearchable/y": b"y",
        "z": b"z",
    }
    assert "z is not published" in cli.run("status", notes).stdout


def test_a_dry_run_stores_nothing_and_leaves_out_the_state_directory(notes, home):
    options = (notes, "--state-dir", notes / "state")
    assert "Would publish 1 file" in sync(*options, "--dry-run")
    assert os.listdir(notes) == ["a.md"] and os.listdir(home) == []
    sync(*options)
    (notes / "a.md").rename(notes / os.fsdecode(b"b\xff\n.md"))
    *listing, total = sync(*options, "--dry-run").splitlines()[1:4]
    assert [line.split() for line in listing] == [["deleted", "a.md"], ["added", r"b\udcff\n.md"]]
    assert total == "Would publish 1 file and delete 1 file"
    assert set(BareRemote(notes / "state/remote.git").files()) == {"a.md"}


def test_two_folders_do_not_share_a_local_history_but_a_moved_one_keeps_it(notes, tmp_path):
    state = ("--state-dir", tmp_path / "state")
    sync(notes, *state)
    write(tmp_path / "other", {"a.md": "other"})
    assert f"holds {notes}" in sync(tmp_path / "other", *state, exits=2)
    assert "Up to date" in sync(notes.rename(tmp_path / "moved"), *state)


def test_a_refusal_is_listed_until_the_file_is_fixed(notes, remote):
    verdict = "{ echo 'file key is secret'; exit 1; }"
    remote.hook("pre-receive", f'read o n r; ! git grep -q SECRET "$n" || {verdict}')
    write(notes, {"key": "SECRET"})
    assert "Refused write 1, key" in sync(notes, "--remote", remote.url, exits=1)
    assert "key: " in cli.run("refused", notes).stdout
    (notes / "key").unlink()
    sync(notes, "--remote", remote.url)
    assert set(remote.files()) == {"a.md"}


def test_a_dry_run_leaves_out_what_a_clone_would_take_back(remote, tmp_path):
    remote.commit({"a.md": "a"})
    git("clone", remote.url, clone := tmp_path / "clone")
    write(clone, {"diary.txt": "private"})
    away = remote.path.rename(remote.path.with_name("away"))
    assert cli.run("sync", clone).returncode == 1
    away.rename(remote.path)
    write(clone, {".gitignore": "diary.txt\n"})
    listing = cli.run("sync", clone, "--dry-run").stdout
    assert "Would publish 1 file" in listing and "added    diary.txt" not in listing


def test_flush_reaches_a_python_program(remote, tmp_path):
    with Service(tmp_path / "state") as service:
        service.add_target(GitTarget("site", remote.url, window="1h")).write("a.md", "a")
        done = cli.run("flush", "--state-dir", service.state_dir)
        assert (done.returncode, done.stderr, remote.files()) == (0, "", {"a.md": b"a"})
