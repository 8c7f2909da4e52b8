"""The user goes on using Git, at any moment."""

import os
import subprocess

import pytest

from branchworker import InvalidInput, NotPublished
from branchworker.clones.clone import Clone
from branchworker.clones.delivery import Delivery
from fixtures.clones import LINES, USER, changed
from fixtures.programs import require, wait_until


def subjects(remote):
    return [commit.subject for commit in remote.log()]


def test_an_edit_is_committed_as_the_user_and_leaves_the_clone_level(user, remote):
    user.write("a.md", changed(1))
    (user.folder / "docs/b.md").unlink()
    user.sync()
    commit = remote.log()[-1]
    assert (commit.author, commit.committer, commit.paths) == (USER, USER, ("a.md", "docs/b.md"))
    user.assert_level(remote)
    user.git("diff-files", "--quiet")  # the index has the stamps too


def test_their_commit_takes_the_place_of_the_open_window(user, remote):
    user.write("a.md", changed(1))
    user.scan()
    own = user.commit({"a.md": changed(1, mark="final")}, "Mine")
    user.sync()
    assert remote.tip() == own
    user.assert_level(remote)


@pytest.mark.parametrize("undo", [["stash"], ["reset", "--hard"], ["checkout", "."]])
def test_an_edit_that_they_take_back_is_not_published(user, remote, undo):
    user.write("a.md", changed(1))
    user.scan()
    user.git(*undo)
    user.sync()
    assert subjects(remote) == ["Start"] and user.read("a.md") == LINES


@pytest.mark.parametrize("step", ["fast-import", "update-ref", "update-index"])
def test_a_commit_in_the_middle_of_ours_is_no_failure(user, remote, monkeypatch, step):
    run = Clone.git

    def overtaken(clone, args, *rest, **options):
        if step in args:
            monkeypatch.setattr(Clone, "git", run)
            user.commit({"own.md": "o"}, "Mine")
        return run(clone, args, *rest, **options)

    monkeypatch.setattr(Clone, "git", overtaken)
    user.write("a.md", changed(1))
    user.sync()
    user.sync()
    assert remote.files()["a.md"].decode() == changed(1) and subjects(remote).count("Mine") == 1
    user.assert_level(remote)


def test_their_own_pull_and_push_cause_no_commit(user, remote):
    user.write("a.md", changed(1))
    user.scan()
    remote.commit({"a.md": changed(20)}, message="Theirs")
    user.git("pull", "--rebase", "--autostash")
    user.git("commit", "-am", "Mine")
    user.git("push")
    user.sync()
    assert subjects(remote) == ["Start", "Theirs", "Mine"]
    assert user.read("a.md") == changed(1, 20)


def test_a_replay_keeps_authors_dates_messages_and_empty_commits(user, remote):
    user.commit({"x": "x"}, "One\n\nA body.", "--author=Bo <bo@x.org>", "--date=1600000000 -0330")
    user.commit({}, "Empty", "--allow-empty")
    layout = ("log", "-2", "--format=%an %ae %ai %B")
    before = user.git(*layout)
    remote.commit({"y": "y"}, message="Theirs")
    user.sync()
    assert user.git(*layout) == before
    assert subjects(remote) == ["Start", "Theirs", "One", "Empty"]
    user.assert_level(remote)


def test_a_merge_that_they_resolved_is_not_fought_again(user, remote):
    user.commit({"a.md": changed(1, mark="mine")}, "Mine")
    remote.commit({"a.md": changed(1, mark="theirs")})
    user.git("pull", "--no-rebase", check=False)
    merge = user.commit({"a.md": changed(1, mark="agreed")}, "Resolved")
    remote.commit({"y": "y"})
    user.sync()
    assert set(remote.files()) == {"a.md", "docs/b.md", "y"}
    assert user.read("a.md") == changed(1, mark="agreed")
    assert merge in {commit.id for commit in remote.log()}
    user.assert_level(remote)


@pytest.mark.parametrize("always", [False, True])
def test_signatures_survive_a_moved_remote(user, remote, tmp_path, always):
    key = tmp_path / "key"
    subprocess.run([require("ssh-keygen"), "-qted25519", "-N", "", "-f", key], check=True)
    user.git("config", "gpg.format", "ssh")
    user.git("config", "user.signingKey", key)
    user.git("config", "commit.gpgSign", str(always))
    user.commit({"x": "x"}, "Signed", "-S")
    user.write("auto.md", "a")
    remote.commit({"y": "y"})
    user.sync()
    signed = {it.subject for it in remote.log() if "gpgsig" in remote.git("cat-file", "-p", it.id)}
    assert signed == ({"Signed", "Add auto.md"} if always else {"Signed"})


