"""What has waited for a push, and must not go out any more, in clones and plain folders."""

from contextlib import contextmanager

import pytest

from branchworker import NotPublished
from branchworker.admission import Failure, GitError
from branchworker.clones import sending
from branchworker.testing import ManualClock, advance, settle
from fixtures.clones import User
from fixtures.folders import Site

SETTINGS = "".join(f"SETTING_{n}=value{n}\n" for n in range(12))
CLEANED = {"removed": None, "emptied": "", "masked": "TOKEN=REDACTED\n" + SETTINGS}


@contextmanager
def outage(remote):
    away = remote.path.with_name("away")
    remote.path.rename(away)
    yield
    away.rename(remote.path)


def fail(flush):
    with pytest.raises(NotPublished):
        flush()


def objects(remote):
    return remote.git("cat-file", "--batch-all-objects", "--batch")


@pytest.fixture
def site(tmp_path, remote, adopt):
    site = adopt(Site(tmp_path, remote))
    site.write({"a.md": "a"})
    return site


@pytest.mark.parametrize("how", [".gitignore", ".git/info/exclude", "--exclude"])
def test_a_clone_keeps_back_what_is_ignored_before_its_push(user, remote, how):
    with outage(remote):
        for version in "12":
            user.write("tax.txt", f"private {version}")
            user.write(f"note-{version}.md", "n")
            fail(user.sync)
            user.commit({"own.md": version}, f"Mine {version}")
    if how == "--exclude":
        user.start(exclude=["tax.txt"])
    else:
        user.write(how, "tax.txt\n")
    user.sync()
    assert "private" not in objects(remote) and "tax.txt" not in remote.git("log")
    assert user.subjects()[1:5] == ["Add note-1.md", "Mine 1", "Add note-2.md", "Mine 2"]
    assert user.read("tax.txt") == "private 2" and user.said("kept here: tax.txt")
    assert user.head == remote.tip() and not user.git("ls-files", "tax.txt")
    assert not user.said("may land")


