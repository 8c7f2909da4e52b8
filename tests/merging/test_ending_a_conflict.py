"""`status`, `conflicts` and `resolve`, and two clones that write the same files all the time."""

import json
import random
import socket
from contextlib import suppress

import pytest

from branchworker import ABSENT, GitTarget, InvalidInput, NotPublished, Service, blob_id
from branchworker.events.paths import conflict_copy
from fixtures.cli import run
from fixtures.clones import LINES, USER, User, changed
from fixtures.merging import Plain


def command(*arguments, status=0):
    done = run(*arguments)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def conflicted(remote, tmp_path, names="ab", path="d/a.txt", **files):
    """Each clone has written its own name to the file, and all have synced."""
    remote.commit({path: "old", **files})
    users = [User.cloning(remote, tmp_path / name) for name in names]
    for user in users:
        user.write(path, user.folder.name)
    for user in users + users[:-1]:
        user.sync()
    return users


def resolve(user, path="d/a.txt", **choice):
    return user.running.resolve(user.running.targets[0].name, path, **choice)


def listing(user):
    return user.running.conflicts(user.running.targets[0].name)


def yours(user):
    """The content of each version that is called the user's."""
    return {user.read(getattr(it, it.mine_is_in)) for it in listing(user) if it.mine_is_in}


def copy_name(path, content):
    return conflict_copy(path.encode(), blob_id(content.encode())[:7]).decode()


@pytest.fixture(autouse=True)
def _stop_users(monkeypatch):
    users, init = [], User.__init__
    monkeypatch.setattr(User, "__init__", lambda it, folder: users.append(it) or init(it, folder))
    yield
    for user in users:
        user.stop()


def test_the_commands_from_the_notice_to_the_end(remote, tmp_path):
    remote.commit({"d/a.txt": "old"})
    a, b = (User.cloning(remote, tmp_path / name) for name in "ab")
    a.commit({"d/a.txt": "a"}, "With plain Git")
    a.git("push", "--quiet")
    b.write("d/a.txt", "b")
    said = command("sync", b.folder)
    assert "published first is in" in said and "`branchworker resolve`" in said
    said = command("sync", a.folder)
    assert "the one that you had is in d/a.conflict-" in said and "Up to date" not in said
    assert ": held" in command("status", a.folder)
    line = run("conflicts", "a", cwd=tmp_path).stdout.splitlines()[0]
    assert line.startswith(f"a/d/a.txt has the version by {USER} of 2")
    assert line.endswith(f"a/{copy_name('d/a.txt', 'a')} has your version")
    assert run("resolve", line.split()[0], "--mine", cwd=tmp_path).returncode == 0
    assert "has no conflict" in command("resolve", a.folder / "d/a.txt", "--mine", status=1)
    command("sync", a.folder)
    assert remote.files() == {"d/a.txt": b"a"}
    assert command("conflicts", a.folder) == "No conflicts\n"


@pytest.mark.parametrize(("at", "mine", "kept"), [(1, True, "b"), (1, False, "a"), (0, False, "b")])
def test_either_clone_knows_whose_version_is_where(remote, tmp_path, at, mine, kept):
    user = conflicted(remote, tmp_path)[at]
    resolve(user, mine=mine)
    user.sync()
    assert remote.files() == {"d/a.txt": kept.encode()}


def test_of_three_machines_each_has_one_version(remote, tmp_path):
    a, b, c = conflicted(remote, tmp_path, "abc")
    assert [yours(it) for it in (a, b, c)] == [{"a"}, {"b"}, {"c"}]
    with pytest.raises(InvalidInput, match=r"several other versions.*--keep a.conflict-"):
        resolve(a, mine=False)
    with pytest.raises(InvalidInput, match="no one version known as yours"):
        resolve(a, copy_name("d/a.txt", "b"), mine=True)
    resolve(a, keep=copy_name("d/a.txt", "b"))
    a.sync()
    assert remote.files() == {"d/a.txt": b"b"}


@pytest.mark.parametrize("mover", [0, 1])
def test_sides_outlast_a_directorys_rename(remote, tmp_path, mover):
    users = conflicted(remote, tmp_path)
    (users[mover].folder / "d").rename(users[mover].folder / "e")
    for user in (users[mover], users[1 - mover]):
        user.sync()
    assert [yours(it) for it in users] == [{"a"}, {"b"}]


