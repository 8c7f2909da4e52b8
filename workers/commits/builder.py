"""Plans pending writes, gets whatever the plans turn out to need, and imports them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from sqlite3 import Connection
from typing import NamedTuple

import pygit2

from branchworker.admission import Failure, GitError, WorkClass
from branchworker.workers.commits.blobs import Blobs
from branchworker.workers.commits.fast_import import import_commits
from branchworker.workers.commits.filters import FilterCheck
from branchworker.workers.commits.history import History
from branchworker.workers.commits.planner import Plan, Planner
from branchworker.workers.commits.sealing import Signing, sign
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal import refused, versions
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.journal.database import JournalReader
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.publishing.lfs import object_named_by
from branchworker.workers.repository import Repository


class Request(NamedTuple):
    branch: int
    tip: str | None
    writes: Sequence[PendingWrite]
    last_seen: str | None = None


class Built(NamedTuple):
    plan: Plan
    attempt: Attempt
    lfs_objects: list[str]


@dataclass(frozen=True, slots=True)
class Builder:
    repository: Repository
    journal: JournalReader
    committer: str
    work: WorkClass
    fetch_blobs: Callable[[set[str], set[str]], None]  # those that must come, those that may
    signing: Signing | None = None
    checks_filters: bool = True
    deepen: Callable[[int, int], None] | None = None  # takes a branch and a depth

    def build(self, requests: Sequence[Request]) -> list[Built]:
        with self._workspace() as (db, objects, blobs):
            plans = self._settled_plans(requests, db, objects, blobs)
            import_commits(self.repository, plans, blobs, self.committer, self.work)
            if self.signing is not None:
                for plan in plans:
                    sign(self.repository, plan, self.committer, self.signing, self.work)
            return [Built(plan, attempt_of(plan), _lfs_objects(plan, blobs)) for plan in plans]

    @contextmanager
    def _workspace(self) -> Iterator[tuple[Connection, pygit2.Repository, Blobs]]:
        with (
            # Pending content does not change, and a snapshot that was held through a slow fetch
            # would keep SQLite from emptying its log.
            self.journal.read(snapshot=False) as db,
            self.repository.objects() as objects,
            closing(Blobs(self.repository, objects, db, self.work)) as blobs,
        ):
            yield db, objects, blobs

    def _settled_plans(
        self, requests: Sequence[Request], db: Connection, objects: pygit2.Repository, blobs: Blobs
    ) -> list[Plan]:
        """Planning notes what it lacks and goes on; once that is here, it runs again."""
        filters = FilterCheck(self.repository, blobs, self.work) if self.checks_filters else None
        history = History(self.repository, self.work, self.deepen)
        asked: set[str] = set()
        asked_bases: set[str] = set()
        while True:
            plans = [self._plan(it, db, objects, blobs, filters, history) for it in requests]
            if history.questions:  # first, since the answers decide which blobs are needed
                history.answer()
                blobs.missing, blobs.missing_bases = set(), set()
                continue
            needed, bases = blobs.missing, blobs.missing_bases - asked_bases
            blobs.missing, blobs.missing_bases = set(), set()
            if withheld := needed & asked:
                raise GitError(Failure.OTHER, f"the remote did not send the blob {min(withheld)}")
            if needed or bases:
                self.fetch_blobs(needed, bases - needed)
                asked |= needed
                asked_bases |= bases
            elif filters is not None and filters.questions:
                filters.answer()
            else:
                return plans

    def _plan(
        self,
        request: Request,
        db: Connection,
        objects: pygit2.Repository,
        blobs: Blobs,
        filters: FilterCheck | None,
        history: History,
    ) -> Plan:
        branch, tip, writes, last_seen = request
        moved = tip is not None and last_seen not in (None, tip) and last_seen in objects
        planner = Planner(
            branch,
            Tree(objects, tip),
            Tree(objects, last_seen) if moved else None,
            refused.detours(db, branch),
            blobs,
            filters,
            history,
            partial(versions.is_known, db, branch),
            self.committer,
            Plan(tip),
        )
        for write in writes:
            planner.add(write)
        return planner.plan


def attempt_of(plan: Plan) -> Attempt:
    head = plan.commits[-1].verdict.commit if plan.commits else plan.parent
    return Attempt(head, plan.parent, plan.verdicts)


def _lfs_objects(plan: Plan, blobs: Blobs) -> list[str]:
    pointers = (blobs.read(oid) or b"" for oid in plan.lfs_pointers)
    return list(filter(None, map(object_named_by, pointers)))