@pytest.mark.parametrize("lands", [False, True])
def test_an_unanswered_push_is_told_of_and_publishes_nothing_twice(
    user, remote, monkeypatch, lands
):
    def time_out(*arguments, **options):
        raise GitError(Failure.TIMEOUT, "no progress")

    def overtaken(*arguments, push=sending.push, **options):
        remote.git("update-ref", "refs/heads/main", late, remote.log()[0].id, check=False)
        return push(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(sending, "push", time_out)
        for version in "12":
            user.write("tax.txt", "private")
            user.write("n.md", version)
            fail(user.sync)
    late = user.head
    if lands:
        user.git("push", remote.url, "HEAD:refs/waiting/objects")
        monkeypatch.setattr(sending, "push", overtaken)
    else:
        user.stop()
    user.write(".gitignore", "tax.txt\n")
    user.write("n.md", "3")
    user.sync()
    assert user.said("tax.txt. A push that got no answer may land")
    assert len(remote.log()) == 4 and ("tax.txt" in remote.files()) is lands
    assert remote.files()["n.md"] == b"3" and user.read("tax.txt") == "private"
    assert user.running.status()[0].unpublished_edits == 0
    user.assert_level(remote)


def test_also_if_that_leaves_no_commit(remote, tmp_path, adopt):
    user = adopt(User.cloning(remote, tmp_path / "empty"))
    user.write("tax.txt", "private")
    with outage(remote):
        fail(user.sync)
    user.start(exclude=["tax.txt"])
    user.write("a.md", "a")
    user.sync()
    assert "private" not in objects(remote) and remote.files() == {"a.md": b"a"}
    assert user.read("tax.txt") == "private"


def test_what_they_forced_or_committed_themselves_goes_out(user, remote):
    user.commit({".gitignore": "*.log\n"}, "Ignore")
    with outage(remote):
        user.write("forced.log", "f")
        user.git("add", "--force", "forced.log")
        user.write("own.txt", "1")
        fail(user.sync)
        user.commit({"own.txt": "2", ".gitignore": "*.log\n*.txt\n"}, "Mine")
    user.start()
    user.sync()
    assert {"forced.log", "own.txt"} <= remote.files().keys()


def test_their_merge_holds_the_push_instead(user, remote):
    with outage(remote):
        user.write("tax.txt", "private")
        fail(user.sync)
    user.stop()
    remote.commit({"theirs.md": "t"})
    user.git("pull", "--no-rebase", "--no-edit")
    user.write(".gitignore", "tax.txt\n")
    with pytest.raises(NotPublished, match=r"tax\.txt.*git rebase"):
        user.sync()
    assert "private" not in objects(remote)


@pytest.mark.parametrize("cleaned", CLEANED.values(), ids=CLEANED)
@pytest.mark.parametrize("state", ["read", "committed"])
def test_a_clones_secret_does_not_come_back_after_a_race(user, remote, state, cleaned):
    remote.commit({".env": "TOKEN=old\n" + SETTINGS})
    user.sync()
    user.write(".env", "TOKEN=rotated\n" + SETTINGS)
    user.scan()
    theirs = remote.commit({".env": cleaned})
    if state == "read":
        user.pull()
    user.sync()
    assert remote.tip() == theirs and user.read(".env") == "TOKEN=rotated\n" + SETTINGS
    assert user.held(".env", "--allow")
    user.start()
    user.sync()
    assert "rotated" not in objects(remote) and "rotated" in user.read(".env")


def test_one_that_is_still_in_the_open_is_merged(site, remote, tmp_path, adopt):
    user = adopt(User.cloning(remote, tmp_path / "clone"))
    remote.commit({".env": "TOKEN=old\n" + SETTINGS})
    site.write({".env": "TOKEN=old\n" + SETTINGS})
    site.start(window=3600)
    user.sync()
    site.write({".env": "TOKEN=rotated\n" + SETTINGS})
    site.folder.scan()
    user.write(".env", "TOKEN=old\n" + SETTINGS + "LAST=1\n")
    remote.commit({".env": "TOKEN=old\n" + SETTINGS.replace("value5", "five")})
    user.sync()
    merged = "TOKEN=rotated\n" + SETTINGS.replace("value5", "five") + "LAST=1\n"
    assert site.flush()[".env"].decode() == merged


@pytest.mark.parametrize("meanwhile", ["their rebase", "a namesake", "a move"])
def test_an_ignored_file_is_known_after(user, remote, meanwhile):
    with outage(remote):
        user.write("tax.txt", "private")
        user.write("n.md", "n")
        fail(user.sync)
        if meanwhile == "a move":
            (user.folder / "tax.txt").rename(user.folder / "docs/2026.txt")
            fail(user.sync)
    user.stop()
    remote.commit({"tax.txt" if meanwhile == "a namesake" else "t.md": "theirs"})
    if meanwhile == "their rebase":
        user.git("pull", "--rebase")
    kept = "docs/2026.txt" if meanwhile == "a move" else "tax.txt"
    user.write(".gitignore", f"/{kept}\n")
    user.sync()
    user.start()
    user.sync()
    assert "private" not in objects(remote) and remote.files()["n.md"] == b"n"
    assert user.read(kept) == "private" and len(user.said("Taken out")) == 1
    assert remote.files().get("tax.txt") == (b"theirs" if meanwhile == "a namesake" else None)


@pytest.mark.parametrize("moved", [False, True])
def test_one_window_of_a_folder_that_waited(site, remote, moved):
    site.start(window=5, clock=ManualClock())
    site.target.suspend()
    site.write({"tax.txt": "private"})
    site.folder.scan()
    advance(site.service, 600)
    if moved:
        (site.path / "tax.txt").rename(site.path / "2026.txt")
        site.folder.scan()
        advance(site.service, 600)
    site.write({".gitignore": "2026.txt\n" if moved else "tax.txt\n"})
    site.folder.scan()
    site.target.resume()
    settle(site.service)
    assert ".gitignore" in site.flush() and "private" not in objects(remote)


@pytest.mark.parametrize("how", ["ignored", "ignored while stopped", "excluded"])
def test_so_does_a_plain_folder(site, remote, how):
    site.start()
    with outage(remote):
        for version in "12":
            site.write({"tax.txt": f"private {version}", "a.md": version})
            fail(site.target.flush)
        if how != "ignored":
            site.stop()
        if how != "excluded":
            site.write({".gitignore": "tax.txt\n"})
    if how != "ignored":
        site.start(exclude=("tax.txt",) * (how == "excluded"))
    assert site.flush()["a.md"] == b"2" and "private" not in objects(remote)
    site.write({".gitignore": ""})
    site.start()
    assert remote.files()["tax.txt"] == b"private 2"


@pytest.mark.parametrize("cleaned", CLEANED.values(), ids=CLEANED)
def test_a_folders_secret_does_not_come_back_after_a_race(site, remote, cleaned):
    remote.commit({".env": "TOKEN=old\n" + SETTINGS})
    site.write({".env": "TOKEN=old\n" + SETTINGS})
    site.start(window=3600)
    site.write({".env": "TOKEN=rotated\n" + SETTINGS, "a.md": "edited"})
    site.folder.scan()
    remote.commit({".env": cleaned})
    assert site.flush()["a.md"] == b"edited" and "rotated" not in objects(remote)
    (refused,) = site.service.refused()
    assert "looks like a secret" in refused.reason
