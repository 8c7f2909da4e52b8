"""`status`, `conflicts` and `resolve`, and two clones that write the same files all the time."""

import json
import random
import socket
from contextlib import suppress

import pytest

from branchworker import NotPublished
from fixtures.cli import run
from fixtures.clones import User


def command(*arguments, status=0):
    done = run(*arguments)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("at", "side", "kept"), [(1, "--mine", "1"), (1, "--theirs", "0"), (0, "--mine", "0")]
)
def test_either_clone_knows_whose_version_is_where(remote, tmp_path, at, side, kept):
    remote.commit({"d/a.txt": "old"})
    users = [User.cloning(remote, tmp_path / name) for name in "ab"]
    for number, user in enumerate(users):
        user.write("d/a.txt", f"{number}")
        command("sync", user.folder)
    assert "the one that you had is in d/a.conflict-" in command("sync", users[0].folder)
    folder, whose = users[at].folder, ["their", "your"][at]
    assert f"d/a.txt has {whose} version" in command("conflicts", folder)
    assert ": held" in command("status", folder)
    command("resolve", folder / "d/a.txt", side)
    assert "has no conflict" in command("resolve", folder / "d/a.txt", side, status=1)
    command("sync", folder)
    assert remote.files() == {"d/a.txt": kept.encode()}
    assert command("conflicts", folder) == "No conflicts\n"


def test_bytes_that_are_in_no_commit_are_not_dropped(remote, tmp_path):
    remote.commit({"a": "old"})
    user = User.cloning(remote, tmp_path / "clone")
    remote.commit({"a": "theirs"})
    user.write("a", "mine")
    command("sync", user.folder)
    user.write("a", "more of mine")
    assert "in no commit" in command("resolve", user.folder / "a", "--theirs", status=2)
    assert user.read("a") == "more of mine"


@pytest.mark.parametrize(
    ("theirs", "side", "kept"),
    [
        ({"p/a": "theirs"}, "--mine", {"p/a": b"mine"}),
        ({"p/a/x": "theirs"}, "--theirs", {"p/a/x": b"theirs"}),
    ],
)
def test_a_plain_folders_conflict_is_settled_on_the_branch(remote, tmp_path, theirs, side, kept):
    (folder := tmp_path / "notes").mkdir()
    sync = ("sync", folder, "--remote", remote.url, "--path", "p", "-m", "From {host}")
    for text in ("old", "mine"):
        (folder / "a").write_text(text)
        if text == "mine":
            remote.commit(theirs)
        command(*sync)
    assert remote.log()[-1].subject == f"From {socket.gethostname()}"
    assert "p/a has your version" in command("status", folder)
    command("resolve", folder / "a", side)
    assert (remote.files(), (folder / "a").read_text()) == (kept, "mine")
    assert "your version" not in command("status", folder)


@pytest.mark.parametrize("seed", range(2))
def test_two_clones_that_append_to_one_note_and_rewrite_one_file(remote, tmp_path, seed):
    remote.commit({"workspace.json": "{}"})
    users, chance = [User.cloning(remote, tmp_path / name) for name in "ab"], random.Random(seed)
    lines, away = [], remote.path.with_name("away")
    for number in range(8):
        if number in (3, 6):
            remote.path.rename(away) if number == 3 else away.rename(remote.path)
        for user in users:
            lines.append(f"- {user.folder.name} {number}")
            note = user.folder / "today.md"
            user.write(
                "today.md", f"{note.read_text() if note.exists() else '# Today'}\n{lines[-1]}"
            )
            user.write("workspace.json", json.dumps({"active": lines[-1]}))
            user.scan()
            with suppress(NotPublished):
                chance.choice([user.sync, user.sync, user.scan])()
    for user in users * 2:
        user.sync()
    for user in users:
        user.assert_level(remote)
        assert sorted(user.read("today.md").splitlines()) == ["# Today", *sorted(lines)]
        copies = [path for path in user.files() if ".conflict-" in path]
        assert 1 <= len(copies) <= 2 and all(it.startswith("workspace.") for it in copies)
        assert sorted(it.copy for it in user.running.status()[0].conflicts) == sorted(copies)
        user.stop()
