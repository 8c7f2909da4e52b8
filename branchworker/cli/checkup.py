"""The checks behind `doctor`. None of them changes anything."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from branchworker.admission import Budget, Endpoint, GitError, WorkClass, require_git
from branchworker.cli.locate import journal_of
from branchworker.clones.clone import Clone
from branchworker.clones.opening import check_is_part_of, own_remote
from branchworker.events.errors import BranchworkerError, InvalidInput, StateError
from branchworker.folders.layout import existing
from branchworker.folders.walking import walk
from branchworker.locations import state_dir_for
from branchworker.registry import stored_remote
from branchworker.system.watches import watch_limit
from branchworker.workers.journal.postgres import onlooker
from branchworker.workers.journal.queries import JournalReader
from branchworker.workers.journal.sqlite.file import JournalFile
from branchworker.workers.publishing.remote import Remote
from branchworker.workers.repository import Repository, create_bare

if TYPE_CHECKING:
    from branchworker.server.config import Config

_BUDGET = Budget(idle=15, total=60)
_STALE_LOCK = 10
_WORK = WorkClass.INTERACTIVE


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    ok: bool
    detail: str
    remedy: str | None = None


def examine(
    folder: Path | None, remote: str | None, state_dir: Path | None, config: Path | None
) -> Iterator[Check]:
    remedy = "Install a current Git, and put it first on PATH."
    yield (git := _attempt("git", lambda: "version " + ".".join(map(str, require_git())), remedy))
    if not git.ok:
        return
    if config is not None:
        from branchworker.server.config import load, surroundings_of

        state_dir, remotes, folders = surroundings_of(config)
        if (settings := (loaded := load(config)).settings).database or settings.database_env:
            remedy = "Correct `database` or `database_env`, or see to the server."
            yield _attempt("database", lambda: _database(loaded.database), remedy)
            if not (unmoved := _attempt("journal", partial(_absent, state_dir))).ok:
                yield unmoved
        try:
            remotes = list({it.identity: it for it in (*remotes, *_added_remotes(loaded))}.values())
        except InvalidInput as error:
            yield Check("remotes added over HTTP", False, str(error))
        except StateError:  # there is no journal yet, or the check of the database has said why
            pass
    else:
        folders = [existing(folder or Path())] if folder or not state_dir else []
        state_dir = (state_dir or state_dir_for(folders[0])).expanduser().resolve()
        clone = Clone.containing(folders[0]) if folders else None
        name = own_remote(clone, remote) if clone and remote else None
        if clone is not None and (remote is None or name):
            yield from _clone(clone, folders[0], name)
            remotes = []
        else:
            remotes = [Remote(remote)] if remote else _remotes_in(state_dir)
    yield _writable("state directory", state_dir)
    with TemporaryDirectory(prefix="branchworker-") as temporary:
        create_bare(git_dir := Path(temporary, "probe.git"), None)
        for each in remotes:
            addressed = {"remote.probe.url": each.endpoint.url}
            yield from _remote(Repository(git_dir, None, config=addressed), "probe", each.endpoint)
    if folders and (limit := watch_limit()):
        yield inotify(folders, limit)


def inotify(folders: list[Path], limit: int) -> Check:
    needed = sum(1 for folder in folders for _ in walk(folder))
    detail = f"{needed:,} directories to watch, with a limit of {limit:,} for all your programs"
    if needed <= limit * 0.8:
        return Check("inotify", True, detail)
    remedy = f"Raise it: sudo sysctl fs.inotify.max_user_watches={max(2 * needed, 524288)}"
    return Check("inotify", False, detail, remedy)


def _clone(clone: Clone, watched: Path, remote: str | None) -> Iterator[Check]:
    def usable() -> str:
        clone.check_supported()
        check_is_part_of(clone, watched)
        branch = clone.own_branch()
        if reason := clone.suspension(branch):
            raise BranchworkerError(f"publishing waits while {reason}; finish or abort that")
        if clone.lock_age() > _STALE_LOCK:
            lock = clone.git_dir / "index.lock"
            raise BranchworkerError(f"publishing waits for {lock}; if no Git runs, delete it")
        upstream = clone.upstream(branch, remote)
        return f"on {branch}, " + (f"syncing with {upstream.remote}" if upstream else "no remote")

    yield (check := _attempt("clone", usable))
    yield _writable("clone's Git directory", clone.git_dir)
    if check.ok and (upstream := clone.upstream(clone.own_branch(), remote)):
        yield from _remote(clone, upstream.remote, upstream.endpoint)


def _database(url: str | None) -> str:
    return onlooker(url or "").describe()


def _absent(state_dir: Path) -> str:
    JournalFile(state_dir).check_is_absent()
    return "none of its own"


def _added_remotes(config: "Config") -> list[Remote]:
    from branchworker.server.definitions import Definitions

    _, rows = JournalReader(config.state_dir, config.database).definitions_after(0)
    return Definitions(config).after(rows).added_remotes()


def _remotes_in(state_dir: Path) -> list[Remote]:
    journal = journal_of(state_dir, None)
    if not journal.path.exists():
        return []
    with journal.snapshot() as snapshot:
        records = [snapshot.branch(target.branch) for target in snapshot.targets()]
    return list({it.identity: it for it in filter(None, map(stored_remote, records))}.values())


def _remote(repository: Repository, name: str, endpoint: Endpoint) -> Iterator[Check]:
    def probe(*command: str) -> str:
        repository.git(command, _WORK, endpoint=endpoint, budget=_BUDGET)
        return endpoint.url

    yield (read := _attempt("read access", partial(probe, "ls-remote", "--", name, "HEAD")))
    if read.ok and endpoint.is_local:
        yield _writable("write access", Path(endpoint.canonical))
    elif read.ok:
        # The server authorises a push before it hears what is pushed, and this one pushes nothing.
        command = ("push", "--dry-run", "--no-verify", "--", name, ":refs/heads/branchworker-probe")
        yield _attempt("write access", partial(probe, *command))


def _writable(name: str, path: Path) -> Check:
    nearest = next(it for it in (path, *path.parents) if it.exists())
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return Check(name, True, str(path))
    return Check(name, False, f"cannot write to {nearest}", "Give this user write access to it.")


def _attempt(name: str, check: Callable[[], str], remedy: str | None = None) -> Check:
    try:
        return Check(name, True, check())
    except GitError as error:
        return Check(name, False, " ".join(error.detail.split()), error.remedy)
    except BranchworkerError as error:
        return Check(name, False, str(error), remedy)
