"""Notices when the journal's files are no longer the ones that the next start would open.

SQLite does not: it writes on into a file that was deleted, and reports success.
"""

import os
from collections.abc import Callable
from pathlib import Path

from branchworker.events.errors import StateError


class Placement:
    def __init__(self, journal: Path, log: Path) -> None:
        """Both are open in SQLite, so no other file can get their inodes."""
        self._paths = str(journal), str(log)
        self._known = [os.stat(path) for path in self._paths]
        self.overwritten = False

    def error(self) -> StateError:
        return StateError(
            f"the journal {self._paths[0]} or its -wal file was deleted, moved or replaced while"
            " in use, so no edit is accepted; restart branchworker"
        )

    def holds(self) -> bool:
        return not self.overwritten and None not in self._look()

    def holds_before_write(self, is_intact: Callable[[], bool]) -> bool:
        """For the one writer. Another program may have changed the files, harmlessly or not."""
        (journal, log), (known_journal, known_log) = self._look(), self._known
        changed = journal is not None and journal.st_mtime_ns != known_journal.st_mtime_ns
        shortened = log is not None and log.st_size < known_log.st_size
        if (changed or shortened) and not self.overwritten:
            self.overwritten = not is_intact()
        return not self.overwritten and None not in (journal, log)

    def note_write(self) -> None:
        self._known = [now or known for now, known in zip(self._look(), self._known, strict=True)]

    def _look(self) -> list[os.stat_result | None]:
        return [_same_file(*pair) for pair in zip(self._paths, self._known, strict=True)]


def _same_file(path: str, known: os.stat_result) -> os.stat_result | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found if os.path.samestat(found, known) else None
