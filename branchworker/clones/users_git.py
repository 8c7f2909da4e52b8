"""Keeps out of the way of the user's Git. Their locks are waited for, never removed."""

import os
import re
import time

import pygit2

from branchworker.admission import WorkClass
from branchworker.clones.clone import Clone, IndexFacts
from branchworker.clones.swap import NOTHING
from branchworker.events.edits import REGULAR
from branchworker.events.outcomes import SUSPENDED
from branchworker.events.text import to_text
from branchworker.folders.baselines import NotNow
from branchworker.folders.descriptors import excerpt
from branchworker.workers.backlog import Postponed
from branchworker.workers.commits.tree import Tree

_LOCK_PATIENCE = 3.0
_LOCK_WORTH_A_MESSAGE = 10.0
_MARKERS = re.compile(rb"^<{7} .*?^={7}\r?$.*?^>{7} ", re.MULTILINE | re.DOTALL)


class Suspended(NotNow, Postponed):
    pass


class Overtaken(Suspended):
    """The user moved the branch while we worked on it. Starting again is all that it takes."""


class UsersGit:
    def __init__(self, clone: Clone, branch: str) -> None:
        self._clone = clone
        self._branch = branch
        self.was_suspended = False  # since our last commit

    def await_index(self, work: WorkClass, *, patient: bool) -> IndexFacts:
        """Raises Suspended while the user is busy in the clone."""
        give_up_at = time.monotonic() + (_LOCK_PATIENCE if patient else 0)
        while (facts := self._facts(work)) is None:
            if time.monotonic() >= give_up_at:
                raise self._kept_waiting()
            time.sleep(0.02)
        return facts

    def await_stash(self) -> None:
        give_up_at = time.monotonic() + _LOCK_PATIENCE
        while time.monotonic() < give_up_at:
            if (command := self._clone.commands.search()) is None or command.name != "stash":
                break
            time.sleep(0.02)

    def check_not_suspended(self) -> None:
        name = self._branch
        if (reason := self._clone.suspension(name)) is None:
            return
        if reason.startswith("branch "):
            other = f"To sync that branch instead, restart branchworker once {name} is published"
            raise self._suspended(reason, f"after `git switch {name}`. {other}")
        raise self._suspended(reason)

    def check_for_markers(self, facts: IndexFacts, head: str | None) -> None:
        """`git reset` and `git add` end a conflict in the index, whatever the file still holds."""
        for path in sorted(facts.resolved):
            file = self._clone.work_tree / os.fsdecode(path)
            if file.is_file() and _MARKERS.search(excerpt(file, file.stat().st_size)):
                with self._clone.objects() as objects:
                    mode, oid = Tree(objects, head).file(path) or NOTHING
                    committed = objects[oid].peel(pygit2.Blob).data if mode in REGULAR else b""
                if not _MARKERS.search(committed):
                    raise self._suspended(f"{to_text(path)} has conflict markers")

    def _facts(self, work: WorkClass) -> IndexFacts | None:
        self.check_not_suspended()
        facts = self._clone.index(work)
        if facts is not None and facts.unmerged:
            raise self._suspended("the index has unmerged files")
        return facts

    def _kept_waiting(self) -> Suspended:
        if (command := self._clone.commands.known()) is not None:
            self.was_suspended = True
            return Suspended(
                f"waiting for your `git {command.name}` (process {command.process}) to finish",
                passing=time.monotonic() - command.seen_at < _LOCK_WORTH_A_MESSAGE,
            )
        return Suspended(
            f"waiting for {self._clone.git_dir / 'index.lock'}; if no Git command is running"
            " there, delete it",
            passing=self._clone.lock_age() < _LOCK_WORTH_A_MESSAGE,
        )

    def _suspended(self, reason: str, until: str = "when that is over") -> Suspended:
        self.was_suspended = True
        return Suspended(f"{SUSPENDED} {reason}, and resumes {until}")
