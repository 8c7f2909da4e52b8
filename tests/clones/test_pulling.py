"""What comes down never costs a byte that is in no commit, and causes no commit."""

import os

import pytest

from branchworker import NotPublished
from branchworker.clones import swap
from branchworker.clones.clone import Clone
from branchworker.clones.staging_dir import Staging
from fixtures.clones import LINES, changed
from fixtures.programs import wait_until


def test_every_kind_of_change_comes_down_without_a_commit(user, remote):
    remote.commit(
        {"run": "x", "link": "a.md", "plain": "p", "gone/x": "x"}, modes={"link": "120000"}
    )
    user.sync()
    remote.commit({"docs/b.md": None, "plain": None, "gone/x": None})
    files = {"docs": "a file", "plain/in": "i", "run": "x", "link": "l", "a.md": "run", "é\n*": "n"}
    tip = remote.commit(files, modes={"run": "100755", "a.md": "120000"})
    user.sync()
    assert user.files() == remote.files()
    assert os.access(user.folder / "run", os.X_OK) and not (user.folder / "gone").exists()
    user.assert_level(remote)
    assert remote.tip() == tip


@pytest.mark.parametrize("moment", ["unread", "in an open window", "committed"])
@pytest.mark.parametrize("overlap", [False, True])
def test_an_edit_meets_a_remote_change(user, remote, moment, overlap):
    user.write("a.md", changed(1))
    theirs = changed(1 if overlap else 20, mark="theirs")
    remote.commit({"a.md": theirs})
    if moment == "in an open window":
        user.scan()
    if moment != "committed":
        user.pull()
        assert user.read("a.md") == changed(1)
        assert user.git("diff", "--cached") == ""
    user.sync()
    user.sync()
    copies = [text.decode() for path, text in remote.files().items() if ".conflict-" in path]
    assert copies == ([theirs] if overlap else [])
    assert user.read("a.md") == (
        changed(1) if overlap else theirs.replace("line 1\n", "edited 1\n")
    )
    assert user.files() == remote.files()
    assert len(user.said("a.md")) >= 1 and len(remote.log()) == 3
    user.assert_level(remote)


def test_saves_from_a_stale_editor_keep_merging_before_any_push(user, remote):
    user.sync()
    remote.commit({"a.md": changed(20)})
    user.write("a.md", changed(1))
    user.pull()
    remote.hook("pre-receive", "echo maintenance; exit 1")
    with open(user.folder / "a.md", "r+") as editor:
        for lines in ((1,), (1, 2), (1, 2, 3)):
            editor.seek(0)
            editor.write(changed(*lines))
            editor.flush()
            with pytest.raises(NotPublished):
                user.sync()
    remote.hook("pre-receive", None)
    user.sync()
    assert remote.files() == {"a.md": changed(1, 2, 3, 20).encode(), "docs/b.md": b"b\n"}
    user.assert_level(remote)


@pytest.mark.parametrize("theirs", [changed(20), None])
@pytest.mark.usefixtures("either_system")
def test_a_save_at_the_last_instant_survives(user, remote, monkeypatch, theirs):
    step = "replace" if theirs else "remove"
    replace = getattr(swap, step)

    def save_first(*args):
        monkeypatch.setattr(swap, step, replace)
        user.write("a.md", changed(1))
        return replace(*args)

    monkeypatch.setattr(swap, step, save_first)
    remote.commit({"a.md": theirs})
    user.sync()
    assert user.read("a.md") == (changed(1, 20) if theirs else changed(1))
    user.assert_level(remote)


def test_a_file_that_is_open_for_writing_is_replaced_once_it_is_closed(user, remote):
    user.start(watch=True, poll=0)
    with open(user.folder / "a.md", "a"):
        tip = remote.commit({"a.md": changed(1)})
        user.pull()
        assert user.read("a.md") == LINES and user.said("open for writing")
        index = (user.folder / ".git/index").stat()
        user.pull()
        assert (user.folder / ".git/index").stat().st_ctime_ns == index.st_ctime_ns
    wait_until(lambda: user.read("a.md") == changed(1))
    user.sync()
    assert remote.tip() == tip


def test_a_chmod_and_a_remote_edit_both_survive(user, remote):
    (user.folder / "a.md").chmod(0o755)
    remote.commit({"a.md": changed(1), "docs/b.md": "b\n"}, modes={"docs/b.md": "100755"})
    user.commit({"docs/b.md": "mine\n"}, "Mine")
    user.pull()
    user.sync()
    assert remote.modes() == {"a.md": "100755", "docs/b.md": "100755"}
    assert remote.files() == {"a.md": changed(1).encode(), "docs/b.md": b"mine\n"}
    user.assert_level(remote)


