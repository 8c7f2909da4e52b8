"""Where a plain folder goes when the command line does not say all of it."""

import os
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from branchworker.admission import Budget, GitError, WorkClass, run_git
from branchworker.cli.console import warn
from branchworker.events.durations import spoken
from branchworker.events.errors import InvalidInput
from branchworker.events.text import printable, to_text
from branchworker.locations import local_history
from branchworker.workers.journal.catalog import BranchRecord
from branchworker.workers.journal.queries import JournalReader
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.repository import Repository, create_bare

_DEFAULT_BRANCH = re.compile(r"^ref: refs/heads/(\S+)\tHEAD$", re.MULTILINE)
_FIRST_LOOK = Budget(idle=20)
_FIRST_RETRY, _LONGEST_RETRY = 2.0, 60.0


class Destination(NamedTuple):
    remote: Remote
    branch: str


def choose(
    watched: Path,
    name: str,
    prefix: bytes,
    state_dir: Path,
    remote: Remote | None,
    branch: str | None,
    *,
    patient: bool,
) -> Destination:
    """Stores nothing, so that a mistyped remote leaves no state behind."""
    journal = JournalReader(state_dir)
    before = _last_used(journal, name) if os.path.exists(journal.path) else None
    chosen = remote or Remote(local_history(state_dir))
    if before is not None and before.remote == chosen.endpoint.canonical:
        branch = branch or before.name
    elif remote is not None:
        check_local(remote)
    elif before is not None and not before.is_clone and before.tip is not None:
        raise InvalidInput(
            f"{watched} was last published to {before.settings['url']}; name it with --remote,"
            " or start a local history with another --state-dir"
        )
    if remote is not None:
        return Destination(remote, branch or _await_default_branch(remote, patient))
    destination = Destination(chosen, branch or "main")
    if os.path.exists(journal.path):
        _check_is_vacant(journal, destination, watched, prefix)
    return destination


def embedded_remote(state_dir: Path, branch: str = "main") -> Path:
    """A bare repository in the state directory, for when no remote is named."""
    path = local_history(state_dir)
    if not path.is_dir():
        create_bare(path, None, branch=branch)
        # Its gc would otherwise detach from the push, and escape admission.
        Repository(path, None).git(["config", "gc.autoDetach", "false"], WorkClass.LIFECYCLE)
    return path


def _last_used(journal: JournalReader, target: str) -> BranchRecord | None:
    with journal.snapshot() as snapshot:
        return next((snapshot.branch(it.branch) for it in snapshot.targets(target)), None)


def _check_is_vacant(
    journal: JournalReader, destination: Destination, watched: Path, prefix: bytes
) -> None:
    """Two folders that share a state directory by mistake would overwrite each other's files."""
    sources = journal.folders_feeding(destination.remote.endpoint.canonical, destination.branch)
    for root, taken in sources:
        overlaps = prefix.startswith(taken) or taken.startswith(prefix)
        if overlaps and root != os.fsencode(watched) and os.path.exists(root):  # or it was moved
            raise InvalidInput(
                f"the local repository in {journal.state_dir} holds {os.fsdecode(root)}; give"
                f" {watched} another --state-dir, or a --branch of its own"
            )


def check_local(remote: Remote) -> None:
    """A mistyped path is bad input, not an outage to wait out."""
    if remote.endpoint.is_local:
        path = remote.endpoint.canonical
        if not any(os.path.exists(f"{path}{end}") for end in ("/HEAD", "/.git", ".git/HEAD")):
            raise InvalidInput(
                f"the remote {path} is not a Git repository; `git init --bare {path}` makes one"
            )


def _await_default_branch(remote: Remote, patient: bool) -> str:
    """A watcher may start before the network does. It waits, since a guess could be wrong."""
    delay = _FIRST_RETRY
    while True:
        try:
            return _default_branch(remote)
        except GitError as error:
            if not patient or not error.host_is_failing:
                raise
            cause = printable(str(error))
        warn(
            f"{time.strftime('%H:%M:%S')} Waiting to learn the remote's default branch: {cause}"
            f" Next retry in {spoken(delay)}. To start offline, give --branch."
        )
        time.sleep(delay)
        delay = min(delay * 2, _LONGEST_RETRY)


def _default_branch(remote: Remote) -> str:
    """The branch that a clone of the remote would check out; `main` if it has no commits."""
    with TemporaryDirectory(prefix="branchworker-") as nowhere:  # no repository's config applies
        listing = run_git(
            ["ls-remote", "--symref", "--", "branchworker", "HEAD"],
            work=WorkClass.LIFECYCLE,
            cwd=Path(nowhere),
            config={"remote.branchworker.url": remote.endpoint.url},
            env={"GIT_CEILING_DIRECTORIES": os.path.dirname(nowhere)},
            endpoint=remote.endpoint,
            budget=_FIRST_LOOK,
        )
    found = _DEFAULT_BRANCH.search(to_text(listing.stdout))
    return found[1] if found else "main"
