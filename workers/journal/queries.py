"""Every way to read the journal, by name. Each sees one moment; a Snapshot keeps that moment."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from branchworker.workers.journal import (
    appends,
    attempts,
    baseline,
    catalog,
    copies,
    definitions,
    erasures,
    overtaken,
    pending,
    postgres,
    receipts,
    refused,
    relocation,
    standing,
    uses,
    versions,
    withdrawal,
)
from branchworker.workers.journal.sql import Connection
from branchworker.workers.journal.sqlite.file import JournalFile

P = ParamSpec("P")
T = TypeVar("T")


class Reading(Protocol):
    def __call__(self, *, whole: bool = True) -> AbstractContextManager[Connection]: ...


class Onlooker(Protocol):
    def reading(self, *, whole: bool = True) -> AbstractContextManager[Connection]: ...

    def running_members(self) -> set[int] | None:
        """None while a release that knows of no members is running."""


def query(
    run: Callable[Concatenate[Connection, P], T], *, whole: bool = True
) -> Callable[Concatenate["Queries", P], T]:
    """A single statement needs no transaction to be `whole`, which saves half of its time."""

    def named(self: "Queries", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._reading(whole=whole) as db:
            return run(db, *args, **kwargs)

    return named


class Queries:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    # Branches and targets
    branch = query(catalog.branch, whole=False)
    position_of = query(catalog.position_of, whole=False)
    branches_with_work = query(catalog.branches_with_work)
    branches_awaited_by = query(catalog.branches_awaited_by)
    clone_branches = query(catalog.clone_branches)
    targets = query(catalog.targets, whole=False)
    unfinished_targets = query(catalog.unfinished_targets)
    policies = query(catalog.policies)
    definitions_revision = query(definitions.revision, whole=False)
    definitions_after = query(definitions.changed_after)
    users_of = query(uses.users_of, whole=False)
    standing_of = query(standing.of_branch)

    # Calls
    find_duplicate = query(appends.find_duplicate)
    find_receipt = query(receipts.find, whole=False)
    fates = query(receipts.fates, whole=False)
    newest_receipt = query(catalog.newest_receipt)
    unclosed_calls = query(standing.unclosed)
    calls_after = query(standing.calls_after)
    first_call = query(pending.first_call, whole=False)

    # Unpublished work
    last_seq = query(appends.last_seq, whole=False)
    settled_through = query(appends.settled_through, whole=False)
    unpublished = query(catalog.unpublished)
    unpublished_edits = query(catalog.unpublished_edits)
    unpublished_paths = query(pending.paths_of)
    pending_writes = query(pending.load)
    use_present_templates = query(pending.use_present_templates)
    stored_edits = query(pending.stored_edits)
    edits_after = query(pending.edits_after)
    edits_below = query(pending.edits_below, whole=False)
    authors = query(pending.authors)
    prunes = query(pending.prunes)
    content = query(pending.content, whole=False)
    small_contents = query(pending.small_contents, whole=False)
    copy_content = query(pending.copy_content)
    lfs_pointers = query(pending.lfs_pointers)
    paths_at_risk = query(overtaken.paths_at_risk)
    work_of = query(withdrawal.of_target)
    waiting_changes = query(withdrawal.waiting_changes)
    erasure_requests_of = query(erasures.requests, whole=False)

    # Attempts
    open_attempts = query(attempts.load, whole=False)
    push_in_doubt = query(attempts.in_doubt, whole=False)
    recorded_through = query(attempts.recorded_through)

    # Refused writes, kept versions and conflict copies
    refused_writes = query(refused.listing)
    refused_write = query(refused.load)
    refused_count = query(catalog.refused_count)
    substitutes = query(refused.substitutes, whole=False)
    knows_version = query(versions.is_known, whole=False)
    version_content = query(versions.content, whole=False)
    copies_of = query(copies.of_path, whole=False)
    copies_below = query(copies.below)
    may_have_copies = query(copies.may_exist)

    # Folders
    folders_of = query(baseline.folders_of)
    folder = query(baseline.folder)
    folders_feeding = query(baseline.sources)
    has_folder = query(baseline.has_folder)
    plain_folders = query(relocation.plain_folders)
    clone_head = query(baseline.clone_head)
    baseline_at = query(baseline.at, whole=False)
    baseline_below = query(baseline.below)
    baseline_paths = query(baseline.paths)
    baseline_exceeds = query(baseline.has_more_than)


class Snapshot(Queries):
    """Hold one only briefly: SQLite's log grows meanwhile, and a fork waits."""

    def __init__(self, db: Connection) -> None:
        super().__init__(lambda *, whole=True: nullcontext(db))

    edits_of_path = query(pending.edits_of_path)  # its rows come one by one


class JournalReader(Queries):
    """Looks on without being a member, and leaves the journal's files as they are."""

    def __init__(self, state_dir: Path, database: str | None = None) -> None:
        self.state_dir = state_dir
        self._file = JournalFile(state_dir)
        self.path = self._file.path
        self._onlooker: Onlooker = self._file if database is None else postgres.onlooker(database)
        super().__init__(self._onlooker.reading)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with self._reading() as db:
            yield Snapshot(db)

    def is_in_use(self) -> bool:
        """Whether a service is running on this journal."""
        return self.running_members() != set()

    def running_members(self) -> set[int] | None:
        return self._onlooker.running_members()

    def copy_into(self, state_dir: Path) -> None:
        self._file.copy_into(state_dir)
