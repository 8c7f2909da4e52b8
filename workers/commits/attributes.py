"""What a branch's `.gitattributes` say of a path, although there is no checkout."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import pygit2

from branchworker.admission import WorkClass
from branchworker.events.edits import REGULAR
from branchworker.events.paths import ATTRIBUTES, parents_of
from branchworker.events.text import to_text
from branchworker.workers.commits.blobs import Blobs, Later
from branchworker.workers.commits.tree import Entry, Tree
from branchworker.workers.journal.queries import Queries
from branchworker.workers.repository import WITHOUT_USERS_CONFIG, Repository, nul_separated

Rules = tuple[tuple[bytes, str], ...]
"""The attribute files that bear on a directory, each with its blob."""


class Scope(NamedTuple):
    """All that decides a path's attributes, and what they set off."""

    rules: Rules
    is_users: bool = False  # their own Git configuration applies, drivers included


def is_attribute_file(path: bytes) -> bool:
    return path.rpartition(b"/")[2] == ATTRIBUTES


class Attributes:
    """Collects questions while commits are planned, so that Git answers them in batches.

    In a clone, a scope without rules goes by the files on disk, as the user's own commands do.
    """

    def __init__(self, repository: Repository, blobs: Blobs, work: WorkClass) -> None:
        self.on_disk = repository.work_tree is not None
        self._repository = repository
        self._blobs = blobs
        self._work = work
        self._mentions_filter: dict[str, bool] = {}
        self._checkouts: dict[Scope, Repository] = {}
        self._answers: dict[tuple[Scope, bytes], dict[bytes, bytes]] = {}
        self._settings: dict[str, str] | None = None
        self.questions: dict[Scope, set[bytes]] = {}

    def rules_for(
        self,
        entry_at: Callable[[bytes], Entry | None],
        path: bytes,
        known: dict[bytes, Rules] | None = None,
    ) -> Rules:
        """`known` has the rules of directories, and gains those above the path. Raises Later."""
        known = {} if known is None else known
        rules: Rules = ()
        is_complete = True
        for directory in (b"", *parents_of(path)):
            if directory in known:
                rules = known[directory]
                continue
            file = directory + b"/" + ATTRIBUTES if directory else ATTRIBUTES
            if (entry := entry_at(file)) and entry.mode in REGULAR:
                rules = (*rules, (file, entry.oid))
                is_complete &= self._blobs.require(entry.oid)
            if is_complete:
                known[directory] = rules
        if not is_complete:
            raise Later
        return rules

    def filter_of(self, rules: Rules, path: bytes) -> str | None:
        """Usually no rule mentions a filter, which costs no process. Raises Later."""
        for _, oid in rules:
            if oid not in self._mentions_filter:
                self._mentions_filter[oid] = b"filter" in self._blobs.read(oid)
            if self._mentions_filter[oid]:
                return filter_name(self.of(Scope(rules), path)[0])
        return None

    def of(self, scope: Scope, *paths: bytes) -> list[dict[bytes, bytes]]:
        """Raises Later."""
        if self.ask(scope, paths):
            raise Later
        return [self._answers.get((scope, path), {}) for path in paths]

    def ask(self, scope: Scope, paths: Iterable[bytes]) -> bool:
        """Whether any of it is yet to be answered."""
        if not any(scope):  # nothing can give it an attribute
            return False
        if new := [path for path in paths if (scope, path) not in self._answers]:
            self.questions.setdefault(scope, set()).update(new)
        return bool(new)

    def answer(self) -> None:
        for scope, paths in self.questions.items():
            found = {}
            if scope.rules or self._repository.may_have_attributes(paths):
                found = attributes_of(self.checkout(scope), paths, None, self._work)
            self._answers |= {(scope, path): found.get(path, {}) for path in paths}
        self.questions = {}

    def default_driver(self, scope: Scope) -> bytes | None:
        return self._setting(scope, "merge.default").encode() or None

    def has_driver(self, scope: Scope, name: bytes) -> bool:
        """For a name that is not set up, Git merges by lines."""
        return bool(self._setting(scope, f"merge.{to_text(name)}.driver"))

    def _setting(self, scope: Scope, key: str) -> str:
        if not scope.is_users:
            return ""
        if self._settings is None:
            self._settings = self.checkout(scope).settings(self._work)
        return self._settings.get(key, "")

    def checkout(self, scope: Scope) -> Repository:
        """The repository, with a work tree in which Git finds these attributes."""
        if self.on_disk and not scope.rules:
            return self._repository
        if scope not in self._checkouts:
            work_tree = Path(mkdtemp(dir=self._blobs.scratch))
            for file, oid in scope.rules:
                copy = work_tree / os.fsdecode(file)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(self._blobs.read(oid))
            self._checkouts[scope] = Repository(
                self._repository.git_dir,
                self._repository.cancel,
                work_tree=work_tree,
                config=None if scope.is_users else {"core.attributesFile": os.devnull},
                env=None if scope.is_users else WITHOUT_USERS_CONFIG,
            )
        return self._checkouts[scope]


def files_for(paths: Iterable[bytes]) -> set[bytes]:
    """Where attribute files would bear on these paths."""
    return {ATTRIBUTES, *(it + b"/" + ATTRIBUTES for path in paths for it in parents_of(path))}


def attributes_in(
    tree: Tree,
    paths: Iterable[bytes],
    repository: Repository,
    objects: pygit2.Repository,
    snapshot: Queries,
    work: WorkClass,
) -> dict[bytes, dict[bytes, bytes]]:
    """By the tree's own rules. The repository must have the blobs of their `files_for`."""
    with closing(Blobs(repository, objects, snapshot)) as blobs:
        attributes = Attributes(repository, blobs, work)
        scopes = {path: Scope(attributes.rules_for(tree.entry, path)) for path in paths}
        for path, scope in scopes.items():
            attributes.ask(scope, [path])
        attributes.answer()
        return {path: attributes.of(scope, path)[0] for path, scope in scopes.items()}


def attributes_of(
    repository: Repository,
    paths: Iterable[bytes],
    wanted: Collection[bytes] | None,
    work: WorkClass,
) -> dict[bytes, dict[bytes, bytes]]:
    """Those of the wanted attributes that are specified, for the paths that have any."""
    result = repository.git(
        ["check-attr", "-z", "--stdin", "--all"],
        work,
        stdin=nul_separated(paths),
        config={"core.fsmonitor": "false"},
        # The files on disk decide, and a large index takes long to read.
        env={"GIT_INDEX_FILE": str(repository.git_dir / "no-index"), "GIT_FLUSH": "0"},
    )
    fields = iter(result.stdout.split(b"\0"))
    found: dict[bytes, dict[bytes, bytes]] = {}
    for path, name, value in zip(fields, fields, fields, strict=False):
        if wanted is None or name in wanted:
            found.setdefault(path, {})[name] = value
    return found


def filter_name(attributes: dict[bytes, bytes]) -> str | None:
    name = attributes.get(b"filter", b"unset")
    return None if name in (b"set", b"unset", b"") else to_text(name)
