"""Where each blob's content is."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

import pygit2

from branchworker.events.edits import blob_id
from branchworker.system.scratch import ScratchDirectory
from branchworker.workers.journal.queries import Queries
from branchworker.workers.repository import Repository, has_object

Source = int | Path | bytes
"""A sequence number in the journal, a file that holds the content, or the content."""

_MEMORY_BUDGET = 8 * 2**20
_READ_AHEAD, _SMALL = 100, 16 * 1024  # edits, and the bytes of one that is worth it


class Later(Exception):
    """Planning lacks something, which has been noted. It runs again once that is here."""


class Blobs:
    """A blob that is nowhere to be found is noted, so that one fetch can get them all."""

    def __init__(
        self, repository: Repository, objects: pygit2.Repository, journal: Queries
    ) -> None:
        self.repository = repository
        self._objects = objects
        self._journal = journal
        self._temporary: ScratchDirectory | None = None
        self._removals: list[threading.Thread] = []
        self._in_memory = 0
        self._next_seq = 0
        self._ahead_of = range(0)
        self._ahead: dict[int, bytes] = {}
        self._stored: set[str] = set()  # found in the repository
        self.sources: dict[str, Source] = {}
        self.missing: set[str] = set()
        self.missing_bases: set[str] = set()  # the remote may never have had these
        self.asked_bases: set[str] = set()

    @cached_property
    def scratch(self) -> Path:
        self._temporary = ScratchDirectory(prefix="tmp_", dir=self.repository.git_dir)
        return Path(self._temporary.name)

    @contextmanager
    def scratch_directory(self) -> Iterator[Path]:
        """Removed while planning goes on, since that can take longer than the work done in it."""
        directory = Path(mkdtemp(dir=self.scratch))
        try:
            yield directory
        finally:
            removal = threading.Thread(target=shutil.rmtree, args=(directory, True))
            with suppress(RuntimeError):  # no thread can start, so `close` does it
                removal.start()
                self._removals.append(removal)

    def close(self) -> None:
        for removal in self._removals:
            removal.join()
        if self._temporary is not None:
            self._temporary.cleanup()

    def content(self, source: Source) -> bytes:
        if isinstance(source, int):
            return self._journalled(source)
        return source if isinstance(source, bytes) else source.read_bytes()

    def _journalled(self, seq: int) -> bytes:
        """Edits are mostly read in order, and a query costs more than a small file."""
        if seq == self._next_seq and seq not in self._ahead_of:
            self._ahead_of = ahead = range(seq, seq + _READ_AHEAD)
            self._ahead = self._journal.small_contents(seq, ahead[-1], _SMALL)
        self._next_seq = seq + 1
        return self._ahead[seq] if seq in self._ahead else self._journal.content(seq)

    def add(self, content: bytes) -> str:
        oid = blob_id(content)
        if oid not in self.sources:
            self._in_memory += len(content)
            if self._in_memory <= _MEMORY_BUDGET:
                self.sources[oid] = content
            else:
                self.sources[oid] = file = self.scratch / oid
                file.write_bytes(content)
        return oid

    def has(self, oid: str) -> bool:
        """The repository is asked once, and again only for what was missing in an earlier plan."""
        if oid in self.sources or oid in self._stored:
            return True
        if oid in self.missing or not has_object(self._objects, oid):
            return False
        self._stored.add(oid)
        return True

    def require(self, oid: str) -> bool:
        if self.has(oid):
            return True
        self.missing.add(oid)
        return False

    def require_base(self, branch: int, path: bytes, oid: str) -> bool:
        """False if it is lost. Raises Later until the remote has been asked."""
        if self.has(oid):
            return True
        if (kept := self._journal.version_content(branch, path, oid)) is not None:
            self.add(kept)
            return True
        if oid in self.asked_bases:
            return False
        self.missing_bases.add(oid)
        raise Later

    def read(self, oid: str) -> bytes:
        """Raises Later."""
        if not self.require(oid):
            raise Later
        if (source := self.sources.get(oid)) is not None:
            return self.content(source)
        return self._objects[oid].peel(pygit2.Blob).data
