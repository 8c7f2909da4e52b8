"""The store where Git LFS keeps a folder's large files until they have been uploaded.

A scan puts an object here before its pointer is in the journal. So one that the journal does not
name is first moved aside, from where an upload takes it back, and removed only a day later.
"""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from branchworker.admission import GitError
from branchworker.events.text import to_text
from branchworker.workers.journal.interface import Journal
from branchworker.workers.journal.queries import JournalReader
from branchworker.workers.locks import FileLock

GRACE = 24 * 3600
_POINTER = re.compile(rb"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)
_SCANS_LOCK = "lfs.lock"


def lfs_storage(state_dir: Path) -> Path:
    return state_dir / "lfs"


def object_named_by(pointer: bytes) -> str | None:
    found = _POINTER.search(pointer)
    return found[1].decode() if found else None


def naming_files(refusal: GitError, pointers: Iterable[tuple[bytes, bytes]]) -> GitError:
    """The server speaks of a file by its object's id. `pointers` are paths and their content."""
    named = dict.fromkeys(
        f"\npath: {to_text(path)}"
        for path, pointer in pointers
        if (oid := object_named_by(pointer)) and oid in refusal.detail
    )
    if not named:
        return refusal
    return GitError(refusal.kind, refusal.detail + "".join(named), refusal.stderr)


def lend(storage: Path, objects: Iterable[str], borrower: Path) -> None:
    """Link these objects into another store. Git LFS reports any that is missing and needed."""
    for oid in set(objects):
        place = Path("objects", oid[:2], oid[2:4], oid)
        if (aside := storage / "retired" / oid).exists():
            (storage / place).parent.mkdir(parents=True, exist_ok=True)
            aside.replace(storage / place)
        (borrower / place).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            os.link(storage / place, borrower / place)


@contextmanager
def being_filled(state_dir: Path) -> Iterator[None]:
    """Around a scan, until its pointers are in the journal."""
    with FileLock(state_dir / _SCANS_LOCK) as lock:
        lock.take(shared=True)
        yield


def prune(journal: JournalReader) -> None:
    # Git LFS never removes its logs, and those of uploads by 0.1.0 hold the token.
    shutil.rmtree(lfs_storage(journal.state_dir) / "logs", ignore_errors=True)
    for file in _set_aside(journal):
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - GRACE:
                file.unlink()


def erase_unneeded(journal: Journal) -> bool:
    """Without the day's grace. False during any member's scan, which may need what it stored."""
    if not (files := _set_aside(journal)):
        return True
    with FileLock(journal.state_dir / _SCANS_LOCK) as lock:
        if not lock.take(wait=False):
            return False
    journal.catch_up()
    needed = _needed(journal)  # by now also for a scan that has just ended
    for file in files:
        if file.name not in needed:
            file.unlink(missing_ok=True)
    return True


def _set_aside(journal: JournalReader) -> list[Path]:
    """Return all that the journal does not name."""
    storage = lfs_storage(journal.state_dir)
    stored = list(storage.glob("objects/*/*/*"))
    aside = [*storage.glob("retired/*"), *storage.glob("tmp/*")]
    if not stored and not aside:
        return []
    needed = _needed(journal)
    (storage / "retired").mkdir(exist_ok=True)
    for file in stored:
        if file.name not in needed:
            with suppress(FileNotFoundError):
                os.utime(file)
                aside.append(file.replace(storage / "retired" / file.name))
    return [file for file in aside if file.name not in needed]


def _needed(journal: JournalReader) -> set[str | None]:
    return set(map(object_named_by, journal.lfs_pointers()))
