"""Making the journal's tables, and checking those that are there."""

from branchworker.events.errors import StateError
from branchworker.workers.journal import catalog
from branchworker.workers.journal.postgres import dialect
from branchworker.workers.journal.postgres.connection import Connection
from branchworker.workers.journal.sqlite.migration import FORMAT_VERSION

_OLDEST_SERVER = 15
TABLES_ID = f"'{dialect.SCHEMA}.journal'::regclass::oid::bigint"
# A dump is restored into new tables, which a new server may number like the old ones. A recovery
# or a promotion starts a new timeline.
_LINEAGE = (
    f"{TABLES_ID} || ' ' || (pg_control_system()).system_identifier"
    " || ' ' || left(pg_walfile_name(pg_current_wal_lsn()), 8)"
)
IS_RESTORED = f"(SELECT (lineage != {_LINEAGE})::int FROM {dialect.SCHEMA}.journal)"


def prepare(db: Connection, name: str) -> None:
    """With the turn to write."""
    _checked_version(db, name)
    if db.execute("SELECT to_regnamespace(?) IS NULL", (dialect.SCHEMA,)).fetchone()[0]:
        db.execute(f"CREATE SCHEMA {dialect.SCHEMA}")
    if not exists(db):
        db.script(dialect.schema())
        db.execute(f"INSERT INTO journal VALUES (?, {_LINEAGE})", (FORMAT_VERSION,))
    check(db, name)
    note_any_restore(db)


def note_any_restore(db: Connection) -> None:
    """With the turn to write."""
    if db.execute(f"UPDATE journal SET lineage = {_LINEAGE} WHERE lineage != {_LINEAGE}").rowcount:
        catalog.mark_restored(db)


def describe(db: Connection, name: str) -> str:
    server = f"{name} is on PostgreSQL {_checked_version(db, name)}"
    if db.execute("SELECT current_setting('transaction_read_only')").fetchone()[0] == "on":
        raise StateError(f"{name} is read-only, as a standby is")
    if not exists(db):
        return f"{server}, with no journal yet"
    check(db, name)
    return f"{server}, with a journal of format {FORMAT_VERSION}"


def _checked_version(db: Connection, name: str) -> int:
    version, encoding = db.execute(
        "SELECT current_setting('server_version_num')::int / 10000,"
        " current_setting('server_encoding')"
    ).fetchone()
    if version < _OLDEST_SERVER:
        raise StateError(f"{name} is on PostgreSQL {version}; it takes {_OLDEST_SERVER} or later")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StateError(f"{name} has the encoding {encoding}; create it with ENCODING 'UTF8'")
    return int(version)


def exists(db: Connection) -> bool:
    query = "SELECT 1 FROM pg_tables WHERE (schemaname, tablename) = (?, 'journal')"
    return db.execute(query, (dialect.SCHEMA,)).fetchone() is not None


def check(db: Connection, name: str) -> None:
    if not exists(db):
        raise StateError(f"{name} holds no journal yet")
    if (found := db.execute("SELECT format FROM journal").fetchone()[0]) > FORMAT_VERSION:
        raise StateError(
            f"the journal in {name} has format {found}, and this release reads up to"
            f" {FORMAT_VERSION}; upgrade branchworker"
        )
