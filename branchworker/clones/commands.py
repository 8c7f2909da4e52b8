"""Notices the user's Git commands that hold no lock, yet go wrong if HEAD moves under them.

`git commit` fails. `git stash` records the files' difference from the new HEAD, and a `git pull`
that fails resets them to the old one.
"""

import os
import time
from pathlib import Path
from typing import NamedTuple

from branchworker.system.processes import ancestors, working_in

_COMMANDS = {
    *(b"am", b"checkout", b"cherry-pick", b"commit", b"merge", b"pull", b"rebase", b"reset"),
    *(b"revert", b"stash", b"switch"),
}
_OPTIONS_WITH_VALUE = (b"-c", b"-C", b"--git-dir", b"--work-tree")
_ONLY_READING = ([b"stash", b"list"], [b"stash", b"show"])


class Command(NamedTuple):
    process: int
    name: str
    seen_at: float


class Commands:
    def __init__(self, work_tree: Path, git_dir: Path) -> None:
        self._work_tree = os.fspath(work_tree)  # Git changes to it, wherever it was started
        self._message_file = git_dir / "COMMIT_EDITMSG"
        self._message_written = 0
        self._found: Command | None = None

    def known(self) -> Command | None:
        """Cheap: it searches only while one is known to run, or after a commit has begun."""
        try:
            written = os.stat(self._message_file).st_mtime_ns
        except OSError:
            written = 0
        if self._found is None and written == self._message_written:
            return None
        self._message_written = written
        return self.search()

    def search(self) -> Command | None:
        earlier, found = self._found, None
        for process, words in working_in(self._work_tree):
            # A command whose hook started us waits for us.
            if (name := _command_in(words)) and process not in ancestors():
                is_same = earlier is not None and earlier.process == process
                found = earlier if is_same else Command(process, name, time.monotonic())
                break
        self._found = found
        return found


def _command_in(command_line: list[bytes]) -> str | None:
    program, *words = command_line or [b""]
    while words and words[0].startswith(b"-"):
        del words[: 2 if words[0] in _OPTIONS_WITH_VALUE else 1]
    if os.path.basename(program) == b"git" and words and words[0] in _COMMANDS:
        return None if words[:2] in _ONLY_READING else words[0].decode()
    return None
