"""No merge takes content past a filter that encrypts, and no attribute stops a branch."""

import pytest

from branchworker import Delete, NotPublished, Write
from fixtures.clones import LINES, User, changed
from fixtures.git import git
from fixtures.merging import BASE, ROT13, copies


@pytest.fixture(autouse=True)
def _crypt():
    for direction in ("clean", "smudge"):
        git("config", "--global", f"filter.crypt.{direction}", ROT13)


def test_both_sides_rules_stay_in_force(join, remote):
    user = join({".gitattributes": "*.png binary\n"})
    remote.commit({".gitattributes": "*.png binary\nsecret filter=crypt\n"})
    user.write(".gitattributes", "*.png binary\n*.jpg binary\n")
    user.sync()
    assert remote.files() == {
        ".gitattributes": b"*.png binary\nsecret filter=crypt\n*.jpg binary\n"
    }


def test_a_commit_from_before_a_filter_is_not_sent(remote, tmp_path):
    remote.commit({"secret": "nothing yet"})
    user = User.cloning(remote, tmp_path / "clone")
    tip = remote.commit({".gitattributes": "secret filter=crypt\n", "secret": "gurvef"})
    user.write("secret", "password")
    with pytest.raises(NotPublished, match="secret was committed without the filter 'crypt'"):
        user.sync()
    user.stop()
    assert remote.tip() == tip


def test_a_commit_that_brings_its_own_filter_is_replayed(remote, tmp_path):
    remote.commit({"a": "1"})
    user = User.cloning(remote, tmp_path / "clone")
    user.commit({".gitattributes": "secret filter=crypt\n", "secret": "mine"}, "Encrypt")
    user.commit({"secret": "mine too"}, "Again")
    remote.commit({"a": "2"})
    user.sync()
    user.stop()
    assert remote.files()["secret"] == b"zvar gbb"


def test_their_change_follows_no_rename_into_a_filter(call, remote):
    remote.commit({".gitattributes": "secret/** filter=crypt\n", "a": LINES})
    tip = remote.commit({"a": changed(20)})
    call([Delete("a", base=BASE), Write("secret/a", LINES, base="0" * 40)])
    assert remote.tip() == tip


@pytest.mark.parametrize(("key", "value"), [("driver", "true"), ("name", "It has no command")])
def test_a_default_driver_is_a_driver(join, remote, key, value):
    git("config", "--global", f"merge.keep.{key}", value)
    git("config", "--global", "merge.default", "keep")
    user = join({"a": LINES})
    remote.commit({"a": changed(20)})
    user.write("a", changed(1))
    user.sync()
    assert (remote.files()["a"], len(copies(remote))) == (changed(1).encode(), key == "name")


@pytest.mark.parametrize(
    ("directory", "rules", "reason"),
    [
        ("/".join(["d" * 201] * 20), {".gitattributes": "* text\n"}, "over 800 bytes"),
        ("d", {".gitattributes": "* conflict-marker-size=40000000\n"}, "cannot be merged"),
    ],
    ids=["long path", "huge markers"],
)
def test_odd_attributes_cost_only_their_own_files(call, remote, directory, rules, reason):
    path = f"{directory}/a"
    remote.commit({path: LINES} | {f"{directory}/{name}": it for name, it in rules.items()})
    remote.commit({path: changed(20)})
    outcome = call([Write(path, changed(1), base=BASE), Write("other", "1")])
    assert reason in outcome.reason
    assert remote.files()["other"] == b"1"


def test_a_copys_rule_replaces_no_directory(call, remote):
    remote.commit({".gitattributes": "d/a eol=crlf\n", "d/.gitattributes/keep": "1", "d/a": LINES})
    tip = remote.commit({"d/a": changed(1, mark="theirs")})
    call([Write("d/a", changed(1), base=BASE)], on_conflict="keep_both")
    assert remote.tip() == tip
