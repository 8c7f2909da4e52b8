"""Notices a `git commit` that waits for its message. It holds no lock, yet fails if HEAD moves."""

import os
from contextlib import suppress
from glob import glob
from pathlib import Path


class Drafting:
    def __init__(self, work_tree: Path, git_dir: Path) -> None:
        self._message_file = git_dir / "COMMIT_EDITMSG"
        self._work_tree = os.fspath(work_tree)
        self._moves = git_dir / "logs" / "HEAD"
        self._finished = 0  # the message file's time when no command was at work on it

    def is_under_way(self) -> bool:
        """Processes are listed only when the message file has changed, and only on Linux."""
        if (written := _written(self._message_file)) == self._finished:
            return False
        # Once HEAD has moved the commit is made, even if its last hook is what started us.
        if written > _written(self._moves) and self._has_git_commit():
            return True
        self._finished = written
        return False

    def _has_git_commit(self) -> bool:
        for process in map(Path, glob("/proc/[0-9]*")):
            with suppress(OSError):
                if os.readlink(process / "cwd") == self._work_tree:
                    program, *arguments = (process / "cmdline").read_bytes().split(b"\0")
                    if os.path.basename(program) == b"git" and b"commit" in arguments:
                        return True
        return False


def _written(path: Path) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0
