"""Moves a stopped SQLite journal into an empty database.

The rows are copied in one transaction. Only then does the state directory change: it gets a note
of the move and its mark, and its journal is put aside. The commit follows, and the note goes last.
Nothing starts on a directory with that note, and the next run asks the database whether to finish
or to undo. So the work is never in two places where it could be published.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from branchworker.events.errors import StateError
from branchworker.workers.journal import budgets, catalog, definitions, homes
from branchworker.workers.journal.definitions import Definition
from branchworker.workers.journal.hidden import VISIBLE
from branchworker.workers.journal.postgres import layout, turns
from branchworker.workers.journal.postgres.connection import Address, Connection, storable
from branchworker.workers.journal.postgres.database import Database
from branchworker.workers.journal.postgres.dialect import SCHEMA, shared_tables
from branchworker.workers.journal.postgres.members import live_in
from branchworker.workers.journal.sqlite.departure import Departure

_LEFT_OUT = ("uses", "feed", "hidden", "backlogs")  # of running members, or counted afresh
_CASTS = {"bigint": "INTEGER", "double precision": "REAL", "text": "TEXT", "bytea": "BLOB"}
_BYTES_PER_COPY = 8 << 20  # libpq would queue all that a slower server has yet to take
_NO_MEMBER = 0


class Moved(NamedTuple):
    location: str
    old_journal: Path
    unpublished: int
    warning: str | None


def move(state_dir: Path, url: str, more: Callable[[], Iterable[Definition]]) -> Moved:
    """`more` gives the definitions that are not in the journal. It may be repeated."""
    address, warning = Address(url), None
    with Departure(state_dir) as source, closing(Connection(address, address.connect)) as db:
        if (home := _moved_before(source, db, address.name)) is None:
            restored, warning = source.check(Database.longest_name)
            _begin(db, address.name)
            _check_is_vacant(db, address.name)
            _copy(source, db, home := homes.new_name())
            definitions.adopt(db, more())
            if restored:
                catalog.mark_restored(db)
            try:
                source.put_aside(home, address.name)
            except BaseException:
                source.put_back(home)
                raise
            try:
                db.commit()
            except StateError as error:  # it may have been made
                raise StateError(f"{error}; run `branchworker migrate` again") from None
        source.finish()
        unpublished = sum(catalog.unpublished_edits(db, None).values())
        return Moved(address.name, source.aside(home), unpublished, warning)


def _moved_before(source: Departure, db: Connection, name: str) -> str | None:
    """The home, if an earlier run has committed. Otherwise, undo what it has left."""
    _begin(db, name)  # which waits for that run's transaction to end
    (moved_from,) = db.execute("SELECT moved_from FROM journal").fetchone()
    db.rollback()
    if moved_from is not None and moved_from == homes.name_of(source.state_dir):
        if source.has_journal():
            raise StateError(
                f"the journal of {source.state_dir} was moved to {name}, and another one has"
                " appeared there since; move that file away"
            )
        return str(moved_from)
    if (begun := source.unfinished()) is not None:
        if begun.destination != name:
            raise StateError(f"the journal was being moved to {begun.destination}; give that one")
        source.put_back(begun.home)
    return None


def _begin(db: Connection, name: str) -> None:
    db.begin(
        f"{turns.taking(_NO_MEMBER)}; SET LOCAL statement_timeout = 0;"
        " SET LOCAL idle_in_transaction_session_timeout = '10min'"
    )
    layout.prepare(db, name)


def _check_is_vacant(db: Connection, name: str) -> None:
    if live_in(db):
        raise StateError(f"{name} is in use; stop every replica first")
    if db.execute(
        "SELECT 1 FROM branches UNION ALL SELECT 1 FROM definitions"
        " UNION ALL SELECT 1 FROM journal WHERE moved_from IS NOT NULL LIMIT 1"
    ).fetchone():
        raise StateError(f"{name} already holds a journal's work; give an empty database")


def _copy(source: Departure, db: Connection, home: str) -> None:
    replaced = {("branches", "holder"): "NULL", ("branches", "wanted_by"): "NULL"}
    replaced |= {("branches", "sharers"): "0"}
    replaced |= {(table, "home"): f"'{home}'" for table in ("folders", "erasures")}
    with source.reading() as old:
        highest = dict(old.execute("SELECT name, seq FROM sqlite_sequence"))
        for table in (it for it in shared_tables() if it not in _LEFT_OUT):
            columns = db.execute(  # with `rowid` where its order matters
                "SELECT column_name::text, data_type::text, is_identity = 'YES'"
                " FROM information_schema.columns WHERE table_schema = ? AND table_name = ?"
                " ORDER BY ordinal_position",
                (SCHEMA, table),
            ).fetchall()
            values = ", ".join(
                f"CAST({replaced.get((table, name), name)} AS {_CASTS[kind]})"
                for name, kind, _ in columns
            )
            wanted = f" WHERE {VISIBLE}" if table == "edits" else ""
            rows = iter(old.execute(f"SELECT {values} FROM {table}{wanted}"))
            db.execute(f"DELETE FROM {table}")
            while db.with_driver(partial(_copy_some, table, [it[1] for it in columns], rows)):
                pass
            for name in (name for name, _, is_identity in columns if is_identity):
                db.execute(
                    f"SELECT setval(pg_get_serial_sequence('{SCHEMA}.{table}', '{name}'),"
                    f" greatest(max({name}), ?) + 1, false) FROM {table}",
                    (highest.get(table, 0),),
                )
            db.script(f"ANALYZE {SCHEMA}.{table}")
    budgets.recount(db)
    db.execute("UPDATE journal SET moved_from = ?", (home,))
    # Or the first replica would drop this home's erasures as nobody's.
    db.execute(
        "INSERT INTO members (id, home, seen_at, has_left) VALUES (?, ?, now(), true)",
        (_NO_MEMBER, home),
    )


def _copy_some(
    table: str, types: Sequence[str], rows: Iterator[Any], raw: psycopg.Connection[Any]
) -> bool:
    """False once there are no more."""
    size = 0
    with raw.cursor().copy(f"COPY {SCHEMA}.{table} FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types(types)
        for row in rows:
            copy.write_row(storable(row))
            size += sum(len(it) if isinstance(it, str | bytes) else 8 for it in row)
            if size >= _BYTES_PER_COPY:
                return True
    return False
