"""Changes arrive by themselves, whatever events they give or fail to give."""

import errno
import os
import random
import shutil

import pytest
from watchdog.events import EventsLostEvent
from watchdog.observers.inotify_c import InotifyFD

from branchworker.folders import folder, scan_scheduler
from branchworker.folders.baselines import StoredBaseline
from branchworker.folders.observer import Listener
from branchworker.system import mounts
from branchworker.testing import ManualClock, advance
from fixtures.folders import pages, write
from fixtures.programs import wait_until


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(folder, "BLIND_RESCAN_INTERVAL", 0.05)
    monkeypatch.setattr(scan_scheduler, "HEARTBEAT", 0.05)


def test_saves_by_replacement_leave_no_deletion_or_temporary_file(site):
    site.write({"a.md": "0"})
    site.start(watch=True)
    for text in "12":
        site.write({".a.md.tmp": text})
        (site.path / ".a.md.tmp").rename(site.path / "a.md")
        site.wait_until_like_git()
    (site.path / "a.md").rename(site.path / "a.md~")
    site.write({"a.md": "3"})
    (site.path / "a.md~").unlink()
    site.wait_until_like_git()
    assert [it.subject for it in site.remote.log()] == ["Add a.md", *["Update a.md"] * 3]


def rename_file(path):
    (path / "a.md").rename(path / "c.md")


def rename_over_another(path):
    (path / "a.md").rename(path / "b.md")


def rename_while_writing(path):
    with (path / "a.md").open("ab", buffering=0) as file:
        file.write(b"more")
        rename_file(path)
        file.write(b"and more")


def rename_directory(path):
    (path / "docs").rename(path / "manual")


def move_into_new_directory(path):
    (path / "new/deep").mkdir(parents=True)
    (path / "docs").rename(path / "new/deep/docs")


@pytest.mark.parametrize(
    "rename",
    [
        rename_file,
        rename_over_another,
        rename_while_writing,
        rename_directory,
        move_into_new_directory,
    ],
)
def test_a_rename_is_one_commit_even_with_no_window(site, rename):
    site.write({"a.md": "a", "b.md": "b", **pages(12, "docs/")})
    site.start(watch=True)
    rename(site.path)
    site.wait_until_like_git()
    assert len(site.remote.log()) == 2


def test_a_directory_that_moved_into_a_new_one_is_still_watched(site, quick):
    site.write(pages(2, "docs/"))
    site.start(watch=True)
    move_into_new_directory(site.path)
    for text in "123":
        site.wait_until_like_git()
        site.write({"new/deep/docs/page-00.md": text})
    site.wait_until_like_git()


def test_changes_that_give_no_close_event(site, tmp_path):
    site.write({"a.md": "abc", "run": "x", **pages(3, "leaving/")})
    write(tmp_path, {"arriving/deep/x": "x", "loose": "y"})
    site.start(watch=True)
    os.truncate(site.path / "a.md", 1)
    (site.path / "run").chmod(0o755)
    (site.path / "link").symlink_to("a.md")
    os.link(tmp_path / "loose", site.path / "hard")
    (tmp_path / "arriving").rename(site.path / "arriving")
    (site.path / "leaving").rename(tmp_path / "left")
    site.wait_until_like_git()
    site.write({"arriving/deep/x": "it is watched too"})
    site.wait_until_like_git()


def test_a_file_that_is_never_closed_or_quiet_is_committed(site):
    site.start(watch=True, window=5, max_window=0.4)
    with (site.path / "log").open("ab", buffering=0) as log:
        wait_until(lambda: log.write(b"line\n") and site.remote.tip())
    assert site.remote.files()["log"].startswith(b"line\n")


def test_a_single_file(site):
    site.write({"app.log": "1", "other": "x", ".gitignore": "*.log\n"})
    file = site.path / "app.log"
    site.start(watch=True, source=file, path="logs")
    file.unlink()
    site.write({"app.log": "2", "other": "y"})
    wait_until(lambda: site.remote.files() == {"logs/app.log": b"2"})
    assert site.said == []


@pytest.mark.parametrize("name", ["", "a.md"])
def test_lost_events_cause_a_rescan(site, monkeypatch, name):
    site.write({"a.md": "1"})
    dispatch = Listener.dispatch
    lost = EventsLostEvent(os.fsencode(site.path))
    monkeypatch.setattr(Listener, "dispatch", lambda listener, _: dispatch(listener, lost))
    site.start(watch=True, source=site.path / name)
    site.write({"a.md": "2"})
    site.wait_until_like_git()


