"""Where a plain folder goes when the command line does not say all of it."""

import os
import re
from pathlib import Path

from branchworker.admission import Budget, Failure, GitError, WorkClass, run_git
from branchworker.events.errors import InvalidInput
from branchworker.events.text import to_text
from branchworker.workers.journal import catalog
from branchworker.workers.journal.catalog import BranchRecord
from branchworker.workers.journal.database import JournalReader
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.repository import Repository, create_bare

_DEFAULT_BRANCH = re.compile(r"^ref: refs/heads/(\S+)\tHEAD$", re.MULTILINE)
_FIRST_LOOK = Budget(idle=20)


def embedded_path(state_dir: Path) -> Path:
    return state_dir / "remote.git"


def embedded_remote(state_dir: Path, branch: str = "main") -> Path:
    """A bare repository in the state directory, for when no remote is named."""
    path = embedded_path(state_dir)
    if not path.is_dir():
        create_bare(path, None, branch=branch)
        # Its gc would otherwise detach from the push, and escape admission.
        Repository(path, None).git(["config", "gc.autoDetach", "false"], WorkClass.LIFECYCLE)
    return path


def last_used(journal: JournalReader, target: str) -> BranchRecord | None:
    with journal.read() as db:
        return next((catalog.branch(db, it.branch) for it in catalog.targets(db, target)), None)


def check_local(remote: Remote) -> None:
    """A mistyped path is bad input, not an outage to wait out."""
    if remote.endpoint.is_local:
        path = remote.endpoint.canonical
        if not any(os.path.exists(f"{path}{end}") for end in ("/HEAD", "/.git", ".git/HEAD")):
            raise InvalidInput(
                f"the remote {path} is not a Git repository; `git init --bare {path}` makes one"
            )


def default_branch(remote: Remote, cwd: Path) -> str:
    """The branch that a clone of the remote would check out; `main` if it has no commits."""
    try:
        listing = run_git(
            ["ls-remote", "--symref", "--", "branchworker", "HEAD"],
            work=WorkClass.LIFECYCLE,
            cwd=cwd,
            config={"remote.branchworker.url": remote.endpoint.url},
            env={"GIT_CEILING_DIRECTORIES": str(cwd.parent)},
            endpoint=remote.endpoint,
            budget=_FIRST_LOOK,
        )
    except GitError as error:
        remedy = f"{error.remedy} To start offline, give --branch."
        kind = Failure.NETWORK if error.kind is Failure.TIMEOUT else error.kind
        raise GitError(kind, error.detail, remedy=remedy) from None
    found = _DEFAULT_BRANCH.search(to_text(listing.stdout))
    return found[1] if found else "main"
