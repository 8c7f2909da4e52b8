"""What a move of the branch that was not ours means for the files that lag behind."""

from collections.abc import Callable, Set

from branchworker.clones import lagging_notes
from branchworker.clones.clone import Clone
from branchworker.clones.swap import NOTHING
from branchworker.clones.undoing import undone_by
from branchworker.workers.commits.tree import Tree
from branchworker.workers.journal.baseline import Seen


def left_behind(
    clone: Clone, old: str | None, head: str | None, listed: Set[bytes]
) -> dict[bytes, Seen]:
    """Rows for the files that lag because the move was a pull by another run."""
    if not (notes := lagging_notes.read_all(clone.git_dir)):
        return {}
    with clone.objects() as objects:
        known = old is not None and old in objects  # gc may have taken it
        before, after = Tree(objects, old if known else None), Tree(objects, head)
        return {
            path: Seen(*origin, b"")
            for note in notes
            for path, (origin, wanted) in note.items()
            if path not in listed
            and wanted == (after.file(path) or NOTHING)
            and (old is None or before.file(path) != after.file(path))
        }


def undone_since(
    clone: Clone, ref: str, head: str | None, find_lagging: Callable[[], dict[bytes, str]]
) -> lagging_notes.Laggards:
    """The pulled changes that their commits since `head` have undone unawares."""
    moves = clone.recent_moves(ref, far=True)
    starts = [position for position, move in enumerate(moves) if move.old == head]
    if not starts or not (lagging := find_lagging()):
        return {}
    with clone.objects() as objects:
        return undone_by(objects, moves[starts[-1] :], lagging)
