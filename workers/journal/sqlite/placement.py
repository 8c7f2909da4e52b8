"""Notices when the journal's files are no longer the ones that the next start would open.

SQLite does not: it writes on into a file that was deleted, and reports success.
"""

import os
from collections.abc import Callable
from pathlib import Path

from branchworker.events.errors import StateError
from branchworker.workers.journal.sqlite.turns import LastTurn


class Placement:
    def __init__(self, journal: Path, log: Path) -> None:
        """Both are open in SQLite, so no other file can get their inodes."""
        self._paths = str(journal), str(log)
        self._known = [os.stat(path) for path in self._paths]
        self._journal_mtime, self._log_size = self._known[0].st_mtime_ns, self._known[1].st_size
        self.overwritten = False

    def error(self) -> StateError:
        return StateError(
            f"the journal {self._paths[0]} or its -wal file was deleted, moved or replaced while"
            " in use, so no edit is accepted; restart branchworker"
        )

    def holds(self) -> bool:
        return not self.overwritten and None not in self._look()

    def has_journal(self) -> bool:
        return self._look()[0] is not None

    def expect(self, last: LastTurn | None) -> None:
        """What another member did to the files is no cause for a check."""
        if last is not None:
            self._journal_mtime, self._log_size = last.journal_mtime, last.log_size

    def holds_before_write(self, is_intact: Callable[[], bool]) -> bool:
        """With the turn to write. Another program may have changed the files, harmlessly or not."""
        journal, log = self._look()
        changed = journal is not None and journal.st_mtime_ns != self._journal_mtime
        shortened = log is not None and log.st_size < self._log_size
        if (changed or shortened) and not self.overwritten:
            self.overwritten = not is_intact()
        return not self.overwritten and None not in (journal, log)

    def note_write(self) -> tuple[int, int]:
        journal, log = self._look()
        self._journal_mtime = journal.st_mtime_ns if journal else self._journal_mtime
        self._log_size = log.st_size if log else self._log_size
        return self._journal_mtime, self._log_size

    def _look(self) -> list[os.stat_result | None]:
        return [_same_file(*pair) for pair in zip(self._paths, self._known, strict=True)]


def _same_file(path: str, known: os.stat_result) -> os.stat_result | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found if os.path.samestat(found, known) else None
