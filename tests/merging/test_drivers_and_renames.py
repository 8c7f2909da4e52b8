"""Attributes, drivers and renames, from a caller, a plain folder and a clone."""

from itertools import pairwise

import pytest

from branchworker import Conflict, Delete, Write, blob_id
from branchworker.workers.commits.builder import Builder
from fixtures.clones import LINES, User, changed
from fixtures.git import git
from fixtures.merging import BASE, ROT13, Plain, copies
from fixtures.programs import write_script


def test_union(join, remote):
    user = join({".gitattributes": "*.txt merge=union\n", "a.txt": "1\n"})
    remote.commit({"a.txt": "1\ntheirs\n"})
    user.write("a.txt", "1\nmine\n")
    user.sync()
    assert (remote.files()["a.txt"], copies(remote)) == (b"1\ntheirs\nmine\n", {})


@pytest.mark.parametrize("rule", ["-merge", "binary", "merge=binary"])
def test_an_attribute_that_forbids_a_merge(join, remote, rule):
    user = join({"d/.gitattributes": f"*.md {rule}\n", "d/a.md": LINES})
    remote.commit({"d/a.md": changed(20)})
    user.write("d/a.md", changed(1))
    user.sync()
    assert remote.files()["d/a.md"] == changed(1).encode()
    assert list(copies(remote).values()) == [changed(20).encode()]


@pytest.mark.parametrize("script", ['echo hello; sort "$1" "$2" -o "$1"', "exit 1", "kill -9 $$"])
def test_the_users_driver(join, remote, tmp_path, script):
    write_script(driver := tmp_path / "driver", script)
    git("config", "--global", "merge.sorted.driver", f"{driver} %A %B")
    user = join({".gitattributes": "*.md merge=sorted\n", "a.md": "0\n"})
    remote.commit({"a.md": "2\n"})
    user.write("a.md", "1\n")
    user.sync()
    merged = (b"1\n2\n", []) if "sort" in script else (b"1\n", [b"2\n"])
    assert (remote.files()["a.md"], list(copies(remote).values())) == merged
    assert len(user.said("the merge driver 'sorted' failed")) == ("sort" not in script)


def test_a_driver_that_is_not_set_up_gets_no_blame(join, remote):
    user = join({".gitattributes": "*.txt merge=absent\n", "a.txt": "0\n"})
    remote.commit({"a.txt": "2\n"})
    user.write("a.txt", "1\n")
    user.sync()
    assert user.said("changed on both sides") and not user.said("merge driver")


def test_a_caller_sets_off_no_driver(call, remote, tmp_path):
    git("config", "--global", "merge.mine.driver", f"touch {tmp_path}/ran")
    git("config", "--global", "merge.default", "mine")
    remote.commit({".gitattributes": "a merge=mine\n", "a": LINES, "b": LINES})
    remote.commit({"a": changed(20), "b": changed(20)})
    call([Write(path, changed(1), base=BASE) for path in "ab"])
    assert remote.files()["a"] == remote.files()["b"] == changed(1, 20).encode()
    assert not (tmp_path / "ran").exists()


def test_edits_go_on_following_a_directory_that_was_renamed(join, remote):
    user = join({"old/a.txt": LINES, "old/b.txt": "b\n"})
    remote.commit(
        {"old/a.txt": None, "old/b.txt": None, "new/a.txt": changed(20), "new/b.txt": "b\n"}
    )
    user.write("other", "1")
    user.write("old/a.txt", changed(1))
    user.sync()
    assert remote.files()["new/a.txt"] == changed(1, 20).encode()
    if isinstance(user, Plain):  # which keeps the old names
        remote.commit({"new/a.txt": None, "newer.txt": changed(1, 20)})
        for numbers in (range(1, 9), range(1, 17)):
            user.write("old/a.txt", changed(*numbers))
            user.sync()
        assert remote.files()["newer.txt"] == changed(*range(1, 17), 20).encode()
    assert not any(path.startswith("old/") for path in remote.files())


def test_their_edit_follows_our_rename(call, remote):
    remote.commit({"a": LINES})
    remote.commit({"a": changed(20)})
    outcome = call([Delete("a", base=BASE), Write("b", changed(1), base="0" * 40)])
    assert remote.files() == {"b": changed(1, 20).encode()}
    assert Conflict("a", "merged", "b") in outcome.conflicts


