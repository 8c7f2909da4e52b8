"""Submits what a look at a folder finds, and keeps account of what it holds back."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from branchworker.admission import WorkClass
from branchworker.events.notices import Attention, Progress
from branchworker.events.paths import parents_of
from branchworker.events.text import printable, to_text
from branchworker.folders.baselines import Baseline, NotNow
from branchworker.folders.comparison import Comparison, Source, Update
from branchworker.folders.guard import SETTLING, Guard
from branchworker.folders.hints import EVERYTHING, Batch
from branchworker.folders.sender import Sender
from branchworker.folders.unfinished import Writers
from branchworker.workers.branch import Branch
from branchworker.workers.journal.baseline import BaselineChange, FolderRecord
from branchworker.workers.publishing import lfs
from branchworker.workers.submissions import Policy

_BRANCH_UNKNOWN = "only the branch's own files go out, and the remote cannot be asked for them now"


class Leftovers(NamedTuple):
    unsettled: set[bytes]  # look again in a moment
    waiting: set[bytes]  # those of them that have not been taken in
    vanished: set[bytes]  # look again once deleting has stopped
    reopened: bool  # a directory that could not be read now can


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
        self._guard = Guard(source.layout, self._context.journal.state_dir, policy.target)
        self._writers = Writers()
        self._problems: dict[bytes, str] = {}
        self._postponed: dict[bytes, bytes] = {}  # deletions, each with the held file it waits for
        self._told: dict[bytes, str] = {}  # those of them that have been announced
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

    def scan(self, batch: Batch, work: WorkClass, *, confirmed: bool, explicit: bool) -> Leftovers:
        if self.branch_was_lost:
            self._start_afresh()
        root = self._guard.identify_root(confirmed=confirmed)
        if self.record.holding or root != self.record.inode:
            batch = batch._replace(paths={EVERYTHING})
        batch = self._with_postponed(batch)
        with self.baseline.view(work) as view, lfs.being_filled(self._context.journal.state_dir):
            first_attachment = self.record.inode is None and not self.source.in_clone
            comparison = Comparison(
                self.source, view, work, first_attachment, self._writers, patient=not explicit
            )
            self._survey(comparison, batch)
            sender = Sender(self.source, view, self.record, self._branch, self._policy)
            try:
                withheld = self._submit(comparison, sender, batch, root, confirmed)
            except Exception:
                sender.abandon()
                raise
        unvisited = {old: new for old, new in self._postponed.items() if old not in batch.paths}
        self._postponed = unvisited | comparison.postponed
        if batch.deletions_settled:
            self._guard.forget_newcomers()
        elif batch.deleting or withheld:
            self._guard.note_newcomers(comparison.added)
        released = self._report(comparison, len(withheld) if self.record.holding else 0)
        reopened = any(map(self.source.layout.has_directory, released))
        if comparison.was_full:
            self._writers.forget_vanished()
        vanished = set() if batch.deletions_settled else withheld
        return Leftovers(comparison.unsettled, comparison.waiting, vanished, reopened)

    def set_trouble(self, subject: str, message: str | None) -> None:
        if message == self._troubles.get(subject):
            return
        if message is None:
            del self._troubles[subject]
        else:
            self._troubles[subject] = message
            self._notify(Attention, message)
        self._save()

    def note(self, message: str) -> None:
        self._notify(Attention, message)

    def _with_postponed(self, batch: Batch) -> Batch:
        """Both ends of a move belong in one look."""
        moves = {
            old: new
            for old, new in self._postponed.items()
            if not batch.paths.isdisjoint(
                (EVERYTHING, old, new, *parents_of(old), *parents_of(new))
            )
        }
        paths = {*batch.paths, *moves, *moves.values()} if moves else batch.paths
        return batch._replace(paths=paths, moves={**moves, **batch.moves})

    def _survey(self, comparison: Comparison, batch: Batch) -> None:
        """A flush or a `sync` can come in the middle of `rm -r`, which must be judged whole."""
        began, gone = time.time(), 0
        comparison.survey(batch.paths)
        while (
            batch.deletions_settled
            and len(comparison.found.gone) > gone
            and self._guard.may_be_incomplete(comparison, began)
        ):
            gone = len(comparison.found.gone)
            time.sleep(SETTLING)
            began = time.time()
            comparison.survey({EVERYTHING})

    def _submit(
        self, comparison: Comparison, sender: Sender, batch: Batch, root: str, confirmed: bool
    ) -> set[bytes]:
        """Return the deletions that were withheld.

        A file goes after the deletions that make room for it, so that a scan which is cut short
        cannot look like a conflict. Other files go first, since they show what was only renamed.
        """
        found, record = comparison.found, self.record
        obstacles = comparison.obstacles()
        self._send(comparison, sender, comparison.deletions(comparison.withdrawn, {}, {}))
        self._send(comparison, sender, comparison.updates(leaving_out=obstacles))
        if self._guard.identify_root(confirmed=confirmed) != root:
            raise NotNow("the folder was replaced while it was read", passing=True)
        renamed = comparison.renamed(batch.moves)
        if not confirmed:
            comparison.postpone(found.gone.difference(renamed, *obstacles.values()), batch.moves)
        lost = found.gone - renamed.keys()
        accident = not confirmed and self._guard.is_accident(comparison, lost, record, root)
        if accident:
            withheld = lost
        else:
            withheld = set() if batch.deletions_settled else lost.difference(*obstacles.values())
        unblocked = {path: way for path, way in obstacles.items() if withheld.isdisjoint(way)}
        self._send(
            comparison, sender, comparison.deletions(found.gone - withheld, renamed, unblocked)
        )
        self._send(comparison, sender, comparison.updates(only=unblocked))
        if batch.deletions_settled or not accident:  # otherwise the verdict waits for quiet
            record = record._replace(inode=root, holding=accident)
        sender.finish(record)
        self.record = record
        if sender.parts_sent and found.suspects:
            self._notify(Progress, len(found.suspects), len(found.suspects))
        return withheld

    def _send(self, comparison: Comparison, sender: Sender, updates: Iterable[Update]) -> None:
        total = len(comparison.found.suspects)
        for update in updates:
            if sender.add(*update) and comparison.files_read < total:
                self._notify(Progress, comparison.files_read, total)

    def _start_afresh(self) -> None:
        generation = self._branch.backlog.generation
        record = self.record._replace(inode=None, holding=False, generation=generation)
        self._context.journal.reset_baseline(record).result()
        if self.record.inode is not None:
            self.note("The branch is gone from the remote, so the whole folder is published again")
        self.record = record

    def _report(self, comparison: Comparison, held_deletions: int) -> set[bytes]:
        """Return the paths that are held no longer."""
        found, before = comparison.found, self._problems
        scopes = set(found.scopes)
        outside = {
            path: reason
            for path, reason in before.items()
            if not comparison.was_full and scopes.isdisjoint((path, *parents_of(path)))
        }
        if found.branch_is_unknown:
            found.problems[EVERYTHING] = _BRANCH_UNKNOWN
        self._problems = outside | found.problems
        for path, reason in found.problems.items():
            if self._told.get(path) != reason and path not in comparison.unsettled:
                self._told[path] = reason
                self.note(_held(path, reason))
        self._told = {path: it for path, it in self._told.items() if path in self._problems}
        for path, note in comparison.notes.items() - self._noted:
            self._noted.add((path, note))
            self.note(f"{to_text(path)} {note}")
        explanation = self._guard.explanation(held_deletions) if held_deletions else None
        self.set_trouble("deletions", explanation)
        self._save()
        return before.keys() - self._problems.keys()

    def _save(self) -> None:
        held = [_held(path, reason) for path, reason in sorted(self._problems.items())]
        problems = [printable(line) for line in (*self._troubles.values(), *held)]
        problems += map(printable, self.baseline.holds())
        self.record = record = self.record._replace(problems=problems)
        if problems != self._saved.problems:
            self._saved = record
            self._context.journal.note_baseline(BaselineChange(record.id, record=record))

    def _notify(self, notice: type[Attention] | type[Progress], *fields: Any) -> None:
        backlog = self._branch.backlog
        self._context.notifier.send(
            notice(backlog.remote, backlog.name, self._policy.target, *fields)
        )


def _held(path: bytes, reason: str) -> str:
    return f"{to_text(path) or 'The folder'} is not published: {reason}"
