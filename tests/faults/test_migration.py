"""State that an earlier release stored."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from branchworker import GitTarget
from branchworker.reports.inspector import Inspector
from branchworker.workers.journal.queries import JournalReader


@pytest.fixture
def format_1(remote, tmp_path):
    stored = Path(__file__).parents[2] / "fixtures" / "state_v1.sql"
    (tmp_path / "state").mkdir()
    with closing(sqlite3.connect(journal := tmp_path / "state" / "journal.sqlite3")) as db:
        db.executescript(stored.read_text().replace("/REMOTE", str(remote.path.resolve())))
    return journal


def test_format_1_is_published_with_its_receipts_keys_and_cursor(format_1, start, remote):
    service = start()
    service.flush()
    assert [(it.author, it.subject, it.paths) for it in remote.log()] == [
        ("Ada <ada@example.com>", "Fix the intro", ("docs/intro.md",)),
        ("Bo <bo@example.com>", "Import", ("docs/a.md", "docs/b.bin")),
        ("Ada <ada@example.com>", "Delete docs/a.md", ("docs/a.md",)),
    ]
    assert remote.files() == {"docs/intro.md": b"# Hello\n", "docs/b.bin": b"\x00\xff"}
    assert service.receipt("3-6e9307134fc3").outcome.commit == remote.log()[1].id
    site = service.add_target(GitTarget("site", remote.url, path="docs"))
    assert site.cursor == "17"
    again = site.write("intro.md", "# Hello\n", author="Ada <ada@example.com>", key="intro")
    assert (again.id, again.outcome.commit) == ("1-e094b3b4c0a0", remote.log()[0].id)


def test_a_migrated_journal_has_the_shape_of_a_new_one(format_1, start, tmp_path):
    def shape(service):
        with service.context.journal._reading() as db:
            names = db.execute("SELECT type, name, sql FROM sqlite_schema").fetchall()
            return {
                name: db.execute(f"PRAGMA table_info({name})").fetchall()
                if kind == "table"
                else sql
                for kind, name, sql in names
            }

    assert shape(start(resume=False)) == shape(start(state_dir=tmp_path / "new"))


def test_a_report_reads_format_1_and_leaves_it_as_it_is(format_1):
    before = format_1.read_bytes()
    (status,) = Inspector(JournalReader(format_1.parent)).status(None)
    assert (status.unpublished_edits, status.cursor) == (4, "17")
    assert format_1.read_bytes() == before
