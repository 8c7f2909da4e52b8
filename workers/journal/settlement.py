"""Settlement: the remote has confirmed a head, so its writes leave the backlog."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from branchworker.events.edits import FROM_FOLDER
from branchworker.events.outcomes import CloseReason, Commit, Conflict
from branchworker.events.text import printable, to_bytes, to_text
from branchworker.workers.journal import (
    attempts,
    budgets,
    catalog,
    copies,
    coverage,
    hidden,
    overtaken,
    refused,
    versions,
)
from branchworker.workers.journal.appends import settled_through
from branchworker.workers.journal.attempts import Attempt, Verdict
from branchworker.workers.journal.bulk import with_values
from branchworker.workers.journal.copies import Copy
from branchworker.workers.journal.coverage import Coverage, Covered, Row
from branchworker.workers.journal.sql import Connection
from branchworker.workers.submissions import ITEM_OVERHEAD

_WHOLE = (CloseReason.ATOMIC, CloseReason.RESYNC)


class Confirmation(NamedTuple):
    """The remote is at `tip`, and holds what the verdicts say."""

    verdicts: Sequence[Verdict]
    tip: str | None
    spent: Sequence[Attempt]
    committer: str
    at: float
    restarted: bool  # the branch's whole history was found gone
    pushed: bool
    commits: Sequence[Commit] | None  # what was pushed, where that is more than the verdicts' own
    theirs: Mapping[bytes, str]  # others' versions of files that later writes may overwrite


@dataclass(slots=True)
class Settlement:
    """What has to be announced once the transaction has committed."""

    through: int = 0
    latencies: list[float] = field(default_factory=list)
    commits: list[Commit] = field(default_factory=list)
    conflicts: list[tuple[str, Conflict, str | None]] = field(default_factory=list)
    refusals: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # by target, reason


@dataclass(slots=True)
class _Share:
    """One receipt's part in a settlement."""

    count: int = 0
    commit: str | None = None
    conflicts: tuple[Conflict, ...] = ()
    reason: str | None = None


def settle(
    db: Connection, branch: int, confirmation: Confirmation, ahead: Coverage | None
) -> Settlement:
    """With a coverage from `ahead`, it leaves the rows to `hidden.sweep`."""
    overtaken.remember(db, branch, confirmation.theirs)
    settler = _Settler(db, branch, confirmation.committer, confirmation.at)
    if confirmation.verdicts:
        settler.apply(confirmation.verdicts, ahead)
    settled = settler.result
    settled.through = settled_through(db, branch)
    if confirmation.commits is not None:
        settled.commits = list(confirmation.commits)
    pushed_at = confirmation.at if settled.commits and confirmation.pushed else None
    db.execute(
        "UPDATE branches SET tip = ?, pushed_at = coalesce(?, pushed_at),"
        " generation = generation + CASE WHEN tip IS NULL THEN 0 ELSE ? END WHERE id = ?",
        (confirmation.tip, pushed_at, confirmation.restarted, branch),
    )
    attempts.forget(db, branch, confirmation.spent)
    return settled


