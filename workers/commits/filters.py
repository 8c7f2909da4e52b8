"""Finds paths that the branch's `.gitattributes` send through a filter.

fast-import knows nothing of filters, so a write that skipped git-crypt would publish plaintext.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from tempfile import mkdtemp

from branchworker.admission import WorkClass
from branchworker.events.edits import REGULAR
from branchworker.events.paths import parents_of
from branchworker.events.text import to_text
from branchworker.workers.commits.blobs import Blobs
from branchworker.workers.commits.tree import Entry
from branchworker.workers.repository import Repository, nul_separated

ATTRIBUTES = b".gitattributes"

Rules = tuple[tuple[bytes, str], ...]
"""The attribute files that bear on a directory, each with its blob."""


def is_attribute_file(path: bytes) -> bool:
    return path.rpartition(b"/")[2] == ATTRIBUTES


class FilterCheck:
    """Collects questions while commits are planned, so that Git answers them in batches."""

    def __init__(self, repository: Repository, blobs: Blobs, work: WorkClass) -> None:
        self._repository = repository
        self._blobs = blobs
        self._work = work
        self._mentions_filter: dict[str, bool] = {}
        self._answers: dict[tuple[Rules, bytes], str | None] = {}
        self.questions: dict[Rules, set[bytes]] = {}

    def rules_for(self, entry_at: Callable[[bytes], Entry | None], path: bytes) -> Rules:
        """Empty when no filter can apply, which is the usual case and costs no process."""
        files = [ATTRIBUTES, *(parent + b"/" + ATTRIBUTES for parent in parents_of(path))]
        entries = ((file, entry_at(file)) for file in files)
        rules = tuple((file, e.oid) for file, e in entries if e and e.mode in REGULAR)
        mentions = [self._mentions(oid) for _, oid in rules]  # reads all, to fetch all at once
        return rules if any(mentions) else ()

    def filter_of(self, rules: Rules, path: bytes) -> str | None:
        if (rules, path) not in self._answers:
            self.questions.setdefault(rules, set()).add(path)
        return self._answers.get((rules, path))

    def answer(self) -> None:
        for rules, paths in self.questions.items():
            work_tree = Path(mkdtemp(dir=self._blobs.scratch))
            for file, oid in rules:
                copy = work_tree / os.fsdecode(file)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(self._blobs.read(oid) or b"")
            view = Repository(
                self._repository.git_dir,
                self._repository.cancel,
                work_tree=work_tree,
                config={"core.attributesFile": os.devnull},
            )
            found = attributes_of(view, paths, [b"filter"], self._work)
            for path in paths:
                self._answers[rules, path] = filter_name(found.get(path, {}))
        self.questions = {}

    def _mentions(self, oid: str) -> bool:
        if oid not in self._mentions_filter:
            if (text := self._blobs.read(oid)) is None:
                return False
            self._mentions_filter[oid] = b"filter" in text
        return self._mentions_filter[oid]


def attributes_of(
    repository: Repository, paths: Iterable[bytes], wanted: Sequence[bytes], work: WorkClass
) -> dict[bytes, dict[bytes, bytes]]:
    """Those of the wanted attributes that are specified, for the paths that have any."""
    result = repository.git(
        ["check-attr", "-z", "--stdin", "--all"],
        work,
        stdin=nul_separated(paths),
        # The files on disk decide, and a large index takes long to read.
        env={"GIT_INDEX_FILE": str(repository.git_dir / "no-index"), "GIT_FLUSH": "0"},
    )
    fields = iter(result.stdout.split(b"\0"))
    found: dict[bytes, dict[bytes, bytes]] = {}
    for path, name, value in zip(fields, fields, fields, strict=False):
        if name in wanted:
            found.setdefault(path, {})[name] = value
    return found


def filter_name(attributes: dict[bytes, bytes]) -> str | None:
    name = attributes.get(b"filter", b"unset")
    return None if name in (b"set", b"unset", b"") else to_text(name)