@pytest.mark.parametrize("then", ["renamed", "edited", "edited elsewhere"])
def test_no_side_is_yours_without_proof(remote, tmp_path, then):
    a, b = conflicted(remote, tmp_path)
    if then == "renamed":
        (b.folder / "d/a.txt").rename(b.folder / "d/b.txt")
    else:
        a.write("d/a.txt", "b, edited")
        a.sync()
    user = a if then == "edited" else b
    user.sync()
    assert [(it.mine_is_in, it.path_exists) for it in listing(user)] == [(None, then != "renamed")]
    for mine in (True, False):
        with pytest.raises(InvalidInput, match="--keep"):
            resolve(user, mine=mine)
    assert user.status() == ""


def test_a_version_that_two_machines_wrote_is_not_given_to_the_wrong_one(remote, tmp_path):
    remote.commit({"a.txt": LINES})
    a, b = (User.cloning(remote, tmp_path / name) for name in "ab")
    b.write("a.txt", changed(20, mark="b"))
    b.sync()
    a.commit({"a.txt": changed(1, mark="a")}, "Merges")
    a.commit({"a.txt": changed(1, 20, mark="a")}, "Conflicts")
    for user in (a, b):
        user.sync()
    assert yours(a) == {changed(1, 20, mark="a")}
    assert all("b 20" in it for it in yours(b))


def test_a_clone_that_was_never_synced(remote, tmp_path):
    conflicted(remote, tmp_path)
    user = User.cloning(remote, tmp_path / "new")
    said = command("conflicts", user.folder)
    assert said.count(f"the version by {USER}") == 2 and "your" not in said
    command("resolve", user.folder / "d/a.txt", "--mine", status=2)
    command("resolve", user.folder / "d/a.txt", "--keep", copy_name("a.txt", "a"))
    assert user.files() == {"d/a.txt": b"a"}


@pytest.mark.parametrize("mark", [None, "--skip-worktree", "--assume-unchanged"])
def test_bytes_that_are_in_no_commit_are_not_dropped(remote, tmp_path, mark):
    _, user = conflicted(remote, tmp_path)
    for path, mine in (("d/a.txt", False), (copy_name("d/a.txt", "a"), True)):
        committed = user.read(path)
        if mark:
            user.git("update-index", mark, path)
        user.write(path, "more")
        with pytest.raises(InvalidInput, match="in no commit"):
            resolve(user, mine=mine)
        assert user.read(path) == "more"
        user.write(path, committed)
        if mark:
            with pytest.raises(InvalidInput, match="is marked"):
                resolve(user, mine=mine)


def test_a_name_that_was_cut_short_leads_to_its_own_file(remote, tmp_path):
    path, twin = (f"{'n' * 245}{end}.txt" for end in "12")
    conflicted(remote, tmp_path, path=path, **{twin: "twin"})
    user = User.cloning(remote, tmp_path / "new")
    resolve(user, path, keep=copy_name(path, "a"))
    assert user.files() == {path: b"a", twin: b"twin"}


def test_a_lookalike_is_no_conflict_but_an_edited_copy_is(remote, tmp_path):
    copy = copy_name("d/a.txt", "a")
    conflicted(remote, tmp_path, **{"report.txt": "1", "report.conflict-2024001.txt": "2"})
    remote.commit({copy: "edited"})
    assert [it.copy for it in listing(User.cloning(remote, tmp_path / "new"))] == [copy]


def test_a_copy_that_skipped_the_files_filter_does_not_take_its_place(remote, tmp_path):
    copy = copy_name("secret.txt", "plain")
    files = {".gitattributes": "secret.txt filter=crypt\n", "secret.txt": "pvcure", copy: "plain"}
    remote.commit(files)
    with Service(tmp_path / "state") as service:
        service.add_target(GitTarget("site", remote.url))
        with pytest.raises(InvalidInput, match="filter 'crypt'"):
            service.resolve("site", "secret.txt", keep=copy)
        remote.commit({".gitattributes": "secret* filter=crypt\n"})
        service.resolve("site", "secret.txt", keep=copy)
    assert copy not in remote.files()