class _Settler:
    def __init__(self, db: Connection, branch: int, committer: str, now: float) -> None:
        self._db = db
        self._branch = branch
        self._committer = committer
        self._now = now
        self._policies = catalog.policies(db, branch)
        self._substituted: set[bytes] = set()
        self._shares: dict[int, _Share] = {}
        self._freed: Counter[str] = Counter()  # by target
        self.result = Settlement()

    def apply(self, verdicts: Sequence[Verdict], ahead: Coverage | None) -> None:
        """The verdicts cover the oldest pending writes, in order."""
        basis = coverage.basis_of(self._db, self._branch, verdicts)
        if not (writes := basis.writes):
            return
        is_current = ahead is not None and ahead.basis == basis
        found = (
            ahead
            if ahead and is_current
            else coverage.take(self._db, self._branch, verdicts, basis)
        )
        self._substituted = set(basis.substituted)
        edits = {last: it.notable for last, it in found.by_write.items()}
        by_last = {write[0]: write for write in writes}
        for verdict in verdicts:
            if verdict.last not in by_last:  # discarded or moved while its push was in doubt
                continue
            covered = edits[verdict.last]
            if verdict.only is not None:
                only = set(map(to_bytes, verdict.only))
                edits[verdict.last] = [edit for edit in covered if edit[2] not in only]
                covered = [edit for edit in covered if edit[2] in only]
            else:
                edits[verdict.last] = []
            self._count_plain(verdict, by_last[verdict.last], found.by_write[verdict.last])
            self._apply_one(verdict, by_last[verdict.last], covered, not edits[verdict.last])
        self._remove(writes, edits, in_slices=ahead is not None)
        self._update_receipts()
        budgets.refund(self._db, self._branch, self._freed)
        if self._substituted:
            overtaken.forget_settled(self._db, self._branch)

    def _count_plain(self, verdict: Verdict, write: Any, covered: Covered) -> None:
        target = self._policies[write[2]].target
        for receipt, count, size in covered.plain:
            share = self._shares.setdefault(receipt, _Share())
            share.count += count
            share.commit = verdict.commit or share.commit
            self._freed[target] += size + count * ITEM_OVERHEAD
        if not covered.plain and not covered.notable and write[5] in _WHOLE:
            self._freed[target] += ITEM_OVERHEAD  # an empty resync is an item too
        if covered.replaced:
            seqs = [row[0] for row in covered.replaced]
            versions.keep(self._db, self._branch, target, seqs, self._now)

    def _apply_one(self, verdict: Verdict, write: Any, edits: list[Row], finished: bool) -> None:
        _, _, policy, author, date, reason, request = write
        target = self._policies[policy].target
        shares, freed = self._shares, 0
        for _, receipt, _, size, _, _ in edits:
            if (share := shares.get(receipt)) is None:
                share = shares[receipt] = _Share()
            share.count += 1
            share.commit = verdict.commit or share.commit
            freed += size + ITEM_OVERHEAD
        self._freed[target] += freed
        if request is not None:
            share = shares.setdefault(request, _Share())
            share.count += finished
            share.commit = verdict.commit or share.commit
            share.conflicts += tuple(verdict.conflicts)
            share.reason = next((why for why, _ in verdict.refused.values()), share.reason)
        if verdict.commit is not None:
            moment = float(date.partition(" ")[0])
            author = author or self._committer
            directory = to_text(self._policies[policy].prefix)
            self.result.commits.append(
                Commit(verdict.commit, author, verdict.subject, moment, target, reason, directory)
            )
        if len({edit[2] for edit in edits}) < len(edits) or verdict.conflicts:
            self._keep_versions(verdict, edits, target)
        if verdict.conflicts or verdict.refused or self._substituted:
            self._note_trouble(verdict, edits, target, write[3], request)
        if verdict.refused:
            self._set_aside(verdict, edits, policy, author, request, reason)

    def _keep_versions(self, verdict: Verdict, edits: list[Row], target: str) -> None:
        """Of the edits that went through, those that no commit holds as they were."""
        final = {path: seq for seq, _, path, *_ in edits}
        altered = {to_bytes(it.path) for it in verdict.conflicts if it.resolution == "merged"}
        refused_paths, spared = set(map(to_bytes, verdict.refused)), set(verdict.spared)
        seqs = [
            seq
            for seq, _, path, *_ in edits
            if (seq != final[path] or path in altered)
            and (path not in refused_paths or seq in spared)
        ]
        versions.keep(self._db, self._branch, target, seqs, self._now)

    def _note_trouble(
        self, verdict: Verdict, edits: list[Row], target: str, author: str, request: int | None
    ) -> None:
        conflicts: dict[bytes, list[Conflict]] = {}
        for conflict in verdict.conflicts:
            conflicts.setdefault(to_bytes(conflict.path), []).append(conflict)
            self.result.conflicts.append((target, conflict, verdict.commit))
        for name, (reason, _) in verdict.refused.items():
            self.result.refusals.setdefault((target, reason), []).append(name)
        spared = set(verdict.spared)
        for seq, receipt, path, _, base, flags in edits:
            share = self._shares[receipt]
            refusal = None if seq in spared else verdict.refused.get(to_text(path))
            here = [it for it in conflicts.get(path, ()) if refusal or it.resolution != "refused"]
            if receipt != request:
                share.conflicts += tuple(here)
            if refusal is not None:
                share.reason = refusal[0]
                continue
            if base is not None and path in self._substituted:
                refused.supersede(self._db, self._branch, path, flags)
            writer = "" if flags & FROM_FOLDER else author
            kept = (it.copy for it in here if it.resolution == "kept_both" and it.copy)
            copies.remember(
                self._db, self._branch, (Copy(path, to_bytes(it), writer) for it in kept)
            )
            if any(conflict.resolution == "merged" for conflict in here):
                refused.keep_merged(self._db, self._branch, seq)
                self._substituted.add(path)

    def _set_aside(
        self,
        verdict: Verdict,
        edits: list[Row],
        policy: int,
        author: str,
        request: int | None,
        reason: str,
    ) -> None:
        spared = set(verdict.spared)
        unwanted = [
            (seq, path)
            for seq, _, path, *_ in edits
            if to_text(path) in verdict.refused and seq not in spared
        ]
        row = self._db.execute("SELECT message FROM receipts WHERE id = ?", (request,)).fetchone()
        refused.set_aside(
            self._db, self._branch, unwanted, verdict.refused, policy=policy, author=author,
            atomic=reason in _WHOLE, message=row and row[0], now=self._now,
        )  # fmt: skip
        self._substituted.update(path for _, path in unwanted)

    def _remove(self, writes: list[Any], left: dict[int, list[Row]], *, in_slices: bool) -> None:
        kept = json.dumps([edit[0] for edits in left.values() for edit in edits])
        unfinished = json.dumps([last for last, edits in left.items() if edits])
        if in_slices and not any(left.values()):
            hidden.drop(self._db, writes[0][1], writes[-1][0])
        else:
            self._db.execute(
                "DELETE FROM edits WHERE seq BETWEEN ? AND ?"
                " AND seq NOT IN (SELECT value FROM json_each(?))",
                (writes[0][1], writes[-1][0], kept),
            )
        self._db.execute(
            "DELETE FROM pending WHERE last BETWEEN ? AND ?"
            " AND last NOT IN (SELECT value FROM json_each(?))",
            (writes[0][0], writes[-1][0], unfinished),
        )

    def _update_receipts(self) -> None:
        updates = []
        for receipt, remaining, accepted_at, commit, conflicts, reason in self._db.execute(
            "SELECT id, remaining, accepted_at, commit_id, conflicts, reason FROM receipts"
            " WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id",
            (json.dumps(list(self._shares)),),
        ).fetchall():
            share = self._shares[receipt]
            remaining -= share.count
            commit = share.commit or commit
            reason = printable(share.reason) if share.reason else reason
            if share.conflicts:
                found = map(attempts.conflict_row, dict.fromkeys(share.conflicts))
                conflicts = json.dumps([*json.loads(conflicts or "[]"), *found])
            status = "refused" if reason else "committed" if commit else "unchanged"
            updates.append((receipt, remaining, status, commit, conflicts, reason))
            if not remaining:
                self.result.latencies.append(max(self._now - accepted_at, 0))
        with_values(
            self._db,
            "UPDATE receipts SET remaining = column2, status = column3, commit_id = column4,"
            " conflicts = column5, reason = column6, settled_at = CASE column2 WHEN 0"
            " THEN CAST(column7 AS DOUBLE PRECISION) END FROM ({values}) AS new WHERE id = column1",
            [(*it, self._now) for it in updates],
        )
