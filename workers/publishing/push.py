"""`git push` as compare-and-swap, with a result for each branch."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from branchworker.admission import (
    Budget,
    Endpoint,
    Failure,
    GitError,
    GitResult,
    WorkClass,
    diagnose,
)
from branchworker.admission.failures import without_noise
from branchworker.workers.repository import Repository

# Said of every branch in the push, when the trouble is with the pack.
_NOT_STORED = re.compile(rb"\((unpacker error|missing necessary objects|unable to migrate objects)")
_REMOTE_SAYS = re.compile(r"^remote: *(.*\w.*?) *$", re.MULTILINE)
_PORCELAIN = re.compile(r".\t|To \S|Done$")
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
    if not _NOT_STORED.search(result.stdout) and all(
        update.branch in reported for update in updates
    ):
        return reported
    moved = {name: it for name, it in reported.items() if it and it.kind is Failure.MOVED}
    if moved and (rest := [update for update in updates if update.branch not in moved]):
        # Git packs even the branches whose lease it found lost, and may lack their history.
        return moved | push(
            repository, remote_name, endpoint, rest, work,
            options=options, config=config, env=env, budget=budget,
        )  # fmt: skip
    raise failure_of(result)


def failure_of(result: GitResult) -> GitError:
    """With what a pre-push hook has printed, such as the files that Git LFS found locked."""
    error = result.error()
    lines = result.stdout.decode(errors="replace").splitlines()
    hook_said = [it for it in lines if not _PORCELAIN.match(it)]
    report = "\n".join([*hook_said, error.detail])
    # Git LFS lists the objects that it lacks on stdout.
    is_refusal = diagnose(report, "", 1).kind is Failure.REFUSED
    kind = Failure.REFUSED if is_refusal and error.kind is Failure.OTHER else error.kind
    return GitError(kind, without_noise(report)[-_LONGEST_REASON:], result.stderr)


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
    reason = summary.partition("] ")[2].removeprefix("(").removesuffix(")")
    words = " ".join([*_REMOTE_SAYS.findall(stderr), f"({reason})"])[-_LONGEST_REASON:]
    # Git's own rejection is of the lease, whatever the remote says of the other branches.
    report = f"{stderr}\n{summary}" if summary.startswith("[remote") else summary
    return GitError(diagnose(report, stderr, 1).kind, words, f"{stderr}\n{summary}")
