"""One caller's question about a branch, put to the view until that is fresh enough to answer."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING

from branchworker.admission import Failure, GitError
from branchworker.events.edits import ABSENT, Edit, meets
from branchworker.events.errors import PreconditionFailed
from branchworker.events.text import printable, to_text
from branchworker.reads.view import ANY_AGE, Freshness, Stale
from branchworker.workers.journal.queries import Snapshot

if TYPE_CHECKING:
    from branchworker.reads.reader import Reader

_OPTIONAL_PATIENCE = 1.0  # seconds; a remote that hangs must not hide what the journal knows
_MOST_FETCHES = 16


class Inquiry:
    """After each Stale, call `catch_up` and ask again."""

    def __init__(self, reader: "Reader", branch: int, freshness: Freshness) -> None:
        self.freshness = freshness
        self._asked = freshness.asked if freshness is not ANY_AGE else reader.now()
        self._reader = reader
        self._branch = branch
        self._fetches = 0

    def catch_up(self, stale: Stale) -> None:
        fetch = self._fetch()
        wait([fetch], _OPTIONAL_PATIENCE if stale.optional else None)
        self._conclude(stale, fetch)

    async def catch_up_async(self, stale: Stale) -> None:
        import asyncio  # slow to load, and only its users need it

        fetch = self._fetch()
        ended = asyncio.gather(asyncio.wrap_future(fetch), return_exceptions=True)
        await asyncio.wait([ended], timeout=_OPTIONAL_PATIENCE if stale.optional else None)
        self._conclude(stale, fetch)

    def check(self, snapshot: Snapshot, edits: Sequence[Edit], prefix: bytes) -> None:
        """Raise unless these edits may be stored just now. A cached tip can let them in."""
        written: dict[bytes, str] = {}
        with self._reader.view(self._branch, snapshot) as view:
            for edit in edits:
                if edit.expect is not None:
                    found = written.get(edit.path) or view.file(edit.path, ANY_AGE).oid
                    if not meets(edit.expect, found):
                        if edit.path not in written:
                            view.file(edit.path, self.freshness)
                        raise unmet(edit.path.removeprefix(prefix), found)
                written[edit.path] = edit.oid

    def _fetch(self) -> Future[None]:
        self._fetches += 1
        if self._fetches > _MOST_FETCHES:
            raise GitError(Failure.OTHER, "the fetched branch could not be read")
        return self._reader.refresh(self._branch, self._asked)

    def _conclude(self, stale: Stale, fetch: Future[None]) -> None:
        if not stale.optional:
            fetch.result()
        elif not fetch.done() or fetch.exception() is not None:
            self.freshness = self.freshness._replace(minds_pushes=False)


def unmet(path: bytes, found: str) -> PreconditionFailed:
    holds = "does not exist" if found == ABSENT else f"exists, as version {found}"
    message = f"'{printable(path)}' {holds}, which is not what was expected"
    return PreconditionFailed(message, to_text(path), found)
