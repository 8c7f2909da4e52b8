"""A file that the host refuses by name holds up no other."""

import pytest

from branchworker import NotPublished
from branchworker.clones.ledger import Ledger
from fixtures.clones import changed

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


def test_held_commits_are_still_ours_after_a_crash_just_after_the_move(user, remote, monkeypatch):
    conclude = Ledger._conclude

    def die_after_the_hold(ledger, attempt, **options):
        assert attempt.verdicts
        conclude(ledger, attempt, **options)

    user.write("x.mp4", "1")
    user.write("a.md", changed(1))
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "_conclude", die_after_the_hold)
        held(user, None)
        user.stop()
    assert user.subjects()[-2:] == ["Update a.md", "Add x.mp4"]
    user.write("c.md", "c")
    held(user)
    assert subjects(remote) == ["Start", "Update a.md", "Add c.md"]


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
