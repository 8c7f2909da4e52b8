"""The store where Git LFS keeps a folder's large files until they have been uploaded.

A scan puts an object here before its pointer is in the journal. So one that the journal does not
name is first moved aside, from where an upload takes it back, and removed only a day later.
"""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from branchworker.events.edits import IN_LFS
from branchworker.workers.journal.database import JournalReader

GRACE = 24 * 3600
_POINTER = re.compile(rb"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)


def lfs_storage(state_dir: Path) -> Path:
    return state_dir / "lfs"


def object_named_by(pointer: bytes) -> str | None:
    found = _POINTER.search(pointer)
    return found[1].decode() if found else None


def take_back(storage: Path, objects: Iterable[str]) -> None:
    for oid in objects:
        if (aside := storage / "retired" / oid).exists():
            place = storage / "objects" / oid[:2] / oid[2:4] / oid
            place.parent.mkdir(parents=True, exist_ok=True)
            aside.replace(place)


def prune(journal: JournalReader) -> None:
    storage = lfs_storage(journal.state_dir)
    stored = list(storage.glob("objects/*/*/*"))
    retired = [*storage.glob("retired/*"), *storage.glob("tmp/*")]
    if not stored and not retired:
        return
    with journal.read() as db:
        pointers = db.execute(
            "SELECT content FROM edits WHERE flags & :lfs"
            " UNION SELECT content FROM refused WHERE flags & :lfs",
            {"lfs": IN_LFS},
        )
        needed = {object_named_by(pointer) for (pointer,) in pointers}
    for file in retired:
        with suppress(OSError):
            if file.name not in needed and file.stat().st_mtime < time.time() - GRACE:
                file.unlink()
    (storage / "retired").mkdir(exist_ok=True)
    for file in stored:
        if file.name not in needed:
            os.utime(file)
            file.replace(storage / "retired" / file.name)
