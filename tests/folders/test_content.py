"""What is published is what `git add -A` would record."""

import os
import shutil
import socket

import pytest

from branchworker.events.edits import MAX_FILE_BYTES
from branchworker.folders import file_reader
from fixtures.folders import ADA, write
from fixtures.git import BareRemote, git
from fixtures.programs import require

NAMES = [
    "new\nline", ":(top)colon", ":/x", "-dash", "--", " space ", "tab\t", 'quo"te', "back\\slash",
    "star*", "[a]", "!bang", "#hash", "é", "e\u0301", os.fsdecode(b"latin\xe9"), "a..b", "{x}",
]  # fmt: skip


def test_any_name_mode_and_link(site, tmp_path):
    site.write({".gitattributes": "* text=auto\n"})
    site.write({name: "one\r\n" for name in NAMES if "/" not in name})
    site.write({f"{name}.d/{name}": "two\r\n" for name in NAMES} | {"run": "", "empty": ""})
    (site.path / "run").chmod(0o700)
    write(tmp_path, {"outside/secret": "no"})
    (site.path / "out").symlink_to(tmp_path / "outside")
    (site.path / "dangling").symlink_to("missing")
    (site.path / "hollow").mkdir()
    site.start(exclude=("nothing",))
    site.wait_until_like_git()
    assert site.remote.modes()["out"] == site.remote.modes()["dangling"] == "120000"
    assert [commit.author for commit in site.remote.log()] == [ADA]
    site.remote.fsck()


def test_ignore_rules_with_negation_and_the_users_own(site, home):
    write(home, {".config/git/ignore": "*.bak\n"})
    site.write({".gitignore": "*.log\n!keep.log\nbuild/\n!build/x\n/top\nd/*\n!d/in\n"})
    site.write(dict.fromkeys(["a.log", "keep.log", "build/x", "top", "s/top", "a.bak"], "x"))
    site.write({"d/in": "x", "d/out": "x", "s/.gitignore": "!*.log\n", "s/b.log": "x"})
    site.start(watch=True)
    site.wait_until_like_git()
    site.write({".gitignore": "a.log\n", "keep.log": "edited"})
    site.wait_until_like_git()
    assert "build/x" in site.remote.files()


def test_editors_files_make_no_commit(site):
    site.write({"a.md": "a", ".gitignore": "build/\n"})
    site.start(watch=True)
    site.write(dict.fromkeys([".a.md.swp", "~$a.docx", "a.md~", ".#a.md", "build/x"], "churn"))
    site.flush()
    assert len(site.remote.log()) == 1


def test_exclude_beats_gitignore_and_leaves_published_files_alone(site):
    site.write({"old.key": "1", "gone.key": "1", ".gitignore": "!*.key\n"})
    site.start()
    site.write(dict.fromkeys(["old.key", "s/new.key", "ok.key", "top", "s/top", "abs/x"], "2"))
    (site.path / "gone.key").unlink()
    site.start(exclude=("*.key", "!ok.key", "./top", f"{site.path}/abs"))
    assert site.remote.files() == {
        ".gitignore": b"!*.key\n", "old.key": b"1", "gone.key": b"1", "ok.key": b"2", "s/top": b"2",
    }  # fmt: skip


def test_attributes_and_a_change_to_them(site):
    git("config", "--global", "filter.upper.clean", "tr a-z A-Z")
    site.write({"a.txt": "a\r\n", "b.up": "b", "c.id": "$Id: 1 $", "d.raw": "d\r\n"})
    site.start()
    site.write({".gitattributes": "*.txt text\n*.up filter=upper\n*.id ident\n*.raw -text\n"})
    files = site.flush()
    assert (files["a.txt"], files["d.raw"]) == (b"a\n", b"d\r\n")
    assert (files["b.up"], files["c.id"]) == (b"B", b"$Id$")


@pytest.mark.parametrize("command", [None, "false", "no-such-program"])
def test_a_missing_or_failing_filter_holds_only_its_file(site, command):
    if command:
        git("config", "--global", "filter.crypt.clean", command)
    site.write({".gitattributes": "*.key filter=crypt\n", "a.key": "plain", "b.md": "b"})
    site.start()
    assert set(site.remote.files()) == {".gitattributes", "b.md"}
    (problem,) = site.folder.problems
    assert "a.key" in problem and "crypt" in problem
    git("config", "--global", "filter.crypt.clean", "tr a-z n-za-m")
    assert site.flush()["a.key"] == b"cynva"
    assert site.folder.problems == []


def test_a_published_file_stays_held_until_its_new_filter_is_there(site):
    site.write({"a.key": "plain"})
    site.start()
    site.write({".gitattributes": "*.key filter=crypt\n"})
    site.flush()
    site.start()
    assert "a.key" in site.folder.problems[0]
    git("config", "--global", "filter.crypt.clean", "tr a-z n-za-m")
    assert site.flush()["a.key"] == b"cynva"