def test_amending_a_published_commit_adds_the_difference(user, remote):
    user.write("a.md", changed(1))
    user.write("oops", "o")
    user.sync()
    user.git("rm", "oops")
    user.commit({"a.md": changed(1, mark="better")}, "Better", "--amend")
    user.sync()
    assert remote.files() == {"a.md": changed(1, mark="better").encode(), "docs/b.md": b"b\n"}
    assert subjects(remote)[2:] == ["Better"] and user.said("was published before")
    user.commit({}, "Only the message", "--amend")
    user.sync()
    assert len(remote.log()) == 3
    user.assert_level(remote)


def test_a_reset_does_not_undo_what_others_published(user, remote):
    remote.commit({"a.md": changed(20)})
    user.sync()
    user.git("reset", "--hard", "HEAD~")
    user.write("a.md", changed(1))
    user.sync()
    assert remote.files()["a.md"].decode() == changed(1, 20)


@pytest.mark.parametrize("read_first", [False, True])
def test_committing_a_file_that_lags_does_not_undo_the_remote(user, remote, read_first):
    user.write("a.md", changed(1))
    if read_first:
        user.scan()
    remote.commit({"a.md": changed(20)})
    user.pull()
    user.git("commit", "-am", "Mine")
    user.sync()
    assert remote.files() == {"a.md": changed(1, 20).encode(), "docs/b.md": b"b\n"}
    assert "Mine" in subjects(remote) and user.said("restored")
    user.assert_level(remote)


@pytest.mark.parametrize("meanwhile", ["a restart", "an earlier commit", "a rebase", "a push"])
def test_the_remotes_change_is_restored_whatever_else_happens(user, remote, meanwhile):
    user.write("a.md", changed(1))
    remote.commit({"a.md": changed(20)})
    user.pull()
    if meanwhile == "an earlier commit":
        user.commit({"own.md": "o"}, "Earlier")
    user.git("commit", "-am", "Mine")
    if meanwhile == "a rebase":
        remote.commit({"theirs.md": "t"})
        user.git("pull", "--rebase")
    if meanwhile == "a restart":
        user.scan()
        user.stop()
    theirs = changed(20, mark="again" if meanwhile == "a push" else "edited")
    remote.commit({"a.md": theirs})
    user.sync()
    assert user.read("a.md") == theirs.replace("line 1\n", "edited 1\n")
    assert not any(".conflict-" in path for path in remote.files())
    user.assert_level(remote)


@pytest.mark.parametrize("popped_at_once", [False, True])
def test_a_stash_in_the_middle_of_a_pull_undoes_nothing(user, remote, monkeypatch, popped_at_once):
    run = Delivery.run

    def stashing(delivery, behind):
        monkeypatch.setattr(Delivery, "run", run)
        user.git("stash")
        run(delivery, behind)
        if popped_at_once:
            user.git("stash", "pop")

    monkeypatch.setattr(Delivery, "run", stashing)
    theirs = remote.commit({"a.md": changed(1), "new.md": "n"})
    user.sync()
    if not popped_at_once:
        user.git("stash", "pop")
    user.sync()
    assert remote.tip() == theirs and user.read("a.md") == changed(1)
    user.assert_level(remote)


@pytest.fixture
def lagging(user, remote):
    """a.md has their edit of line 1, and lacks the remote's of line 20, which HEAD has."""
    user.write("a.md", changed(1))
    remote.commit({"a.md": changed(20)})
    user.pull()


@pytest.mark.parametrize("back", ["stash pop", "stash apply", "stash pop; commit -am Mine"])
def test_a_stash_of_a_file_that_lags_undoes_nothing(user, remote, lagging, back):
    user.git("stash")
    remote.commit({"a.md": changed(10, 20)})
    user.sync()
    user.stop()
    for command in back.split(";"):
        user.git(*command.split())
    user.sync()
    assert remote.files() == {"a.md": changed(1, 10, 20).encode(), "docs/b.md": b"b\n"}
    assert user.said("Your stash of a.md lacked")
    user.assert_level(remote)


def test_nor_if_it_is_popped_before_what_it_left_is_committed(user, remote, lagging):
    user.git("stash")
    user.scan()
    user.git("stash", "pop")
    user.advance(60)
    user.sync()
    assert remote.files()["a.md"].decode() == changed(1, 20)


