"""Hooks in the clone, and hosts that refuse."""

import pytest

from branchworker import NotPublished
from branchworker.clones.workarounds import Workarounds
from fixtures.clones import changed

STAGED = "if git diff --cached | grep -q '^+.*SECRET'; then echo found a secret; exit 1; fi"
ON_DISK = "if git ls-files | xargs grep -qs SECRET; then echo found a secret; exit 1; fi"
PUSHED = "if git log -p $new | grep -q SECRET; then echo nope; exit 1; fi"


def refuse_secrets(remote):
    remote.hook("pre-receive", f"read old new ref; {PUSHED}")


def held(user, match):
    with pytest.raises(NotPublished, match=match):
        user.sync()


@pytest.mark.parametrize("name", ["pre-commit", "commit-msg", "pre-push"])
@pytest.mark.parametrize("release", ["fix the hook", "no-verify"])
def test_a_hook_holds_the_change(user, remote, name, release):
    user.hook(name, "echo not today; exit 1")
    user.write("a.md", changed(1))
    held(user, f"{name} hook holds.*not today")
    assert len(remote.log()) == 1 and "not today" in user.running.status()[0].last_error
    if release == "no-verify":
        user.start(verify=False)
    else:
        user.hook(name, "exit 0")
        user.advance(5)
    assert len(remote.log()) == 2
    user.assert_level(remote)


@pytest.mark.parametrize("hook", [STAGED, ON_DISK], ids=["reads the index", "reads files"])
@pytest.mark.parametrize("fix", ["edit", "delete", "ignore", "edit while stopped"])
def test_a_held_version_stays_out_of_history_once_the_file_is_fixed(user, remote, hook, fix):
    user.hook("pre-commit", hook)
    user.write("key", "SECRET")
    user.write("a.md", changed(1))
    held(user, "found a secret")
    if fix == "edit while stopped":
        user.stop()
    if fix == "delete":
        (user.folder / "key").unlink()
    else:
        user.write(*((".gitignore", "key") if fix == "ignore" else ("key", "harmless")))
    user.scan()
    user.advance(3)  # a retry, while the fix is in an open window
    user.sync()
    assert "SECRET" not in remote.git("log", "-p")
    assert remote.files().get("key") == (b"harmless" if "edit" in fix else None)
    assert remote.files()["a.md"].decode() == changed(1)
    user.assert_level(remote)


def test_hooks_may_rewrite_files_and_the_message(user, remote):
    user.hook("pre-commit", "sed -i s/edited/tidy/ a.md; git add a.md")
    user.hook("commit-msg", 'printf "\\nTicket: 7\\n" >> "$1"')
    user.hook("post-commit", "git rev-parse HEAD >> .git/committed")
    user.write("a.md", changed(1))
    user.sync()
    user.sync()
    assert [it.message for it in remote.log()] == ["Start", "Update a.md\n\nTicket: 7"]
    assert user.read("a.md") == changed(1, mark="tidy")
    assert user.read(".git/committed").split() == [user.head]
    user.assert_level(remote)


def test_a_hook_that_changes_only_the_index_does_not_cost_the_file(user, remote):
    user.hook("pre-commit", "git rm -q --cached draft.md")
    user.write("draft.md", "mine")
    user.write("a.md", changed(1))
    user.sync()
    user.sync()
    assert user.read("draft.md") == "mine" and user.status() == "?? draft.md"
    assert "draft.md" not in remote.files()


def test_a_hook_that_adds_a_lagging_file_does_not_undo_the_remote(user, remote):
    user.hook("pre-commit", "git add -u")
    user.write("a.md", changed(1))
    remote.commit({"a.md": changed(20)})
    user.pull()
    user.sync()
    assert user.read("a.md") == changed(1, 20)
    user.assert_level(remote)


@pytest.mark.parametrize("refuser", ["host", "pre-push"])
@pytest.mark.parametrize("others", [{}, {"a.md": changed(1)}], ids=["alone", "with other edits"])
def test_a_refused_file_is_folded_away_once_it_is_removed(user, remote, refuser, others):
    if refuser == "host":
        refuse_secrets(remote)
    else:
        user.hook("pre-push", f"read ref new rest; {PUSHED}")
    for path, content in {"key": "SECRET", **others}.items():
        user.write(path, content)
        held(user, "nope")
    user.stop()
    (user.folder / "key").unlink()
    user.sync()
    assert len(remote.log()) == 1 + len(others) and user.files() == remote.files()
    backup = user.git("for-each-ref", "--format=%(refname)", "refs/branchworker/backup")
    assert user.said(backup) and "SECRET" in user.git("log", "-p", backup)
    user.assert_level(remote)


def test_a_fold_that_landed_before_a_crash_is_recognised(user, remote, monkeypatch):
    refuse_secrets(remote)
    user.write("a.md", "SECRET")
    held(user, "nope")
    user.write("a.md", "fixed")
    fold = Workarounds.fold
    with monkeypatch.context() as patch:
        patch.setattr(Workarounds, "fold", lambda *args: not fold(*args))
        held(user, "nope")
        user.stop()
    user.write("a.md", "later")
    user.sync()
    assert remote.files() == {"a.md": b"later", "docs/b.md": b"b\n"} and len(remote.log()) == 3
    user.assert_level(remote)


def test_their_own_commits_are_never_folded(user, remote):
    refuse_secrets(remote)
    user.commit({"key": "SECRET"}, "Mine")
    (user.folder / "key").unlink()
    held(user, "nope")
    assert user.subjects() == ["Start", "Mine", "Delete key"]


def test_a_refusal_of_everything_keeps_each_commit(user, remote):
    remote.hook("pre-receive", "echo protected branch; exit 1")
    for version in "12":
        user.write("a.md", version)
        held(user, "protected branch")
    remote.hook("pre-receive", None)
    user.sync()
    assert len(remote.log()) == 3


def test_a_clone_in_a_rebase_shows_as_suspended_with_nothing_to_publish(user, tmp_path):
    user.sync()
    (tmp_path / "notes" / ".git" / "rebase-merge").mkdir()
    (status,) = user.service.status(fresh=True)
    assert (status.state, status.suspended) == ("suspended", True)
