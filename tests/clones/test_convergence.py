"""Three clones under seeded random edits, outages and restarts."""

import random
import re
from contextlib import suppress

import pytest

from branchworker import NotPublished
from branchworker.admission import GitError
from fixtures.clones import LINES, User

PATHS = ["a.md", "b.md", "docs/c.md", "docs/d.md"]
STEPS = 80


def edit(user, chance, token):
    file = user.folder / chance.choice(PATHS)
    if file.exists() and chance.random() < 0.1:
        file.unlink()
        return
    lines = (file.read_text() if file.exists() else LINES).splitlines(keepends=True)
    lines.insert(chance.choice([0, 10, len(lines)]), f"{token}\n")
    user.write(str(file.relative_to(user.folder)), "".join(lines))


def tokens(text):
    return set(re.findall(r"token-\d+", text))


@pytest.mark.parametrize("seed", range(2))
def test_three_clones_converge_and_lose_no_version(seed, http_server, http_remote, tmp_path, adopt):
    chance = random.Random(seed)
    http_remote.commit(dict.fromkeys(PATHS, LINES))
    users = [adopt(User.cloning(http_remote, tmp_path / name)) for name in "xyz"]
    written, deleted, committed = set(), set(), set()
    for step in range(STEPS):
        user = chance.choice(users)
        (action,) = chance.choices(
            ["edit", "scan", "wait", "sync", "poll", "restart", "commit", "outage", "heal"],
            [10, 3, 2, 4, 3, 2, 1, 1.5, 2],
        )
        if action == "edit":
            before = tokens(b"".join(user.files().values()).decode())
            edit(user, chance, f"token-{step}")
            after = tokens(b"".join(user.files().values()).decode())
            written |= after
            deleted |= before - after
        elif action == "commit":
            user.git("commit", "--all", "--allow-empty", "--message", f"By hand {step}")
        elif action == "outage":
            chance.choice([lambda: http_server.fail(503), http_server.drop_reply])()
        elif action == "heal":
            http_server.heal()
        elif action == "wait":
            user.advance(6)
        else:
            with suppress(NotPublished, GitError):
                {"scan": user.scan, "sync": user.sync, "poll": user.pull, "restart": user.start}[
                    action
                ]()
        if action in ("wait", "sync", "commit"):
            committed |= tokens(user.git("log", "-p", "--format="))
    http_server.heal()
    for user in users * 2:
        user.sync()

    for user in users:
        user.assert_level(http_remote)
        assert user.files() == http_remote.files()
    history = http_remote.git("log", "-p", "--format=")
    assert committed and committed <= tokens(history)
    assert written - deleted <= tokens(b"".join(http_remote.files().values()).decode())
    assert "<<<<<<<" not in history
    by_hand = [it.subject for it in http_remote.log() if it.subject.startswith("By hand")]
    assert len(by_hand) == len(set(by_hand))
    http_remote.fsck()
