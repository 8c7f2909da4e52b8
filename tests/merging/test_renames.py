"""Renames that meet deletions, refusals, reused names and crossed merges."""

import pytest

from branchworker import Conflict, Delete, Write
from fixtures.clones import LINES, User, changed
from fixtures.git import git
from fixtures.merging import BASE, Plain

NEW = "0" * 40


@pytest.fixture
def user(remote, tmp_path):
    remote.commit({"old/a": LINES, "f": "0\n", "g": "0\n"})
    yield (user := User.cloning(remote, tmp_path / "clone"))
    user.stop()


@pytest.mark.parametrize("ours", [{}, {"c": LINES}])
def test_their_rename_of_what_we_deleted_or_renamed_is_kept_and_reported(join, remote, ours):
    user = join({"a": LINES, "k": "k"})
    remote.commit({"a": None, "b": LINES})
    (user.folder / "a").unlink()
    for path, text in ours.items():
        user.write(path, text)
    user.sync()
    assert remote.files().keys() == {"b", "k", *ours}
    assert user.said("a: deleted here, and renamed on the other side; b was kept")


def test_our_rename_of_what_they_deleted_is_reported(call, remote):
    remote.commit({"a": LINES, "k": "k"})
    remote.commit({"a": None})
    outcome = call([Delete("a", base=BASE), Write("b", LINES, base=NEW)])
    assert outcome.conflicts == (Conflict("b", "kept_edit"),)


def test_a_caller_who_deletes_a_renamed_file_is_refused(call, remote):
    remote.commit({"a": LINES})
    remote.commit({"a": None, "b": LINES})
    assert call([Delete("a", base=BASE)]).reason == "a was renamed to b on the branch"


def test_a_rename_that_cannot_be_merged_leaves_their_file_alone(call, remote):
    remote.commit({"a": LINES})
    remote.commit({"a": changed(20)})
    outcome = call([Delete("a", base=BASE), Write("b", changed(20, mark="mine"), base=NEW)])
    assert (outcome.status, remote.files()["a"]) == ("refused", changed(20).encode())


@pytest.mark.parametrize("command", [("rm", "old/x"), ("mv", "old/x", "old/y")])
def test_a_new_file_is_deleted_where_it_was_sent(user, remote, command):
    user.commit({"old/x": "scratch\n"}, "Add")
    user.git(*command)
    user.git("commit", "-m", "Tidy")
    remote.commit({"old/a": None, "new/a": LINES})
    user.sync()
    assert remote.files().keys() == {"f", "g", "new/a", *["new/y"] * (command[0] == "mv")}
    assert not remote.git("log", "--merges", "main")


def test_an_edit_passes_a_name_that_another_file_has_taken(remote, tmp_path):
    remote.commit({"a": LINES})
    user = Plain(remote, tmp_path / "folder")
    for step in ({"a": None, "b": LINES}, {"b": None, "c": LINES}, {"b": "unrelated"}):
        user.write("k", remote.commit(step))
        user.sync()
    user.write("a", changed(1))
    user.sync()
    user.stop()
    assert (remote.files()["b"], remote.files()["c"]) == (b"unrelated", changed(1).encode())


def test_merges_that_crossed_undo_nothing(user, remote, tmp_path):
    other = User.cloning(remote, tmp_path / "other")
    user.commit({"f": "1\n"}, "Mine")
    user.git("push", "origin", "HEAD:refs/heads/mine")
    other.commit({"g": "1\n"}, "Theirs")
    other.git("push")
    user.git("pull", "--no-rebase", "--no-edit")
    other.git("pull", "--no-rebase", "--no-edit", "origin", "mine")
    other.git("push")
    user.commit({"f": "0\n", "g": "0\n"}, "Take both back")
    other.git("pull", "--no-rebase", "--no-edit", user.folder, "main")
    user.sync()
    assert remote.git("rev-parse", "main^{tree}") == git("write-tree", cwd=other.folder)
