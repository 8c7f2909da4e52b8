"""Secrets among the waiting edits of release 0.1.0, which held nothing back."""

import os
from collections.abc import Iterable
from pathlib import Path

from branchworker.admission import WorkClass
from branchworker.events.edits import FILTERED, IN_LFS, REGULAR, UNJUDGED
from branchworker.events.notices import Attention
from branchworker.events.text import listed, to_text
from branchworker.folders.comparison import Source
from branchworker.folders.descriptors import excerpt
from branchworker.folders.ignored_later import MAY_LAND
from branchworker.locations import is_local_history
from branchworker.workers.backlog import Backlog
from branchworker.workers.commits import credentials
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.journal.queries import Queries
from branchworker.workers.submissions import Policy


def kind_stored(file: bytes, stored: bytes, flags: int) -> str | None:
    """The kind of secret that an edit of `file` would show."""
    plain = (excerpt(file, credentials.LARGEST + 1) or stored) if flags & FILTERED else stored
    kind = credentials.kind_of_secret(file, plain)
    may_conceal = kind and plain != stored and not flags & IN_LFS
    return None if may_conceal and credentials.is_concealed(plain, stored) else kind


def secrets_among(
    journal: Queries, edits: Iterable[StoredEdit], root: bytes, prefix: bytes = b""
) -> dict[StoredEdit, str]:
    """Each with its kind. Every version counts, and nothing that has been judged is read."""
    found = {}
    for edit in edits:
        if edit.flags & UNJUDGED and edit.mode in REGULAR and edit.seq and not edit.is_void:
            file = os.path.join(root, edit.path.removeprefix(prefix))
            if edit.path.startswith(prefix) and (
                kind := kind_stored(file, journal.content(edit.seq), edit.flags)
            ):
                found[edit] = kind
    return found


def take_back(
    backlog: Backlog, policy: Policy, folder: int, source: Source | None, edits: list[StoredEdit]
) -> bool:
    """Void a plain folder's, for its next scan to judge. Return whether there were any.

    There is no `source` if the folder is out of reach.
    """
    journal, prefix = backlog.context.journal, policy.prefix
    if not any(it.flags & UNJUDGED for it in edits) or is_local_history(Path(backlog.remote)):
        return False
    root = os.fsencode(source.layout.root) if source else journal.folder(folder).root
    paths = {it.path.removeprefix(prefix) for it in secrets_among(journal, edits, root, prefix)}
    if source is not None:
        paths -= source.ignores.allowed(paths, WorkClass.INTERACTIVE)
    if paths and (voided := journal.retract_unjudged(backlog.id, folder, prefix, paths).result()):
        names = listed(sorted(map(to_text, voided)))
        said = f"Taken in by an earlier release, and taken back as a possible secret: {names}"
        if any(not it.answered for it in journal.open_attempts(backlog.id)):
            said += MAY_LAND
        backlog.context.notifier.send(Attention(backlog.remote, backlog.name, policy.target, said))
    return bool(paths)
