"""No accidental mass deletion."""

import shutil
import time

import pytest

from branchworker.folders import scan_scheduler
from branchworker.folders.comparison import Comparison
from branchworker.system import mounts
from fixtures.folders import pages
from fixtures.programs import wait_until

HELD = "--confirm-deletions"


@pytest.fixture(autouse=True)
def quick_heartbeat(monkeypatch):
    monkeypatch.setattr(scan_scheduler, "HEARTBEAT", 0.1)


def empty(path):
    for file in list(path.iterdir()):
        file.unlink()


@pytest.mark.parametrize(("count", "deleted"), [(9, 9), (11, 10), (100, 80)])
def test_fewer_than_ten_or_than_nearly_all_are_ordinary_deletions(site, count, deleted):
    site.write(pages(count))
    site.start()
    for name in pages(deleted):
        (site.path / name).unlink()
    assert len(site.flush()) == count - deleted
    assert site.said == []


@pytest.mark.parametrize("running", [True, False])
def test_losing_nearly_everything_is_held(site, running):
    files = {**pages(200, "docs/"), "README": b"r"}
    site.write(files)
    site.start(watch=running)
    shutil.rmtree(site.path / "docs")
    if not running:
        site.start()
    site.wait_to_hear("200 files vanished")
    assert site.flush() == files


def test_an_emptied_folder_is_held_through_restarts_and_a_partial_restore(site):
    site.write(pages(10))
    site.start(watch=True)
    empty(site.path)
    site.wait_to_hear(HELD)
    site.write({**pages(8), "new.md": "new"})
    site.start(watch=True)
    assert site.remote.files() == {**pages(10), "new.md": b"new"}
    assert site.folder.problems[0].startswith("2 files vanished")
    site.write(pages(10))
    wait_until(lambda: not site.folder.problems)
    (site.path / "new.md").unlink()
    site.wait_until_like_git()


def test_dotfiles_that_were_spared_do_not_hide_a_loss(site):
    files = {**pages(10), ".gitignore": b"build\n", ".github/ci.yml": b"ci"}
    site.write(files)
    site.start()
    for name in pages(10):
        (site.path / name).unlink()
    assert site.flush() == files
    site.wait_to_hear("10 files vanished")


def test_a_folder_of_dotfiles_can_lose_some(site):
    site.write({**pages(10, ".vim/"), ".profile": "p", "README": "r"})
    site.start()
    shutil.rmtree(site.path / ".vim")
    (site.path / "README").unlink()
    assert set(site.flush()) == {".profile"}


@pytest.fixture
def mount(site, tmp_path, monkeypatch):
    """`mount(*names)` makes these the mount points in the folder."""
    monkeypatch.setattr(mounts, "_TABLE", table := tmp_path / "mounts")

    def mount(*names):
        points = (f"{site.path}/{name}".replace(" ", "\\040") for name in names)
        (draft := tmp_path / "draft").write_text("".join(f"a {it} ext4 rw 0 0\n" for it in points))
        draft.rename(table)

    return mount


@pytest.mark.parametrize("running", [True, False])
def test_an_unmount_is_held_until_the_filesystem_is_back(site, mount, running):
    files = {"a.md": b"a", **pages(2, "my disk/")}
    mount("my disk")
    site.write(files)
    site.start(watch=running)
    mount()
    empty(site.path / "my disk")
    if not running:
        site.start(watch=True)
    site.wait_to_hear("2 files vanished")
    assert site.flush() == files
    site.write(files)
    mount("my disk")
    wait_until(lambda: not site.folder.problems)
    empty(site.path / "my disk")
    assert set(site.flush()) == {"a.md"}


def test_a_mount_holds_no_deletion_elsewhere(site, mount):
    site.write(pages(2))
    site.start()
    mount("disk")
    (site.path / "page-00.md").unlink()
    assert set(site.flush()) == {"page-01.md"}


