"""What must not travel, of the files that differ: each is held, with the reason and the remedy."""

import os
import re
import shlex
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from branchworker.admission import WorkClass
from branchworker.events.edits import FILTERED, IN_LFS, MAX_FILE_BYTES, REGULAR
from branchworker.events.text import to_text
from branchworker.folders import databases
from branchworker.folders.baselines import View
from branchworker.folders.descriptors import excerpt
from branchworker.folders.file_reader import Held, Reader, Version, stamp_of, still_changing
from branchworker.folders.ignores import Ignores
from branchworker.folders.layout import Layout
from branchworker.folders.survey import Findings
from branchworker.folders.unfinished import Wait, Writers
from branchworker.workers.commits import credentials

_WILDCARD = re.compile(r"[*?\[\\]| $")
_IN_USE = (
    "it is a SQLite database in use, and its file alone is not whole. It goes out once its program"
    " closes it, or commits and runs `PRAGMA wal_checkpoint(TRUNCATE)`"
)
_IGNORED = (
    "it is ignored now, but the branch still has its last version. Delete it there, or --exclude"
    " it to leave it there, or stop ignoring it"
)


class _Secret(NamedTuple):
    read: Version
    kind: str
    plain: bytes  # before any filter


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
        self.exposed: set[bytes] = set()  # secrets that pass only as long as the branch has them

    def read(
        self, reader: Reader, files: Mapping[bytes, os.stat_result]
    ) -> Iterator[Version | Held]:
        """What `reader` gives, with a hold in the place of each version that must not go."""
        waiting = self._not_ready(files)
        yield from waiting.values()
        if waiting:
            files = {path: info for path, info in files.items() if path not in waiting}
        secrets = []
        for read in reader.read(files):
            seen = self.found.known.get(read.path)
            if isinstance(read, Held) or (seen and seen[:2] == (read.mode, read.oid)):
                yield read
            elif read.path in self.found.ignored:
                yield Held(read.path, _IGNORED)
            elif torn := self._torn(read, files[read.path]):
                yield torn
            elif not (seen and seen.oid == read.oid) and (secret := self._secret(read, reader)):
                secrets.append(secret)
            else:
                yield read
        if secrets:
            yield from self._judge_secrets(secrets, reader)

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
        if not databases.may_be_database(before) or read.mode not in REGULAR:
            return None
        file = self._root + read.path
        if not databases.is_database(file):
            return None
        if databases.is_incomplete(file):
            return Held(read.path, _IN_USE)
        with suppress(OSError):
            if read.stamp == stamp_of(before) == stamp_of(os.lstat(file)):
                return None
        return still_changing(read.path)

    def _secret(self, read: Version, reader: Reader) -> _Secret | None:
        if read.mode not in REGULAR:
            return None
        file = self._root + read.path
        plain = excerpt(file, credentials.LARGEST + 1) if read.flags & FILTERED else read.content
        if not (kind := credentials.kind_of_secret(file, plain)):
            return None
        may_conceal = read.flags & FILTERED and not read.flags & IN_LFS
        if may_conceal and credentials.is_concealed(plain, read.content):
            reader.note_concealment()
            return None
        return _Secret(read, kind, plain)

    def _judge_secrets(self, secrets: list[_Secret], reader: Reader) -> Iterator[Version | Held]:
        """One passes only if the branch has it in the open already, here or under its old name."""
        held = set() if self.view.is_local_only() else {it.read.path for it in secrets}
        held -= self.ignores.allowed(held, self.work)
        places = {it.read.path: self._places(it.read) for it in secrets if it.read.path in held}
        asked = {place for it in places.values() for place in it}
        published = self.view.published(asked) if asked else {}
        versions = published or {}
        has_filters = bool(versions) and reader.has_filters()
        for read, kind, plain in secrets:
            earlier = {it: versions[it] for it in places.get(read.path, ()) if it in versions}
            if (
                read.path not in held
                or earlier.get(read.path) == read.content
                or any(
                    credentials.is_exposed(self._root + place, old, plain, has_filters=has_filters)
                    for place, old in earlier.items()
                )
            ):
                if read.path in held and read.path in earlier:
                    self.exposed.add(read.path)
                yield read
                continue
            reason = f"it looks like {kind}"
            if read.path in self.found.known and published is None:
                reason += ", and the remote cannot be asked now whether the branch still has it"
            elif read.path in self.found.known:
                reason += ", and the branch has no readable version of that"
            yield Held(read.path, secret_reason(self.layout, read.path, reason), is_secret=True)

    def _places(self, read: Version) -> list[bytes]:
        """Where the branch may have an earlier version."""
        known = self.found.known
        places = [path for path in self.found.gone if known[path].oid == read.oid]
        return [read.path, *places] if read.path in known or self.branch_may_have_more else places


def secret_reason(layout: Layout, path: bytes, cause: str) -> str:
    return f"{cause}. Ignore or exclude it, or publish it with {allow_option(layout, path)}"


def allow_option(layout: Layout, path: bytes) -> str:
    """For this file alone, as it would be typed."""
    name = to_text(path.removeprefix(layout.patterns_base + b"/"))
    return "--allow " + shlex.quote("/" + _WILDCARD.sub(r"\\\g<0>", name))
