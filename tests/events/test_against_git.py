"""What intake accepts, Git accepts too."""

import os

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from branchworker import InvalidInput
from branchworker.events.authors import parse_author, split_author
from branchworker.events.paths import conflict_copy, parse_branch, parse_path, path_problem
from branchworker.workers.commits.fast_import import quote
from fixtures.git import git

WITH_FIXTURES = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
SPECIAL = [
    b".git", b".GiT", b"git~1", b".gitmodules", b"GITMOD~4", b"gi7eba~9", b"gi7eb~10", b"g~100000",
    b"~1000000", b".gitattributes", b"gitatt~1", b"gi7d2~11", b".", b"..", b".g\xe2\x80\x8cit",
]  # fmt: skip
AFFIXES = [
    b"", b"a", b"1", b".", b" ", b":", b":x", b"\\", b"/", b"/a", b"a/", b"\xff", b"\xc3",
    b"\xef\xbb\xbf", b"\xef\xbf\xbe", b"\xed\xa0\x80", b"\xe2\x80\x8c", b"\n", b"\xc3\xa9",
]  # fmt: skip
AFFIX = st.sampled_from(AFFIXES)


def fsck(remote, paths, mode=b"100644", author=b"A <a>"):
    """Each path gets a commit of its own."""
    commit = b"commit refs/heads/x\ncommitter %s 1 +0000\ndata 0\ndeleteall\n" % author
    stream = b"".join(commit + b"M %s inline %s\ndata 0\n" % (mode, quote(it)) for it in paths)
    remote.git("fast-import", "--quiet", "--force", stdin=stream)
    remote.git("fsck", "--strict", "--no-dangling")


@pytest.mark.parametrize("mode", [b"100644", b"120000"])
def test_every_disguise_of_a_special_name(remote, mode):
    paths = [
        before + name + after + last
        for before in (b"", b"a/", b"a\\", b"\xef\xbb\xbf")
        for name in SPECIAL
        for after in AFFIXES
        for last in (b"", b"/a", b".")
    ]
    accepted = [it for it in paths if not path_problem(it, symlink=mode == b"120000")]
    assert len(paths) / 5 < len(accepted) < len(paths)
    fsck(remote, accepted, mode)


@settings(WITH_FIXTURES, max_examples=15)
@given(
    st.lists(st.lists(st.sampled_from(SPECIAL + AFFIXES), max_size=5).map(b"".join), min_size=50)
)
def test_accepted_paths_and_their_conflict_copies_pass_fsck(remote, paths):
    accepted = [it for it in paths if not path_problem(it)]
    fsck(remote, [*accepted, *(conflict_copy(it, "1234567") for it in accepted)])


@pytest.mark.parametrize(
    "path", ["a..b", ".github/x", ".gitignore", "git", "a b/~c", "é/\udcff", "-x", "a\\b", "g~1/a"]
)
def test_ordinary_paths_are_accepted(path):
    assert parse_path(path, b"docs/") == b"docs/" + os.fsencode(path)


@pytest.mark.parametrize("path", ["", "/a", "a/", "a//b", "../a", "a\0b", "\ud800", "a" * 4097, 5])
def test_malformed_paths_are_refused(path):
    with pytest.raises(InvalidInput):
        parse_path(path)


@pytest.mark.parametrize("name", ["é" * 127, "é" * 120 + ".md", "a." + "é" * 126])
def test_a_conflict_copy_can_be_checked_out(name):
    directory, _, copy = conflict_copy(f"d/{name}".encode(), "1234567").partition(b"/")
    assert (directory, len(copy) <= 255) == (b"d", True)
    assert ".conflict-1234567" in copy.decode()


BRANCH_PARTS = [*"aé/.@{-~^:?*[\\ \x7f\n", ".lock", "HEAD", "a", "b/c"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(BRANCH_PARTS), max_size=4).map("".join))
@example("a.lock/b")
@example("a@{b")
def test_branch_names_agree_with_git(name):
    ref = f"refs/heads/{name}"
    valid = git("check-ref-format", "--normalize", ref, check=False) == ref
    if valid and not name.startswith("-") and name not in ("@", "HEAD"):
        assert parse_branch(name) == name
    else:
        with pytest.raises(InvalidInput):
            parse_branch(name)


IDENTITY_PART = st.text(st.sampled_from("Aa é.,\"'\\<>\n\0\xa0@"), max_size=4)


@settings(WITH_FIXTURES, max_examples=60)
@given(IDENTITY_PART, IDENTITY_PART)
@example("Ada", "")
@example(",", "a")
def test_accepted_authors_have_one_spelling_and_can_commit(remote, name, email):
    try:
        author = parse_author(f"{name}<{email}>")
    except InvalidInput as error:
        assert "\n" not in str(error)
        return
    assert parse_author(f" {author} ") == author
    fsck(remote, [b"a"], author=author.encode())
    # Signing goes through commit-tree, which is stricter than fast-import.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_AUTHOR_NAME", split_author(author)[0])
        remote.git("commit-tree", "x^{tree}")
