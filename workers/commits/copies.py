"""Conflict copies: their names, their attributes, and replacing a writer's earlier one."""

import posixpath
import re

from branchworker.events.edits import FILE, FROM_FOLDER, REGULAR
from branchworker.events.paths import ATTRIBUTES, conflict_copy, copy_parts
from branchworker.workers.commits.blobs import Later
from branchworker.workers.commits.draft import Draft, Refusal
from branchworker.workers.commits.fast_import import quote
from branchworker.workers.commits.tree import Entry
from branchworker.workers.journal.copies import Copy
from branchworker.workers.journal.pending import StoredEdit

_CONVERTING = (b"filter", b"working-tree-encoding", b"text", b"eol", b"crlf", b"ident")
_WILDCARD = re.compile(rb"[*?\[\\]")


class Copies:
    def __init__(self, draft: Draft, owner: int) -> None:
        """`owner` is the branch under which the journal lists this writer's copies."""
        self._draft = draft
        self._owner = owner
        self._new: list[Copy] = []  # made by the present write
        self._rules: dict[bytes, dict[bytes, None]] = {}  # lines that these need, by file

    def make(
        self, edit: StoredEdit, original: bytes, files: list[tuple[bytes, Entry]], oid: str
    ) -> bytes:
        """Keep the files at or below `original` under a name beside it, which is returned."""
        draft = self._draft
        reusable = dict(files).get(original)
        names = (conflict_copy(original, oid[:digits]) for digits in range(7, len(oid) + 1))
        copy = next((it for it in names if draft.tree.entry(it) in (None, reusable)), None)
        if copy is None:
            raise Refusal("has too many conflict copies beside it")
        places = {file: copy + file[len(original) :] for file, _ in files}
        self._note_rules(edit, copy, places)
        for file, entry in files:
            draft.set(places[file], draft.tree.file(places[file]), entry)
        self._new.append(
            Copy(edit.path, copy, "" if edit.flags & FROM_FOLDER else draft.write.author)
        )
        return copy

    def begin(self) -> None:
        self._new, self._rules = [], {}

    def finish(self) -> None:
        """After the write's own edits, which may add an earlier copy or an attribute file."""
        draft, made = self._draft, {it.copy for it in self._new}
        for path, _, writer in self._new:
            earlier = draft.tools.journal.copies_of(self._owner, path) + draft.plan.copies
            for it in earlier:
                if (it.path, it.writer) == (path, writer) and it.copy not in made:
                    self._remove_if_untouched(it.copy)
        draft.plan.copies += self._new
        for file, lines in self._rules.items():
            self._append(file, list(lines))

    def _remove_if_untouched(self, copy: bytes) -> None:
        """Its name holds the start of its blob's id."""
        entry, parts = self._draft.tree.file(copy), copy_parts(copy)
        if entry is not None and parts is not None and entry.oid.startswith(parts.short_id):
            self._draft.set(copy, entry, None)

    def _note_rules(self, edit: StoredEdit, copy: bytes, places: dict[bytes, bytes]) -> None:
        """A rule that names a file exactly misses its copy, which nobody could then decrypt."""
        draft, attributes = self._draft, self._draft.tools.attributes
        scopes = {file: draft.scope_for(edit, file) for file in places}
        if [file for file, it in scopes.items() if attributes.ask(it, [file, places[file]])]:
            raise Later
        directory, name = posixpath.split(copy)
        for file, place in places.items():
            wanted, given = attributes.of(scopes[file], file, place)
            if any(wanted.get(it) != given.get(it) for it in _CONVERTING):
                settings = [
                    _setting(it, wanted.get(it))
                    for it in (*_CONVERTING, b"diff")
                    if it in wanted or it in given
                ]
                pattern = _WILDCARD.sub(rb"\\\g<0>", name + place[len(copy) :])
                pattern = re.sub(rb"(?<=\.conflict-)[0-9a-f]{7,40}", b"*", pattern)
                line = b" ".join([quote(b"/" + pattern), *settings])
                rules = posixpath.join(directory, ATTRIBUTES)
                if (taken := draft.tree.entry(rules)) and taken.mode not in REGULAR:
                    raise Refusal("needs a conflict copy, whose .gitattributes is not a file")
                self._rules.setdefault(rules, {})[line] = None

    def _append(self, file: bytes, lines: list[bytes]) -> None:
        draft, blobs = self._draft, self._draft.tools.blobs
        old = draft.tree.file(file)
        text = blobs.read(old.oid) if old else b""
        if new := [line for line in lines if line not in text.splitlines()]:
            text += b"\n" if text and not text.endswith(b"\n") else b""
            draft.set(file, old, Entry(FILE, blobs.add(text + b"\n".join(new) + b"\n")))


def _setting(name: bytes, value: bytes | None) -> bytes:
    signs = {None: b"!", b"set": b"", b"unset": b"-"}
    return signs[value] + name if value in signs else b"%s=%s" % (name, value)
