"""Remembers which upstream the journal's confirmed tip is about.

Another upstream that lacks those commits has not been rewound: it never had them.
"""

import os
from sqlite3 import Connection
from typing import Any

from branchworker.clones.clone import Clone
from branchworker.clones.routing import Upstream
from branchworker.workers.backlog import Backlog
from branchworker.workers.journal import catalog
from branchworker.workers.journal.database import JournalReader


class Destination:
    def __init__(self, clone: Clone, journal: JournalReader, branch: str) -> None:
        self._branch = branch
        self._work_tree = os.fspath(clone.work_tree)
        with journal.read() as db:
            ids = db.execute("SELECT id FROM branches WHERE is_clone AND name = ?", (branch,))
            known = [catalog.branch(db, it).settings for (it,) in ids.fetchall()]
        self._confirmed: str | None = next(
            (it.get("upstream") for it in known if it["work_tree"] == self._work_tree), None
        )

    def settings(self, upstream: Upstream | None) -> dict[str, Any]:
        url = upstream.endpoint.url if upstream else self._work_tree
        return {
            "url": url,
            "branch": upstream.branch if upstream else self._branch,
            "remote": upstream and upstream.remote,
            "work_tree": self._work_tree,
            "upstream": self._confirmed,
        }

    def has_changed(self, upstream: Upstream | None) -> bool:
        return self._confirmed not in (None, _identity(upstream))

    def confirm(self, upstream: Upstream | None, backlog: Backlog) -> None:
        if self._confirmed == _identity(upstream):
            return
        self._confirmed = _identity(upstream)
        settings = self.settings(upstream)

        def store(db: Connection) -> None:
            key = catalog.branch(db, backlog.id).remote
            catalog.register_branch(db, key, backlog.name, True, settings)

        backlog.context.journal.write(store, durable=False).result()


def _identity(upstream: Upstream | None) -> str:
    return f"{upstream.endpoint.canonical} {upstream.branch}" if upstream else ""
