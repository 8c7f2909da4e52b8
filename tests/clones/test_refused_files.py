"""A file that the host refuses by name holds up no other."""

import pytest

from branchworker import NotPublished
from branchworker.clones.local_branch import LocalBranch
from fixtures.clones import LINES, changed

# It names one file at a time, as most hosts do.
NO_VIDEOS = """read old new ref
file=$(git log --format= --name-only $new --not --all | grep -m1 mp4) || exit 0
echo "File $file is too large"; exit 1"""


@pytest.fixture(autouse=True)
def no_videos(remote):
    remote.hook("pre-receive", NO_VIDEOS)


def held(user, match="Only the changes to"):
    with pytest.raises(NotPublished, match=match):
        user.sync()


def subjects(remote):
    return [it.message for it in remote.log()]


def test_the_rest_goes_both_ways_and_the_file_follows_when_it_may(user, remote):
    user.write("x.mp4", "1")
    user.write("a.md", changed(1))
    held(user, r"Only the changes to x\.mp4 wait")
    assert subjects(remote) == ["Start", "Update a.md"] and user.status() == ""
    remote.hook("pre-receive", None)
    remote.commit({"theirs.md": "t"}, message="Theirs")
    remote.hook("pre-receive", NO_VIDEOS)
    user.write("x.mp4", "2")
    user.write("c.md", "c")
    user.stop()
    held(user)
    user.commit({"mine.md": "m"}, "Mine")
    held(user)
    assert subjects(remote)[2:] == ["Theirs", "Add c.md", "Mine"]
    assert user.files() == remote.files() | {"x.mp4": b"2"}
    remote.hook("pre-receive", None)
    user.sync()
    assert subjects(remote)[5:] == ["Add x.mp4", "Update x.mp4"]
    assert user.running.status()[0].state == "healthy"
    user.assert_level(remote)


@pytest.mark.parametrize("step", ["move", "check_alone", "_conclude"])
def test_a_crash_while_deferring_loses_nothing(user, remote, monkeypatch, step):
    """Before the journal knows of it, before the branch moves, and just after."""
    move = LocalBranch.move

    def die(*arguments, **options):
        raise RuntimeError("killed")

    def doomed(local, attempt, why, *arguments, **options):
        if why == "hold":
            patch.setattr(LocalBranch, step, die)
        (die if why == "hold" and step == "move" else move)(
            local, attempt, why, *arguments, **options
        )

    user.write("x.mp4", "1")
    user.write("a.md", changed(1))
    with monkeypatch.context() as patch:
        patch.setattr(LocalBranch, "move", doomed)
        held(user, "killed")
        user.stop()
    user.write("c.md", "c")
    held(user)
    assert subjects(remote) == ["Start", "Update a.md", "Add c.md"]
    assert user.running.status()[0].unpublished_edits
    remote.hook("pre-receive", None)
    user.sync()
    assert subjects(remote)[3:] == ["Add x.mp4"] and not user.running.status()[0].unpublished_edits
    user.assert_level(remote)


@pytest.mark.parametrize("content", [LINES, changed(1)], ids=["as it was", "edited"])
def test_a_rename_waits_as_a_whole(user, remote, content):
    for path in ("a.md", "docs/b.md"):
        (user.folder / path).unlink()
    user.write("x.mp4", content)
    held(user, r"a\.md.*x\.mp4 wait")
    assert remote.files() == {"a.md": LINES.encode()}
    user.write("c.md", "c")
    held(user)
    assert remote.files().keys() == {"a.md", "c.md"}
    remote.hook("pre-receive", None)
    user.sync()
    assert remote.files().keys() == {"x.mp4", "c.md"}


@pytest.mark.parametrize("refused", ["old.dat", ".gitattributes", "new.dat"])
def test_files_stay_readable_by_the_attributes_that_the_remote_has(user, remote, refused):
    user.git("config", "filter.rot.clean", "tr a-z n-za-m")
    user.git("config", "filter.rot.smudge", "tr a-z n-za-m")
    user.write("old.dat", "old")
    user.sync()
    remote.hook("pre-receive", NO_VIDEOS.replace("mp4", refused))
    user.write(".gitattributes", "*.dat filter=rot\n")
    for path in ("old.dat", "new.dat", "c.md"):
        user.write(path, "abc")
    held(user)
    gone_out = {it: data for it, data in remote.files().items() if not it.endswith(".md")}
    if refused == "new.dat":  # no version of it is there to be misread
        assert gone_out == {".gitattributes": b"*.dat filter=rot\n", "old.dat": b"nop"}
    else:
        assert gone_out == {"old.dat": b"old"}
    assert "c.md" in remote.files()


def test_later_windows_do_not_wait_for_the_retry(user, remote):
    user.write("x.mp4", "1")
    held(user)
    user.advance(600)
    for number in range(2):
        user.write("a.md", changed(number + 1))
        user.scan()
        user.advance(6)
        user.advance(0)
        assert remote.files()["a.md"].decode() == changed(number + 1)


def test_several_files_are_held_and_go_for_good_when_removed(user, remote):
    for path in ("x.mp4", "y.mp4", "c.md"):
        user.write(path, path)
    held(user, r"x\.mp4.*y\.mp4 wait")
    head = user.head
    held(user)
    assert user.head == head and subjects(remote) == ["Start", "Add c.md"]
    for path in ("x.mp4", "y.mp4"):
        (user.folder / path).unlink()
    user.sync()
    assert subjects(remote) == ["Start", "Add c.md"] and user.files() == remote.files()
    user.assert_level(remote)


def test_a_save_keeps_its_message_and_settles_with_the_file(user, remote):
    user.start()
    user.write("x.mp4", "1")
    user.write("c.md", "c")
    receipt = user.target.save(message="Holiday")
    held(user)
    assert subjects(remote) == ["Start", "Holiday"] and receipt.outcome is None
    remote.hook("pre-receive", None)
    user.sync()
    assert (receipt.outcome.status, receipt.outcome.commit) == ("committed", remote.tip())


def test_a_file_that_the_user_committed_is_theirs_to_take_out(user, remote):
    mine = user.commit({"x.mp4": "1", "c.md": "c"}, "Mine")
    user.write("a.md", changed(1))
    held(user, "too large")
    assert user.git("rev-parse", "HEAD^") == mine and subjects(remote) == ["Start"]


def test_a_name_in_an_outage_rewrites_nothing(user, remote):
    remote.hook("pre-receive", "echo 'cannot scan c.md: the scanner is unavailable'; exit 1")
    user.write("c.md", "c")
    user.write("d.md", "d")
    held(user, "scanner")
    assert len(user.subjects()) == 2
