"""Reports across targets: one fan-out, input order, and an error per repository."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from branchworker.admission import fan_out, redact
from branchworker.events.errors import BranchworkerError, InvalidInput, NotFound, cause_of
from branchworker.events.text import printable
from branchworker.reads.reader import Reader
from branchworker.reads.sources import CloneSource
from branchworker.reads.view import Stale
from branchworker.registry import Registry
from branchworker.reports.conflicts import copies_of
from branchworker.reports.history import commits_of
from branchworker.reports.shapes import ConflictCopy, TargetDiff, TargetLog, TargetStatus
from branchworker.reports.status import Statuses
from branchworker.reports.unpublished import files_of
from branchworker.workers.journal.catalog import BranchRecord, TargetRecord
from branchworker.workers.journal.queries import JournalReader, Queries
from branchworker.workers.repository import READ_ERRORS

Report = TypeVar("Report", TargetStatus, TargetLog, TargetDiff)


class Inspector:
    """Without a registry, it looks on from outside the process that owns the journal."""

    def __init__(self, journal: JournalReader, registry: Registry | None = None) -> None:
        self._journal = journal
        self._registry = registry
        self.reader = Reader(journal, registry)

    def status(
        self, names: Sequence[str] | None, *, fresh: bool = False, former: bool = True
    ) -> list[TargetStatus]:
        registry = self._registry
        now = registry.context.clock.wall() if registry else time.time()
        members = None if registry else self._journal.running_members()
        records = self.records(names)
        if names is None:  # a target's one entry tells of its work elsewhere too
            firsts = {it.policy.target: it for it in reversed(records)}
            records = [it for it in records if firsts[it.policy.target] is it]
        with self._journal.snapshot() as snapshot:
            statuses = (
                Statuses(snapshot, registry.worker, lambda it, _: registry.is_left_to_peer(it), now)
                if registry
                else Statuses(snapshot, lambda _: None, partial(_runs, snapshot, members), now)
            )
            reports = [statuses.of(it, 0 if former else it.since) for it in records]
            clones = {it.branch for it in records if snapshot.branch(it.branch).is_clone}
            conflictable = {
                it.policy.target
                for it in records
                if snapshot.may_have_copies(it.branch, it.policy.prefix)
            }

        def ask_remote(record: TargetRecord, report: TargetStatus) -> None:
            report.remote_head = self.reader.source(record.branch).remote_head()
            if record.policy.target in conflictable:
                self._catch_up(record)

        if fresh:
            _filled(ask_remote, records, reports)
        for record, report in zip(records, reports, strict=True):
            if record.branch in clones:
                self._add_behind(record, report)
            if record.policy.target in conflictable:
                self._add_conflicts(record, report)
        return reports

    def log(self, names: Sequence[str] | None, *, limit: int) -> list[TargetLog]:
        def fill(record: TargetRecord, report: TargetLog) -> None:
            report.commits = commits_of(self.reader.source(record.branch), record.policy, limit)

        records = self.records(names)
        return _filled(fill, records, [TargetLog(it.policy.target) for it in records])

    def diff(
        self, names: Sequence[str] | None, *, patches: bool = True, former: bool = True
    ) -> list[TargetDiff]:
        def fill(record: TargetRecord, report: TargetDiff) -> None:
            since = 0 if former else record.since
            report.files, report.older = self.reader.look(
                record.branch, lambda view: files_of(view, record, since, patches=patches)
            )

        records = self.records(names)
        return _filled(fill, records, [TargetDiff(it.policy.target) for it in records])

    def conflicts(self, record: TargetRecord) -> list[ConflictCopy]:
        with suppress(BranchworkerError):  # offline, the last known tip has to do
            self._catch_up(record)
        return self.reader.look(record.branch, lambda view: copies_of(view, record, thorough=True))

    def _catch_up(self, record: TargetRecord) -> None:
        """A mirror does not hear of a conflict that was ended elsewhere. A clone pulls that."""
        if self.reader.source(record.branch).repository.work_tree is None:
            self.reader.refresh(record.branch, self.reader.now()).result()

    def _add_behind(self, record: TargetRecord, report: TargetStatus) -> None:
        try:
            if isinstance(source := self.reader.source(record.branch), CloneSource):
                report.behind = len(source.incoming(report.remote_head))
        except (BranchworkerError, *READ_ERRORS) as error:
            if report.remote_head:  # otherwise a lost clone shows in other ways
                report.error = redact(cause_of(error))
        if report.behind and report.state == "healthy":
            report.state = "waiting"

    def _add_conflicts(self, record: TargetRecord, report: TargetStatus) -> None:
        """A status never waits for the remote, and a lost repository shows in other ways."""
        with suppress(Stale, BranchworkerError), self.reader.view(record.branch) as view:
            report.conflicts = copies_of(view, record, thorough=False)
        if report.conflicts and report.state in ("healthy", "waiting"):
            report.state = "held"

    def records(self, names: Sequence[str] | None) -> list[TargetRecord]:
        """All of them means those in use, and former ones whose work is not done."""
        names = [names] if isinstance(names, str) else names
        if names is not None and not all(isinstance(name, str) for name in names):
            raise InvalidInput("targets are given by their names")
        with self._journal.snapshot() as snapshot:
            if names is not None and len(names) == 1 and (one := snapshot.targets(names[0])):
                return one
            known = {it.policy.target: it for it in snapshot.targets()}
            unfinished = snapshot.unfinished_targets()
        if names is not None:
            known = {it.policy.target: it for it in unfinished} | known
            for name in names:
                if name not in known:
                    raise NotFound(f"no target is named '{printable(name)}'")
            return [known[name] for name in names]
        registry = self._registry
        busy = {(it.branch, it.policy.target): it for it in unfinished}
        listed = {
            (it.branch, name): it
            for name, it in known.items()
            if registry is None or registry.has_target(it.branch, name) or (it.branch, name) in busy
        }
        return [*listed.values(), *(it for key, it in busy.items() if key not in listed)]


def _runs(snapshot: Queries, members: set[int] | None, branch: BranchRecord, name: str) -> bool:
    """Whether one of these members has the target, or is publishing what it has left there."""
    if members is None:
        return True
    is_its_place = any(it.branch == branch.id for it in snapshot.targets(name))
    if is_its_place and members & snapshot.users_of(name):
        return True
    return branch.holder in members and branch.id in snapshot.branches_awaited_by(name, 0)


def _filled(
    fill: Callable[[TargetRecord, Report], None], records: list[TargetRecord], reports: list[Report]
) -> list[Report]:
    results = fan_out(lambda pair: fill(*pair), list(zip(records, reports, strict=True)))
    for report, error in zip(reports, results, strict=True):
        if error is not None:
            report.error = redact(cause_of(error))
    return reports
