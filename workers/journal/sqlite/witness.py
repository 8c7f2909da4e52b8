"""A note beside the journal of how far it had got, which shows when it has gone back.

SQLite takes damage in its log for the log's end, and cannot know a backup from the original. The
note is written after each durable commit and is not synced, so it may be behind but never ahead.
"""

import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

FILE_NAME = "witness"
_RECORD = struct.Struct("<QQ?Q")
_CHECKSUM_SIZE = 4


class Progress(NamedTuple):
    commits: int  # durable ones: a backup that lacks only a settlement is out of date too
    receipts: int


class Testimony(NamedTuple):
    progress: Progress
    closed: bool  # the run that wrote it ended in good order
    copied: bool  # so it may have come back from a backup, together with the journal

    def vouches_for(self, found: Progress) -> bool:
        if self.copied or found.receipts < self.progress.receipts:
            return False
        ahead = found.commits - self.progress.commits
        return ahead == 0 or (ahead > 0 and not self.closed)


def progress_of(db: Connection) -> Progress:
    counters = dict(db.execute("SELECT name, seq FROM sqlite_sequence"))
    return Progress(counters.get("commits", 0), counters.get("receipts", 0))


def count_commit(db: Connection) -> Progress:
    """The count shares a page with that of receipts, so an acknowledgement writes no extra one."""
    if not db.execute("UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = 'commits'").rowcount:
        db.execute("INSERT INTO sqlite_sequence VALUES ('commits', 1)")
    return progress_of(db)


def testimony(state_dir: Path) -> Testimony | None:
    try:
        with open(state_dir / FILE_NAME, "rb") as file:
            content, info = file.read(), os.fstat(file.fileno())
    except FileNotFoundError:
        return None
    if content != _with_checksum(content[: _RECORD.size]) or len(content) < _RECORD.size:
        return None
    commits, receipts, closed, inode = _RECORD.unpack_from(content)
    # A write sets both times. Whatever copies a file with its time cannot set the second.
    copied = inode != info.st_ino or info.st_mtime_ns != info.st_ctime_ns
    return Testimony(Progress(commits, receipts), closed, copied)


class Witness:
    def __init__(self, state_dir: Path, progress: Progress, *, sync: bool) -> None:
        """`sync` if what was there must not come back after a power cut."""
        self._file = os.open(state_dir / FILE_NAME, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            self._inode = os.fstat(self._file).st_ino
            os.ftruncate(self._file, _RECORD.size + _CHECKSUM_SIZE)
            self.record(progress)
            if sync:
                os.fsync(self._file)
        except OSError:
            os.close(self._file)
            raise

    def record(self, progress: Progress, *, closed: bool = False) -> None:
        self.progress = progress
        os.pwrite(self._file, _with_checksum(_RECORD.pack(*progress, closed, self._inode)), 0)

    def close(self, final: Progress | None) -> None:
        """`final` comes from the last member to leave."""
        if final is not None:
            with suppress(OSError):
                self.record(final, closed=True)
        os.close(self._file)


def _with_checksum(record: bytes) -> bytes:
    return record + zlib.crc32(record).to_bytes(_CHECKSUM_SIZE)
