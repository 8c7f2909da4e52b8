"""SQLite databases that another process, or this one, has open."""

import sqlite3
from contextlib import closing

import pytest

from branchworker.folders.file_reader import Reader
from fixtures.folders import DatabaseUser, rows_of
from fixtures.programs import wait_until


@pytest.mark.parametrize("name", ["app.db", "History"])
def test_a_database_goes_out_whole_and_without_its_side_files(site, name):
    site.write({"travel": "plans", "travel-journal": "Day 1"})
    with DatabaseUser(site.path / name) as app:
        app.add(1)
        site.start(watch=True, allow=("*",))
        assert set(site.remote.files()) == {"travel", "travel-journal"}
        site.wait_to_hear(f"{name} is not published: it is a SQLite database in use")
        app.run("PRAGMA wal_checkpoint(TRUNCATE)")
        wait_until(lambda: name in site.remote.files())
        app.add(2)
        assert rows_of(site.flush()[name]) == [1]
        assert len(site.folder.problems) == 1
    wait_until(lambda: rows_of(site.remote.files()[name]) == [1, 2] and not site.folder.problems)
    assert set(site.remote.files()) == {"travel", "travel-journal", name}


@pytest.mark.parametrize("journal_mode", ["DELETE", "PERSIST", "MEMORY"])
def test_half_of_a_transaction_is_not_published(site, journal_mode):
    with DatabaseUser(site.path / "app.db", journal_mode) as app:
        app.add(1)
        site.start()
        app.run("PRAGMA cache_size = 1")  # so that pages reach the file before the commit
        app.run("BEGIN")
        app.add(*range(2, 20))
        site.flush()
        assert len(site.remote.log()) == 1 and "in use" in site.folder.problems[0]
        app.run("COMMIT")
        assert rows_of(site.flush()["app.db"]) == [*range(1, 20)]
        assert set(site.remote.files()) == {"app.db"}


def test_what_a_crash_left_half_written_is_not_published(site):
    with DatabaseUser(site.path / "app.db", "DELETE") as app:
        app.run("PRAGMA cache_size = 1")
        app.run("BEGIN")
        app.add(*range(20))
        app.process.kill()
    site.start()
    assert site.remote.tip() is None
    with DatabaseUser(site.path / "app.db", "DELETE") as app:
        app.add(7)
    assert rows_of(site.flush()["app.db"]) == [7]


def test_a_transaction_that_begins_during_the_look_is_not_published(site, monkeypatch):
    raw = Reader.raw

    def racing(reader, *file):
        monkeypatch.setattr(Reader, "raw", raw)
        app.run("BEGIN")
        app.add(*range(20))
        version = raw(reader, *file)
        app.run("ROLLBACK")
        return version

    with DatabaseUser(site.path / "app.db", "DELETE") as app:
        app.run("PRAGMA cache_size = 1")
        monkeypatch.setattr(Reader, "raw", racing)
        site.start()
    assert len(site.remote.log()) == 1
    assert site.remote.files() == {"app.db": (site.path / "app.db").read_bytes()}


@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
def test_the_program_that_we_run_in_keeps_its_locks(site, journal_mode):
    with closing(sqlite3.connect(site.path / "app.db", isolation_level=None)) as db:
        db.executescript(f"PRAGMA journal_mode = {journal_mode}; CREATE TABLE t (n, padding);")
        db.executescript("PRAGMA wal_checkpoint(TRUNCATE); BEGIN IMMEDIATE")
        site.start()
        assert "app.db" in site.remote.files()
        site.stop()
        with DatabaseUser(site.path / "app.db", None) as rival:
            assert rival.run("BEGIN IMMEDIATE") == "database is locked"
        assert (site.path / "app.db-wal").exists() == (journal_mode == "WAL")


def test_a_side_file_that_the_branch_has_is_not_updated(site):
    site.write({"app-wal": "not one yet"})
    site.start()
    (site.path / "app-wal").unlink()
    with DatabaseUser(site.path / "app") as app:
        app.add(1)
        assert site.flush() == {"app-wal": b"not one yet"}
        site.wait_to_hear("app-wal is a database's working file")
    assert set(site.flush()) == {"app"}