def test_an_edit_that_is_stashed_as_its_window_closes_comes_back(user, remote):
    user.write("a.md", changed(1))
    user.scan()
    user.git("stash")
    user.advance(6)
    assert user.subjects() == ["Start"]
    user.git("stash", "pop")
    user.sync()
    assert remote.files()["a.md"].decode() == user.read("a.md") == changed(1)


def test_nor_does_a_stash_that_our_commit_overtakes(user, remote, lagging, monkeypatch):
    run = Clone.git

    def stashing(clone, args, *rest, **options):
        if "update-ref" in args:
            monkeypatch.setattr(Clone, "git", run)
            user.git("stash")
        return run(clone, args, *rest, **options)

    monkeypatch.setattr(Clone, "git", stashing)
    user.sync()
    user.sync()
    user.git("stash", "pop")
    user.sync()
    assert remote.files()["a.md"].decode() == changed(1, 20)


def test_nor_one_of_an_index_that_lacks_our_last_commit(user, remote):
    before = user.git("rev-parse", "HEAD:a.md")
    user.write("a.md", changed(1))
    user.sync()
    user.git("update-index", "--cacheinfo", f"100644,{before},a.md")
    user.write("docs/b.md", "edited")
    user.git("stash", "push", "--", "docs")
    user.git("reset")
    user.sync()
    user.git("stash", "pop")
    user.sync()
    assert remote.files() == {"a.md": changed(1).encode(), "docs/b.md": b"edited"}


def test_nor_does_a_stash_that_is_gone_before_it_is_seen(user, remote, lagging):
    remote.commit({"a.md": changed(10, 20)})
    user.git("pull", "--rebase", "--autostash")
    user.sync()
    assert remote.files() == {"a.md": changed(1, 10, 20).encode(), "docs/b.md": b"b\n"}


@pytest.mark.parametrize("dropped", [False, True])
def test_beside_such_a_stash_they_can_still_undo_the_change(user, remote, lagging, dropped):
    user.git("stash")
    user.sync()
    if dropped:
        user.git("stash", "drop")
        user.sync()
    user.write("a.md", LINES)
    user.git("add", "a.md")
    user.sync()
    assert remote.files()["a.md"].decode() == LINES


def test_a_new_file_is_never_staged_as_deleted(user, monkeypatch):
    run, staged = Clone.git, []

    def watched(clone, args, *rest, **options):
        result = run(clone, args, *rest, **options)
        staged.append(user.git("diff", "--cached", "--name-only", "--diff-filter=D"))
        return result

    monkeypatch.setattr(Clone, "git", watched)
    user.write("new.md", "n")
    user.sync()
    assert set(staged) == {""}


@pytest.mark.parametrize(
    ("begin", "end", "reason"),
    [
        ("merge side", "merge --abort", "a merge"),
        ("rebase side", "rebase --abort", "a rebase"),
        ("cherry-pick side", "cherry-pick --abort", "a cherry-pick"),
        ("bisect start HEAD HEAD~", "bisect reset", "a bisect"),
        ("switch --detach side", "switch main", "HEAD is detached"),
        ("switch side", "switch main", "branch side is checked out"),
    ],
)
def test_publishing_waits_for_them(user, remote, begin, end, reason):
    user.git("switch", "-c", "side")
    user.commit({"a.md": "side\n"}, "Side")
    user.git("switch", "main")
    user.commit({"a.md": "main\n"}, "Main")
    user.write("note.md", "n")
    user.scan()
    user.git(*begin.split(), check=False)
    for _restarted in (False, True):
        with pytest.raises(NotPublished, match=reason):
            user.sync()
        user.stop()
    assert subjects(remote) == ["Start"]
    user.git(*end.split())
    user.sync()
    assert subjects(remote) == ["Start", "Main", "Add note.md"] and remote.branches() == ["main"]
    user.assert_level(remote)


@pytest.mark.parametrize("resolve", [["reset"], ["add", "."]])
def test_the_markers_of_a_stash_pop_are_never_committed(user, remote, resolve):
    user.write("a.md", "stashed\n")
    user.git("stash")
    user.write("a.md", "newer\n")
    user.sync()
    user.git("stash", "pop", check=False)
    with pytest.raises(NotPublished, match="unmerged"):
        user.sync()
    user.stop()
    user.git(*resolve)
    with pytest.raises(NotPublished, match="conflict markers"):
        user.sync()
    user.write("a.md", "resolved\n")
    user.sync()
    assert "<<<<<<<" not in remote.git("log", "-p") and remote.files()["a.md"] == b"resolved\n"


