"""A stash of a file that lacked a pulled change is handed back once for each time it is applied."""

import pytest

from fixtures.clones import changed


@pytest.fixture
def stashed(user, remote):
    user.write("a.md", changed(1))
    theirs = remote.commit({"a.md": changed(20)})
    user.pull()
    user.git("stash")
    user.sync()
    return theirs


@pytest.fixture
def applied(user, remote, stashed):
    user.git("stash", "apply")
    user.sync()
    assert remote.files()["a.md"].decode() == user.read("a.md") == changed(1, 20)
    user.notices.clear()
    return stashed


@pytest.mark.parametrize("how", ["add a.md", "commit -am Mine", "stash drop", "revert"])
def test_once_it_is_back_they_can_undo_the_pulled_change(user, remote, applied, how):
    user.stop()
    if how == "revert":
        user.git("revert", "--no-edit", applied)
    else:
        user.write("a.md", changed(1))
        user.git(*how.split())
    user.sync()
    user.sync()
    assert remote.files()["a.md"].decode() == user.read("a.md") == changed(1)
    assert not user.said("lacked")


def test_and_delete_a_line_that_came_later(user, remote, applied):
    remote.commit({"a.md": changed(1) + "todo\n"})
    user.sync()
    user.write("a.md", changed(1, 5))
    user.git("add", "a.md")
    user.sync()
    assert remote.files()["a.md"].decode() == changed(1, 5)


@pytest.mark.parametrize("again", ["apply", "pop"])
def test_another_apply_undoes_nothing_either(user, remote, applied, again):
    user.git("stash", again)
    assert user.read("a.md") == changed(1)
    user.sync()
    assert remote.files()["a.md"].decode() == user.read("a.md") == changed(1, 20)


def test_one_that_was_dropped_is_not_taken_for_popped(user, remote, stashed):
    user.stop()
    user.git("stash", "drop")
    user.write("a.md", mine := changed(20, mark="edited more"))
    user.sync()
    assert remote.files() == {"a.md": mine.encode(), "docs/b.md": b"b\n"}


def test_one_that_was_popped_and_edited_further_is_known(user, remote, stashed):
    user.stop()
    user.git("stash", "pop")
    user.git("reset")
    user.write("a.md", changed(1).replace("edited 1", "mine"))
    user.sync()
    assert remote.files()["a.md"].decode() == changed(1, 20).replace("edited 1", "mine")