def test_confirming_publishes_the_deletions_once(site):
    site.write(pages(10))
    site.start()
    empty(site.path)
    assert site.flush() == pages(10)
    site.folder.scan(confirm_deletions=True)
    assert (site.flush(), site.folder.problems) == ({}, [])
    site.write(pages(10))
    site.flush()
    empty(site.path)
    assert site.flush() == pages(10)


def test_a_file_that_comes_just_after_the_loss_does_not_hide_it(site):
    site.write(pages(10))
    site.start(watch=True)
    empty(site.path)
    site.write({"new.md": "new"})
    site.wait_to_hear(HELD)
    assert site.flush() == {**pages(10), "new.md": b"new"}


def test_one_new_file_is_not_the_rename_of_many_equal_ones(site):
    site.write(dict.fromkeys(pages(12), "same"))
    site.start()
    empty(site.path)
    site.write({"new.md": "same"})
    assert len(site.flush()) == 12


def test_excluded_files_do_not_hide_a_loss(site):
    site.write(pages(11))
    site.start()
    empty(site.path)
    site.start(exclude=("page-00.md",))
    assert site.remote.files() == pages(11)


def test_a_flush_in_the_middle_of_a_removal_judges_all_of_it(site, monkeypatch):
    site.write(pages(12))
    site.start()
    doomed, survey = sorted(site.path.iterdir()), Comparison.survey

    def racing(*args):
        for file in doomed[:4]:
            file.unlink()
            doomed.remove(file)
        survey(*args)

    monkeypatch.setattr(Comparison, "survey", racing)
    assert site.flush() == pages(12)
    site.wait_to_hear("12 files vanished")


def test_renaming_everything_is_no_loss(site):
    site.write(pages(12, "docs/"))
    site.start()
    (site.path / "docs").rename(site.path / "manual")
    site.write({"docs": "in its place"})
    assert site.flush() == {**pages(12, "manual/"), "docs": b"in its place"}
    assert site.said == []


def test_a_link_in_place_of_everything_waits_with_the_deletions(site, tmp_path):
    site.write(pages(10, "docs/"))
    site.start(watch=True)
    (site.path / "docs").rename(tmp_path / "elsewhere")
    (site.path / "docs").symlink_to(tmp_path / "elsewhere")
    site.wait_to_hear(HELD)
    assert site.flush() == pages(10, "docs/")
    site.folder.scan(confirm_deletions=True)
    assert set(site.flush()) == {"docs"}


@pytest.mark.parametrize("as_link", [False, True])
def test_a_renamed_root_resumes_when_it_is_back(site, tmp_path, as_link):
    site.write(pages(2))
    site.start(watch=True)
    away = site.path.rename(tmp_path / "away")
    site.wait_to_hear("is unavailable")
    assert HELD in site.folder.problems[0]
    assert site.flush() == pages(2)
    site.path.symlink_to(away) if as_link else away.rename(site.path)
    wait_until(lambda: not site.folder.problems)
    site.write({"new.md": "new"})
    site.wait_until_like_git()


@pytest.mark.parametrize("running", [True, False])
def test_a_replaced_root_is_noticed_although_its_inode_is_reused(site, running):
    site.write(pages(2))
    site.start(watch=running)
    time.sleep(0.02)  # one tick of the clock that stamps files
    shutil.rmtree(site.path)
    site.write({"new.md": "1"})
    if not running:
        site.start(watch=True)
    site.wait_to_hear("2 files vanished")
    site.write({"new.md": "2"})
    wait_until(lambda: site.remote.files() == {**pages(2), "new.md": b"2"})


@pytest.mark.parametrize("name", ["", "a.md"])
def test_the_loss_of_what_is_watched_can_be_confirmed(site, name):
    site.write({"a.md": "a"})
    site.start(source=site.path / name)
    (site.path / name).unlink() if name else shutil.rmtree(site.path)
    assert site.flush() == {"a.md": b"a"}
    site.folder.scan(confirm_deletions=True)
    assert site.flush() == {}
    site.write({"a.md": "back"})
    assert site.flush() == {"a.md": b"back"}
