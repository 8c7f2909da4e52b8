"""Makes a clone's unpublished commits anew on the upstream's tip: one by one, or as a merge."""

from branchworker.admission import WorkClass
from branchworker.clones import amending, remaking, replay, retraction, undoing, untracking
from branchworker.clones.clone import OUR_MOVE
from branchworker.clones.conflict_notices import remember_copies
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.recorder import build_on, builder_for
from branchworker.clones.remaking import Remaking
from branchworker.clones.replay import Standing
from branchworker.clones.worktree import PullBlocked
from branchworker.workers.commits.builder import Built
from branchworker.workers.journal.attempts import Verdict
from branchworker.workers.journal.pending import git_date
from branchworker.workers.submissions import Policy


def rebase(
    local: LocalBranch,
    tip: str | None,
    state: Standing,
    policy: Policy,
    work: WorkClass,
    *,
    retracted: set[bytes],
    remade: Remaking | None,
    rewrites: bool,
) -> tuple[str | None, dict[str, Verdict]]:
    """The new head, and what became of each old commit. No ref moves.

    If it `rewrites` the commits, no merge may keep the old ones.
    """
    if not state.unpublished:
        return tip, {}
    clone, head = local.clone, state.unpublished[-1]
    builder = builder_for(local, work)
    with clone.objects() as objects:
        signs = builder.signing is not None or remade is not None  # or need not
        may_merge = tip is not None and not state.withdrawn and not rewrites
        line = [it for it in state.unpublished if not replay.is_our_merge(objects, it)]
        if retracted:
            retraction.check_possible(objects, line, retracted, signs=signs)
        merges = may_merge and (
            replay.needs_merge(objects, state.unpublished, signs=signs)
            or undoing.has_restoration(objects, state.unpublished)
        )
        moves = clone.recent_moves(local.ref)
        former_heads = {it.old for it in moves if not it.why.startswith(OUR_MOVE)}
        dropped = amending.taken_back(objects, head, tip, former_heads) if tip else []

    ours = retraction.own_commits(local, state.unpublished) if rewrites else {}
    own = [write for commit in line if (write := ours.get(commit))]
    may_squash = rewrites and tip and not state.withdrawn and len(own) == len(line)

    def build(*, as_merge: bool) -> tuple[list[str], Built]:
        with clone.objects() as objects:
            if as_merge and tip:
                date = git_date(local.backlog.context.clock.wall())
                base = replay.merge_base(clone, head, tip, work)
                merge = replay.as_merge(objects, head, base, policy, builder.committer, date)
                # A merge takes the place of no commit.
                writes = {head: remaking.squashed(merge, own)} if rewrites else {"": merge}
            else:
                writes = replay.as_writes(objects, state.unpublished, policy, tip, flatten=rewrites)
            if remade is not None:
                remade.apply(writes)
            if dropped:
                amending.supersede(objects, head, dropped, list(writes.values()))
        if retracted:
            retraction.apply(retracted, writes, ours)
        untracking.drop_edits(clone, tip, list(writes.values()), work)
        return list(writes), build_on(local, tip, list(writes.values()), work)

    replaced, built = build(as_merge=merges)
    # A step on the way may conflict where the end result does not.
    if len(replaced) > 1 and (may_merge or may_squash) and not dropped and _conflicts(built):
        merged = build(as_merge=True)
        replaced, built = (replaced, built) if _conflicts(merged[1]) else merged
    attempt = built.attempt
    for verdict in attempt.verdicts:
        for reason, _ in verdict.refused.values():
            raise PullBlocked(f"cannot replay a commit: {reason}; rebase it by hand")
    if dropped:
        local.tell(
            f"{dropped[-1][:7]} was published before it was rewritten here, so it stays in"
            " the history, and the changes made since follow it"
        )
    remember_copies(local, built)
    verdicts = dict(zip(replaced, attempt.verdicts, strict=True))
    if may_squash and replaced == [head]:
        verdicts = dict.fromkeys(line, Verdict(0, verdicts[head].commit)) | verdicts
    return attempt.head, verdicts


def _conflicts(built: Built) -> bool:
    found = (it for verdict in built.attempt.verdicts for it in verdict.conflicts)
    return any(it.resolution not in ("merged", "overwritten") for it in found)
