"""Secrets that we committed while a clone had no remote. They hold the push once it has one.

The user's own commits are theirs to judge, so only what is noted here counts.
"""

import os
import threading
from collections.abc import Iterable

from branchworker.admission import WorkClass
from branchworker.clones import lagging_notes, replay
from branchworker.clones.clone import Clone
from branchworker.clones.swap import NOTHING
from branchworker.events.edits import ABSENT, REGULAR, blob_id
from branchworker.events.errors import BranchworkerError
from branchworker.events.text import to_text
from branchworker.folders.comparison import Source
from branchworker.folders.holds import allow_option
from branchworker.folders.unjudged import kind_stored
from branchworker.workers.commits.tree import Entry, Tree
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.repository import commit_at

_NOTE = "branchworker-secrets.json"
_NO_CONTENT = (ABSENT, blob_id(b""))


class SecretInHistory(BranchworkerError):
    pass


def note(clone: Clone, edits: Iterable[StoredEdit]) -> None:
    """Before these edits are on the branch."""
    new = [it for it in edits if it.base in _NO_CONTENT and it.mode in REGULAR and not it.is_void]
    if not new or not clone.is_local_only():
        return
    found: lagging_notes.Laggards = {}
    with clone.objects() as objects:
        for edit in (it for it in new if it.oid in objects):
            file = os.fsencode(clone.work_tree) + b"/" + edit.path
            if kind_stored(file, objects[edit.oid].read_raw(), edit.flags):
                found[edit.path] = NOTHING, Entry(edit.mode, edit.oid)
    if found:
        lagging_notes.write(
            clone.git_dir / _NOTE, lagging_notes.read(clone.git_dir / _NOTE) | found
        )


class LocalSecrets:
    def __init__(self, clone: Clone, source: Source) -> None:
        self.troubles: list[str] = []
        self._clone = clone
        self._source = source
        self._lock = threading.RLock()  # a scan and a push may review at once
        self._reviewed: tuple[str | None, str | None] | None = None

    def exist(self) -> bool:
        return os.path.exists(f"{self._clone.git_dir}/{_NOTE}")

    def review(self, head: str | None, tip: str | None, work: WorkClass) -> None:
        """Find those that a push of `head` would take to an upstream which is at `tip`."""
        with self._lock:
            if self.exist() and self._reviewed != (head, tip):
                added = self._added(head, tip)
                held = added.keys() - self._source.ignores.allowed(added, work)
                self.troubles = [self._explained(path, added[path]) for path in sorted(held)]
                self._reviewed = head, tip

    def check(self, head: str, tip: str | None, work: WorkClass) -> None:
        with self._lock:
            self.review(head, tip, work)
            if self.troubles:
                more = f" (and {len(self.troubles) - 1} more)" if self.troubles[1:] else ""
                raise SecretInHistory(self.troubles[0] + more)

    def _added(self, head: str | None, tip: str | None) -> dict[bytes, str]:
        """Each with the commit that brings it in. A squash may have left only a later version."""
        noted, added = lagging_notes.read(self._clone.git_dir / _NOTE), dict[bytes, str]()
        with self._clone.objects() as objects:
            for commit in replay.history(objects, head, [tip] if tip else []):
                tree = Tree(objects, commit)
                parents = [Tree(objects, str(it)) for it in commit_at(objects, commit).parent_ids]
                for path in noted.keys() - added.keys():
                    now, before = tree.file(path), [it.file(path) for it in parents]
                    if now and now not in before and (now == noted[path][1] or not any(before)):
                        added[path] = commit
        return added

    def _explained(self, path: bytes, commit: str) -> str:
        return (
            f"{to_text(path)} looks like a secret, and was committed in {commit[:7]} while the"
            " clone had no remote, so nothing is pushed. Take it out of the history with `git"
            f" rebase -i --root`, or publish it with {allow_option(self._source.layout, path)}"
        )