def test_an_edit_that_they_take_to_another_branch_stays_there(user, remote):
    user.write("a.md", changed(1))
    user.scan()
    user.git("switch", "-c", "side")
    user.git("commit", "-am", "Side")
    user.advance(6)
    user.git("switch", "main")
    user.sync()
    assert subjects(remote) == ["Start"]
    user.assert_level(remote)


def test_a_message_given_on_another_branch_is_not_put_on_earlier_edits(user, remote):
    user.write("a.md", changed(1))
    user.scan()
    user.git("switch", "-c", "side")
    with pytest.raises(InvalidInput, match="git commit"):
        user.target.save(message="Only for side")
    with pytest.raises(NotPublished, match="`git switch main`"):
        user.sync()
    user.git("switch", "main")
    user.sync()
    assert subjects(remote) == ["Start", "Update a.md"]


def test_a_watcher_follows_their_commits_and_resumes_by_itself(user, remote):
    user.start(watch=True, poll=0)
    user.git("switch", "-c", "side")
    user.commit({"side.md": "s"}, "Side")
    wait_until(lambda: user.said("branch side is checked out"))
    user.git("switch", "main")
    own = user.commit({"own.md": "o"}, "Mine")
    wait_until(lambda: remote.tip() == own)
    user.sync()
    assert remote.tip() == own


def test_their_index_lock_is_waited_for_and_named(user, remote):
    user.start(watch=True, poll=0, window=0)
    (lock := user.folder / ".git/index.lock").touch()
    os.utime(lock, (0, 0))
    user.write("a.md", changed(1))
    wait_until(lambda: user.said("index.lock"))
    assert lock.exists() and len(remote.log()) == 1
    lock.unlink()
    wait_until(lambda: len(remote.log()) == 2)


def test_what_is_staged_outside_the_watched_folder_stays_staged(user, remote):
    user.write("a.md", "staged")
    user.git("add", "a.md")
    user.start("docs")
    user.write("docs/b.md", "new")
    remote.commit({"other.md": "o"})
    user.sync()
    assert remote.files() == {"a.md": LINES.encode(), "docs/b.md": b"new", "other.md": b"o"}
    assert user.status() == "M  a.md"
    remote.commit({"a.md": changed(1)})
    user.write("docs/b.md", "newer")
    user.sync()
    assert user.held("a.md", "staged changes") and remote.files()["docs/b.md"] == b"newer"
    assert user.git("show", ":a.md") == "staged"
    user.commit({"a.md": changed(20)}, "Mine")
    user.sync()
    assert user.read("a.md") == changed(1, 20)
    user.assert_level(remote)


@pytest.mark.parametrize("hook", [False, True])
@pytest.mark.parametrize("name", ["a.md", "docs"])
def test_a_file_that_is_ignored_and_untracked_is_published_no_more(user, remote, name, hook):
    path = "docs/b.md" if name == "docs" else name
    if hook:
        user.hook("pre-commit", "true")
    user.write(".gitignore", f"{name}\n")
    user.sync()
    assert path in remote.files()
    user.git("rm", "-r", "--cached", name)
    user.write(path, "secret")
    user.scan()
    user.sync()
    user.write(path, "another secret")
    user.sync()
    assert path not in remote.files() and user.read(path) == "another secret"
    assert "secret" not in remote.git("log", "--patch")
    user.assert_level(remote)


def test_untracking_takes_back_an_edit_that_is_not_committed_yet(user, remote):
    user.start(window=5)
    user.write(".gitignore", "a.md\n")
    user.write("a.md", "secret")
    user.scan()
    user.git("rm", "--cached", "a.md")
    user.advance(5)
    user.sync()
    assert "a.md" not in remote.files() and "secret" not in remote.git("log", "--patch")
    assert user.read("a.md") == "secret"
    user.assert_level(remote)


def test_a_watcher_notices_that_a_file_was_untracked(user, remote):
    user.write(".gitignore", "a.md\n")
    user.start(watch=True, window=0, poll=0)
    user.sync()
    user.git("rm", "--cached", "a.md")
    wait_until(lambda: "Delete a.md" in user.subjects())
    assert user.read("a.md") == LINES


def test_a_file_that_is_untracked_but_not_ignored_stays(user, remote):
    user.git("rm", "--cached", "a.md")
    user.write("a.md", changed(1))
    user.sync()
    user.write(".gitignore", "a.md\n")
    user.sync()
    assert remote.files()["a.md"] == changed(1).encode()
    user.assert_level(remote)
