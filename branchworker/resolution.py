"""Ends a conflict: one version stays under the file's name, and the copies go."""

import os
import shutil
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from branchworker.events.edits import ABSENT, DELETED, FILTERED, Edit, Expectation
from branchworker.events.errors import InvalidInput, NotFound
from branchworker.events.text import listed, printable, to_bytes, to_text
from branchworker.reads.sources import WORK
from branchworker.reads.view import View
from branchworker.reports.shapes import ConflictCopy
from branchworker.workers.commits.tree import Entry
from branchworker.workers.journal import baseline, catalog
from branchworker.workers.repository import Repository


class Choice(NamedTuple):
    path: str
    kept: str  # the path itself, or one of its copies
    copies: list[str]

    @property
    def dropped(self) -> list[str]:
        return [it for it in (self.path, *self.copies) if it != self.kept]


def choose(conflicts: list[ConflictCopy], name: str, *, mine: bool) -> Choice:
    """`name` is one copy, or a file with all of its copies, of which the newest decides."""
    named = [it for it in conflicts if it.copy == name] or [
        it for it in conflicts if it.path == name
    ]
    if not named:
        raise NotFound(f"'{printable(name)}' has no conflict; `branchworker conflicts` lists them")
    newest = named[-1]
    kept = newest.path if mine == (newest.mine_is_in == "path") else newest.copy
    return Choice(newest.path, kept, [it.copy for it in named])


def path_on_branch(db: Connection, name: str, file: Path) -> tuple[str | None, bool]:
    """None for a file outside the target's folder. And whether the target is a clone."""
    for target in catalog.targets(db, name):
        branch = catalog.branch(db, target.branch)
        if branch.is_clone:
            root = Path(branch.settings["work_tree"])
        elif target.folder is not None:
            root = Path(os.fsdecode(baseline.folder(db, target.folder).root))
            root = root if root.is_dir() else root.parent
        else:
            continue
        if not file.is_relative_to(root):
            return None, branch.is_clone
        return f"{to_text(target.policy.prefix)}{file.relative_to(root)}", branch.is_clone
    return None, False


def _has_uncommitted(clone: Repository, choice: Choice) -> bool:
    paths = [f":(literal){it}" for it in choice.dropped]
    command = ["status", "--porcelain", "--untracked-files=all", "--ignored", "--", *paths]
    changes = clone.git(command, WORK).stdout.splitlines()
    return any(b"D" not in line[:2] for line in changes)


def apply_in_clone(clone: Repository, choice: Choice) -> None:
    """The next scan commits it, as any other change of the files."""
    assert clone.work_tree is not None
    if _has_uncommitted(clone, choice):
        raise InvalidInput(
            f"{listed(choice.dropped)} would lose changes that are in no commit;"
            " run `branchworker sync` first"
        )
    file = clone.work_tree / choice.path
    if choice.kept != choice.path:
        kept = clone.work_tree / choice.kept
        if _is_directory(file) or _is_directory(kept):
            _remove(file)
        os.replace(kept, file)
    for copy in choice.copies:
        _remove(clone.work_tree / copy)


def edits_for(view: View, choice: Choice, author: str) -> list[Edit]:
    """For a branch with no clone. Each expects what it replaces, so nothing newer is lost."""

    def files(name: str) -> dict[bytes, Entry]:
        entry = view.tree.file(path := to_bytes(name))
        return {path: entry} if entry else dict(view.tree.files_below(path))

    old = {path: entry for name in choice.copies for path, entry in files(name).items()}
    new = {}
    if choice.kept != choice.path:
        old |= files(choice.path)
        kept, path = to_bytes(choice.kept), to_bytes(choice.path)
        new = {path + file.removeprefix(kept): it for file, it in files(choice.kept).items()}
    view.source.get_blobs([it.oid for it in new.values()])
    edits = []
    for path in sorted({*old, *new}):
        mode, oid = new.get(path, (DELETED, ABSENT))
        content = view.objects[oid].read_raw() if path in new else b""
        expect = Expectation.one_of([old[path].oid if path in old else ABSENT])
        edits.append(Edit(path, author, mode, oid, None, FILTERED, content, expect))
    return edits


def _is_directory(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove(path: Path) -> None:
    if _is_directory(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
