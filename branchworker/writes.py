"""The calls that hand edits to a target, written once for blocking and for async callers."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Generic, TypeVar

from branchworker.events.authors import parse_author
from branchworker.events.edits import MAX_REQUEST_BYTES, Delete, Edit, Write, check_edit
from branchworker.events.errors import InvalidInput, TooLarge
from branchworker.events.messages import check_message
from branchworker.events.paths import parents_of
from branchworker.events.text import checked_text, printable
from branchworker.workers.submissions import Kind, Policy, Submission

_MOST_PRECONDITIONS = 10_000  # they are checked while other callers wait
_LONGEST_KEY = 1024
_LONGEST_CURSOR = 65536

R = TypeVar("R")


class Writes(Generic[R]):
    """Each call checks all its edits, then stores all or none, and gives a receipt.

    A call with a `key` that the target has seen in the last 24 hours stores nothing and gives the
    first receipt again. A `cursor` is stored with the edits, for a producer to resume from.
    """

    def __init__(self, policy: Policy, accept: Callable[[Submission], R]) -> None:
        self._policy = policy
        self._accept = accept

    def write(
        self,
        path: str | PathLike[str],
        content: bytes | str,
        *,
        author: str | None = None,
        base: str | None = None,
        expect: str | None = None,
        executable: bool | None = None,
        key: str | None = None,
        cursor: str | None = None,
    ) -> R:
        edit = Write(path, content, author=author, base=base, expect=expect, executable=executable)
        return self.submit([edit], key=key, cursor=cursor)

    def delete(
        self,
        path: str | PathLike[str],
        *,
        author: str | None = None,
        base: str | None = None,
        expect: str | None = None,
        key: str | None = None,
        cursor: str | None = None,
    ) -> R:
        edit = Delete(path, author=author, base=base, expect=expect)
        return self.submit([edit], key=key, cursor=cursor)

    def submit(
        self,
        edits: Iterable[Write | Delete],
        *,
        author: str | None = None,
        key: str | None = None,
        cursor: str | None = None,
    ) -> R:
        """Many events for the window, with one fsync. `author` is for edits that name none."""
        submission = Submission(self._policy, Kind.EDITS, self._checked(edits, author))
        return self._send(submission, None, key, cursor)

    def atomic(
        self,
        edits: Iterable[Write | Delete],
        *,
        message: str | None = None,
        author: str | None = None,
        key: str | None = None,
        cursor: str | None = None,
    ) -> R:
        """One commit of its own, all or nothing."""
        checked = self._checked(edits, author)
        sole = _sole_author(checked, author)
        # A retry after a refusal takes the commit's author from its edits.
        checked = [edit if edit.author == sole else edit._replace(author=sole) for edit in checked]
        submission = Submission(self._policy, Kind.ATOMIC, checked, sole)
        return self._send(submission, message, key, cursor)

    def resync(
        self,
        files: Mapping[str, bytes | str],
        *,
        prune: bool = False,
        message: str | None = None,
        author: str | None = None,
        key: str | None = None,
        cursor: str | None = None,
    ) -> R:
        """One commit that brings the target to this snapshot. Only `prune` deletes the rest."""
        if not isinstance(files, Mapping) or not isinstance(prune, bool):
            raise InvalidInput(
                "resync takes a mapping of paths to contents, and prune=True or False"
            )
        checked = self._checked((Write(*item) for item in files.items()), author)
        _check_is_tree(checked)
        submission = Submission(
            self._policy, Kind.RESYNC, checked, parse_author(author), prune=prune
        )
        return self._send(submission, message, key, cursor)

    def save(
        self, *, author: str | None = None, message: str | None = None, key: str | None = None
    ) -> R:
        """Close this author's window with a message, waiting up to 2 s for one to open."""
        submission = Submission(self._policy, Kind.SAVE, author=parse_author(author))
        return self._send(submission, message, key, None)

    def _checked(self, edits: Iterable[Write | Delete], author: str | None) -> list[Edit]:
        if not isinstance(edits, Iterable):
            raise InvalidInput("edits must be a list of Write and Delete")
        prefix, default_author = self._policy.prefix, parse_author(author)
        checked, size = [], 0
        for edit in edits:
            checked.append(stored := check_edit(edit, prefix, default_author))
            size += len(stored.content) + len(stored.path)
            if size > MAX_REQUEST_BYTES:
                raise TooLarge("the edits are larger than the limit of 256 MiB for one call")
        if sum(edit.expect is not None for edit in checked) > _MOST_PRECONDITIONS:
            raise TooLarge(f"one call can have at most {_MOST_PRECONDITIONS:,} preconditions")
        return checked

    def _send(
        self, submission: Submission, message: str | None, key: str | None, cursor: str | None
    ) -> R:
        if message is not None:
            submission.message = check_message(message)
        if key is not None:
            submission.set_key(checked_text(key, "an idempotency key", _LONGEST_KEY))
        if cursor is not None:
            submission.cursor = checked_text(cursor, "a cursor", _LONGEST_CURSOR)
        return self._accept(submission)


def _sole_author(edits: list[Edit], author: str | None) -> str:
    if author is not None:
        return parse_author(author)
    named = {edit.author for edit in edits if edit.author}
    if len(named) > 1:
        raise InvalidInput("an atomic write is one commit, and its edits name several authors")
    return named.pop() if named else ""


def _check_is_tree(edits: list[Edit]) -> None:
    files = {edit.path for edit in edits}
    for directory in {path.rpartition(b"/")[0] for path in files}:
        for clash in files.intersection((directory, *parents_of(directory))):
            raise InvalidInput(f"'{printable(clash)}' is both a file and a directory")
