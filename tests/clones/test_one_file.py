"""One file that cannot come down, or must not go up, holds up no other."""

import pytest

from fixtures.clones import LINES, User, changed
from fixtures.git import git


def others_travel(user, remote, name):
    user.write(f"docs/mine-{name}", "mine")
    remote.commit({f"docs/theirs-{name}": "theirs"})
    user.sync()
    assert f"docs/mine-{name}" in remote.files() and user.read(f"docs/theirs-{name}") == "theirs"
    assert user.head == remote.tip()


@pytest.mark.parametrize("theirs", [changed(1), None], ids=["changed", "deleted"])
@pytest.mark.parametrize("why", ["excluded", "outside", "skip-worktree", "assume-unchanged"])
def test_changes_that_are_never_committed_stay_and_stay_private(user, remote, why, theirs):
    options = {"excluded": {"exclude": ["a.md"]}, "outside": {"part": "docs"}}.get(why)
    if options is None:
        user.git("update-index", f"--{why}", "a.md")
    user.write("a.md", "private")
    remote.commit({"a.md": theirs})
    for run in ("first", "restarted"):
        user.start(**options or {})
        others_travel(user, remote, run)
        assert user.read("a.md") == "private" and user.held("a.md", "Move it away")
        assert user.said(why)
    (user.folder / "a.md").unlink()
    user.sync()
    assert user.files() == remote.files() and user.running.status()[0].state == "healthy"
    assert remote.files().get("a.md") == (theirs and theirs.encode())
    assert "private" not in remote.git("log", "--patch")
    user.assert_level(remote)


@pytest.mark.parametrize(("mark", "tag"), [("skip-worktree", "S"), ("assume-unchanged", "h")])
def test_a_marked_file_without_changes_is_updated_and_keeps_its_mark(user, remote, mark, tag):
    user.git("update-index", f"--{mark}", "a.md")
    remote.commit({"a.md": changed(1)})
    user.sync()
    assert user.read("a.md") == changed(1) and user.git("ls-files", "-v", "a.md")[0] == tag
    user.assert_level(remote)


def test_clearing_the_mark_merges_both_changes(user, remote):
    user.git("update-index", "--skip-worktree", "a.md")
    user.write("a.md", changed(20))
    remote.commit({"a.md": changed(1)})
    user.sync()
    user.git("update-index", "--no-skip-worktree", "a.md")
    user.sync()
    assert user.read("a.md") == changed(1, 20)
    user.assert_level(remote)


def test_an_ignored_file_in_the_way_is_neither_replaced_nor_published(user, remote):
    user.write(".git/info/exclude", "local.cfg\n")
    user.write("local.cfg", "private")
    remote.commit({"local.cfg": "theirs"})
    for run in ("first", "with-another-state-directory"):
        others_travel(user, remote, run)
        assert user.read("local.cfg") == "private" and user.held("local.cfg", "Move it away")
        user.stop()
        user.state_dir = user.state_dir.with_name(run)
    (user.folder / "local.cfg").unlink()
    user.sync()
    assert user.read("local.cfg") == "theirs" and "private" not in remote.git("log", "--patch")


@pytest.mark.parametrize("ending", ["moved away", "deleted there"])
@pytest.mark.parametrize("rule", [".env", ""], ids=["ignored", "held as a secret"])
def test_the_users_own_commits_leave_a_private_file_in_the_way_out(user, remote, rule, ending):
    user.write(".git/info/exclude", rule)
    user.write(".env", "KEY=private")
    for number in (1, 2):
        remote.commit({".env": f"KEY={number}"})
        user.start()
        user.sync()
        user.write("a.md", changed(number))
        user.git("commit", "--all", "--message", "Mine")
        user.sync()
        assert user.read(".env") == "KEY=private" and remote.files()[".env"] == b"KEY=%d" % number
    if ending == "moved away":
        (user.folder / ".env").unlink()
        user.sync()
        assert user.read(".env") == "KEY=2" and user.git("ls-files", "-v", ".env") == "H .env"
    else:
        remote.commit({".env": None})
        user.sync()
        assert user.read(".env") == "KEY=private" and not user.git("ls-files", ".env")
    assert "private" not in remote.git("log", "--patch")


def test_a_file_in_the_way_is_published_once_it_is_no_longer_ignored(user, remote):
    user.write(".git/info/exclude", "local.cfg")
    user.write("local.cfg", "mine")
    remote.commit({"local.cfg": "theirs"})
    user.sync()
    user.write(".git/info/exclude", "")
    user.start()
    user.sync()
    assert {b"mine", b"theirs"} <= {*remote.files().values()}
    assert user.git("ls-files", "-v", "local.cfg") == "H local.cfg"
    user.assert_level(remote)


