"""A target's conflict copies."""

import os
from collections.abc import Iterable

from branchworker.events.edits import DELETED
from branchworker.events.paths import copy_parts
from branchworker.events.text import to_text
from branchworker.reads.sources import WORK
from branchworker.reads.view import ANY_AGE, View
from branchworker.reports.shapes import ConflictCopy
from branchworker.workers.journal import copies
from branchworker.workers.journal.catalog import TargetRecord


def copies_of(view: View, record: TargetRecord, *, thorough: bool) -> list[ConflictCopy]:
    """Each file's newest last. Unless `thorough`, a mirror is not searched for others' copies."""
    repository, prefix = view.source.repository, record.policy.prefix
    known = {it.copy: it for it in copies.below(view.db, record.branch, prefix)}
    present: Iterable[bytes]
    if (root := repository.work_tree) is not None:
        listing = repository.git(["ls-files", "-z", "--", "*.conflict-*"], WORK).stdout
        present = (it for it in listing.split(b"\0") if os.path.lexists(root / os.fsdecode(it)))
    else:
        places = [prefix.removesuffix(b"/")] if thorough else known
        files = [*known, *(path for it in places for path, _ in view.tree.files_below(it))]
        present = (it for it in filter(copy_parts, files) if view.file(it, ANY_AGE).mode != DELETED)
    found = {it.copy: it.original for it in map(copy_parts, present) if it}
    order = {copy: place for place, copy in enumerate(known)}
    return [
        ConflictCopy(
            to_text(path),
            to_text(copy),
            "copy" if copy in known and known[copy].writer is None else "path",
        )
        for copy, path in sorted(found.items(), key=lambda it: (it[1], order.get(it[0], -1)))
    ]
