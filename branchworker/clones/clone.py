"""A user's clone: finding it, and reading its branch, upstream, index and settings."""

import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from branchworker.admission import Cancellation, Endpoint, WorkClass, run_git
from branchworker.events.errors import InvalidInput
from branchworker.events.text import to_text
from branchworker.folders.reading import stamp_of
from branchworker.workers.repository import READ_ERRORS, Repository, is_true, resolve

_OPERATIONS = {
    "MERGE_HEAD": "a merge",
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "BISECT_LOG": "a bisect",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}
_INTERRUPTED_BRANCH = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
# Git writes the index first and HEAD after it, and in between the files belong to neither.
_INDEX_SETTLES = 0.1
_REFLOG_TAIL = 2048
_LOCAL_SETTINGS = {"core.fsync": "committed,reference"}


class Upstream(NamedTuple):
    remote: str
    branch: str
    endpoint: Endpoint
    configured: bool

    @property
    def tracking_ref(self) -> str:
        return f"refs/remotes/{self.remote}/{self.branch}"


class IndexFacts(NamedTuple):
    stamp: bytes
    frozen: frozenset[bytes]  # assume-unchanged or skip-worktree
    unmerged: bool


class Clone(Repository):
    work_tree: Path

    def __init__(
        self, work_tree: Path, git_dir: Path, common_dir: Path, cancel: Cancellation | None
    ) -> None:
        super().__init__(
            git_dir, cancel, work_tree=work_tree, config=_LOCAL_SETTINGS, discovered=True
        )
        self.common_dir = common_dir
        self._config_stamp: bytes | None = None
        self._cached_settings: dict[str, str] = {}
        self._index: IndexFacts | None = None

    @classmethod
    def containing(cls, path: Path, cancel: Cancellation | None = None) -> "Clone | None":
        directory = path if path.is_dir() else path.parent
        if not any(os.path.lexists(it / ".git") for it in (directory, *directory.parents)):
            return None
        result = run_git(
            [
                "rev-parse",
                "--path-format=absolute",
                "--show-toplevel",
                "--git-dir",
                "--git-common-dir",
            ],
            work=WorkClass.LIFECYCLE,
            cwd=directory,
            cancel=cancel,
            check=False,
        )
        if result.returncode != 0:
            if "not a git repository" in result.stderr:
                return None
            raise InvalidInput(f"cannot use the clone at {directory}: {result.error()}")
        work_tree, git_dir, common_dir = map(Path, os.fsdecode(result.stdout).splitlines())
        return cls(work_tree, git_dir, common_dir, cancel)

    def check_supported(self) -> None:
        """Raises InvalidInput."""
        alternative = "give --remote with another URL to publish it as a plain folder"
        if is_true(self.config().get("core.sparsecheckout", "")):
            raise InvalidInput(f"{self.work_tree} is a sparse checkout; {alternative}")
        try:
            with self.objects():
                pass
        except READ_ERRORS as error:
            raise InvalidInput(
                f"cannot read the clone at {self.work_tree} ({error}); SHA-256 and reftable"
                f" repositories are not supported, so {alternative}"
            ) from None

    def config(
        self, work: WorkClass = WorkClass.LIFECYCLE, *, fresh: bool = False
    ) -> dict[str, str]:
        stamp = _stamp(self.common_dir / "config")
        if fresh or stamp != self._config_stamp:
            self._cached_settings, self._config_stamp = self.settings(work), stamp
        return self._cached_settings

    def checked_out(self) -> str | None:
        head = to_text((self.git_dir / "HEAD").read_bytes()).strip()
        return (
            head.removeprefix("ref: refs/heads/") if head.startswith("ref: refs/heads/") else None
        )

    def own_branch(self) -> str:
        """The branch that is checked out, or that a rebase or bisect will come back to."""
        if (branch := self.checked_out()) is not None:
            return branch
        for name in _INTERRUPTED_BRANCH:
            if (self.git_dir / name).exists():
                return (self.git_dir / name).read_text().strip().removeprefix("refs/heads/")
        raise InvalidInput(f"HEAD is detached in {self.work_tree}; switch to a branch first")

    def tip(self, ref: str) -> str | None:
        with self.objects() as objects:
            return resolve(objects, ref)

    def recent_tips(self, ref: str) -> set[str]:
        """Where a ref has lately been, from the end of its reflog."""
        try:
            with open(self.common_dir / "logs" / ref, "rb") as log:
                skipped = log.seek(max(os.fstat(log.fileno()).st_size - _REFLOG_TAIL, 0))
                lines = log.read().splitlines()[1 if skipped else 0 :]
        except OSError:
            return set()
        return {commit.decode() for line in lines for commit in line.split()[:2]}

    def remotes(self) -> dict[str, Endpoint]:
        urls = {
            key.removeprefix("remote.").removesuffix(".url"): url
            for key, url in self.config().items()
            if key.startswith("remote.") and key.endswith(".url")
        }
        return {name: self._endpoint(url) for name, url in urls.items()}

    def upstream(self, branch: str, chosen_remote: str | None = None) -> Upstream | None:
        """Without one, the branch of the same name on the obvious remote. None: commit only."""
        config, remotes = self.config(), self.remotes()
        remote, merge = config.get(f"branch.{branch}.remote"), config.get(f"branch.{branch}.merge")
        if remote in remotes and merge and chosen_remote in (None, remote):
            return Upstream(remote, merge.removeprefix("refs/heads/"), remotes[remote], True)
        only = next(iter(remotes)) if len(remotes) == 1 else None
        for name in (chosen_remote, config.get("remote.pushdefault"), "origin", only):
            if name in remotes:
                return Upstream(name, branch, remotes[name], configured=merge is not None)
        if remotes:
            raise InvalidInput(
                f"branch {branch} has no upstream and the clone has several remotes;"
                f" choose one with `git push --set-upstream REMOTE {branch}`"
            )
        return None

    def fetch_missing(self, oids: Collection[str], work: WorkClass) -> None:
        """A partial clone fetches a blob when it is asked about it."""
        if oids:
            asked = "".join(f"{oid}\n" for oid in oids).encode()
            self.git(["cat-file", "--batch-check"], work, stdin=asked, check=False)

    def has_hook(self, name: str) -> bool:
        return os.access(self._hook(name), os.X_OK)

    def hook_text(self, name: str) -> str:
        return to_text(self._hook(name).read_bytes()) if self.has_hook(name) else ""

    def suspension(self, branch: str) -> str | None:
        """What the user is in the middle of, during which nothing may be committed or pulled."""
        try:
            current = self.checked_out()
        except OSError:
            return f"{self.git_dir} is missing"
        for marker, operation in _OPERATIONS.items():
            if os.path.lexists(self.git_dir / marker):
                return f"{operation} is in progress"
        if current is None:
            return "HEAD is detached"
        return None if current == branch else f"branch {current} is checked out, not {branch}"

    def index_stamp(self) -> bytes:
        return _stamp(self.git_dir / "index")

    def is_locked(self) -> bool:
        return os.path.lexists(self.git_dir / "index.lock")

    def index(self, work: WorkClass) -> IndexFacts | None:
        """None while a Git command of the user's is, or may still be, at work."""
        stamp = self.index_stamp()
        if self.is_locked():
            return None
        if self._index is None or self._index.stamp != stamp:
            written = (self.git_dir / "index").stat().st_ctime if stamp else 0
            if abs(time.time() - written) < _INDEX_SETTLES:
                return None
            listing = self.git(["ls-files", "-v", "-z"], work).stdout.split(b"\0")
            marked = [entry for entry in listing if entry and entry[0] != ord("H")]
            frozen = frozenset(entry[2:] for entry in marked if entry[0] != ord("M"))
            self._index = IndexFacts(stamp, frozen, any(entry[0] == ord("M") for entry in marked))
        return self._index

    def index_rewritten(self, stamp_before: bytes) -> None:
        """Our own updates change none of the facts, so a save does not list a large index."""
        if self._index is not None and self._index.stamp == stamp_before:
            self._index = self._index._replace(stamp=self.index_stamp())

    def _hook(self, name: str) -> Path:
        configured = self.config().get("core.hookspath")
        hooks = Path(configured).expanduser() if configured else self.common_dir / "hooks"
        return self.work_tree / hooks / name

    def _endpoint(self, url: str) -> Endpoint:
        """Git reads the URL itself. This one serves for budgets, host limits and messages."""
        is_path = ":" not in url.partition("/")[0]
        try:
            return Endpoint.parse(self.work_tree / os.path.expanduser(url) if is_path else url)
        except InvalidInput:  # a remote helper's own syntax
            return Endpoint.parse(self.work_tree)


def _stamp(path: Path) -> bytes:
    try:
        return stamp_of(path.stat())
    except OSError:
        return b""
