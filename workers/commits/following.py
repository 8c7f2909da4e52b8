"""Lets a write follow the other side's renames, and their changes follow the write's."""

from collections.abc import Collection

from branchworker.events.edits import ABSENT, DELETED, DIRECTORY, EMPTY, KEEP_MODE, OUTDATED, UNSEEN
from branchworker.events.paths import directories_of, parents_of
from branchworker.workers.commits import filters
from branchworker.workers.commits.conflicts import Conflicts
from branchworker.workers.commits.draft import Draft
from branchworker.workers.commits.history import Stop
from branchworker.workers.commits.tree import Entry, Tree, differences
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.publishing.fetching import parent_commits
from branchworker.workers.submissions import Kind

Edits = dict[bytes, StoredEdit]

_MOST_RENAMES = 16  # of one file, one after the other


class Following:
    """A write with an `origin` is a commit that is replayed, so whole directories can be judged."""

    def __init__(self, draft: Draft, conflicts: Conflicts, *, directories: bool) -> None:
        self._draft = draft
        self._conflicts = conflicts
        self._directories = directories
        self._known: dict[bytes, bytes] = {}  # from the plan's earlier writes

    def follow(self, edits: list[StoredEdit]) -> tuple[list[StoredEdit], dict[bytes, bytes]]:
        """The edits to apply, and the place of each whose path is not that. Raises Later."""
        draft, write = self._draft, self._draft.write
        if write.kind is Kind.RESYNC or write.policy.on_conflict not in ("merge", "keep_both"):
            return edits, {}
        first = {
            it.path: it._replace(base=instead) if (instead := draft.substitute(it)) else it
            for it in reversed(edits)
            if it.base not in (None, UNSEEN, it.oid if it.flags & KEEP_MODE else None)
            and not it.expect
            and not it.flags & OUTDATED
        }
        if not first:
            return edits, {}
        added = {path: it for path, it in first.items() if it.base == ABSENT != it.oid}
        deleted = {
            path: it for path, it in first.items() if it.mode == DELETED and it.base != ABSENT
        }
        gone = [p for p, it in first.items() if it.base != ABSENT and not draft.tree.file(p)]
        places = self._theirs(gone, [path for path in added if self._lost_its_directory(path)])
        moves = self._ours(deleted, added) if deleted and added else {}
        rebased: Edits = {}
        for source, destination in moves.items():
            place = places.get(destination, destination)
            change = None
            if source in deleted:
                change = self._as_change_of(deleted[source], added[destination])
            if self._move(source, place, change) and change is not None:
                rebased[destination] = change
        for source in deleted.keys() & places.keys():
            if (destination := places[source]) in added:  # both sides made one rename
                del places[source]
                if self._conflicts.has_base(deleted[source]):
                    rebased[destination] = self._as_change_of(deleted[source], added[destination])
        dropped = {deleted[path].base for path in deleted.keys() & gone - self._known.keys()}
        for path, it in added.items():  # we renamed what they deleted
            if it.oid in dropped and it.oid != EMPTY and not draft.tree.file(path):
                draft.report(path, "kept_edit")
        edits = [
            rebased[it.path] if it == added.get(it.path) and it.path in rebased else it
            for it in edits
        ]
        return edits, places

    def _theirs(self, gone: list[bytes], homeless: list[bytes]) -> dict[bytes, bytes]:
        """Where they have put the files that we changed, and the directories that we added to."""
        draft, write = self._draft, self._draft.write
        places = {path: self._known.get(path, path) for path in gone}
        if write.origin is not None:
            lost = [path for path, place in places.items() if not draft.tree.file(place)]
            places |= self._renamed(write.origin, [*lost, *homeless]) if lost or homeless else {}
        else:
            stops: dict[bytes, Stop] = {path: Stop(place) for path, place in places.items()}
            for _ in range(_MOST_RENAMES):
                if not (steps := self._next_stops(set(stops.values()))):
                    break
                stops = {path: now for path, it in stops.items() if (now := steps.get(it, it))}
            places = {path: stop.path for path, stop in stops.items()}
        found = {
            p: it for p, it in places.items() if it != p and (p in homeless or draft.tree.file(it))
        }
        self._known |= found
        draft.sent_along.update(found[path] for path in homeless if path in found)
        return found

    def _next_stops(self, stops: set[Stop]) -> dict[Stop, Stop | None]:
        """Of those files that have left their name, which another may have taken since."""
        draft, tip = self._draft, self._draft.plan.parent
        recent = {it: draft.tree_at(it) for it in (tip, draft.last_seen)}
        trees = [draft.tree, *recent.values()]
        old = [it for it in stops if it.since or not any(tree.file(it.path) for tree in trees)]
        departures = draft.tools.history.departures(draft.branch, tip, old) if tip else {}
        spans: dict[tuple[str | None, str | None], list[Stop]] = {}
        for stop in stops:
            if commit := departures.get(stop):
                before = parent_commits(draft.tools.objects, commit)[0]
                spans.setdefault((before, commit), []).append(stop)
            elif not draft.tree.file(stop.path):
                origin = next((it for it, tree in recent.items() if tree.file(stop.path)), None)
                spans.setdefault((origin, None), []).append(stop)
        steps: dict[Stop, Stop | None] = {}
        for (origin, until), group in spans.items():
            names = self._renamed(origin, [it.path for it in group], until) if origin else {}
            steps |= {it: Stop(names[it.path], until) if it.path in names else None for it in group}
        return steps

    def _renamed(
        self, origin: str | None, paths: Collection[bytes], until: str | None = None
    ) -> dict[bytes, bytes]:
        """Between `origin` and the commit `until`, or else the tree as it is planned."""
        draft = self._draft
        old, new = draft.tree_at(origin), draft.tree_at(until) if until else draft.tree
        changes = differences(draft.tools.objects, origin, until or draft.plan.parent)
        changed = {path for path, _, _ in changes}
        if until is None:
            changed.update(path for commit in draft.plan.commits for path, _ in commit.changes)
        # A rename out of the target's directory is a deletion to it.
        own = (path for path in changed if path.startswith(draft.write.policy.prefix))
        sides = [(path, old.file(path), new.file(path)) for path in own]
        return draft.tools.renames.destinations(
            {path: before for path, before, after in sides if before and not after},
            {path: after for path, before, after in sides if after and not before},
            lambda directory: _has_directory(new, directory),
            set(paths),
        )

    def _ours(self, deleted: Edits, added: Edits) -> dict[bytes, bytes]:
        """Where we have put the files that they changed, and the directories that they added to."""
        draft = self._draft
        old = {path: self._base_of(edit) for path, edit in deleted.items()}
        changed = {
            path
            for path, entry in old.items()
            if draft.tree.file(path) not in (None, entry)
            and self._conflicts.has_base(deleted[path])
        }
        emptied = self._emptied(deleted, added)
        origin = draft.tree_at(draft.write.origin)
        below = {path for it in emptied for path, _ in draft.tree.files_below(it)}
        changed.update(path for path in below if origin.file(path) is None)
        if not changed:
            return {}
        # The bases of the others only compete for the same new files.
        shown = {
            p: it
            for p, it in old.items()
            if p in changed or draft.write.origin or draft.tree.file(p) == it
        }
        new = {path: Entry(edit.mode, edit.oid) for path, edit in added.items()}
        return draft.tools.renames.destinations(shown, new, lambda it: it not in emptied, changed)

    def _emptied(self, deleted: Edits, added: Edits) -> set[bytes]:
        origin = self._draft.write.origin
        if origin is None or not self._directories:
            return set()
        refilled = directories_of(added)
        tree = self._draft.tree_at(origin)
        return {
            directory
            for directory in directories_of(deleted) - refilled
            if all(path in deleted for path, _ in tree.files_below(directory))
        }

    def _lost_its_directory(self, path: bytes) -> bool:
        draft = self._draft
        if draft.write.origin is None or not self._directories:
            return False
        origin = draft.tree_at(draft.write.origin)
        return any(
            _has_directory(origin, it) and not _has_directory(draft.tree, it)
            for it in parents_of(path)
        )

    def _base_of(self, deletion: StoredEdit) -> Entry:
        draft, path = self._draft, deletion.path
        earlier = draft.tree_at(draft.write.origin or draft.last_seen)
        known = earlier.file(path) or draft.tree.file(path)
        return Entry(known.mode if known else DELETED, deletion.base or ABSENT)

    def _as_change_of(self, deletion: StoredEdit, addition: StoredEdit) -> StoredEdit:
        keeps_mode = KEEP_MODE if addition.mode == self._base_of(deletion).mode else 0
        self._draft.replaced.add((addition.path, deletion.base or ABSENT))
        return addition._replace(base=deletion.base, flags=addition.flags | keeps_mode)

    def _move(self, source: bytes, destination: bytes, change: StoredEdit | None) -> bool:
        """Unless it would need another filter there, or our `change` to it would be refused."""
        draft, entry = self._draft, self._draft.tree.file(source)
        if (
            entry is None
            or draft.tree.entry(destination)
            or draft.tree.file_above(destination)
            or filters.on_branch(draft, destination) != filters.on_branch(draft, source)
            or (change and not self._conflicts.can_reconcile(change, destination, entry))
        ):
            return False
        draft.set(source, entry, None)
        draft.set(destination, None, entry)
        draft.report(source, "merged", destination)
        return True


def _has_directory(tree: Tree, path: bytes) -> bool:
    return (entry := tree.entry(path)) is not None and entry.mode == DIRECTORY
