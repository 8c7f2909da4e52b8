"""Where each blob's content is, and three-way merges of blobs."""

from functools import cached_property
from pathlib import Path
from sqlite3 import Connection
from tempfile import TemporaryDirectory

import pygit2

from branchworker.admission import WorkClass
from branchworker.events.edits import blob_id
from branchworker.workers.journal import pending, versions
from branchworker.workers.repository import Repository

Source = int | Path
"""A sequence number in the journal, or the file that holds a merge's result."""


class Blobs:
    """A blob that is nowhere to be found is noted, so that one fetch can get them all."""

    def __init__(
        self, repository: Repository, objects: pygit2.Repository, db: Connection, work: WorkClass
    ) -> None:
        self._repository = repository
        self._objects = objects
        self._db = db
        self._work = work
        self._merges: dict[tuple[str, str, str], str | None] = {}
        self._temporary: TemporaryDirectory[str] | None = None
        self.sources: dict[str, Source] = {}
        self.missing: set[str] = set()
        self.missing_bases: set[str] = set()  # the remote may never have had these

    @cached_property
    def scratch(self) -> Path:
        self._temporary = TemporaryDirectory(prefix="tmp_", dir=self._repository.git_dir)
        return Path(self._temporary.name)

    def close(self) -> None:
        if self._temporary is not None:
            self._temporary.cleanup()

    def content(self, source: Source) -> bytes:
        return pending.content(self._db, source) if isinstance(source, int) else source.read_bytes()

    def require(self, oid: str) -> bool:
        if oid in self.sources or oid in self._objects:
            return True
        self.missing.add(oid)
        return False

    def read(self, oid: str) -> bytes | None:
        return self._read(oid) if self.require(oid) else None

    def merge(self, branch: int, path: bytes, base: str, ours: str, theirs: str) -> str | None:
        """The merged blob; None if the changes overlap, a side is binary or the base is lost."""
        key = (base, ours, theirs)
        if key not in self._merges:
            original = self._read(base)
            if original is None:
                original = versions.content(self._db, branch, path, base)
            if original is None:
                self.missing_bases.add(base)
            mine, other = self.read(ours), self.read(theirs)
            if original is None or mine is None or other is None:
                return None
            self._merges[key] = self._merged(mine, original, other)
        return self._merges[key]

    def _read(self, oid: str) -> bytes | None:
        if (source := self.sources.get(oid)) is not None:
            return self.content(source)
        found = self._objects.get(oid)
        return found.data if isinstance(found, pygit2.Blob) else None

    def _merged(self, *versions: bytes) -> str | None:
        files = [self.scratch / name for name in ("ours", "base", "theirs")]
        for file, version in zip(files, versions, strict=True):
            file.write_bytes(version)
        command = ["merge-file", "--stdout", "--quiet", *map(str, files)]
        result = self._repository.git(command, self._work, check=False)
        if result.returncode != 0:
            return None
        oid = blob_id(result.stdout)
        self.sources[oid] = merged = self.scratch / oid
        merged.write_bytes(result.stdout)
        return oid
