"""What was committed while a clone had no remote does not leave with the first push."""

import pytest

from branchworker import NotPublished
from fixtures import cli


@pytest.fixture
def local(user):
    user.git("remote", "remove", "origin")
    return user


@pytest.mark.parametrize("ending", ["allowed", "rewritten"])
def test_a_secret_that_we_committed_holds_the_push_even_once_deleted(local, remote, ending):
    local.write(".env", "KEY=private")
    local.sync()
    commit = local.head
    (local.folder / ".env").unlink()
    local.write("new.md", "n")
    local.sync()
    local.git("remote", "add", "origin", remote.url)
    remote.commit({"theirs.md": "t"})
    rehearsed = cli.run("sync", local.folder, "--dry-run")
    assert rehearsed.returncode == 1 and commit[:7] in rehearsed.stderr
    with pytest.raises(NotPublished, match=r"\.env looks like a secret.*--allow /\.env"):
        local.sync()
    assert "private" not in remote.git("log", "--patch") and local.read("theirs.md") == "t"
    if ending == "rewritten":
        local.git("reset", "--soft", remote.tip())
    local.start(allow=["/.env"] if ending == "allowed" else [])
    local.sync()
    assert ("private" in remote.git("log", "--patch")) == (ending == "allowed")
    local.start()
    local.write("later.md", "l")
    local.sync()
    assert {"new.md", "later.md"} <= remote.files().keys()
    assert not local.running.status()[0].problems


def test_a_secret_that_the_user_committed_is_theirs(local, remote):
    local.commit({".env": "KEY=1"}, "Mine")
    local.write(".env", "KEY=2")
    local.sync()
    local.git("remote", "add", "origin", remote.url)
    local.sync()
    assert remote.files()[".env"] == b"KEY=2"
