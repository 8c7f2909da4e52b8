"""A path that is too deep, or has too long a name, costs nobody but itself."""

import subprocess

import pytest

from branchworker import GitTarget, InvalidInput, Service
from branchworker.events.paths import MAX_DEPTH
from fixtures.cli import Running, run
from fixtures.clones import User, changed
from fixtures.programs import wait_until

DEEP = "d/" * 1100 + "deep.md"
OVERSIZED = [DEEP, "n" * 256, "n" * 256 + "/inside.md"]
each_kind = pytest.mark.parametrize("path", OVERSIZED, ids=["deep", "file", "directory"])


@pytest.fixture
def site(remote, tmp_path):
    with Service(tmp_path / "state") as service:
        yield service.add_target(GitTarget("site", remote.url))


@pytest.fixture
def bury(tmp_path):
    """Python's own functions recurse."""

    def bury(folder):
        subprocess.run(["mkdir", "-p", (folder / DEEP).parent], check=True)
        (folder / DEEP).write_text("deep")

    yield bury
    subprocess.run(["rm", "-rf", tmp_path / "folder", tmp_path / "notes"], check=True)


@each_kind
def test_intake_refuses_it_and_can_read_and_delete_it(site, remote, path):
    remote.commit({path: "theirs", "a.md": "a"})
    with pytest.raises(InvalidInput, match=r"256 directories deep|longer than 255 bytes"):
        site.write(path, "mine")
    assert site.read(path) == b"theirs"
    site.delete(path)
    site.flush()
    assert list(remote.files()) == ["a.md"]


def test_the_limits_themselves_reach_a_clone(site, user, remote):
    files = {"d/" * MAX_DEPTH + "x": "deep", "n" * 255: "long"}
    site.resync(files)
    site.flush()
    user.sync()
    assert {path: user.read(path) for path in files} == files
    user.assert_level(remote)


def test_a_resync_prunes_it(remote, tmp_path):
    remote.commit(dict.fromkeys(OVERSIZED[:2], "theirs"))
    with Service(tmp_path / "state") as service:
        service.add_target(GitTarget("site", remote.url)).resync({"a.md": "a"}, prune=True)
        assert len(service.diff()[0].files) == 3
    assert list(remote.files()) == ["a.md"]


@each_kind
def test_from_the_remote_it_holds_only_itself(user, remote, path):
    user.write("mine.md", "mine")
    remote.commit({path: "theirs", "a.md": changed(1)})
    user.sync()
    assert user.read("a.md") == changed(1) and user.said("rename it on the remote")
    user.stop()
    user.state_dir = user.state_dir.with_name("lost")  # HEAD has it, and nothing says why not
    user.write("later.md", "later")
    user.sync()
    assert {path, "mine.md", "later.md"} <= remote.files().keys()
    remote.commit({path: None, "short.md": "theirs"})
    user.sync()
    assert user.files() == remote.files()
    user.assert_level(remote)


def test_a_deep_directory_is_held_and_its_watcher_stops(remote, tmp_path, bury):
    (folder := tmp_path / "folder").mkdir()
    (folder / "a.md").write_text("a")
    bury(folder)
    with Running("watch", folder, "--remote", remote.url, "--window", "0.1s") as watcher:
        watcher.wait_for("more than 256 directories deep")
        bury(tmp_path / "notes")
        (tmp_path / "notes").rename(folder / "moved")
        (folder / "b.md").write_text("b")
        wait_until(lambda: "b.md" in remote.files())
        watcher.stop()
        assert "Recursion" not in watcher.output
    assert list(remote.files()) == ["a.md", "b.md"]
    assert "Recursion" not in run("doctor", folder).stderr


def test_a_deep_file_that_git_checked_out_is_not_deleted(remote, tmp_path, adopt, bury):
    remote.commit({DEEP: "theirs", "a.md": "a"})
    user = adopt(User.cloning(remote, tmp_path / "notes"))
    user.write("a.md", "mine")
    (user.folder / DEEP).write_text("edited")
    user.start(watch=True)
    user.sync()
    assert remote.files() == {DEEP: b"theirs", "a.md": b"mine"}
    assert user.said("more than 256 directories deep")