def test_lfs_sends_the_pointer_and_the_object(site):
    require("git-lfs")
    git("lfs", "install", "--skip-repo", cwd=site.path)
    site.write({".gitattributes": "*.mp3 filter=lfs -text\n", "song.mp3": "la" * 500})
    site.start()
    assert site.remote.files()["song.mp3"].startswith(b"version https://git-lfs")
    stored = [it.read_bytes() for it in (site.remote.path / "lfs").rglob("*") if it.is_file()]
    assert b"la" * 500 in stored
    assert sorted(os.listdir(site.path)) == [".gitattributes", "song.mp3"]


def test_special_and_oversized_files_are_held_and_never_deleted(site, monkeypatch):
    site.write({"pipe": "was a file", "big": "was small", "a.md": "a"})
    site.start()
    (site.path / "pipe").unlink()
    os.mkfifo(site.path / "pipe")
    os.truncate(site.path / "big", MAX_FILE_BYTES + 1)
    monkeypatch.chdir(site.path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("sock")
    site.write({"a.md": "b", "git~1/x": "x"})
    assert site.flush() == {"pipe": b"was a file", "big": b"was small", "a.md": b"b"}
    (status,) = site.service.status()
    assert [line.split()[0] for line in status.problems] == ["big", "git~1/x", "pipe", "sock"]
    assert set(site.said) == set(status.problems)


def test_nested_repositories(site):
    for name in ("lib", "fresh"):
        git("init", site.path / name)
    site.write({"lib/x": "x", "fresh/x": "x", "sub/.git": "broken", "sub/b.md": "b", "a.md": "a"})
    git("commit", "--allow-empty", "-m", "One", cwd=site.path / "lib")
    site.start(watch=True)
    assert site.remote.modes() == {"a.md": "100644", "lib": "160000", "sub/b.md": "100644"}
    assert sorted(line.split()[0] for line in site.said) == ["fresh", "lib", "sub"]
    shutil.rmtree(site.path / "fresh")
    git("commit", "--allow-empty", "-m", "Two", cwd=site.path / "lib")
    site.write({"a.md": "edited"})
    site.wait_until_like_git()


def test_state_directories_and_the_remote_inside_are_never_published(site):
    site.remote = BareRemote(site.path / "remote.git")
    site.write({"a.md": "a"})
    for name in ("first", "second"):  # the first one is left behind, with whatever it holds
        site.state_dir = site.path / name
        site.start(watch=True)
    site.write({"first/token": "secret", "b.md": "b"})
    assert set(site.flush()) == {"a.md", "b.md"}


def test_a_file_that_changes_while_it_is_read_is_read_again(site, monkeypatch):
    site.write({"a.md": "half"})
    pread = os.pread

    def interfering(*args):
        content = pread(*args)
        if content == b"half":
            site.write({"a.md": "half and the rest"})
        return content

    monkeypatch.setattr(os, "pread", interfering)
    site.start()
    assert site.remote.files() == {"a.md": b"half and the rest"}
    assert len(site.remote.log()) == 1


def test_an_edit_of_the_same_size_within_one_tick_is_not_missed(site, monkeypatch):
    site.write({"a.md": "one"})
    # A filesystem whose clock has not ticked since the file was made.
    stamp = file_reader.stamp_of((site.path / "a.md").stat())
    for module in ("file_reader", "survey"):
        monkeypatch.setattr(f"branchworker.folders.{module}.stamp_of", lambda _: stamp)
    monkeypatch.setattr(file_reader, "FINE_TICK", 3600)
    monkeypatch.setattr(file_reader, "_COARSE_TICK", 3600)
    site.start()
    site.write({"a.md": "two"})
    assert site.flush() == {"a.md": b"two"}


def test_an_edit_that_restores_the_modification_time_is_not_missed(site):
    site.write({"a.md": "one"})
    site.start()
    before = (site.path / "a.md").stat()
    site.write({"a.md": "two"})
    os.utime(site.path / "a.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert site.flush() == {"a.md": b"two"}


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")
def test_authors_from_owners_even_where_a_file_replaces_a_directory(site):
    site.write({"mine": "1", "theirs": "2", "spot/x": "3"})
    os.chown(site.path / "theirs", 54321, -1)
    site.start(author_from="owner")
    shutil.rmtree(site.path / "spot")
    site.write({"spot": "4"})
    os.chown(site.path / "spot", 54321, -1)
    site.flush()
    assert [(it.author.startswith("54321 <"), it.paths) for it in site.remote.log()] == [
        (True, ("theirs",)), (False, ("mine", "spot/x")), (True, ("spot", "spot/x")),
    ]  # fmt: skip
