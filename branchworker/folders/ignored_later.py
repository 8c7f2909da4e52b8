"""New files that were taken in, and then ignored or excluded before any push took them."""

import os
from collections.abc import Collection, Sequence

from branchworker.admission import WorkClass
from branchworker.events.edits import ABSENT, DELETED, FROM_FOLDER, UNSEEN
from branchworker.events.notices import Attention
from branchworker.events.paths import directories_of, parents_of
from branchworker.events.text import listed, to_text
from branchworker.folders.comparison import Source
from branchworker.folders.rename_guesses import former_names
from branchworker.workers.backlog import Backlog
from branchworker.workers.context import Context
from branchworker.workers.journal.pending import PendingWrite, StoredEdit

MAY_LAND = ". A push that got no answer may land all the same; look at the branch"


def unwanted(
    source: Source, paths: set[bytes], work: WorkClass, *, forced: Collection[bytes] = ()
) -> set[bytes]:
    """Those that would be left out if they were new now. No ignore rule binds `forced` ones."""
    layout, ignores = source.layout, source.ignores
    root = os.fsencode(layout.root) + b"/"
    paths = paths - {layout.scope}
    excluded = set(filter(layout.covers, ignores.excluded(paths, work)))
    if not paths or not (source.in_clone or ignores.may_be_ignored(paths, work)):
        return excluded
    asked = list(filter(layout.covers, paths.difference(forced)))
    # Git looks beyond no link.
    if links := {it for it in directories_of(asked) if os.path.islink(root + it)}:
        asked = [path for path in asked if links.isdisjoint(parents_of(path))]
    return excluded | ignores.ignored(asked, work)


def retract(
    context: Context, source: Source, folder: int, backlog: Backlog, writes: Sequence[PendingWrite]
) -> bool:
    """Void a plain folder's waiting edits of such files. Return whether there were any."""
    first: dict[bytes, StoredEdit] = {}
    for edit in (it for write in writes for it in write.edits):
        if edit.flags & FROM_FOLDER and not edit.is_void and edit.path.startswith(source.prefix):
            first.setdefault(edit.path.removeprefix(source.prefix), edit)
    new = {path for path, it in first.items() if it.base in (ABSENT, UNSEEN) and it.mode != DELETED}
    if not (paths := unwanted(source, new, WorkClass.INTERACTIVE)):
        return False
    moved = former_names({source.prefix + path for path in paths}, writes)
    paths |= new & {path.removeprefix(source.prefix) for path in moved}
    context.journal.retract_files(backlog.id, folder, source.prefix, paths).result()
    said = f"Ignored or excluded since, so not published: {listed(sorted(map(to_text, paths)))}"
    if any(not it.answered for it in context.journal.open_attempts(backlog.id)):
        said += MAY_LAND
    context.notifier.send(Attention(backlog.remote, backlog.name, writes[0].policy.target, said))
    return True
