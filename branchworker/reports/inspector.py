"""Reports across targets: one fan-out, input order, and an error per repository."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import pygit2

from branchworker.admission import fan_out, redact
from branchworker.events.edits import DELETED, SUBMODULE
from branchworker.events.errors import BranchworkerError, InvalidInput, NotFound
from branchworker.events.text import printable
from branchworker.registry import Registry, stored_remote
from branchworker.reports.history import commits_of
from branchworker.reports.shapes import TargetDiff, TargetLog, TargetStatus
from branchworker.reports.status import status_of
from branchworker.reports.tips import FreshTips
from branchworker.reports.unpublished import files_of
from branchworker.reports.views import CloneView, MirrorView, View
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal import catalog, pending
from branchworker.workers.journal.catalog import TargetRecord
from branchworker.workers.journal.database import JournalReader
from branchworker.workers.publishing.lane import MirrorPublisher
from branchworker.workers.publishing.mirror import Mirror

Report = TypeVar("Report", TargetStatus, TargetLog, TargetDiff)


class Inspector:
    """Without a registry, it looks on from outside the process that owns the journal."""

    def __init__(self, journal: JournalReader, registry: Registry | None = None) -> None:
        self._journal = journal
        self._registry = registry
        self._mirrors: dict[str, Mirror] = {}
        self._tips = FreshTips(self._settled_tip)

    def status(self, names: Sequence[str] | None, *, fresh: bool = False) -> list[TargetStatus]:
        registry = self._registry
        now = registry.context.clock.wall() if registry else time.time()
        owned = registry is None and self._journal.is_owned()
        records = self._records(names)
        with self._journal.read() as db:
            reports = [
                status_of(db, it, running=owned or self._is_running(it), now=now) for it in records
            ]

        def ask_remote(record: TargetRecord, report: TargetStatus) -> None:
            report.remote_head = self._view(record.branch).remote_head()

        return _filled(ask_remote, records, reports) if fresh else reports

    def log(self, names: Sequence[str] | None, *, limit: int) -> list[TargetLog]:
        def fill(record: TargetRecord, report: TargetLog) -> None:
            report.commits = commits_of(self._view(record.branch), record.policy, limit)

        records = self._records(names)
        return _filled(fill, records, [TargetLog(it.policy.target) for it in records])

    def diff(self, names: Sequence[str] | None, *, patches: bool = True) -> list[TargetDiff]:
        def fill(record: TargetRecord, report: TargetDiff) -> None:
            view = self._view(record.branch)
            with self._journal.read() as db:
                report.files = files_of(db, view, record, patches=patches)

        records = self._records(names)
        return _filled(fill, records, [TargetDiff(it.policy.target) for it in records])

    def read(self, branch: int, path: bytes, asked_at: float) -> bytes | None:
        with self._journal.read() as db:
            if (edit := pending.latest_edit(db, branch, path)) is not None:
                return None if edit[0] == DELETED else edit[1]
        view = self._view(branch)
        tip = view.local() or self._tips.get(branch, view, asked_at)
        with view.repository.objects() as objects:
            entry = Tree(objects, tip).file(path)
            if entry is None or entry.mode == SUBMODULE:
                return None
            view.get_blobs([entry.oid])
            return objects[entry.oid].peel(pygit2.Blob).data

    def _settled_tip(self, branch: int) -> str | None:
        with self._journal.read() as db:
            return catalog.branch(db, branch).tip

    def _records(self, names: Sequence[str] | None) -> list[TargetRecord]:
        """All of them means those in use, and former ones whose work is not done."""
        names = [names] if isinstance(names, str) else names
        if names is not None and not all(isinstance(name, str) for name in names):
            raise InvalidInput("targets are given by their names")
        with self._journal.read() as db:
            if names is not None and len(names) == 1 and (one := catalog.targets(db, names[0])):
                return one
            known = {it.policy.target: it for it in catalog.targets(db)}
            unfinished = catalog.unfinished_targets(db)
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

    def _is_running(self, record: TargetRecord) -> bool:
        return self._registry is not None and self._registry.worker(record.branch) is not None

    def _view(self, branch: int) -> View:
        with self._journal.read() as db:
            record = catalog.branch(db, branch)
        if record.is_clone:
            return CloneView(record)
        worker = self._registry and self._registry.worker(branch)
        closed = worker and worker.backlog.context.stopping.cancelled  # its mirror runs no more Git
        if worker and not closed and isinstance(publisher := worker.publisher, MirrorPublisher):
            return MirrorView(record, publisher.lane.mirror, publisher.lane.remote)
        mirror = Mirror(self._journal.state_dir, record.remote, None, owned=False)
        return MirrorView(
            record, self._mirrors.setdefault(record.remote, mirror), stored_remote(record)
        )


def _filled(
    fill: Callable[[TargetRecord, Report], None], records: list[TargetRecord], reports: list[Report]
) -> list[Report]:
    results = fan_out(lambda pair: fill(*pair), list(zip(records, reports, strict=True)))
    for report, error in zip(reports, results, strict=True):
        if error is not None:
            report.error = redact(
                str(error) if isinstance(error, BranchworkerError) else repr(error)
            )
    return reports
