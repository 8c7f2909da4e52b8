"""A remote's bare mirror: shallow, blobless where the server allows it, and only ever a cache."""

import hashlib
import re
import shutil
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

from branchworker.admission import (
    Budget,
    Cancellation,
    Endpoint,
    Failure,
    GitError,
    GitResult,
    WorkClass,
)
from branchworker.workers.publishing.push import Update, push
from branchworker.workers.repository import READ_ERRORS, Repository, create_bare, resolve

_REMOTE = "branchworker"
_CONFIG = {
    "core.fsync": "none",  # the journal is the truth, and a damaged mirror is rebuilt
    "fastimport.unpackLimit": "0",  # unpacking costs another process
    "core.compression": "1",
}
# Only fetches are told that the mirror is partial. Any other command would then fetch missing
# objects behind our back, one process at a time and outside admission.
_PARTIAL = {
    f"remote.{_REMOTE}.promisor": "true",
    f"remote.{_REMOTE}.partialCloneFilter": "blob:none",
}
_NO_SUCH_OBJECT = re.compile("not our ref|unadvertised object|did not send all|bad (object|rev)")
_LEFTOVERS = ("*.lock", "refs/**/*.lock", "tmp_*", "objects/pack/tmp_*", "objects/pack/*.keep")
_LFS_OBJECTS_PER_CALL = 500


def mirror_path(state_dir: Path, canonical_url: str) -> Path:
    name = hashlib.sha256(canonical_url.encode(errors="replace")).hexdigest()[:16]
    return state_dir / "mirrors" / f"{name}.git"


def lfs_storage(state_dir: Path) -> Path:
    return state_dir / "lfs"


class Mirror(Repository):
    def __init__(
        self,
        state_dir: Path,
        canonical_url: str,
        cancel: Cancellation | None,
        *,
        owned: bool = True,
    ) -> None:
        """To the process that owns the state directory, every lock found here is a stale one."""
        config = _CONFIG | {"lfs.storage": str(lfs_storage(state_dir))}
        super().__init__(mirror_path(state_dir, canonical_url), cancel, config=config)
        self._preparing = threading.Lock()
        self._fetching = threading.Lock()  # fetches share the list of shallow commits
        self._swept = not owned
        self.repacking = threading.Lock()
        self.generation = 0

    def prepare(self) -> None:
        with self._preparing:
            if not self.git_dir.is_dir():
                create_bare(self.git_dir, self.cancel)
            elif not self._swept:
                for leftover in [path for glob in _LEFTOVERS for path in self.git_dir.glob(glob)]:
                    shutil.rmtree(leftover, ignore_errors=True)
                    leftover.unlink(missing_ok=True)
            self._swept = True

    def discard(self, generation: int) -> None:
        """Throw a damaged mirror away, unless that has been done since the caller began."""
        with self._preparing:
            if generation == self.generation:
                self.generation += 1
                shutil.rmtree(self.git_dir, ignore_errors=True)

    def has(self, commit_ids: Collection[str]) -> set[str]:
        try:
            with self.objects() as objects:
                return {commit_id for commit_id in commit_ids if commit_id in objects}
        except READ_ERRORS:
            return set()

    def look_up(self, endpoint: Endpoint, branch: str, work: WorkClass) -> str | None:
        return self.list_remote(_REMOTE, endpoint, branch, work, _addressed(endpoint))

    def fetch(
        self,
        endpoint: Endpoint,
        refs: Collection[str],
        work: WorkClass,
        *,
        known: Collection[str] = (),
        depth: int | None = None,
    ) -> dict[str, str | None]:
        """Where each of `HEAD` and `refs/heads/…` is now, or None if the remote lacks it."""
        options = [f"--negotiation-tip={tip}" for tip in known]
        if depth is not None:
            options.append(f"--depth={depth}")
        with self._fetching:
            result = self._fetch(endpoint, [_refspec(ref) for ref in refs], options, work)
            # A shallow fetch that matches nothing exits with 1, and has nothing to say.
            if result.returncode and re.search("^(fatal|error)", result.stderr, re.MULTILINE):
                raise result.error()
            if result.returncode not in (0, 1):
                raise result.error()
            with self.objects() as objects:
                return {ref: resolve(objects, _tracking(ref)) for ref in refs}

    def fetch_blobs(
        self, endpoint: Endpoint, needed: set[str], optional: set[str], work: WorkClass
    ) -> None:
        """One request, unless the remote lacks an optional blob, which fails all of it."""
        if self._got(endpoint, needed | optional, work) or len(needed | optional) == 1:
            return
        if needed:
            self._got(endpoint, needed, work)
        for oid in optional:
            self._got(endpoint, {oid}, work)

    def push(
        self,
        endpoint: Endpoint,
        updates: Sequence[Update],
        work: WorkClass,
        *,
        with_deltas: bool,
        budget: Budget | None,
    ) -> dict[str, GitError | None]:
        """Searching for deltas pays only when a large file was rewritten."""
        return push(
            self,
            _REMOTE,
            endpoint,
            updates,
            work,
            options=[
                "--no-verify",
                "--recurse-submodules=no",
                "--thin" if with_deltas else "--no-thin",
            ],
            config=_addressed(endpoint) | ({} if with_deltas else {"pack.window": "0"}),
            # Naming shallow commits makes the server walk its history to them on every push.
            env={"GIT_SHALLOW_FILE": str(self.git_dir / "not-shallow")},
            budget=budget,
        )

    def upload_lfs(self, endpoint: Endpoint, objects: Sequence[str], work: WorkClass) -> None:
        for start in range(0, len(objects), _LFS_OBJECTS_PER_CALL):
            some = objects[start : start + _LFS_OBJECTS_PER_CALL]
            self.git(
                ["lfs", "push", "--object-id", _REMOTE, *some],
                work,
                config=_addressed(endpoint) | {"lfs.forceProgress": "true"},
                endpoint=endpoint,
            )

    def _got(self, endpoint: Endpoint, oids: set[str], work: WorkClass) -> bool:
        result = self._fetch(endpoint, oids, [], work, {"fetch.negotiationAlgorithm": "noop"})
        if result.returncode and not _NO_SUCH_OBJECT.search(result.stderr):
            error = result.error()
            if error.kind is not Failure.OTHER:
                raise error
        return self.has(oids) == oids

    def _fetch(
        self,
        endpoint: Endpoint,
        wanted: Collection[str],
        options: Sequence[str],
        work: WorkClass,
        config: dict[str, str] | None = None,
    ) -> GitResult:
        quiet = ["--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"]
        return self.git(
            [
                "fetch",
                "--progress",
                "--filter=blob:none",
                "--prune",
                *quiet,
                *options,
                "--stdin",
                _REMOTE,
            ],
            work,
            stdin="".join(f"{item}\n" for item in wanted).encode(),
            config=_addressed(endpoint) | _PARTIAL | {"fetch.pruneTags": "false"} | (config or {}),
            endpoint=endpoint,
            check=False,
        )


def _addressed(endpoint: Endpoint) -> dict[str, str]:
    return {f"remote.{_REMOTE}.url": endpoint.url}


def _tracking(ref: str) -> str:
    """Hashed, so that a branch `a` which is gone cannot block a new `a/b`."""
    return f"refs/fetched/{hashlib.sha256(ref.encode()).hexdigest()[:20]}"


def _refspec(ref: str) -> str:
    """Written as a pattern, because an exact name that is absent would fail the whole fetch."""
    pattern = "HEA*D" if ref == "HEAD" else ref.replace("refs/h", "refs/h*", 1)
    return f"+{pattern}:{_tracking(ref)}*"
