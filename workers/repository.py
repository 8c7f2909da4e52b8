"""A local repository: Git commands to change it, and pygit2 to read it."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pygit2
from pygit2.enums import RepositoryOpenFlag

from branchworker.admission import Budget, Cancellation, Endpoint, GitResult, WorkClass, run_git
from branchworker.events.text import to_text
from branchworker.system.scratch import ScratchDirectory
from branchworker.workers import mishaps
from branchworker.workers.network import network

READ_ERRORS = (pygit2.GitError, KeyError, OSError, ValueError)
"""What pygit2 raises for a repository that is missing, incomplete or corrupt."""

WITHOUT_USERS_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
}

_SCRATCH_MARK = ".tmp-"


class Repository:
    def __init__(
        self,
        git_dir: Path,
        cancel: Cancellation | None,
        *,
        work_tree: Path | None = None,
        config: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        discovered: bool = False,
    ) -> None:
        """Git finds a `discovered` repository itself, so its hooks inherit no GIT_DIR."""
        self.git_dir = git_dir
        self.common_dir = git_dir  # which a linked worktree shares with others
        self.work_tree = work_tree
        self.cancel = cancel
        self._config = config or {}
        self._env = {**(env or {}), **({} if discovered else {"GIT_DIR": str(git_dir)})}
        if work_tree is not None and not discovered:
            self._env["GIT_WORK_TREE"] = str(work_tree)

    def git(
        self,
        args: Sequence[str],
        work: WorkClass,
        *,
        stdin: bytes | Iterable[bytes] | None = None,
        config: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        endpoint: Endpoint | None = None,
        budget: Budget | None = None,
        check: bool = True,
    ) -> GitResult:
        """With an `endpoint`, it may run more than once, so `stdin` must be bytes."""

        def run(budget: Budget | None) -> GitResult:
            return run_git(
                args,
                work=work,
                cwd=self.work_tree or self.git_dir.parent,
                config={**self._config, **(config or {})},
                env={**self._env, **(env or {})},
                stdin=stdin,
                endpoint=endpoint,
                budget=budget,
                cancel=self.cancel,
                check=check,
            )

        if endpoint is None:
            return run(budget)
        pushes = args[0] == "push"
        send = partial(
            network.run, run, endpoint, work, pushes=pushes, budget=budget, cancel=self.cancel
        )
        return mishaps.push(send, args, self.cancel) if pushes else send()

    def settings(self, work: WorkClass) -> dict[str, str]:
        """Git's whole configuration as it applies here. Section and key names are lower case."""
        return {key: values[-1] for key, values in self.all_settings(work).items()}

    def all_settings(self, work: WorkClass) -> dict[str, list[str]]:
        """The same, with every value of a key that has several."""
        entries = to_text(self.git(["config", "--list", "-z"], work).stdout).split("\0")
        found: dict[str, list[str]] = {}
        for key, has_value, value in (entry.partition("\n") for entry in entries if entry):
            found.setdefault(key, []).append(value if has_value else "true")
        return found

    def may_have_attributes(self, paths: Collection[bytes]) -> bool:
        return True

    def list_remote(
        self,
        remote: str,
        endpoint: Endpoint,
        branch: str,
        work: WorkClass,
        config: Mapping[str, str] | None = None,
    ) -> str | None:
        """Where the remote has a branch, without fetching it."""
        ref = f"refs/heads/{branch}"
        command = ["ls-remote", "--heads", "--", remote, ref]
        listing = to_text(self.git(command, work, config=config, endpoint=endpoint).stdout)
        rows = (line.split("\t") for line in listing.split("\n") if line)
        return next((tip for tip, name in rows if name == ref), None)

    def shallow_commits(self) -> set[str]:
        try:
            return set((self.git_dir / "shallow").read_text().split())
        except FileNotFoundError:
            return set()

    @contextmanager
    def objects(self) -> Iterator[pygit2.Repository]:
        """Opened per use: a handle is not safe to share, and keeps deleted packs open."""
        objects = pygit2.Repository(self.git_dir, flags=RepositoryOpenFlag.NO_SEARCH)
        try:
            yield objects
        finally:
            objects.free()


def create_bare(git_dir: Path, cancel: Cancellation | None, *, branch: str = "main") -> None:
    """Whole or not at all."""
    git_dir.parent.mkdir(parents=True, exist_ok=True)
    with scratch_beside(git_dir) as scratch:
        init_bare(scratch / "new", cancel, branch=branch)
        (scratch / "new").rename(git_dir)


def init_bare(git_dir: Path, cancel: Cancellation | None, *, branch: str = "main") -> None:
    """pygit2 can open neither reftable nor SHA-256, so both are pinned."""
    options = ["--bare", "--template=", "--object-format=sha1", f"--initial-branch={branch}"]
    run_git(
        ["init", "--quiet", *options, git_dir.name],
        work=WorkClass.LIFECYCLE,
        cwd=git_dir.parent,
        env={"GIT_DEFAULT_REF_FORMAT": "files"},
        cancel=cancel,
    )


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A directory on the same file system, so that a rename to or from it is atomic."""
    prefix = path.name + _SCRATCH_MARK
    with ScratchDirectory(prefix=prefix, dir=path.parent) as scratch:
        yield Path(scratch)


def resolve(objects: pygit2.Repository, ref: str) -> str | None:
    try:
        return str(objects.lookup_reference(ref).resolve().target)
    except KeyError:
        return None


def commit_at(objects: pygit2.Repository, commit_id: str) -> pygit2.Commit:
    return objects[commit_id].peel(pygit2.Commit)


def contains(objects: pygit2.Repository, tip: str | None, commit_id: str | None) -> bool:
    """Whether the history of `tip` holds this commit. Every history holds nothing."""
    if commit_id is None or commit_id == tip:
        return True
    return tip is not None and commit_id in objects and objects.descendant_of(tip, commit_id)


def has_object(objects: pygit2.Repository, oid: str) -> bool:
    """`in` would inflate it, holding the GIL for as long as a large blob takes."""
    return objects.odb.exists(oid)


def identity_of(signature: pygit2.Signature) -> str:
    return f"{to_text(signature.raw_name)} <{to_text(signature.raw_email)}>"


def is_true(setting: str) -> bool:
    return setting.lower() not in ("false", "no", "off", "0", "")


def nul_separated(paths: Iterable[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)
