"""Tells a file that is on its way, like a download, from a log, which never ends."""

import os
import re
from enum import Enum, auto
from typing import NamedTuple

from branchworker.folders.descriptors import excerpt, is_open_for_writing

_DOWNLOAD = re.compile(
    rb"(?s).+\.(crdownload|opdownload|download|part|part-Frag\d+|partial|filepart|aria2|ytdl|!qB)"
    rb"|\.(com\.google\.Chrome|org\.chromium\.Chromium)\.\w{6}"
)
_STAGING_DIRECTORIES = (b"/.~tmp~/", b"/.rsync-partial/")
_LIKE_RSYNC = re.compile(rb"(?s)\..+\.([A-Za-z0-9]{6})")
_WORD = re.compile(rb"\d*([A-Z]?[a-z]*|[A-Z]*)\d*")  # as in .bashrc.backup or .vimrc.old123
_LOG_NAMES = (b".log", b".jsonl", b".ndjson")

LARGE = 512 * 1024
MOMENT = 2.0
_BUFFER = 4096  # a file that is on its way is empty, or has had at least one of these
_LONG = 60.0
_TEXT_LOG_RATE, _BINARY_LOG_RATE = 64 * 1024, 4 * 1024  # bytes a second, at the most


def has_passing_name(file: bytes, info: os.stat_result) -> bool:
    """Whether a download or rsync will rename this file, or replace it, when it has finished."""
    name = file.rpartition(b"/")[2]
    if _DOWNLOAD.fullmatch(name):
        return True
    if file.find(b"/.") >= 0:  # quicker than `in`, which first tries it as a number
        if any(map(file.count, _STAGING_DIRECTORIES)):
            return True
        if found := _LIKE_RSYNC.fullmatch(name):
            return not _WORD.fullmatch(found[1]) or bool(is_open_for_writing(file))
    return not info.st_size and os.path.lexists(file + b".part")  # Firefox reserves the name


class Wait(Enum):
    BRIEFLY = auto()
    UNTIL_CLOSED = auto()


class _Sample(NamedTuple):
    inode: int
    size: int
    modified: float
    at: float


class Writers:
    """An open file waits until it is closed, has been left alone, or grows as slowly as a log."""

    def __init__(self) -> None:
        self._first: dict[bytes, _Sample] = {}

    def wait_for(
        self, file: bytes, info: os.stat_result, now: float, *, patient: bool
    ) -> Wait | None:
        """If `patient`, a large file that is closed gets a moment too: it may come in parts."""
        size, age = info.st_size, abs(now - info.st_mtime)
        is_large = size >= LARGE
        first = self._first.pop(file, None)
        if 0 < size < _BUFFER or age > (_LONG if is_large else MOMENT):
            return None
        is_open = is_open_for_writing(file)
        if not is_open and not (is_large and age <= MOMENT and (patient or is_open is None)):
            return None
        tail = excerpt(file, _BUFFER, max(size - _BUFFER, 0))
        is_text = b"\n" in tail and b"\0" not in tail
        if is_text and file.endswith(_LOG_NAMES):
            return None
        if first is None or (is_open and first.inode != info.st_ino):
            first = _Sample(info.st_ino, size, info.st_mtime, now)
        elapsed, grown = now - first.at, size - first.size
        is_slow = grown <= elapsed * (_TEXT_LOG_RATE if is_text else _BINARY_LOG_RATE)
        if not is_open and elapsed >= MOMENT and is_slow:
            return None
        self._first[file] = first
        if not is_open or (elapsed < MOMENT and (is_text or not is_large)):
            return Wait.BRIEFLY
        if not is_large:
            return None if is_slow and info.st_mtime != first.modified else Wait.BRIEFLY
        # One that keeps its size may be a download that has reserved its room, or has stalled.
        # A log rests at the end of a line.
        is_alive = grown > 0 or (is_text and grown == 0 and tail.endswith(b"\n"))
        is_log = is_slow and is_alive and (is_text or elapsed >= _LONG)
        return None if is_log else Wait.UNTIL_CLOSED

    def forget_vanished(self) -> None:
        """A file that was renamed while it waited is never asked about again."""
        self._first = {file: it for file, it in self._first.items() if os.path.lexists(file)}
