"""Submits what a look at a folder finds, and holds back deletions that look like an accident."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import Any, NamedTuple

from branchworker.admission import WorkClass
from branchworker.events.edits import ABSENT, DELETED, Edit
from branchworker.events.notices import Attention, Progress
from branchworker.events.paths import parents_of
from branchworker.events.text import counted, printable, to_text
from branchworker.folders.baselines import Baseline, NotNow, View
from branchworker.folders.comparison import Comparison, Source
from branchworker.workers.branch import Branch
from branchworker.workers.journal import baseline
from branchworker.workers.journal.baseline import FolderRecord, Seen
from branchworker.workers.submissions import Kind, Policy, Submission

MASS_DELETION = 10
_PART_BYTES = 4 * 2**20
_PART_FILES = 4000


class Leftovers(NamedTuple):
    unsettled: set[bytes]  # look again in a moment
    vanished: set[bytes]  # look again once deleting has stopped


@dataclass(slots=True)
class _Part:
    edits: list[Edit] = field(default_factory=list)
    seen: dict[bytes, Seen] = field(default_factory=dict)
    gone: set[bytes] = field(default_factory=set)
    size: int = 0


class Scanner:
    """Used by one thread at a time."""

    def __init__(
        self, source: Source, base: Baseline, record: FolderRecord, branch: Branch, policy: Policy
    ) -> None:
        self.source = source
        self.baseline = base
        self.record = self._saved = record
        self._branch = branch
        self._policy = policy
        self._context = branch.backlog.context
        self._problems: dict[bytes, str] = {}
        self._troubles: dict[str, str] = {}  # about the folder as a whole, by subject
        self._noted: set[tuple[bytes, str]] = set()

    @property
    def held_paths(self) -> set[bytes]:
        return set(self._problems)

    @property
    def branch_was_lost(self) -> bool:
        """The remote has none of what the baseline says it has, so the folder starts afresh."""
        return (
            not self.source.in_clone and self.record.generation != self._branch.backlog.generation
        )

    def scan(
        self,
        paths: set[bytes],
        work: WorkClass,
        *,
        deletions_settled: bool,
        confirmed: bool = False,
    ) -> Leftovers:
        if self.branch_was_lost:
            self._start_afresh()
        with self._compared(paths, work) as (comparison, inode):
            sender = _Sender(self._submit, comparison.view)
            total = len(comparison.found.suspects)
            for done, (path, seen, edit) in enumerate(comparison.updates(), 1):
                if sender.add(path, seen, edit):
                    self._notify(Progress, done, total)
            if self._root_inode() != inode:
                raise NotNow("the folder was replaced while it was read", passing=True)
            deferred = set() if deletions_settled else _unhurried(comparison)
            gone, holding = self._deletions(comparison, inode, deferred, confirmed)
            # A new root's inode stays unknown until its missing files have been judged.
            known_inode = self.record.inode if deferred and self.record.inode else inode
            record = self.record._replace(inode=known_inode, holding=holding)
            sender.finish(gone, [comparison.deletion(path) for path in sorted(gone)], record)
            self.record = record
            if total > _PART_FILES:
                self._notify(Progress, total, total)
        self._report(comparison, len(comparison.found.gone) if holding else 0)
        return Leftovers(comparison.unsettled, deferred)

    def set_trouble(self, subject: str, message: str | None) -> None:
        if message is None:
            self._troubles.pop(subject, None)
        elif self._troubles.get(subject) != message:
            self._troubles[subject] = message
            self._notify(Attention, message)
        self._save()

    def note(self, message: str) -> None:
        self._notify(Attention, message)

    @contextmanager
    def _compared(self, paths: set[bytes], work: WorkClass) -> Iterator[tuple[Comparison, str]]:
        inode = self._root_inode()
        record = self.record
        if record.holding or inode != record.inode:
            paths = {b""}
        with self.baseline.view(work) as view:
            first_attachment = record.inode is None and not self.source.in_clone
            comparison = Comparison(self.source, view, work, first_attachment)
            comparison.survey(paths)
            yield comparison, inode

    def _root_inode(self) -> str:
        """Not the device, whose number may change at each boot."""
        layout = self.source.layout
        try:
            watched = layout.watched.stat()
            return str((watched if layout.watched.is_dir() else layout.root.stat()).st_ino)
        except OSError as error:
            raise NotNow(
                f"{layout.watched} is unavailable ({error.strerror}); nothing is deleted, and"
                " publishing resumes when it is back"
            ) from None

    def _deletions(
        self, comparison: Comparison, inode: str, deferred: set[bytes], confirmed: bool
    ) -> tuple[set[bytes], bool]:
        """The deletions to publish, and whether others wait for confirmation."""
        gone, lost = comparison.found.gone, comparison.lost()
        if deferred:
            return gone - deferred, self.record.holding
        if confirmed or not lost:
            return gone, False
        replaced = self.record.inode not in (None, inode)
        emptied = len(lost) >= MASS_DELETION and comparison.all_gone
        if self.record.holding or replaced or emptied:
            return gone - lost, True
        return gone, False

    def _submit(
        self, part: _Part, continues: bool, record: FolderRecord | None
    ) -> Future[Any] | None:
        """`record` comes with the last part."""
        folder, in_clone = self.record.id, self.source.in_clone

        def remember(db: Connection) -> None:
            baseline.remember(db, folder, part.seen)
            if in_clone:  # HEAD still has these
                baseline.remember(db, folder, dict.fromkeys(part.gone, Seen(DELETED, ABSENT, b"")))
            else:
                baseline.forget(db, folder, part.gone)
            if record is not None and record != self.record:
                baseline.save_folder(db, record)

        if part.edits:
            if self.source.author_from_owner:
                part.edits.sort(key=lambda edit: edit.author)
            submission = Submission(
                self._policy, Kind.SCAN, part.edits, continues=continues, unfinished=record is None
            )
            return self._branch.accept(submission, remember)
        if part.seen or record not in (None, self.record):
            return self._context.journal.write(remember, durable=False)
        return None

    def _start_afresh(self) -> None:
        generation = self._branch.backlog.generation
        record = self.record._replace(inode=None, holding=False, generation=generation)

        def reset(db: Connection) -> None:
            baseline.forget_all(db, record.id)
            baseline.save_folder(db, record)

        self._context.journal.write(reset).result()
        if self.record.inode is not None:
            self.note("The branch is gone from the remote, so the whole folder is published again")
        self.record = record

    def _report(self, comparison: Comparison, held_deletions: int) -> None:
        found, before = comparison.found, self._problems
        scopes = set(found.scopes)
        outside = {
            path: reason
            for path, reason in before.items()
            if not comparison.was_full and scopes.isdisjoint((path, *parents_of(path)))
        }
        self._problems = outside | found.problems
        for path, reason in found.problems.items():
            if before.get(path) != reason and path not in comparison.unsettled:
                self.note(_held(path, reason))
        for path, note in comparison.notes.items() - self._noted:
            self._noted.add((path, note))
            self.note(f"{to_text(path)} {note}")
        watched = self.source.layout.watched
        self.set_trouble(
            "deletions",
            f"{counted(held_deletions, 'file')} vanished from {watched} at once, and the"
            " deletions are held. Put the files back, or confirm with"
            f" `branchworker flush --confirm-deletions {watched}`"
            if held_deletions
            else None,
        )

    def _save(self) -> None:
        held = [_held(path, reason) for path, reason in sorted(self._problems.items())]
        problems = [printable(line) for line in (*self._troubles.values(), *held)]
        self.record = record = self.record._replace(problems=problems)
        if problems != self._saved.problems:
            self._saved = record
            self._context.journal.write(lambda db: baseline.save_folder(db, record), durable=False)

    def _notify(self, notice: type[Attention] | type[Progress], *fields: Any) -> None:
        backlog = self._branch.backlog
        self._context.notifier.send(
            notice(backlog.remote, backlog.name, self._policy.target, *fields)
        )


class _Sender:
    """Sends a scan in parts, reading the next while the journal stores the last."""

    def __init__(
        self, submit: Callable[[_Part, bool, FolderRecord | None], Future[Any] | None], view: View
    ) -> None:
        self._submit = submit
        self._view = view
        self._part = _Part()
        self._stored: Future[Any] | None = None
        self._continues = False

    def add(self, path: bytes, seen: Seen, edit: Edit | None) -> bool:
        """A part goes only once there is an edit to follow it, which will end its window."""
        part = self._part
        is_full = part.size >= _PART_BYTES or len(part.edits) >= _PART_FILES
        if sent := is_full and edit is not None:
            self._send(None)
            part = self._part
        if edit is not None:
            part.edits.append(edit)
            part.size += len(edit.content)
        if edit is not None or self._view.keeps_stamps:
            part.seen[path] = seen
        return sent

    def finish(self, gone: set[bytes], deletions: list[Edit], record: FolderRecord) -> None:
        self._part.gone = gone
        self._part.edits += deletions
        self._send(record)
        self._wait()

    def _send(self, record: FolderRecord | None) -> None:
        self._view.check_undisturbed()
        self._wait()
        self._stored = self._submit(self._part, self._continues, record)
        self._part, self._continues = _Part(), True

    def _wait(self) -> None:
        if self._stored is not None:
            self._stored.result()


def _unhurried(comparison: Comparison) -> set[bytes]:
    """Deletions that can wait: no rename needs them, and no new file needs their place."""
    if not (lost := comparison.lost()):
        return lost
    present = {*comparison.found.suspects, *comparison.found.repositories}
    needed = {parent for path in present for parent in parents_of(path)}
    return {path for path in lost if path not in needed and present.isdisjoint(parents_of(path))}


def _held(path: bytes, reason: str) -> str:
    return f"{to_text(path) or 'The folder'} is not published: {reason}"
