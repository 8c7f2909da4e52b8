"""Clones that are set up unusually, and with which Git copes."""

import os
import shlex
import subprocess

import pytest

from branchworker import InvalidInput, NotPublished
from fixtures import cli
from fixtures.clones import User, changed
from fixtures.git import git
from fixtures.programs import wait_until, write_script


@pytest.mark.parametrize(
    "settings",
    [
        "core.splitIndex=true splitIndex.sharedIndexExpire=now splitIndex.maxPercentChange=0",
        "feature.manyFiles=true index.skipHash=true",
        "core.ignoreCase=true",
        "core.symlinks=false core.fileMode=false",
        "core.protectNTFS=true core.protectHFS=true core.precomposeUnicode=true",
        "core.checkStat=minimal core.trustCtime=false diff.autoRefreshIndex=false",
        "diff.renames=copies status.renames=copies diff.relative=true status.branch=true",
        "core.repositoryFormatVersion=1 extensions.partialClone=origin",
    ],
)
def test_no_file_that_exists_is_deleted(user, remote, settings):
    for setting in settings.split():
        user.git("config", *setting.split("="))
    user.git("update-index", "--force-write-index")
    theirs = {"A.md": "upper", "Docs": "a file", "e\u0301": "nfd", "\u00e9": "nfc", "link": "a.md"}
    remote.commit(theirs | {"docs/B.md": "B", "back\\slash": "b"}, modes={"link": "120000"})
    user.write("a.md", changed(1))
    user.start(watch=True, poll=0)
    user.sync()
    user.hook("pre-commit", "true")
    user.write("A.md", "upper, edited")
    user.write("DOCS/b.md", "new")
    user.sync()
    (user.folder / "link").touch()
    user.write("a.md", changed(2))
    user.sync()
    assert user.files() == remote.files() and len(user.files()) == 10
    assert remote.modes()["link"] == "120000"
    assert not remote.git("log", "--diff-filter=D", "--no-renames")
    assert user.git("write-tree") == remote.git("rev-parse", "main^{tree}")


@pytest.mark.parametrize("damage", ["missing", "empty", "intent to add", "emptied with rules"])
def test_an_index_that_lacks_files_deletes_none(user, remote, damage):
    if damage == "emptied with rules":
        remote.commit({".gitignore": "*\n"})
        user.sync()
    tip = remote.tip()
    if damage in ("missing", "emptied with rules"):
        (user.folder / ".git/index").unlink()
    else:
        user.git("read-tree", "--empty")
    if damage == "intent to add":
        user.git("add", "--intent-to-add", ".")
    user.sync()
    assert remote.tip() == tip and user.files() == remote.files()
    if damage in ("missing", "emptied with rules"):
        user.assert_level(remote)


def test_a_clone_that_was_never_checked_out_deletes_nothing(user, remote, tmp_path, adopt):
    empty = adopt(User.cloning(remote, tmp_path / "unborn", "--no-checkout"))
    empty.write("new.md", "n")
    empty.sync()
    assert empty.files() == remote.files() == user.files() | {"new.md": b"n"}
    empty.assert_level(remote)


def test_a_clone_from_a_disk_that_ignores_case(user, remote):
    user.git("config", "core.ignoreCase", "true")
    user.write(".git/info/exclude", "*.log\n")
    user.write("PRIVATE.LOG", "private")
    (user.folder / "a.md").rename(user.folder / "A.md")
    user.sync()
    assert set(remote.files()) == {"A.md", "docs/b.md"}
    user.assert_level(remote)


def test_ignore_stat_is_named_as_the_reason_why_edits_stay(user):
    user.git("config", "core.ignoreStat", "true")
    user.sync()
    assert "core.ignoreStat" in user.running.status()[0].problems[0]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a clone away")
def test_another_accounts_clone_works_where_git_trusts_it(user, remote, home):
    # Only Git expands the tilde, and only newer Git knows `/*`.
    folder = user.folder = user.folder.rename(home / "notes")
    subprocess.run(["chown", "-R", "nobody", folder], check=True)
    with pytest.raises(InvalidInput, match="dubious ownership"):
        user.start()
    has_wildcards = tuple(map(int, git("version").split()[2].split(".")[:2])) >= (2, 46)
    git("config", "--global", "safe.directory", f"{home}/*" if has_wildcards else "~/notes")
    user.write("a.md", changed(1))
    remote.commit({"theirs.md": "t"})
    user.start()
    user.sync()
    user.assert_level(remote)


