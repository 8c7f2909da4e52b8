"""The many shapes of a clone."""

from pathlib import Path

import pytest

from branchworker import InvalidInput
from branchworker.workers.publishing.repack import MOST_PACKS
from fixtures.clones import LINES, User, changed
from fixtures.git import git
from fixtures.programs import require


@pytest.fixture
def newcomer(tmp_path, adopt):
    git("init", "--initial-branch=main", tmp_path / "new")
    return adopt(User(tmp_path / "new"))


def exchanges_both_ways(user, remote):
    remote.commit({"a.md": changed(20), "theirs.md": "t"})
    user.write("a.md", changed(1))
    user.sync()
    assert user.read("a.md") == changed(1, 20) and user.files() == remote.files()
    user.assert_level(remote)


@pytest.mark.parametrize("readme", [False, True])
def test_without_a_remote_it_commits_and_publishes_once_there_is_one(newcomer, remote, readme):
    newcomer.write("a.md", "a")
    newcomer.sync()
    assert newcomer.subjects() == ["Add a.md"] and newcomer.status() == ""
    if readme:
        remote.commit({"README": "r"})
    newcomer.git("remote", "add", "origin", remote.url)
    newcomer.sync()
    assert set(remote.files()) == ({"a.md", "README"} if readme else {"a.md"})
    newcomer.assert_level(remote)


def test_an_unborn_branch_takes_the_remotes_history(newcomer, remote):
    newcomer.git("remote", "add", "origin", remote.url)
    newcomer.sync()
    assert remote.branches() == []
    remote.commit({"a.md": "a"})
    newcomer.sync()
    newcomer.assert_level(remote)


def test_a_branch_without_an_upstream_gets_one(user, remote):
    user.git("switch", "-c", "topic")
    user.write("new.md", "n")
    user.sync()
    assert remote.tip("topic") == user.git("rev-parse", "@{upstream}") == user.head != remote.tip()


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none", "--separate-git-dir=apart"])
def test_shallow_partial_and_separate_clones(remote, tmp_path, adopt, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    remote.commit({"a.md": "old"})
    remote.commit({"a.md": LINES})
    exchanges_both_ways(adopt(User.cloning(remote, tmp_path / "notes", option)), remote)


def test_a_partial_clone_is_repacked_too(user, remote, tmp_path, adopt):
    partial = adopt(User.cloning(remote, tmp_path / "partial", "--filter=blob:none"))
    for number in range(MOST_PACKS):
        blob = b"blob\ndata 2\n%02d\n" % number
        git("-c", "fastimport.unpackLimit=0", "fast-import", cwd=partial.folder, stdin=blob)
    exchanges_both_ways(partial, remote)
    assert len(list(partial.folder.glob(".git/objects/pack/*.pack"))) < 10


def test_a_linked_worktree(user, remote, tmp_path, adopt):
    user.git("switch", "-c", "parked")
    user.git("worktree", "add", tmp_path / "linked", "main")
    exchanges_both_ways(adopt(User(tmp_path / "linked")), remote)
    assert user.status() == "" and user.read("a.md") == LINES


def test_a_clone_without_trees_is_refused(user, remote, tmp_path, adopt):
    with pytest.raises(InvalidInput, match="without trees"):
        adopt(User.cloning(remote, tmp_path / "treeless", "--filter=tree:0")).start()


def test_an_untracked_subfolder_is_not_guessed_to_belong(user):
    user.write("drafts/x.md", "x")
    with pytest.raises(InvalidInput, match=r"git add.*--remote.*git init"):
        user.start("drafts")


def test_a_stale_submodule_never_undoes_the_remotes_update(user, remote, make_remote):
    library = make_remote("library")
    library.commit({"lib.py": "1"})
    user.git("-c", "protocol.file.allow=always", "submodule", "add", library.url, "lib")
    user.sync()
    newer = library.commit({"lib.py": "2"})
    other = User.cloning(remote, user.folder.with_name("other"))
    other.git("update-index", "--cacheinfo", f"160000,{newer},lib")
    other.git("commit", "-m", "Update lib")
    other.git("push")
    user.sync()
    assert user.said("git submodule update")
    user.commit({"a.md": changed(1)}, "Mine", "--all")
    user.sync()
    user.git("-C", "lib", "commit", "--allow-empty", "-m", "On the old version")
    user.sync()
    assert remote.git("rev-parse", "main:lib") == newer
    user.git("-c", "protocol.file.allow=always", "submodule", "update")
    user.git("-C", "lib", "commit", "--allow-empty", "-m", "On the new version")
    user.git("-C", "lib", "push", "origin", "HEAD:main")
    user.sync()
    assert remote.git("rev-parse", "main:lib") == user.git("-C", "lib", "rev-parse", "HEAD")
    user.assert_level(remote)


def test_a_submodule_comes_in_a_files_place_and_goes_again(user, remote):
    other = User.cloning(remote, user.folder.with_name("other"))
    for entry in (f"160000,{remote.tip()},a.md", f"100644,{other.git('rev-parse', '@:a.md')},a.md"):
        other.git("update-index", "--cacheinfo", entry)
        other.git("commit", "-m", "Change its kind")
        other.git("push")
        user.sync()
        user.assert_level(remote)
        assert remote.tip() == other.head


@pytest.mark.parametrize(
    "place", ["docs/.gitattributes", ".git/info/attributes", "~/.config/git/attributes", "~/named"]
)
def test_attributes_apply_as_soon_as_they_exist_anywhere(user, remote, tmp_path, place):
    user.write("docs/before", "n\r\n")
    user.sync()
    file = tmp_path / "notes" / Path(place).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("after text\n")
    if place == "~/named":
        user.git("config", "--global", "core.attributesFile", place)
    user.write("docs/after", "n\r\n")
    user.sync()
    assert (remote.files()["docs/before"], remote.files()["docs/after"]) == (b"n\r\n", b"n\n")


def test_line_endings_are_what_git_add_would_store(user, remote):
    tip = remote.commit({".gitattributes": "* text=auto\n", "dos": "a\r\n", "a.md": "x\r\n"})
    user.sync()
    user.sync()
    assert remote.tip() == tip
    user.assert_level(remote)
    user.write("dos", "a\r\nb\r\n")
    user.write("new", "n\r\n")
    user.sync()
    assert (remote.files()["dos"], remote.files()["new"]) == (b"a\r\nb\r\n", b"n\n")
    user.assert_level(remote)


@pytest.mark.parametrize("verify", [True, False])
def test_lfs_files_travel_as_pointers_and_objects(user, remote, tmp_path, adopt, verify):
    require("git-lfs")
    git("lfs", "install", "--skip-repo")
    other = adopt(User.cloning(remote, tmp_path / "other"))
    user.git("lfs", "track", "*.mp3")
    user.write("song.mp3", b"\0sound")
    user.start(verify=verify)
    user.sync()
    other.sync()
    assert remote.files()["song.mp3"].startswith(b"version https://git-lfs")
    assert other.read("song.mp3") == "\0sound"
    for each in (user, other):
        each.assert_level(remote)


def test_an_emptied_index_is_filled_again(user, remote):
    user.git("read-tree", "--empty")
    user.sync()
    user.commit({"new.md": "n"}, "Mine")
    user.sync()
    assert not remote.git("log", "--diff-filter=D", "--format=%s")
    user.assert_level(remote)
