"""A file that a read has found, before its content is loaded."""

from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Protocol

import pygit2

from branchworker.reads.sources import WORK, Source
from branchworker.system.scratch import ScratchDirectory
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.journal.queries import Queries
from branchworker.workers.repository import Repository


class File(Protocol):
    oid: str

    def size(self) -> int: ...

    def content(self) -> bytes: ...

    def copy(self) -> IO[bytes]:
        """A temporary file of the caller's own, made without the content passing through memory."""


class AcceptedFile:
    def __init__(self, snapshot: Queries, edit: StoredEdit, scratch: Path) -> None:
        self.oid = edit.oid
        self._snapshot = snapshot
        self._seq = edit.seq or 0
        self._size = edit.size
        self._scratch = scratch

    def size(self) -> int:
        return self._size

    def content(self) -> bytes:
        return self._snapshot.content(self._seq)

    def copy(self) -> IO[bytes]:
        copy = TemporaryFile(dir=self._scratch)  # noqa: SIM115
        self._snapshot.copy_content(self._seq, copy)
        copy.flush()
        return copy


class PublishedFile:
    def __init__(self, source: Source, oid: str) -> None:
        self.oid = oid
        self._source = source

    def size(self) -> int:
        with self._repository().objects() as objects:
            return objects.odb.read_header(self.oid)[1]

    def content(self) -> bytes:
        with self._repository().objects() as objects:
            return objects[self.oid].peel(pygit2.Blob).data

    def copy(self) -> IO[bytes]:
        """Git inflates it, since pygit2 would hold the GIL for all that time."""
        repository = self._repository()
        with ScratchDirectory(prefix="tmp_", dir=repository.git_dir) as scratch:
            there = Repository(repository.git_dir, repository.cancel, work_tree=Path(scratch))
            name = there.git(["unpack-file", self.oid], WORK).stdout.decode().strip()
            return open(Path(scratch, name), "rb")

    def _repository(self) -> Repository:
        self._source.get_blobs([self.oid])
        return self._source.repository