@pytest.mark.parametrize("size", [0, 1024])
def test_a_journal_of_travels_is_published_whatever_lies_beside_it(user, remote, size):
    user.write("travel", "x" * size)
    user.write("travel-journal", "Day 1")
    user.sync()
    assert remote.files()["travel-journal"] == b"Day 1"
    remote.commit({"travel-wal": "theirs"})
    user.sync()
    assert user.read("travel-wal") == "theirs"


@pytest.mark.parametrize("watch", [False, True])
@pytest.mark.parametrize("new", ["moved/x.db", "app/y.db"])
def test_a_database_that_is_moved_while_in_use_stays_on_the_branch(site, new, watch):
    site.write({"app/other": "x", "moved/other": "y"})
    with DatabaseUser(site.path / "app/x.db") as app:
        app.add(1)
    site.start(watch=watch)
    with DatabaseUser(site.path / "app/x.db") as app:
        app.add(2)
        if new.endswith("x.db"):  # so that only its name tells
            app.run("PRAGMA wal_checkpoint(PASSIVE)")
        for end in ("-wal", "-shm", ""):
            (site.path / f"app/x.db{end}").rename(site.path / f"{new}{end}")
        (site.path / "app/other").unlink()
        assert set(site.flush()) == {"app/x.db", "moved/other"}
        site.wait_to_hear(f"app/x.db is not published: it seems to have become {new}")
    with DatabaseUser(site.path / new) as app:
        app.add(3)
    if not watch:
        site.flush()
    wait_until(lambda: set(site.remote.files()) == {new, "moved/other"})
    wait_until(lambda: not site.folder.problems)


def their_database(directory, *rows):
    """The files of one that is open, as a careless `git add -A` would take them."""
    directory.mkdir()
    with DatabaseUser(directory / "History") as app:
        app.add(*rows)
        app.run("PRAGMA wal_checkpoint(PASSIVE)")
        return {file.name: file.read_bytes() for file in directory.iterdir()}


@pytest.mark.parametrize("crashes", [False, True])
def test_a_pull_leaves_a_database_in_use_alone_and_both_stay_sound(user, remote, tmp_path, crashes):
    with DatabaseUser(user.folder / "History") as app:
        app.add(1)
    user.sync()
    with DatabaseUser(user.folder / "History") as app:
        app.add(2)
        if crashes:
            app.process.kill()
            app.process.wait()
        before = user.files()
        remote.commit({**their_database(tmp_path / "theirs", 1, 3), "a.md": "theirs"})
        user.sync()
        assert user.files() == {**before, "a.md": b"theirs"}
    with DatabaseUser(user.folder / "History") as app:
        assert app.run("SELECT n FROM t") == "[(1,), (2,)]"
    user.sync()
    databases = [it for it in remote.files().values() if it.startswith(b"SQLite format")]
    assert sorted(map(rows_of, databases)) == [[1, 2], [1, 3]]


def test_a_database_arrives_without_its_side_files_and_waits_for_an_idle_user(
    user, remote, tmp_path
):
    remote.commit(their_database(tmp_path / "first", 1))
    user.sync()
    assert [name for name in user.files() if "History" in name] == ["History"]
    with DatabaseUser(user.folder / "History") as app:
        theirs = their_database(tmp_path / "second", 1, 2)["History"]
        remote.commit({"History": theirs, "History-wal": None, "History-shm": None})
        user.sync()
        assert app.run("SELECT n FROM t") == "[(1,)]" and "History-shm" in user.files()
    user.sync()
    assert rows_of(user.files()["History"]) == [1, 2]
    user.assert_level(remote)


def test_a_pull_keeps_the_locks_of_the_program_that_we_run_in(user, remote):
    with closing(sqlite3.connect(user.folder / "app.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE t (n, padding)")
        user.sync()
        db.execute("BEGIN IMMEDIATE")
        remote.commit({"app.db": "theirs"})
        user.sync()
        with DatabaseUser(user.folder / "app.db", None) as rival:
            assert rival.run("BEGIN IMMEDIATE") == "database is locked"
