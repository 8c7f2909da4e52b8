"""Notices that a branch has lost most of a folder, so that `sync` does not claim success.

A folder sends only its own changes, and cannot tell a branch that was replaced from one where
somebody deleted its files. So this is reported, and nothing is brought back.
"""

import posixpath
from contextlib import ExitStack

from branchworker.events.text import counted, printable
from branchworker.target import Target
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.queries import JournalReader, Queries

_SAMPLE = 100  # so that the usual case costs nothing that grows with the folder


def explanation(journal: JournalReader, target: Target) -> str | None:
    """For a plain folder."""
    assert target.folder is not None
    backlog = target.worker.backlog
    with ExitStack() as handles:
        source = handles.enter_context(target.reader.source(backlog.id).in_use())
        tip = source.published()  # of its parent, until a branch differs from that
        snapshot = handles.enter_context(journal.snapshot())
        objects = handles.enter_context(source.repository.objects())
        tree = Tree(objects, tip)
        for most in (_SAMPLE, -1):
            paths = snapshot.baseline_paths(target.folder.baseline_id, most)
            missing = [path for path in paths if tree.file(target.policy.prefix + path) is None]
            if len(missing) <= len(paths) / 2:
                return None
        absent = len(missing) - _renamed(snapshot, target, tree, missing)
        if absent <= len(paths) / 2:
            return None
    return (
        f"{printable(backlog.name)} lacks {absent:,} of the folder's {counted(len(paths), 'file')}:"
        " they were deleted there, or the branch was. Delete them here too, or publish them again"
        " with a new --state-dir"
    )


def _renamed(snapshot: Queries, target: Target, tree: Tree, missing: list[bytes]) -> int:
    """How many the branch has elsewhere: with their content or name, or with a merged edit."""
    assert target.folder is not None
    prefix, files = target.policy.prefix, snapshot.baseline_below(target.folder.baseline_id, b"")
    others = {
        path: entry.oid
        for path, entry in tree.files_below(prefix.removesuffix(b"/"))
        if path.removeprefix(prefix) not in files
    }
    contents, names = set(others.values()), set(map(posixpath.basename, others))
    substitutes = snapshot.substitutes(target.worker.backlog.id)
    found = sum(
        files[path].oid in contents
        or posixpath.basename(path) in names
        or substitutes.get((prefix + path, files[path].oid), "") is None
        for path in missing
    )
    return min(found, len(others))
