"""Replaces a file that the user may be saving at this very moment, without losing their bytes.

No check before a rename can be enough. So the old file is taken out first, whole, and examined
where no new writer can reach it. If it is not the one expected, it goes back.

Paths are bytes, since pathlib would cost a large pull more than its system calls do.
"""

import hashlib
import os
import stat
from contextlib import suppress

from branchworker.events.edits import ABSENT, DELETED, DIRECTORY, EXECUTABLE, FILE, SYMLINK, blob_id
from branchworker.events.paths import conflict_copy
from branchworker.folders.databases import has_live_side_file, may_be_database
from branchworker.folders.descriptors import opened
from branchworker.system.files import exchange, has_writer, is_locked, move_unless_taken
from branchworker.workers.commits.tree import Entry

NOTHING = Entry(DELETED, ABSENT)
A_DIRECTORY = Entry(DIRECTORY, "")
UNKNOWN = Entry(-1, "")

_CHUNK = 2**20


def fingerprint(path: bytes) -> Entry:
    """What Git would store for it, if nothing were converted."""
    return examine(path, for_writers=False)[0]


def examine(path: bytes, *, for_writers: bool = True) -> tuple[Entry, bool]:
    """Its fingerprint, and whether a program has it open for writing."""
    try:
        info = os.lstat(path)
        if stat.S_ISLNK(mode := info.st_mode):
            return Entry(SYMLINK, blob_id(os.readlink(path))), False
        if not stat.S_ISREG(mode):
            return A_DIRECTORY if stat.S_ISDIR(mode) else UNKNOWN, False
        with opened(path) as descriptor:
            is_open = for_writers and _is_held(descriptor, info)
            return _hashed(descriptor, info), is_open
    except (FileNotFoundError, NotADirectoryError):
        return NOTHING, False
    except OSError:
        return UNKNOWN, False


def replace(path: bytes, expected: Entry, new: bytes, ours: Entry) -> bool:
    """Put the file `new`, whose fingerprint is `ours`, in the place of the one expected.

    On success the old file may be left at `new`, for the caller to remove.
    """
    if expected == NOTHING:
        return move_unless_taken(new, path)
    try:
        if exchange(new, path):
            taken = new
        else:
            os.rename(path, taken := aside_of(new))
            move_unless_taken(new, path)
    except FileNotFoundError:
        return False
    if _is_abandoned(taken, expected):
        return True
    if exchange(taken, path):
        if _is_abandoned(taken, ours):
            return False
    elif fingerprint(path) == ours:
        os.unlink(path)
    put_back(taken, path)
    return False


def remove(path: bytes, expected: Entry, aside: bytes) -> bool:
    """Move the expected file to `aside`, a free name on the same filesystem."""
    try:
        os.rename(path, aside)
    except FileNotFoundError:
        return False
    if _is_abandoned(aside, expected):
        return True
    put_back(aside, path)
    return False


def aside_of(new: bytes) -> bytes:
    """Where the old file goes if the two cannot be exchanged."""
    directory, _, name = new.rpartition(b"/")
    return b"%s/.%s" % (directory, blob_id(name)[:16].encode())


def put_back(taken: bytes, path: bytes) -> None:
    """If another version has the place by now, this one stays beside it."""
    # By the id of its content, `conflicts` knows a copy from a file that is only named like one.
    if not move_unless_taken(taken, path) and not move_unless_taken(
        taken, conflict_copy(path, fingerprint(taken).oid[:8])
    ):
        os.rename(taken, conflict_copy(path, os.urandom(4).hex()))


def is_in_use(path: bytes) -> bool:
    with suppress(OSError), opened(path) as descriptor:
        if _is_held(descriptor, os.fstat(descriptor)):
            return True
    return has_live_side_file(path)


def _is_abandoned(path: bytes, expected: Entry) -> bool:
    return examine(path) == (expected, False)


def _is_held(descriptor: int, info: os.stat_result) -> bool:
    """A database's lock shows even where its writer does not, as when it is another user's."""
    return has_writer(descriptor) or (may_be_database(info) and is_locked(descriptor))


def _hashed(descriptor: int, info: os.stat_result) -> Entry:
    """A file that changes its size meanwhile gets an id that no blob has."""
    digest = hashlib.sha1(b"blob %d\0" % info.st_size, usedforsecurity=False)
    left = info.st_size + 1
    while True:
        chunk = os.pread(descriptor, asked := min(left, _CHUNK), info.st_size + 1 - left)
        digest.update(chunk)
        left -= len(chunk)
        if not left or (left == 1 and len(chunk) < asked) or not chunk:
            return Entry(EXECUTABLE if info.st_mode & stat.S_IXUSR else FILE, digest.hexdigest())
