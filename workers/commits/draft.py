"""A branch while it is planned: its tree so far, and what the present write has done to it."""

from dataclasses import dataclass, field

import pygit2

from branchworker.events.edits import ABSENT, DELETED, FROM_FOLDER
from branchworker.events.outcomes import Conflict, Resolution
from branchworker.events.paths import ATTRIBUTES
from branchworker.events.text import to_text
from branchworker.workers.commits.attributes import Attributes, Rules, Scope, is_attribute_file
from branchworker.workers.commits.blobs import Blobs
from branchworker.workers.commits.history import History
from branchworker.workers.commits.plan import Plan
from branchworker.workers.commits.tree import Entry, Stored, Tree
from branchworker.workers.journal.attempts import Verdict
from branchworker.workers.journal.pending import PendingWrite, StoredEdit
from branchworker.workers.journal.queries import Queries
from branchworker.workers.journal.refused import Substitutes
from branchworker.workers.merging.contents import Merges
from branchworker.workers.merging.renames import Renames

_LONGEST_ATTRIBUTE_PATH = 800  # Git has to open it by name, below a scratch directory


class Refusal(Exception):
    """Its text follows the path in the reason."""


@dataclass(frozen=True, slots=True)
class Tools:
    """What the plans of one build share."""

    journal: Queries
    objects: pygit2.Repository
    blobs: Blobs
    attributes: Attributes
    history: History
    merges: Merges
    renames: Renames
    directories: dict[str, Stored] = field(default_factory=dict)


@dataclass(slots=True)
class Draft:
    tools: Tools
    branch: int
    plan: Plan
    tree: Tree
    last_seen: str | None  # the branch before somebody else moved it, if they did
    substitutes: Substitutes

    write: PendingWrite = field(init=False)
    verdict: Verdict = field(init=False)
    before: dict[bytes, Entry | None] = field(init=False)  # what this write has replaced
    changes_attributes: bool = False
    replaced: set[tuple[bytes, str]] = field(default_factory=set)  # versions, by any write
    sent_along: set[bytes] = field(default_factory=set)  # new files in a renamed directory
    _own_attribute_files: dict[bytes, Entry | None] | None = None
    _trees: dict[str | None, Tree] = field(default_factory=dict)
    _rules: dict[bytes, Rules] = field(default_factory=dict)

    def begin(self, write: PendingWrite) -> None:
        only = list({to_text(edit.path) for edit in write.edits}) if write.partial else None
        self.write, self.verdict, self.before = write, Verdict(write.last, only=only), {}
        self.changes_attributes, self._own_attribute_files = False, None
        self.plan.verdicts.append(self.verdict)

    def set(self, path: bytes, old: Entry | None, new: Entry | None) -> None:
        self.before.setdefault(path, old)
        if old is not None:
            self.replaced.add((path, old.oid))
        if new is None:
            self.tree.remove(path)
        else:
            self.tree.put(path, new)
        if path.endswith(ATTRIBUTES):
            self._rules.clear()
            self.changes_attributes = True

    def undo(self) -> None:
        """Take back what this write did, so that none of it enters the next author's commit."""
        for path in self.before:
            if self.tree.file(path) is not None:
                self.tree.remove(path)
        for path, entry in self.before.items():
            if entry is not None:
                self.tree.put(path, entry)
        self._rules.clear()

    def report(
        self,
        path: bytes,
        resolution: Resolution,
        copy: bytes | None = None,
        driver: str | None = None,
    ) -> None:
        conflict = Conflict(to_text(path), resolution, to_text(copy) if copy else None, driver)
        self.verdict.conflicts.append(conflict)

    def conflict(self, path: bytes, reason: str) -> Refusal:
        self.report(path, "refused")
        return Refusal(reason)

    def substitute(self, edit: StoredEdit) -> str | None:
        """The base to use in place of one that was refused.

        Anyone may claim that there was no file; only a folder builds on a refused deletion.
        """
        if edit.base is None or (edit.base == ABSENT and not edit.flags & FROM_FOLDER):
            return None
        return self.substitutes.get((edit.path, edit.base))

    def tree_at(self, commit: str | None) -> Tree:
        if commit not in self._trees:
            self._trees[commit] = Tree(self.tools.objects, commit, self.tools.directories)
        return self._trees[commit]

    def entry_before(self, path: bytes) -> Entry | None:
        return self.before[path] if path in self.before else self.tree.entry(path)

    def own_attribute_files(self) -> dict[bytes, Entry | None]:
        """As the present write has them, before any merge."""
        if self._own_attribute_files is None:
            self._own_attribute_files = {
                it.path: None if it.mode == DELETED else Entry(it.mode, it.oid)
                for it in self.write.edits
                if is_attribute_file(it.path)
            }
        return self._own_attribute_files

    def rules_for(self, path: bytes) -> Rules:
        if (rules := self._rules.get(path.rpartition(b"/")[0])) is None:
            rules = self.tools.attributes.rules_for(self.tree.entry, path, self._rules)
        if rules and len(rules[-1][0]) > _LONGEST_ATTRIBUTE_PATH:
            raise Refusal(
                f"is under a .gitattributes whose path is over {_LONGEST_ATTRIBUTE_PATH} bytes"
            )
        return rules

    def scope_for(self, edit: StoredEdit, path: bytes) -> Scope:
        """A caller's edit sets off no driver, whatever attributes it has written."""
        rules = () if self.tools.attributes.on_disk else self.rules_for(path)
        return Scope(rules, is_users=bool(edit.flags & FROM_FOLDER))
