"""Signing commits, which fast-import cannot do."""

import hashlib
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from branchworker.admission import Budget, GitError, WorkClass
from branchworker.events.authors import split_author
from branchworker.events.errors import BranchworkerError
from branchworker.events.text import to_bytes
from branchworker.workers.commits.plan import Plan, PlannedCommit
from branchworker.workers.repository import Repository, commit_at

_SIGNING_BUDGET = Budget(idle=None, total=60)
_FEWEST_IN_A_PACK = 100  # as for a fetch
_PACKED_COMMIT = 1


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
    if plan.commits and (signer := _signer_in_process(repository, signing, work)):
        _sign_in_process(repository, plan, signer, work)
        return
    with repository.objects() as objects:
        trees = [str(commit_at(objects, c.verdict.commit or "").tree_id) for c in plan.commits]
    parent = plan.parent
    for commit, tree in zip(plan.commits, trees, strict=True):
        parents = [*filter(None, [parent]), *commit.merged_parents]
        parent = commit_tree(repository, commit, tree, parents, committer, signing, work)
        commit.verdict.commit = parent


def _signer_in_process(
    repository: Repository, signing: Signing, work: WorkClass
) -> Callable[[bytes], bytes] | None:
    """For an SSH key file without a passphrase. Any other key takes two processes a commit."""
    settings = repository.settings(work) | {k.lower(): v for k, v in signing.config.items()}
    key = settings.get("user.signingkey")
    if settings.get("gpg.format") != "ssh" or "gpg.ssh.program" in settings or not key:
        return None
    from branchworker.workers.commits.sshsig import signer_for  # cryptography is slow to load

    return signer_for((repository.work_tree or repository.git_dir.parent) / os.path.expanduser(key))


def _sign_in_process(
    repository: Repository, plan: Plan, signer: Callable[[bytes], bytes], work: WorkClass
) -> None:
    signed, ids = [], []
    renamed = (b"", b"")  # the last commit's line as a parent, before and after it was signed
    with repository.objects() as objects:
        for commit in plan.commits:
            unsigned = commit.verdict.commit or ""
            header, _, message = objects[unsigned].read_raw().partition(b"\n\n")
            header = header.replace(*renamed, 1)
            signature = signer(b"%s\n\n%s" % (header, message)).replace(b"\n", b"\n ")
            signed.append(raw := b"%s\ngpgsig %s\n\n%s" % (header, signature, message))
            ids.append(hashlib.sha1(b"commit %d\0%s" % (len(raw), raw)).hexdigest())
            renamed = (f"\nparent {unsigned}".encode(), f"\nparent {ids[-1]}".encode())
    few = len(signed) < _FEWEST_IN_A_PACK
    command = ["unpack-objects", "-q"] if few else ["index-pack", "--stdin"]
    repository.git(command, work, stdin=_pack_of(signed))
    for commit, commit_id in zip(plan.commits, ids, strict=True):
        commit.verdict.commit = commit_id


def _pack_of(commits: Sequence[bytes]) -> bytes:
    """As in gitformat-pack(5)."""
    pack = bytearray(b"PACK" + (2).to_bytes(4) + len(commits).to_bytes(4))
    for raw in commits:
        byte, rest = _PACKED_COMMIT << 4 | len(raw) & 0x0F, len(raw) >> 4
        while rest:
            pack.append(byte | 0x80)
            byte, rest = rest & 0x7F, rest >> 7
        pack.append(byte)
        pack += zlib.compress(raw, 1)
    return bytes(pack + hashlib.sha1(pack).digest())