def test_an_edit_follows_no_rename_out_of_its_target(call, remote):
    remote.commit({"mine/a": LINES})
    tip = remote.commit({"mine/a": None, "theirs/a": LINES})
    outcome = call([Write("a", changed(1), base=BASE)], path="mine")
    assert (outcome.conflicts, remote.tip()) == ((Conflict("mine/a", "refused"),), tip)


def test_adjacent_keys_merge_and_a_duplicate_key_does_not(call, remote):
    yaml, pad = "a: 1\nb: 1\n", "".join(f'"k{n}": 0,\n' for n in range(9))
    json = f'{{\n{pad}"z": 0\n}}\n'
    remote.commit({"d.yaml": yaml, "p.json": json})
    remote.commit({"d.yaml": "a: 2\nb: 1\n", "p.json": json.replace("{", '{\n"new": 1,')})
    outcome = call([
        Write("d.yaml", "a: 1\nb: 2\n", base=blob_id(yaml.encode())),
        Write("p.json", json.replace('"z"', '"new": 2,\n"z"'), base=blob_id(json.encode())),
    ])  # fmt: skip
    assert set(outcome.conflicts) == {Conflict("d.yaml", "merged"), Conflict("p.json", "refused")}
    assert remote.files()["d.yaml"] == b"a: 2\nb: 2\n"


@pytest.mark.parametrize("conflicting", [False, True])
def test_a_long_chain_of_merges_is_not_planned_once_for_each(
    call, remote, monkeypatch, conflicting
):
    versions = [f"{LINES}{number}\n" for number in range(12)]
    remote.commit({"a": versions[0]})
    remote.commit({"a": f"theirs\n{versions[0]}"})
    plans, plan = [], Builder._plan
    monkeypatch.setattr(Builder, "_plan", lambda *it: plans.append(1) or plan(*it))
    edits = [
        Write("a", new, base=blob_id((versions[0] if conflicting else old).encode()))
        for old, new in pairwise(versions)
    ]
    call(edits, window=0, on_conflict="keep_both")
    assert (
        remote.files()["a"] == ("" if conflicting else "theirs\n").encode() + versions[-1].encode()
    )
    assert len(plans) <= 4


@pytest.mark.parametrize("name", ["secret.txt", "my [secret].txt"])
def test_a_copy_is_filtered_as_its_original_is(join, remote, tmp_path, name):
    for direction in ("clean", "smudge"):
        git("config", "--global", f"filter.crypt.{direction}", ROT13)
    user = join(
        {".gitattributes": "secret.txt filter=crypt\nmy??secret?.txt filter=crypt", name: "byq"}
    )
    remote.commit({name: "gurvef"})
    user.write(name, "mine")
    user.sync()
    ((copy, stored),) = copies(remote).items()
    assert (stored, remote.files()[name]) == (b"gurvef", b"zvar")
    assert (remote.clone(tmp_path / "fresh") / copy).read_text() == "theirs"
    if not isinstance(user, Plain):
        assert user.read(copy) == "theirs"
        user.assert_level(remote)


def test_a_writers_later_copy_replaces_its_untouched_one(join, remote):
    user = join({"a.bin": "\0"})
    for number in range(4):
        if number == 3:
            remote.commit(dict.fromkeys(copies(remote), "edited"))
        remote.commit({"a.bin": f"\0theirs {number}"})
        user.write("a.bin", f"\0mine {number}")
        user.sync()
        assert len(copies(remote)) == 1 + (number == 3)
    assert sorted(copies(remote).values()) == [b"\0theirs 3", b"edited"]


def test_commits_that_conflict_only_on_the_way_are_merged(remote, tmp_path):
    remote.commit({"a": LINES})
    user = User.cloning(remote, tmp_path / "clone")
    user.commit({"a": changed(20, mark="draft")}, "Try")
    user.commit({"a": changed(1)}, "Take it back")
    remote.commit({"a": changed(20)})
    user.sync()
    user.stop()
    assert remote.files() == {"a": changed(1, 20).encode()}