def test_what_gives_no_event_is_found_by_the_periodic_rescan(site, monkeypatch):
    monkeypatch.setattr(Listener, "dispatch", lambda *_: None)
    site.start(watch=True, clock=ManualClock())
    site.write({"a.md": "1"})
    advance(site.service, folder.RESCAN_INTERVAL)
    site.wait_until_like_git()


@pytest.mark.parametrize("from_the_start", [True, False])
def test_running_out_of_watches_warns_once_and_rescans(site, monkeypatch, quick, from_the_start):
    add_callback = InotifyFD.add_callback

    def limited(self, path, *args):
        if b"/extra" in path:
            raise OSError(errno.ENOSPC, "inotify watch limit reached")
        return add_callback(self, path, *args)

    monkeypatch.setattr(InotifyFD, "add_callback", limited)
    if from_the_start:
        (site.path / "extra").mkdir()
    site.start(watch=True)
    for text in "12":
        site.write({"extra/a.md": text, "extra/too/b.md": text})
        site.wait_until_like_git()
    (warning,) = site.said
    assert "max_user_watches" in warning


@pytest.mark.parametrize("below", ["", "share"])
def test_a_network_filesystem_is_rescanned(site, tmp_path, monkeypatch, quick, below):
    monkeypatch.setattr(mounts, "_TABLE", table := tmp_path / "mounts")
    table.write_text(f"/dev/a / ext4 rw 0 0\nserver:/ {site.path / below} nfs4 rw 0 0\n")
    assert not mounts.is_on_remote_filesystem(tmp_path)
    monkeypatch.setattr(Listener, "dispatch", lambda *_: None)
    site.start(watch=True)
    site.write({"a.md": "from another machine"})
    site.wait_until_like_git()
    site.wait_to_hear("network filesystem")


def test_an_unexpected_error_is_reported_and_ends_nothing(site, monkeypatch, quick):
    site.start(watch=True)
    with monkeypatch.context() as broken:
        broken.setattr(StoredBaseline, "heartbeat", lambda _: 1 / 0)
        broken.setattr(StoredBaseline, "view", lambda *_: {}["surprise"])
        site.write({"a.md": "1"})
        site.wait_to_hear("ZeroDivisionError")
        site.wait_to_hear("surprise")
    site.wait_until_like_git()
    wait_until(lambda: not site.folder.problems)


def random_operation(chance, root, outside):
    def any_path():
        return root.joinpath(*chance.choices(["a", "b", "c d", "e.txt"], k=chance.randint(1, 3)))

    def make_room(path):
        for step in [*reversed(path.relative_to(root).parents)][1:]:
            if (root / step).is_symlink() or (root / step).is_file():
                (root / step).unlink()
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        return path

    present = sorted(it for it in root.rglob("*") if not it.name.startswith("."))
    old, new = chance.choice(present) if present else None, any_path()
    action = chance.choice(
        ["write"] * 3 + ["link", "append", "chmod", "move", "out", "in", "remove"]
    )
    if old is None or action == "write":
        make_room(new).write_bytes(b"%d\r\n" % chance.randrange(4))
    elif action == "link":
        make_room(new).symlink_to("nowhere")
    elif action == "move" and not new.is_relative_to(old) and not old.is_relative_to(new):
        old.rename(make_room(new))
    elif action == "out":
        old.rename(outside / str(chance.random()))
    elif action == "in" and (away := sorted(outside.iterdir())):
        away[0].rename(make_room(new))
    elif action == "remove":
        make_room(old)
    elif old.is_file() and action == "chmod":
        old.chmod(old.stat().st_mode ^ 0o100)
    elif old.is_file():
        with old.open("ab") as file:
            file.write(b"more\n")


@pytest.mark.parametrize("seed", range(int(os.getenv("FOLDER_SEEDS", "2"))))
def test_random_operations_end_as_git_add_would(site, tmp_path, seed):
    chance = random.Random(seed)
    outside = tmp_path / "outside"
    outside.mkdir()
    site.write({".gitattributes": "*.txt text\n", ".gitignore": "/b/b\n"})
    site.start(watch=True)
    for _ in range(3):
        for _ in range(25):
            random_operation(chance, site.path, outside)
        site.wait_until_like_git()
    assert site.said == []
    site.remote.fsck()
