"""Downloads and copies go out once, when they are whole. Logs go out as they grow."""

import os
import random
import time

import pytest

from branchworker.events.edits import MAX_FILE_BYTES
from branchworker.folders import unfinished
from branchworker.folders.unfinished import LARGE, Writers
from fixtures.programs import wait_until

NOISE = random.Random(1).randbytes(2 * LARGE)
LINE = b"a line of a log\n"


def test_passing_names_are_skipped_and_similar_ones_are_not(site):
    passing = ["a.zip.crdownload", "b.iso.part", ".big.bin.E1KkPb", "d/.~tmp~/c"]
    lasting = [".bashrc.backup", ".zshrc.Darwin", ".vimrc.old123", "part", "a.E1KkPb"]
    site.write({**dict.fromkeys(passing + lasting, "x"), "b.iso": ""})
    with open(site.path / ".c.bin.qwzxkv", "wb") as copy:  # random, though it looks like a word
        copy.write(b"x")
        copy.flush()
        site.start(watch=True)
        os.rename(copy.name, site.path / "c.bin")
    assert site.folder.problems == []
    site.wait_to_hear("b.iso.part has the name of an unfinished download")
    (site.path / "b.iso.part").rename(site.path / "b.iso")
    wait_until(lambda: site.remote.files() == dict.fromkeys([*lasting, "b.iso", "c.bin"], b"x"))
    assert site.remote.git("log", "--format=", "--name-only").split().count("b.iso") == 1
    site.start(allow=("*.crdownload",))
    assert "a.zip.crdownload" in site.remote.files()


def test_a_large_file_waits_until_it_is_closed(site):
    site.start(watch=True)
    with open(site.path / "film", "wb", buffering=0) as film:
        film.write(NOISE)
        site.wait_to_hear("film is not published: it is still being written")
        site.write({"a.md": "a"})
        assert set(site.flush()) == {"a.md"}
        film.write(NOISE)
    wait_until(lambda: site.remote.files().get("film") == NOISE * 2 and not site.folder.problems)
    assert len(site.remote.log()) == 2


def test_no_part_of_a_file_that_outgrows_the_limit_is_published(site):
    with open(site.path / "film", "wb", buffering=0) as film:
        film.write(NOISE)
        site.start()
        film.truncate(MAX_FILE_BYTES + 1)
        site.flush()
    site.flush()
    assert site.remote.tip() is None and "100 MiB" in site.folder.problems[0]


def test_allow_publishes_a_file_as_it_grows(site):
    with open(site.path / "film", "wb", buffering=0) as film:
        film.write(NOISE)
        site.start(allow=("film",))
        assert site.remote.files() == {"film": NOISE}


def test_a_large_log_is_published_while_it_stays_open(site, monkeypatch):
    monkeypatch.setattr(unfinished, "MOMENT", 0.2)
    with open(site.path / "events", "wb", buffering=0) as log:
        log.write(LINE * (LARGE // 8))
        site.open(window=0, max_window=0.5)
        site.target.watch(site.path)
        wait_until(lambda: log.write(LINE) and site.remote.tip())
    assert site.remote.files()["events"].startswith(LINE * (LARGE // 8))


@pytest.mark.parametrize(
    ("name", "first", "each_second", "goes_after"),
    [
        ("app.log", LINE * LARGE, LINE * 20_000, 0),
        ("events", LINE * 40_000, LINE, 2),
        ("dump.csv", LINE * 1000, LINE * 20_000, None),
        ("film", NOISE[:8192], NOISE[:20_000], None),
        ("trace", NOISE, NOISE[:100], 60),
        ("open.odt", NOISE[:8192], b"", 3),
        ("readings.csv", LINE * 40_000, b"", 2),
        ("stalled.csv", LINE * 40_000 + LINE[:5], b"", 61),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_when_an_open_file_goes_out(tmp_path, name, first, each_second, goes_after):
    writers, began, path = Writers(), int(time.time()), tmp_path / name

    def goes(second):
        if added := each_second if second else first:
            file.write(added)
            os.utime(path, (began + second,) * 2)
        return not writers.wait_for(os.fsencode(path), path.stat(), began + second, patient=True)

    with open(path, "wb", buffering=0) as file:
        assert next(filter(goes, range(70)), None) == goes_after


@pytest.mark.parametrize(("mode", "goes_after"), [("ab", 12), ("wb", 2)])
def test_a_large_file_that_comes_in_parts_waits_and_one_that_is_saved_again_goes(
    tmp_path, mode, goes_after
):
    writers, began, path = Writers(), int(time.time()), tmp_path / "film"

    def goes(second):
        if second < 10:
            with open(path, mode) as file:
                file.write(NOISE)
            os.utime(path, (began + second,) * 2)
        return not writers.wait_for(os.fsencode(path), path.stat(), began + second, patient=True)

    assert next(filter(goes, range(20))) == goes_after
