"""Remembers which upstream the journal's confirmed tip, and Git's tracking refs, are about.

Another upstream that lacks those commits has not been rewound: it never had them.
"""

import os
from typing import Any

from branchworker.clones.clone import Clone, Move
from branchworker.clones.routing import Upstream
from branchworker.workers.backlog import Backlog
from branchworker.workers.journal.queries import JournalReader

_BY_PUSH = "update by push"


class Destination:
    def __init__(
        self, clone: Clone, journal: JournalReader, branch: str, chosen_remote: str | None
    ) -> None:
        self._clone = clone
        self._branch = branch
        self._chosen_remote = chosen_remote
        self._work_tree = os.fspath(clone.work_tree)
        known = [it.settings for it in journal.clone_branches(branch)]
        stored = next((it for it in known if it["work_tree"] == self._work_tree), {})
        self._confirmed: str | None = stored.get("upstream")
        self._tracking_ref: str | None = stored.get("tracking_ref")
        # Each reflog's last entry when those two were confirmed. Up to there it is about others.
        self._reflog_starts: dict[str, list[str]] = stored.get("reflog_starts", {})

    def settings(self, upstream: Upstream | None) -> dict[str, Any]:
        url = upstream.endpoint.url if upstream else self._work_tree
        return {
            "url": url,
            "branch": upstream.branch if upstream else self._branch,
            "remote": upstream and upstream.remote,
            "chosen_remote": self._chosen_remote,
            "work_tree": self._work_tree,
            "upstream": self._confirmed,
            "tracking_ref": self._tracking_ref,
            "reflog_starts": self._reflog_starts,
        }

    @property
    def is_first(self) -> bool:
        """Git does not note which URL moved a tracking ref, so its past is only hearsay."""
        return self._confirmed is None

    def has_changed(self, upstream: Upstream | None) -> bool:
        return self._confirmed not in (None, _identity(upstream))

    def has_new_ref(self, upstream: Upstream) -> bool:
        """As when push URLs are added or removed."""
        return not self.is_first and self._tracking_ref != upstream.tracking_ref

    def former_tips(self, upstream: Upstream) -> set[str]:
        """What the tracking refs say that the upstream has had."""
        tips = set() if self.has_new_ref(upstream) else self._all_tips(upstream.tracking_ref)
        if (upstream.users_ref or self.has_new_ref(upstream)) and upstream.is_fetched:
            shared = upstream.users_ref or upstream.tracking_ref  # any push URL may have moved it
            tips |= {it.new for it in self._moves(shared) if it.why != _BY_PUSH}
            if self.is_first:
                tips |= self._all_tips(shared)
        return tips

    def confirm(self, upstream: Upstream | None, backlog: Backlog) -> None:
        now = _identity(upstream), upstream.tracking_ref if upstream else None
        if (self._confirmed, self._tracking_ref) == now:
            return
        self._confirmed, self._tracking_ref = now
        refs = filter(None, (upstream.tracking_ref, upstream.users_ref) if upstream else ())
        self._reflog_starts = {
            ref: list(last) for ref in refs for last in self._clone.recent_moves(ref)[-1:]
        }
        backlog.context.journal.set_settings(backlog.id, self.settings(upstream)).result()

    def _all_tips(self, ref: str) -> set[str]:
        logged = {tip for move in self._moves(ref) for tip in (move.old, move.new)}
        return logged.union(filter(None, [self._clone.tip(ref)]))

    def _moves(self, ref: str) -> list[Move]:
        moves, start = self._clone.recent_moves(ref), self._reflog_starts.get(ref)
        skipped = max((n for n, it in enumerate(moves, 1) if list(it) == start), default=0)
        return moves[skipped:]


def _identity(upstream: Upstream | None) -> str:
    return f"{upstream.endpoint.canonical} {upstream.branch}" if upstream else ""
