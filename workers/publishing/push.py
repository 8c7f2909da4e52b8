"""`git push` as compare-and-swap, with a result for each branch."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from branchworker.admission import Budget, Endpoint, Failure, GitError, GitResult, WorkClass
from branchworker.workers.repository import Repository

# The lease held when the refs were listed, and was lost before the remote could lock the branch.
_LOST_RACE = re.compile(
    r"stale info|fetch first|non-fast-forward|failed to (update ref|lock)|cannot lock ref"
    r"|incorrect old value|reference (already exists|does not exist)"
)
_TOO_LARGE = re.compile(r"HTTP 413|error: 413|exceeds maximum allowed size|fsck error")
# Neither says anything about a write: the pack was damaged, or the remote could not store it.
_NOT_STORED = re.compile(rb"\((unpacker error|missing necessary objects|unable to migrate objects)")
_REMOTE_SAYS = re.compile(r"^remote: *(.*\w.*?) *$", re.MULTILINE)
_PORCELAIN = re.compile(r".\t|To \S|Done$|Uploading LFS objects:")
_LONGEST_REASON = 2000


class Update(NamedTuple):
    branch: str
    expected: str | None  # None if the branch must not exist
    head: str


def push(
    repository: Repository,
    remote_name: str,
    endpoint: Endpoint,
    updates: Sequence[Update],
    work: WorkClass,
    *,
    options: Sequence[str] = (),
    config: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    budget: Budget | None = None,
) -> dict[str, GitError | None]:
    """None for each branch that is now at its head. If this raises, any of them may be.

    The exact lease notices a branch that was rewound or deleted, which a plain push would undo.
    """
    leases = [f"--force-with-lease=refs/heads/{u.branch}:{u.expected or ''}" for u in updates]
    refspecs = [f"{u.head}:refs/heads/{u.branch}" for u in updates]
    command = ["push", "--porcelain", "--progress", "--no-follow-tags", *options, *leases]
    result = repository.git(
        [*command, "--", remote_name, *refspecs],
        work,
        # A larger body would cost a probe request first.
        config={"http.postBuffer": str(64 * 2**20), **(config or {})},
        env=env,
        endpoint=endpoint,
        budget=budget,
        check=False,
    )
    reported = _reported(result)
    not_stored = None if _TOO_LARGE.search(result.stderr) else _NOT_STORED.search(result.stdout)
    if not not_stored and all(update.branch in reported for update in updates):
        return reported
    moved = {name: it for name, it in reported.items() if it and it.kind is Failure.MOVED}
    if moved and (rest := [update for update in updates if update.branch not in moved]):
        # Git packs even the branches whose lease it found lost, and may lack their history.
        return moved | push(
            repository, remote_name, endpoint, rest, work,
            options=options, config=config, env=env, budget=budget,
        )  # fmt: skip
    raise _failure(result, not_stored is not None)


def _failure(result: GitResult, not_stored: bool) -> GitError:
    error = result.error()
    kind = Failure.REFUSED if _TOO_LARGE.search(result.stderr) else error.kind
    lines = result.stdout.decode(errors="replace").splitlines()
    hook_said = [it for it in lines if it.strip() and not _PORCELAIN.match(it)]  # pre-push
    detail = "\n".join([*hook_said, error.detail])[-_LONGEST_REASON:]
    return GitError(Failure.OTHER if not_stored else kind, detail, result.stderr)


def _reported(result: GitResult) -> dict[str, GitError | None]:
    reported: dict[str, GitError | None] = {}
    for line in result.stdout.decode(errors="replace").split("\n"):
        flag, _, rest = line.partition("\t")
        refspec, _, summary = rest.partition("\t")
        branch = refspec.partition(":refs/heads/")[2]
        if branch and flag in (" ", "+", "*", "="):
            reported[branch] = None
        elif branch and "rejected]" in summary:  # "[remote failure]" leaves the result unknown
            reported[branch] = _rejection(summary, result.stderr)
    return reported


def _rejection(summary: str, stderr: str) -> GitError:
    reason = summary.partition("] ")[2].strip("()")
    words = " ".join([*_REMOTE_SAYS.findall(stderr), f"({reason})"])[-_LONGEST_REASON:]
    kind = Failure.MOVED if _LOST_RACE.search(reason) else Failure.REFUSED
    return GitError(kind, words, f"{stderr}\n{summary}")
