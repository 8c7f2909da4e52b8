"""What is left out of a folder takes nothing with it, and blocks nothing."""

import pytest

from fixtures.folders import write
from fixtures.programs import wait_until


@pytest.mark.parametrize("declared", [False, True])
def test_a_stray_file_does_not_replace_a_submodule(user, remote, declared):
    commit = user.head
    (user.folder / "lib").mkdir()
    user.git("update-index", "--add", "--cacheinfo", f"160000,{commit},lib")
    user.commit({".gitmodules": '[submodule "lib"]\n\tpath = lib\n' * declared}, "Add lib")
    user.start(watch=not declared)  # only an event leads to one that is not declared
    write(user.folder, {"lib/.DS_Store": "x", "a.md": "edited"})
    if declared:
        user.sync()
    wait_until(lambda: user.said("left out: .DS_Store"))
    user.sync()
    assert remote.git("rev-parse", "main:lib") == commit
    assert remote.git("show", "main:a.md") == "edited"
    user.git("rm", "--cached", "lib")
    user.sync()
    assert remote.files()["lib/.DS_Store"] == b"x"


@pytest.mark.parametrize("edit_is_seen_first", [False, True])
def test_a_tracked_only_clone_lets_go_of_an_untracked_file(user, remote, edit_is_seen_first):
    user.start(tracked_only=True)
    user.write("a.md", "private")
    if edit_is_seen_first:
        user.scan()
    user.git("rm", "--cached", "a.md")
    for _ in range(2):
        user.scan()
    user.sync()
    user.write("a.md", "more private")
    user.sync()
    assert set(remote.files()) == {"docs/b.md"} and user.status() == "?? a.md"
    assert "private" not in remote.git("log", "-p", "main")
    user.git("add", "a.md")
    user.sync()
    assert remote.files()["a.md"] == b"more private"


def test_an_excluded_directory_that_became_a_link_blocks_nothing(site, tmp_path):
    site.write({"data/x": "x", "a.md": "a"})
    site.start()
    (site.path / "data").symlink_to((site.path / "data").rename(tmp_path / "elsewhere"))
    site.write({".gitignore": "*.o\n", "new.md": "new"})
    site.start(exclude=("data",))
    assert set(site.remote.files()) == {".gitignore", "a.md", "data/x", "new.md"}
    assert site.folder.problems == []


def test_an_emptied_index_deletes_nothing_from_a_tracked_only_clone(user, remote):
    tip = remote.tip()
    user.start(tracked_only=True)
    user.git("rm", "-r", "--cached", ".")
    user.sync()
    assert remote.tip() == tip
    user.write("a.md", "edited")
    user.git("add", ".")
    user.sync()
    assert remote.files() == {"a.md": b"edited", "docs/b.md": b"b"}
