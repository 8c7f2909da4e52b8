"""SQLite databases, judged from outside: a connection of ours would write to the folder."""

import os
import re
import stat
import sys
from contextlib import suppress

from branchworker.folders.descriptors import DATABASE_MAGIC, SMALLEST_PAGE, excerpt, opened
from branchworker.system.files import is_locked, may_hide_own_lock

SIDE_FILES = (b"-wal", b"-shm", b"-journal")

_USUAL_NAME = re.compile(rb"(?is).*\.(\w*db3?|sqlite\d?)")
_LOG_MAGIC = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
_JOURNAL_MAGIC = b"\xd9\xd5\x05\xf9"  # there only while the database may be half written
_OTHER_STARTS = (b"", bytes(4), (3007000).to_bytes(4, sys.byteorder))  # idle, or a `-shm` file
_SHARED_BYTES = 2**30 + 2  # locked for writing while pages are written


def may_be_database(info: os.stat_result) -> bool:
    return stat.S_ISREG(info.st_mode) and info.st_size % SMALLEST_PAGE == 0


def is_database(file: bytes) -> bool:
    return excerpt(file, len(DATABASE_MAGIC)) == DATABASE_MAGIC


def database_of(side_file: bytes) -> bytes:
    return side_file.rpartition(b"-")[0]


def is_side_file(file: bytes) -> bool:
    """Whether or not it exists. A `travel-journal` is not one."""
    if not file.endswith(SIDE_FILES):
        return False
    if _USUAL_NAME.fullmatch(database := database_of(file)):
        return True
    if (start := excerpt(file, 4)) in (*_LOG_MAGIC, _JOURNAL_MAGIC):
        return True
    with suppress(OSError):
        if may_be_database(os.lstat(database)):
            # A new or encrypted database has no header, so there the side file must look the part.
            is_plausible = os.path.lexists(file) or not excerpt(database, 16).isascii()
            return is_database(database) or (start in _OTHER_STARTS and is_plausible)
    return False


def is_incomplete(file: bytes) -> bool:
    """Whether this file by itself lacks committed rows, or holds half of a transaction."""
    if has_live_side_file(file):
        return True
    with suppress(OSError), opened(file) as descriptor:  # some databases keep no journal
        if may_hide_own_lock(descriptor) and is_database(file):
            return True
        return is_locked(descriptor, for_writing=True, start=_SHARED_BYTES, size=1)
    return False


def has_live_side_file(file: bytes) -> bool:
    """A crash leaves them too, and SQLite applies them to whatever file has the name by then."""
    log, journal = file + b"-wal", file + b"-journal"
    return (os.access(log, os.F_OK) and excerpt(log, 4) in _LOG_MAGIC) or (
        os.access(journal, os.F_OK) and excerpt(journal, 4) == _JOURNAL_MAGIC
    )
