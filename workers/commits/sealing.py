"""Writing a commit with `git commit-tree`, for what fast-import cannot do: signatures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from branchworker.admission import Budget, GitError, WorkClass
from branchworker.events.authors import split_author
from branchworker.events.errors import BranchworkerError
from branchworker.events.text import to_bytes
from branchworker.workers.commits.plan import Plan, PlannedCommit
from branchworker.workers.repository import Repository, commit_at

_SIGNING_BUDGET = Budget(idle=None, total=60)


class SigningFailed(BranchworkerError):
    pass


@dataclass(frozen=True, slots=True)
class Signing:
    """Git's settings for the signature. Empty for a clone, whose own config has them."""

    config: Mapping[str, str] = field(default_factory=dict)


def commit_tree(
    repository: Repository,
    commit: PlannedCommit,
    tree: str,
    parents: Sequence[str],
    committer: str,
    signing: Signing | None,
    work: WorkClass,
) -> str:
    env = {}
    for role, identity in (("AUTHOR", commit.author), ("COMMITTER", committer)):
        env[f"GIT_{role}_NAME"], env[f"GIT_{role}_EMAIL"] = split_author(identity)
        env[f"GIT_{role}_DATE"] = f"@{commit.date}"
    options = [option for parent in parents for option in ("-p", parent)]
    try:
        result = repository.git(
            ["commit-tree", "--gpg-sign" if signing else "--no-gpg-sign", *options, tree],
            work,
            stdin=to_bytes(commit.message).rstrip(b"\n") + b"\n",
            config=signing.config if signing else None,
            env=env,
            budget=_SIGNING_BUDGET,
        )
    except GitError as error:
        if signing is None:
            raise
        raise SigningFailed(
            f"signing failed, so nothing was sent: {error.detail}. Check that the signing key"
            " exists and is unlocked in an agent"
        ) from None
    return result.stdout.decode().strip()


def sign(
    repository: Repository, plan: Plan, committer: str, signing: Signing, work: WorkClass
) -> None:
    """Replace the plan's imported commits by signed ones with the same trees."""
    with repository.objects() as objects:
        trees = [str(commit_at(objects, c.verdict.commit or "").tree_id) for c in plan.commits]
    parent = plan.parent
    for commit, tree in zip(plan.commits, trees, strict=True):
        parents = [*filter(None, [parent]), *commit.merged_parents]
        parent = commit_tree(repository, commit, tree, parents, committer, signing, work)
        commit.verdict.commit = parent