@pytest.mark.parametrize(("mine", "theirs"), [("x", "x"), ("x/in", "x"), ("x", "x/in")])
def test_an_untracked_file_in_the_way_is_kept_with_the_remotes(user, remote, mine, theirs):
    user.write(mine, "mine")
    remote.commit({theirs: "theirs"})
    user.pull()
    user.sync()
    user.sync()
    assert user.read(mine) == "mine" and b"theirs" in remote.files().values()
    assert user.files() == remote.files()
    user.assert_level(remote)


@pytest.mark.parametrize("attributes", ["", "* text eol=crlf\n"])
def test_saves_all_through_a_large_pull_survive(user, remote, monkeypatch, attributes):
    paths = [f"{number % 7}/{number}.md" for number in range(600)]
    rules = {".gitattributes": attributes} if attributes else {}
    remote.commit(dict.fromkeys(paths, LINES) | rules)
    user.sync()
    remote.commit(dict.fromkeys(paths, changed(20)))
    user.write(paths[0], changed(1))
    plan, replace = Staging.plan, Staging.replace

    def save_once_judged(staging, *args):
        monkeypatch.setattr(Staging, "plan", plan)
        user.write(paths[1], changed(1))
        plan(staging, *args)

    def save_once_replaced(staging, path):
        done = replace(staging, path)
        if path == paths[2].encode():
            user.write(paths[2], changed(1, 20))
        return done

    monkeypatch.setattr(Staging, "plan", save_once_judged)
    monkeypatch.setattr(Staging, "replace", save_once_replaced)
    user.pull()
    user.sync()
    expected = dict.fromkeys(paths, changed(20)) | dict.fromkeys(paths[:3], changed(1, 20))
    assert {path: user.read(path).replace("\r", "") for path in paths} == expected
    assert user.files().keys() == remote.files().keys() == {*paths, *rules, "a.md", "docs/b.md"}
    user.assert_level(remote)


def test_ignored_files_keep_their_directory_and_delete_nothing_upstream(user, remote):
    user.write(".git/info/exclude", "*.o\n")
    user.write("build/x.o", "mine")
    tip = remote.commit({"build": "a script"})
    user.sync()
    user.sync()
    assert user.read("build/x.o") == "mine" and remote.tip() == tip
    assert len(user.said("build cannot be brought up to date")) == 1


def test_nothing_is_written_through_a_link(user, remote, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (user.folder / "out").symlink_to(outside)
    remote.commit({"out/x": "theirs"})
    user.pull()
    user.sync()
    assert list(outside.iterdir()) == [] and b"theirs" in remote.files().values()
    user.assert_level(remote)


class Crash(Exception):
    pass


@pytest.mark.parametrize("step", ["update-ref", "--index-info", "checkout-index", "--add"])
@pytest.mark.parametrize("completes", [False, True])
def test_a_pull_that_is_cut_short_is_finished_after_a_restart(
    user, remote, monkeypatch, step, completes
):
    run, dead = Clone.git, []

    def dying(clone, args, *rest, **options):
        if dead or step in args:
            if completes and not dead:
                run(clone, args, *rest, **options)
            dead.append(True)
            raise Crash
        return run(clone, args, *rest, **options)

    remote.commit({"a.md": changed(1), "docs/b.md": None, "new.md": "n"})
    expected = remote.files() | {"own.md": b"o"}
    with monkeypatch.context() as patch:
        patch.setattr(Clone, "git", dying)
        with pytest.raises(Crash):
            user.pull()
        user.stop()
    user.commit({"own.md": "o"}, "Meanwhile")  # with whatever index the crash left
    user.sync()
    assert user.files() == remote.files() == expected
    user.assert_level(remote)


def test_a_save_that_a_crash_left_in_staging_is_put_back(tmp_path):
    staging = Staging(tmp_path / "staging", tmp_path)
    staging.begin()
    staging.new.mkdir()
    for name in ("saved", "untouched"):
        (tmp_path / name).write_text("old")
        (staging.new / name).write_text("pulled")
    staging.plan(
        dict.fromkeys((b"saved", b"untouched"), swap.fingerprint(bytes(tmp_path / "saved"))), {}
    )
    for name, swapped_out in (("saved", "the user's"), ("untouched", "old")):
        (tmp_path / name).write_text("pulled")
        (staging.new / name).write_text(swapped_out)
    Staging(tmp_path / "staging", tmp_path).clear()
    assert sorted(it.read_text() for it in tmp_path.iterdir()) == ["pulled", "pulled", "the user's"]
