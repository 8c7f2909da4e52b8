"""The changes that must wait with a refused file, or the remote would get half of something."""

from collections.abc import Sequence, Set

from branchworker.admission import WorkClass
from branchworker.clones.local_branch import LocalBranch
from branchworker.events.edits import DELETED, REGULAR
from branchworker.folders.rename_guesses import former_names
from branchworker.workers.commits.attributes import attributes_in, files_for, is_attribute_file
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.pending import PendingWrite

_CONVERSIONS = (b"filter", b"text", b"crlf", b"eol", b"ident", b"working-tree-encoding")


def with_companions(
    local: LocalBranch,
    refused: Set[bytes],
    writes: Sequence[PendingWrite],
    head: str,
    work: WorkClass,
) -> set[bytes]:
    """`writes` are the commits up to `head`, from the first that changes a refused file."""
    base = writes[0].origin
    edits = [edit for write in writes for edit in write.edits]
    changed = {it.path for it in edits}
    has_deletions = any(it.mode == DELETED for it in edits)
    sources = _rename_sources(local, base, head, work) if base and has_deletions else {}
    rules = set(filter(is_attribute_file, changed))
    converted = _converted_anew(local, changed, base, head, work) if rules else set()
    with local.clone.objects() as objects:
        # The new rules would misread the version that stays on the remote. A new file has none.
        bound = rules | set(filter(Tree(objects, base).file, converted))
    paths: set[bytes] = set()
    found = set(refused)
    while found != paths:
        paths = set(found)
        found |= former_names(paths, writes) | {sources[it] for it in paths & sources.keys()}
        if paths & bound:
            found |= rules | converted
    return paths


def _rename_sources(
    local: LocalBranch, base: str, head: str, work: WorkClass
) -> dict[bytes, bytes]:
    """By new name. Git also knows a file that was edited as it was renamed."""
    command = ["diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status", base, head]
    fields = local.clone.git(command, work).stdout.split(b"\0")
    return dict(zip(fields[2::3], fields[1::3], strict=True))


def _converted_anew(
    local: LocalBranch, paths: set[bytes], base: str | None, head: str, work: WorkClass
) -> set[bytes]:
    """Those that Git stores in another form at `head` than at `base`."""
    clone, files = local.clone, files_for(paths)
    with clone.objects() as objects:
        entries = [Tree(objects, commit).file(it) for commit in (base, head) for it in files]
    clone.fetch_missing({it.oid for it in entries if it and it.mode in REGULAR}, work)
    with local.journal.snapshot() as snapshot, clone.objects() as objects:
        before, after = (
            attributes_in(Tree(objects, commit), paths, clone, objects, snapshot, work)
            for commit in (base, head)
        )
    return {p for p in paths if any(before[p].get(it) != after[p].get(it) for it in _CONVERSIONS)}