def test_a_clone_without_the_filter_changes_nothing(remote, tmp_path):
    copy = copy_name("s.txt", "one")
    remote.commit({".gitattributes": "s.* filter=crypt\n", "s.txt": "two", copy: "one"})
    user = User.cloning(remote, tmp_path / "locked")
    with pytest.raises(InvalidInput, match="filter 'crypt' does not work here"):
        resolve(user, "s.txt", keep=copy)
    assert user.status() == ""
    for way in ("clean", "smudge"):
        user.git("config", f"filter.crypt.{way}", "cat")
    resolve(user, "s.txt", keep=copy)
    user.sync()
    assert remote.files()["s.txt"] == b"one"


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("agreed", [False, True])
def test_whoever_is_overruled_hears_of_it(remote, tmp_path, first, agreed):
    a, b = users = conflicted(remote, tmp_path)
    resolve(a, mine=True)
    resolve(b, mine=not agreed)
    for user in (users[first], users[1 - first], users[first]):
        user.sync()
    assert remote.files() == {"d/a.txt": b"a"}
    assert (len(a.said("the other way")), len(b.said("the other way"))) == (0, not agreed)
    for line in b.said("the other way"):
        b.git(*line.split("`")[1].split()[1:])
        assert b.read("d/a.txt") == "b"


@pytest.mark.parametrize("folder_resolves", [False, True])
@pytest.mark.parametrize("agreed", [False, True])
def test_a_plain_folder_hears_that_it_was_overruled(remote, tmp_path, folder_resolves, agreed):
    remote.commit({"d/a.txt": "old"})
    clone, folder = User.cloning(remote, tmp_path / "a"), Plain(remote, tmp_path / "b")
    for user in (clone, folder):
        user.write("d/a.txt", user.folder.name)
        user.sync()
    clone.sync()
    resolve(clone, mine=not agreed)
    if folder_resolves:
        resolve(folder, mine=True)
    for user in (folder, clone, folder, clone, folder):
        user.write(user.folder.name, str(remote.tip()))
        user.sync()
    assert remote.files()["d/a.txt"] == (b"b" if agreed else b"a")
    said = folder.said("the other way")
    assert len(said) == (folder_resolves and not agreed)
    assert all(remote.git("show", f"{line.split()[-1]}:d/a.txt") == "b" for line in said)


def test_a_callers_side_lasts_until_another_writes(remote, tmp_path):
    remote.commit({"a": "theirs"})
    with Service(tmp_path / "state") as service:
        target = service.add_target(GitTarget("site", remote.url, on_conflict="keep_both"))
        target.write("a", "mine", base=ABSENT)
        service.flush()
        assert [it.mine_is_in for it in service.conflicts("site")] == ["path"]
        remote.commit({"a": "a third"})
        assert [it.mine_is_in for it in service.conflicts("site")] == [None]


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


def test_a_plain_folder_whose_directory_was_renamed(remote, tmp_path):
    (tmp_path / "notes/d").mkdir(parents=True)
    sync, file = ("sync", tmp_path / "notes", "--remote", remote.url), tmp_path / "notes/d/a"
    file.write_text(LINES)
    command(*sync)
    remote.commit({"d/a": None, "e/a": changed(20)})
    file.write_text(changed(1))
    command(*sync)
    remote.commit({"e/a": changed(1, 20, mark="theirs")})
    file.write_text(changed(1, mark="mine"))
    assert "lacks" not in command(*sync)
    command("resolve", file, "--mine")
    assert remote.files() == {"e/a": file.read_bytes()}


def test_a_plain_folder_sees_that_a_conflict_was_ended_elsewhere(remote, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for text in ("old", "mine"):
        (folder / "a").write_text(text)
        command("sync", folder, "--remote", remote.url)
        remote.commit({"a": "theirs"} if text == "old" else {copy_name("a", "theirs"): None})
    said = command("status", folder, "--fresh")
    assert ": held" not in said and ".conflict-" not in said
    assert command("conflicts", folder) == "No conflicts\n"
    assert "Up to date" in command("sync", folder, "--remote", remote.url)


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
