"""Returning the space of deleted rows, and removing what they have left in the files."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from branchworker.workers.journal.sql import Connection
from branchworker.workers.journal.sqlite.file import PATIENCE_MS

_PAGES_PER_STEP = 128
_LARGEST_REWRITE = 16 * 2**20  # while edits arrive; it holds them up for about 0.1 s
_PATIENCE_WITH_READERS_MS = 50  # acknowledgements wait meanwhile


def scrub(
    write: Callable[..., Future[Any]], may_rewrite: bool, is_stopping: Callable[[], bool]
) -> bool:
    if may_rewrite and write(_rewrite, alone=True).result():
        return True
    # This leaves at most scraps, in the unused ends of pages.
    while not is_stopping() and write(return_some_space, durable=False).result():
        pass
    write(empty_log, alone=True).result()
    return False


def is_small(db: Connection) -> bool:
    pages, free, size = (
        db.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return bool((pages - free) * size <= _LARGEST_REWRITE)


def return_some_space(db: Connection) -> bool:
    (free_pages,) = db.execute("PRAGMA freelist_count").fetchone()
    for _ in range(min(free_pages, _PAGES_PER_STEP)):  # Python steps a pragma once: one page
        db.execute("PRAGMA incremental_vacuum(1)").close()
    return bool(free_pages)


def empty_log(db: Connection) -> bool:
    """False if a reader still needs some of it."""
    db.execute(f"PRAGMA busy_timeout = {_PATIENCE_WITH_READERS_MS}")
    try:
        return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
    finally:
        db.execute(f"PRAGMA busy_timeout = {PATIENCE_MS}")


def _rewrite(db: Connection) -> bool:
    """Writes wait while all in use is copied. `secure_delete` would write all content twice."""
    db.execute("VACUUM").close()
    return empty_log(db)
