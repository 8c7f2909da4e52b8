"""What must not travel, of the files that differ: each is held, with the reason and the remedy."""

import os
import re
import shlex
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from branchworker.admission import WorkClass
from branchworker.events.edits import FILTERED, IN_LFS, MAX_FILE_BYTES, REGULAR, blob_id
from branchworker.events.text import to_text
from branchworker.folders import credentials, databases
from branchworker.folders.baselines import View
from branchworker.folders.descriptors import excerpt
from branchworker.folders.ignores import Ignores
from branchworker.folders.layout import Layout
from branchworker.folders.reading import Held, Reader, Version, stamp_of, still_changing
from branchworker.folders.survey import Findings
from branchworker.folders.unfinished import Wait, Writers

_EMPTY = blob_id(b"")
_WILDCARD = re.compile(r"[*?\[\\]| $")
_IN_USE = (
    "it is a SQLite database in use, and its file alone is not whole. It goes out once its program"
    " closes it, or commits and runs `PRAGMA wal_checkpoint(TRUNCATE)`"
)
_IGNORED = (
    "it is ignored now, but the branch still has its last version. Delete it there, or --exclude"
    " it to leave it there, or stop ignoring it"
)


@dataclass
class Holds:
    """For one look at a folder."""

    layout: Layout
    ignores: Ignores
    writers: Writers
    view: View
    found: Findings
    work: WorkClass
    branch_may_have_more: bool  # than the baseline knows of
    patient: bool  # nobody is waiting for this look

    def __post_init__(self) -> None:
        self._root = os.fsencode(self.layout.root).rstrip(b"/") + b"/"

    def read(
        self, reader: Reader, files: Mapping[bytes, os.stat_result]
    ) -> Iterator[Version | Held]:
        """What `reader` gives, with a hold in the place of each version that must not go."""
        waiting = self._not_ready(files)
        yield from waiting.values()
        ready = {path: info for path, info in files.items() if path not in waiting}
        secrets: dict[bytes, tuple[Version, str]] = {}
        for read in reader.read(ready):
            seen = self.found.known.get(read.path)
            if isinstance(read, Held) or (seen and seen[:2] == (read.mode, read.oid)):
                yield read
            elif read.path in self.found.ignored:
                yield Held(read.path, _IGNORED)
            elif torn := self._torn(read, files[read.path]):
                yield torn
            elif (not seen or seen.oid == _EMPTY) and (kind := self._kind_of_secret(read)):
                secrets[read.path] = read, kind
            else:
                yield read
        if secrets:
            yield from self._judge_secrets(secrets)

    def _not_ready(self, files: Mapping[bytes, os.stat_result]) -> dict[bytes, Held]:
        now, held, unfinished = time.time(), {}, {}
        for path, info in files.items():
            file = self._root + path
            if path in self.found.ignored or not stat.S_ISREG(info.st_mode):
                continue
            if databases.may_be_database(info):
                if databases.is_incomplete(file):
                    held[path] = Held(path, _IN_USE)
                if path in held or databases.is_database(file):
                    continue
            if wait := self.writers.wait_for(file, info, now, patient=self.patient):
                unfinished[path] = wait
        for path in unfinished.keys() - self.ignores.allowed(unfinished, self.work):
            reason = "it is still being written. It goes out once it is closed"
            if files[path].st_size > MAX_FILE_BYTES:
                reason += ", if Git LFS tracks it: it is past the limit of 100 MiB"
            else:
                reason += f", or as it grows with {allow_option(self.layout, path)}"
            held[path] = Held(path, reason, passing=unfinished[path] is Wait.BRIEFLY)
        return held

    def _torn(self, read: Version, before: os.stat_result) -> Held | None:
        """A database must have stood still since it was found whole, and still be whole."""
        file = self._root + read.path
        if read.mode not in REGULAR or not databases.may_be_database(before):
            return None
        if not databases.is_database(file):
            return None
        if databases.is_incomplete(file):
            return Held(read.path, _IN_USE)
        with suppress(OSError):
            if read.stamp == stamp_of(before) == stamp_of(os.lstat(file)):
                return None
        return still_changing(read.path)

    def _kind_of_secret(self, read: Version) -> str | None:
        if read.mode not in REGULAR:
            return None
        file = self._root + read.path
        if not read.flags & FILTERED:
            return credentials.kind_of_secret(file, read.content)
        plain = excerpt(file, credentials.LARGEST + 1)
        kind = credentials.kind_of_secret(file, plain)
        if kind and not read.flags & IN_LFS and credentials.is_concealed(plain, read.content):
            return None
        return kind

    def _judge_secrets(
        self, secrets: Mapping[bytes, tuple[Version, str]]
    ) -> Iterator[Version | Held]:
        held = set() if self.view.is_local_only() else set(secrets)
        held -= self.ignores.allowed(held, self.work)
        renamed = {self.found.known[path].oid for path in self.found.gone} - {_EMPTY}
        held = {path for path in held if secrets[path][0].oid not in renamed}
        if self.branch_may_have_more and (unseen := held - self.found.known.keys()):
            held -= self.view.on_branch(unseen) or set()
        for path, (read, kind) in secrets.items():
            remedy = f"Ignore or exclude it, or publish it with {allow_option(self.layout, path)}"
            yield Held(path, f"it looks like {kind}. {remedy}") if path in held else read


def allow_option(layout: Layout, path: bytes) -> str:
    """For this file alone, as it would be typed."""
    name = to_text(path.removeprefix(layout.patterns_base + b"/"))
    return "--allow " + shlex.quote("/" + _WILDCARD.sub(r"\\\g<0>", name))