def test_a_reftable_clone_is_told_how_to_convert(remote, tmp_path, adopt):
    if "--[no-]ref-format" not in git("clone", "-h", check=False):
        pytest.skip("this Git has no reftable")
    remote.commit({"a.md": "a"})
    user = adopt(User.cloning(remote, tmp_path / "notes", "--ref-format=reftable"))
    with pytest.raises(InvalidInput, match="git refs migrate --ref-format=files"):
        user.start()
    user.git("refs", "migrate", "--ref-format=files")
    user.write("a.md", "mine")
    user.start()
    user.sync()
    user.assert_level(remote)


@pytest.mark.parametrize("left", [b"", b"fast-import"])
def test_what_a_full_disk_left_of_an_import_does_not_fail_the_next(user, remote, left):
    packs = user.folder / ".git/objects/pack"
    (theirs := next(packs.glob("*.pack")).with_suffix(".keep")).touch()
    user.hook("reference-transaction", "exit 1")
    user.write("a.md", changed(1))
    with pytest.raises(NotPublished):
        user.sync()
    user.stop()
    (pack,) = {it.with_suffix(".keep") for it in packs.glob("*.pack")} - {theirs}
    for file in packs.glob(f"{pack.stem}.*"):
        file.unlink()
    pack.write_bytes(left)
    user.hook("reference-transaction", "exit 0")
    user.sync()
    user.assert_level(remote)
    assert list(packs.glob("*.keep")) == [theirs]


@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="it needs /proc")
@pytest.mark.parametrize("slow", ["editor", "pre-commit"])
def test_a_window_waits_for_the_users_commit(user, remote, tmp_path, monkeypatch, slow):
    monkeypatch.setattr("branchworker.clones.users_git._LOCK_PATIENCE", 0.3)
    opened, closed = tmp_path / "opened", tmp_path / "closed"
    wait = f"touch {opened}; until [ -e {closed} ]; do sleep 0.02; done"
    write_script(editor := tmp_path / "editor", f'{wait}; echo Mine > "$1"')
    if slow == "pre-commit":
        user.hook(slow, f"[ -e {opened} ] || {{ {wait}; }}")
    user.write("own.md", "o")
    user.git("add", "own.md")
    user.write("a.md", changed(1))
    user.scan()
    with subprocess.Popen(
        ["git", "-c", f"core.editor={editor}", "commit", "--quiet"], cwd=user.folder
    ) as commit:
        try:
            wait_until(opened.exists)
            user.advance(6)
            assert user.said("waiting for your `git commit`")
        finally:
            closed.touch()
    assert commit.returncode == 0
    user.sync()
    assert [it.subject for it in remote.log()] == ["Start", "Mine", "Update a.md"]
    user.assert_level(remote)


def test_a_sync_from_the_users_own_hook_does_not_wait_for_it(user, remote):
    user.hook("post-commit", shlex.join([*cli.COMMAND, "sync", "."]))
    user.commit({"own.md": "o"}, "Mine")
    user.assert_level(remote)


@pytest.fixture
def library(user, make_remote):
    library = make_remote("library")
    library.commit({"lib.py": "1"})
    user.git("-c", "protocol.file.allow=always", "submodule", "add", library.url, "lib")
    user.sync()
    return library


def test_work_in_a_submodule_is_named_and_its_pointer_waits_for_the_push(user, remote, library):
    user.write("lib/lib.py", "2")
    user.sync()
    assert user.held("lib", "commit and push")
    user.git("-C", "lib", "commit", "--all", "--message", "Two")
    user.write("a.md", changed(1))
    user.sync()
    assert user.held("lib", "run `git push`") and remote.files()["a.md"].decode() == changed(1)
    assert remote.git("rev-parse", "main:lib") == library.tip()
    user.git("-C", "lib", "push")
    user.sync()
    assert remote.git("rev-parse", "main:lib") == library.tip()
    assert user.running.status()[0].state == "healthy"
    user.assert_level(remote)


def test_a_pointer_that_the_user_committed_waits_too(user, remote, library):
    user.git("-C", "lib", "commit", "--allow-empty", "--message", "Two")
    user.git("commit", "--all", "--message", "Update lib")
    with pytest.raises(NotPublished, match=r"submodule lib .*`git push`"):
        user.sync()
    user.git("-C", "lib", "push")
    user.sync()
    user.assert_level(remote)
