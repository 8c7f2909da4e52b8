"""`sync --dry-run`: a real scan, into a copy of the journal, with nothing allowed out."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from branchworker.admission import WorkClass, redact
from branchworker.cli.console import say, warn
from branchworker.clones.clone_actor import CloneActor
from branchworker.events.errors import BranchworkerError, cause_of
from branchworker.events.text import counted, printable, to_text
from branchworker.reads.sources import CloneSource
from branchworker.service import Service
from branchworker.target import Target
from branchworker.workers.journal.queries import JournalReader


@contextmanager
def rehearsal(state_dir: Path) -> Iterator[Service]:
    with TemporaryDirectory(prefix="branchworker-") as temporary:
        journal = JournalReader(state_dir)
        if journal.path.exists():
            journal.copy_into(Path(temporary))
            for note in state_dir.glob("forced-*.json"):  # of what no ignore rule takes out
                shutil.copy(note, temporary)
        service = Service(temporary, resume=False, backlog_budget=2**62)
        service.context.withholding.set()
        try:
            yield service
        finally:
            service.close(flush=False)


def show(service: Service, target: Target, state_dir: Path, confirm_deletions: bool) -> int:
    assert target.folder is not None
    notes: list[str] = []
    service.signals.attention.connect(lambda notice: notes.append(str(notice)), weak=False)
    target.folder.scan(confirm_deletions=confirm_deletions)
    service.context.notifier.drain()
    (report,) = service.diff([target.name], patches=False)
    retracted = _retracted(target)
    report.files = [it for it in report.files if it.path not in retracted]
    notes += (f"Would be taken out of the unpushed commits: {printable(it)}" for it in retracted)
    for file in report.files:
        say(f"{file.change:<9}{printable(file.path)}")
    for path in report.older:
        say(
            f"{'older':<9}{printable(path)}: the branch has moved on from this version, so it stays"
        )
    problems = [*target.folder.problems, *filter(None, [report.error])]
    problems += (printable(f"{it} is not published: {why}") for it, why in retracted.items() if why)
    coming = None
    try:
        coming = _incoming(service, target)
    except BranchworkerError as error:
        problems.append(f"What would come down is not known: {redact(cause_of(error))}")
    for problem in dict.fromkeys([*notes, *problems]):
        warn(problem.replace(str(service.state_dir), str(state_dir)))  # commands name the real one
    if report.error is None:
        deleted = sum(file.change == "deleted" for file in report.files)
        verdict = f"Would publish {counted(len(report.files) - deleted, 'file')}"
        say(verdict + f" and delete {counted(deleted, 'file')}" * bool(deleted))
    if coming is not None:
        say(coming)
    return 1 if problems else 0


def _retracted(target: Target) -> dict[str, str | None]:
    if not isinstance(actor := target.worker.publisher, CloneActor):
        return {}
    found = actor.publisher.foresee_retraction(WorkClass.INTERACTIVE)
    return {to_text(path): found[path] for path in sorted(found)}


def _incoming(service: Service, target: Target) -> str | None:
    """Lists the files that a clone would get, and returns the verdict."""
    branch = service.context.journal.branch(target.worker.backlog.id)
    if not branch.is_clone or (head := (source := CloneSource(branch)).remote_head()) is None:
        return None
    if not (commits := source.incoming(head)):
        return "Nothing would come down"
    for path, before, after in source.changes_in(commits):
        change = "added" if before is None else "deleted" if after is None else "modified"
        say(f"{'incoming':<9}{printable(path)} ({change})")
    return f"Would pull {counted(len(commits), 'commit')}"