def test_a_run_on_another_subfolder_merges_what_this_one_held(user, remote, adopt):
    other = adopt(User(user.folder))
    other.state_dir = user.state_dir.with_name("other-state")
    other.start("a.md")
    other.sync()
    user.start("docs")
    user.write("a.md", changed(20))
    remote.commit({"a.md": changed(1)})
    user.sync()
    other.sync()
    user.sync()
    assert user.read("a.md") == changed(1, 20) and not user.running.status()[0].problems
    user.assert_level(remote)


def test_a_file_whose_filter_fails(user, remote):
    user.git("config", "filter.picky.smudge", "grep -v bad")
    user.git("config", "filter.picky.clean", "cat")
    user.git("config", "filter.picky.required", "true")
    remote.commit({".gitattributes": "*.x filter=picky\n", "1.x": "bad\n", "2.x": "good\n"})
    others_travel(user, remote, "x")
    assert user.read("2.x") == "good\n" and user.held("1.x", "tried again")
    user.git("config", "filter.picky.smudge", "cat")
    user.sync()
    assert user.read("1.x") == "bad\n"
    user.assert_level(remote)


@pytest.mark.parametrize("kind", ["smudge", "process"])
def test_a_filter_that_fails_for_many_files_holds_only_its_own(user, remote, kind):
    user.git("config", f"filter.broken.{kind}", "false")
    user.git("config", "filter.broken.clean", "cat")
    user.git("config", "filter.broken.required", "true")
    many = {f"{number}.x": "x" for number in range(12)}
    remote.commit({".gitattributes": "*.x filter=broken\n", **many})
    others_travel(user, remote, "x")
    assert all(user.held(path, "tried again") for path in many)
    user.git("config", "--remove-section", "filter.broken")
    user.sync()
    assert user.files() == remote.files() and many.keys() <= user.files().keys()


@pytest.mark.parametrize("name", [".git", ".."])
def test_a_path_that_git_forbids(user, remote, name):
    blob = remote.git("hash-object", "-w", "--stdin", stdin=b"theirs")
    inner = remote.git("mktree", stdin=f"100644 blob {blob}\tplanted\n".encode())
    listing = f"{remote.git('ls-tree', 'main')}\n040000 tree {inner}\t{name}\n"
    tree = remote.git("mktree", stdin=listing.encode())
    remote.git("update-ref", "refs/heads/main", remote.git("commit-tree", "-pmain", "-mx", tree))
    others_travel(user, remote, "x")
    assert user.held(f"{name}/planted", "rename it") and f"{name}/planted" in remote.files()
    assert not (user.folder / name / "planted").exists()


@pytest.mark.parametrize(
    ("edit", "rules_lag"),
    [
        ("none", False),
        ("unread", True),
        ("in an open window", True),
        ("committed", False),
        ("by hand", False),
    ],
)
def test_a_file_that_another_clone_untracks_stays_on_both_disks(
    user, remote, tmp_path, adopt, edit, rules_lag
):
    remote.commit({"ws.json": "shared", ".gitignore": LINES})
    user.sync()
    first = adopt(User.cloning(remote, tmp_path / "first"))
    first.write(".gitignore", LINES + "ws.json\n")
    first.git("rm", "--cached", "ws.json")
    first.sync()
    mine = "shared" if edit == "none" else "private"
    user.write("ws.json", mine)
    if edit == "by hand":
        user.commit({"ws.json": mine, "other": "o"}, "Mine")
    if edit in ("in an open window", "committed"):
        user.scan()
    if rules_lag:
        user.write(".gitignore", changed(1))
    if edit != "committed":
        user.pull()
    for each in (user, first, user):
        each.sync()
    assert (user.read("ws.json"), first.read("ws.json")) == (mine, "shared")
    assert "ws.json" not in remote.files() and "private" not in remote.git("log", "--patch")
    assert user.said("now ignores ws.json")
    for each in (user, first):
        each.assert_level(remote)


def test_where_everything_is_ignored_a_deletion_deletes(user, remote):
    remote.commit({".gitignore": "*\n", "a.md": None})
    user.sync()
    assert user.files() == remote.files()
    assert git("status", "--porcelain", "--ignored", cwd=user.folder) == ""


def test_a_new_file_that_is_ignored_before_its_commit_stays_here(user, remote):
    for name in ("tax.txt", "forced.txt"):
        user.write(name, name)
    user.scan()
    user.write(".gitignore", "*.txt\n")
    user.git("add", "--force", "forced.txt")
    user.sync()
    assert "tax.txt" not in remote.git("log", "--stat") and "forced.txt" in remote.files()
    assert user.read("tax.txt") == "tax.txt"
    user.assert_level(remote)


def test_a_new_file_that_the_remote_has_come_to_ignore_stays_here(user, remote):
    remote.commit({".gitignore": "*.log\n"})
    user.sync()
    remote.commit({".gitignore": "*.log\nprivate/\n"})
    user.write("private/diary.md", "mine")
    user.write("forced.log", "1")
    user.git("add", "--force", "forced.log")
    user.sync()
    assert "diary" not in remote.git("log", "--stat") and "forced.log" in remote.files()
    assert user.read("private/diary.md") == "mine"
    user.assert_level(remote)
