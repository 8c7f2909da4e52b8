"""Hands one scan to the branch: in parts, so that memory stays bounded, but as one commit."""

from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from branchworker.events.edits import DELETED, Edit
from branchworker.events.paths import ATTRIBUTES
from branchworker.folders.baselines import View
from branchworker.folders.comparison import Source
from branchworker.workers.branch import Branch
from branchworker.workers.journal.baseline import BaselineChange, FolderRecord, Seen
from branchworker.workers.submissions import Kind, Policy, Submission

PART_BYTES = 4 * 2**20
PART_FILES = 4000


@dataclass(slots=True)
class _Part:
    edits: list[Edit] = field(default_factory=list)
    seen: dict[bytes, Seen] = field(default_factory=dict)
    gone: list[bytes] = field(default_factory=list)
    size: int = 0


class Sender:
    """Each part is stored together with its rows of the baseline, while the next one is read."""

    def __init__(
        self, source: Source, view: View, record: FolderRecord, branch: Branch, policy: Policy
    ) -> None:
        self.parts_sent = 0
        self._source = source
        self._view = view
        self._record = record
        self._branch = branch
        self._policy = policy
        self._part = _Part()
        self._stored: Future[Any] | None = None
        self._has_stored = False
        self._attribute_files: dict[bytes, Seen] = {}

    def add(self, path: bytes, seen: Seen, edit: Edit | None) -> bool:
        """A part goes only once there is an edit to follow it, which will end its window."""
        part = self._part
        is_full = part.size >= PART_BYTES or len(part.edits) >= PART_FILES
        if sent := is_full and edit is not None:
            self._send(None)
            part = self._part
        if edit is not None:
            part.edits.append(edit)
            part.size += len(edit.content)
        if seen.mode == DELETED and not self._source.in_clone:  # a clone's HEAD still has it
            part.gone.append(path)
        elif edit is not None or self._view.keeps_stamps:
            if path.endswith(ATTRIBUTES):  # a suspect until all that it governs has been read
                self._attribute_files[path], seen = seen, seen._replace(stamp=b"")
            part.seen[path] = seen
        return sent

    def finish(self, record: FolderRecord) -> None:
        self._part.seen |= self._attribute_files
        self._send(record)
        self._wait()

    def abandon(self) -> None:
        """Close the window that the parts so far hold open. The next scan finds the rest."""
        with suppress(Exception):
            self._wait()
        if (
            self.parts_sent and self._has_stored
        ):  # a paused branch takes none, and must be left alone
            self._branch.flush(give_up=True)

    def _send(self, record: FolderRecord | None) -> None:
        """`record` comes with the last part."""
        self._view.check_undisturbed()
        self._wait()
        part, self._part = self._part, _Part()
        changed = record if record != self._record else None
        scanned = BaselineChange(self._record.id, part.seen, part.gone, changed)
        if part.edits:
            if self._source.author_from_owner:
                part.edits.sort(key=lambda edit: edit.author)
            # A clone's scan holds the clone, so the publication that would make room cannot run.
            continues = self.parts_sent > 0 or self._source.in_clone
            submission = Submission(
                self._policy, Kind.SCAN, part.edits,
                continues=continues, unfinished=record is None,
            )  # fmt: skip
            self._stored = self._branch.accept(submission, scanned=scanned)
            self.parts_sent += record is None
        elif part.seen or changed is not None:
            self._stored = self._branch.backlog.context.journal.note_baseline(scanned)

    def _wait(self) -> None:
        if self._stored is not None:
            self._stored.result()
            self._has_stored = True
