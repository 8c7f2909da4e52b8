"""Plans pending writes, gets whatever the plans turn out to need, and imports them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from branchworker.admission import Failure, GitError, WorkClass
from branchworker.events.edits import ABSENT
from branchworker.workers.commits.attributes import Attributes
from branchworker.workers.commits.blobs import Blobs
from branchworker.workers.commits.draft import Draft, Tools
from branchworker.workers.commits.fast_import import BULK_CHANGES, import_commits, import_lines
from branchworker.workers.commits.history import History
from branchworker.workers.commits.plan import Plan, PlannedCommit
from branchworker.workers.commits.planner import Planner
from branchworker.workers.commits.sealing import Signing, sign
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.attempts import Attempt
from branchworker.workers.journal.pending import PendingWrite
from branchworker.workers.journal.queries import JournalReader
from branchworker.workers.merging.contents import Merges
from branchworker.workers.merging.renames import Renames
from branchworker.workers.publishing.lfs import object_named_by
from branchworker.workers.repository import Repository
from branchworker.workers.submissions import Kind

_EDITS_PLANNED_PER_MERGE = 500  # in the time that a merge by itself takes
_MANY_WRITES = 200  # whose planning takes longer than starting Git


class Request(NamedTuple):
    branch: int
    tip: str | None
    writes: Sequence[PendingWrite]
    last_seen: str | None = None
    owner: int | None = None  # whose conflict copies these are, if not the branch's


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
    moves_directories: bool = True  # a replayed commit's new files follow a renamed directory
    deepen: Callable[[int, int], None] | None = None  # takes a branch and a depth
    scratch: ExitStack | None = None  # lets temporary files go later, such as during the push

    def build(self, requests: Sequence[Request]) -> list[Built]:
        with self._tools() as tools:
            if (plans := self._imported_while_planned(requests, tools)) is None:
                plans = self._settled_plans(requests, tools)
                import_commits(self.repository, plans, tools.blobs, self.committer, self.work)
            if self.signing is not None:
                for plan in plans:
                    sign(self.repository, plan, self.committer, self.signing, self.work)
            return [Built(it, attempt_of(it), _lfs_objects(it, tools.blobs)) for it in plans]

    @contextmanager
    def _tools(self) -> Iterator[Tools]:
        repository, work = self.repository, self.work
        with (
            repository.objects() as objects,
            ExitStack() as scratch,
        ):
            blobs = (self.scratch or scratch).enter_context(
                closing(Blobs(repository, objects, self.journal))
            )
            attributes = Attributes(repository, blobs, work)
            history = History(repository, work, self.deepen)
            merges, renames = Merges(blobs, attributes, work), Renames(blobs, work)
            yield Tools(self.journal, objects, blobs, attributes, history, merges, renames)

    def _imported_while_planned(
        self, requests: Sequence[Request], tools: Tools
    ) -> list[Plan] | None:
        """For a long backlog of plain writes. None for any other, or if the plan lacks anything."""
        writes = requests[0].writes if len(requests) == 1 else ()
        if len(writes) < _MANY_WRITES or not all(map(_is_plain, writes)):
            return None
        planner, plan = self._begin(requests[0], tools)

        def commits() -> Iterator[PlannedCommit]:
            for write in writes:
                known = len(plan.commits)
                planner.add(write)
                if planner.is_void or tools.blobs.missing:
                    return
                yield from plan.commits[known:]

        lines = [(plan.parent, commits())]
        import_lines(self.repository, lines, tools.blobs, self.committer, self.work)
        return None if planner.is_void or tools.blobs.missing else [plan]

    def _settled_plans(self, requests: Sequence[Request], tools: Tools) -> list[Plan]:
        """Planning notes what it lacks and goes on; once that is here, it runs again."""
        blobs, merges = tools.blobs, tools.merges
        edits = sum(len(write.edits) for request in requests for write in request.writes)
        asked: set[str] = set()
        while True:
            plans = [self._plan(request, tools) for request in requests]
            needed, bases = blobs.missing, blobs.missing_bases
            blobs.missing, blobs.missing_bases = set(), set()
            if not needed and None not in plans:
                return [plan for plan in plans if plan is not None]
            if tools.history.answer():  # first, since the answers decide which blobs are needed
                continue
            if withheld := needed & asked:
                raise GitError(Failure.OTHER, f"the remote did not send the blob {min(withheld)}")
            if needed or bases:
                self.fetch_blobs(needed, bases - needed)
                asked |= needed
                blobs.asked_bases |= bases
            # Each merge of a file builds on the last, so a plan finds only one more for each file.
            paths = merges.answer()
            if (len(paths) - 1) * _EDITS_PLANNED_PER_MERGE < edits:
                merges.at_once |= paths
            tools.attributes.answer()

    def _plan(self, request: Request, tools: Tools) -> Plan | None:
        planner, plan = self._begin(request, tools)
        for write in request.writes:
            planner.add(write)
        return None if planner.is_void else plan

    def _begin(self, request: Request, tools: Tools) -> tuple[Planner, Plan]:
        branch, tip, _, last_seen, owner = request
        if tip is None or last_seen == tip or (last_seen or ABSENT) not in tools.objects:
            last_seen = None
        tree = Tree(tools.objects, tip, tools.directories)
        substitutes = tools.journal.substitutes(branch)
        draft = Draft(tools, branch, Plan(tip), tree, last_seen, substitutes)
        planner = Planner(
            draft, self.committer, owner or branch, directories=self.moves_directories
        )
        return planner, draft.plan


def _is_plain(write: PendingWrite) -> bool:
    """Small, and planned without Git: only an edit with a base follows a rename."""
    is_small = len(write.edits) <= BULK_CHANGES and write.kind is not Kind.RESYNC
    return is_small and all(edit.base is None for edit in write.edits)


def attempt_of(plan: Plan) -> Attempt:
    head = plan.commits[-1].verdict.commit if plan.commits else plan.parent
    return Attempt(head, plan.parent, plan.verdicts)


def _lfs_objects(plan: Plan, blobs: Blobs) -> list[str]:
    pointers = map(blobs.read, plan.lfs_stored)
    return list(filter(None, map(object_named_by, pointers)))
