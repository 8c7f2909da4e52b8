"""A remote's bare mirror: shallow, blobless where the server allows it, and only ever a cache."""

import copy
import hashlib
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

from branchworker.admission import (
    Budget,
    Cancellation,
    Endpoint,
    Failure,
    GitError,
    GitResult,
    WorkClass,
    require_git,
)
from branchworker.events.edits import ABSENT
from branchworker.workers.publishing.fetching import private_git_dir, recent_tips, remember_tips
from branchworker.workers.publishing.generations import Generations
from branchworker.workers.publishing.lfs import lend, lfs_storage
from branchworker.workers.publishing.mirror_config import MIRROR_CONFIG
from branchworker.workers.publishing.push import Update, push
from branchworker.workers.repository import READ_ERRORS, Repository, has_object

_REMOTE = "branchworker"
# Only fetches are told that the mirror is partial. Any other command would then fetch missing
# objects behind our back, one process at a time and outside admission.
_PARTIAL = {
    f"remote.{_REMOTE}.promisor": "true",
    f"remote.{_REMOTE}.partialCloneFilter": "blob:none",
}
_LFS = {
    "lfs.forceProgress": "true",  # or a long upload would pass for a hung one
    "lfs.transfer.maxRetries": "2",  # the worker retries too; 8 spend 20 s on a plain HTTP 413
}
_NO_SIGNED_PUSH = "does not support --signed push"
_NO_SUCH_OBJECT = re.compile("not our ref|unadvertised object|did not send all|bad (object|rev)")


def mirror_path(state_dir: Path, canonical_url: str) -> Path:
    name = hashlib.sha256(canonical_url.encode(errors="replace")).hexdigest()[:16]
    return state_dir / "mirrors" / f"{name}.git"


class Mirror(Repository):
    def __init__(self, state_dir: Path, canonical_url: str, cancel: Cancellation | None) -> None:
        self.lfs_storage = lfs_storage(state_dir)
        super().__init__(mirror_path(state_dir, canonical_url), cancel, config=MIRROR_CONFIG)
        self.generations = Generations(self.git_dir, cancel)
        self._unfiltered = threading.Event()
        self._unsigned = threading.Event()  # the remote takes no signed pushes
        self._held: ExitStack | None = None  # while it is in use

    @contextmanager
    def in_use(self) -> Iterator[Self]:
        """This mirror as it is now. A rebuild takes nothing from it until the block ends."""
        if self._held is not None:
            yield self
            return
        pinned = copy.copy(self)
        with ExitStack() as pinned._held:
            pinned._move_to(self.generations.use(pinned._held))
            yield pinned

    def prepare(self) -> None:
        with self.in_use() as mirror:
            if mirror._held is not None and not mirror.git_dir.is_dir():
                mirror._move_to(self.generations.create(mirror._held))

    def _move_to(self, generation: Path) -> None:
        super().__init__(generation, self.cancel, config=MIRROR_CONFIG)

    def has(self, commit_ids: Collection[str]) -> set[str]:
        try:
            with self.objects() as objects:
                return {oid for oid in commit_ids if has_object(objects, oid)}
        except READ_ERRORS:
            return set()

    def look_up(self, endpoint: Endpoint, branch: str, work: WorkClass) -> str | None:
        return self.list_remote(_REMOTE, endpoint, branch, work, _addressed(endpoint))

    def has_arrived(self, endpoint: Endpoint, commit_id: str, work: WorkClass) -> bool:
        """Whether the remote has a commit, on a branch or not. False if it will not say."""
        command = ["fetch", "--negotiate-only", f"--negotiation-tip={commit_id}", _REMOTE]
        if not self.has([commit_id]):  # it was rebuilt
            return self._got(endpoint, {commit_id}, work, ["--depth=1"])
        result = self.git(
            command, work, config=_addressed(endpoint), endpoint=endpoint, check=False
        )
        if "requires protocol v2" in result.stderr:  # the remote may then be said to have hung up
            return False
        if result.returncode and (error := result.error()).kind is not Failure.OTHER:
            raise error
        return commit_id.encode() in result.stdout.split()

    def fetch(
        self,
        endpoint: Endpoint,
        refs: Collection[str],
        work: WorkClass,
        *,
        known: Collection[str] = (),
        depth: int | None = None,
    ) -> dict[str, str | None]:
        """Where each of `HEAD` and `refs/heads/…` is now, or None if the remote lacks it.

        It waits for no other fetch. `depth` bounds what is fetched, and hides nothing that is here.
        """
        # Otherwise Git skips, with only a warning, the branches of a remote that is itself shallow.
        option = "--update-shallow" if depth is None else f"--depth={depth}"
        return self._fetch_refs(endpoint, refs, option, work, known)

    def fetch_with_blobs(self, endpoint: Endpoint, refs: Collection[str], work: WorkClass) -> None:
        """For a server that filters blobs out but will not hand over single ones (protocol v0)."""
        self._unfiltered.set()
        self._fetch_refs(endpoint, refs, "--refetch", work, ())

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
        """Searching for deltas pays only when a file of some size was rewritten."""
        config = _addressed(endpoint) | {"advice.graftFileDeprecated": "false"}
        options = [
            "--no-verify",
            "--recurse-submodules=no",
            "--thin" if with_deltas else "--no-thin",
        ]
        send = partial(
            push,
            self,
            _REMOTE,
            endpoint,
            updates,
            work,
            config=config if with_deltas else config | {"pack.window": "0"},
            env=self._history_ends_as_grafts(),
            budget=budget,
        )
        if not self._unsigned.is_set():
            try:
                return send(options=options)
            except GitError as error:  # the user's push.gpgSign holds only where it can
                if _NO_SIGNED_PUSH not in error.stderr:
                    raise
                self._unsigned.set()
        return send(options=[*options, "--no-signed"])

    def lfs_pre_push(
        self, endpoint: Endpoint, update: Update, objects: Collection[str], work: WorkClass
    ) -> GitResult:
        """What the hook of Git LFS does in a clone, for the commits after `update.expected`.

        It sees only `objects`: all remotes share the store, and anyone can write a pointer.
        """
        ref = f"refs/heads/{update.branch}"
        with private_git_dir(self, ()) as own:
            (own / "HEAD").write_text(f"{update.head}\n")  # where it looks for .lfsconfig
            lend(self.lfs_storage, objects, own / "lfs")
            return self.git(
                ["lfs", "pre-push", _REMOTE],
                work,
                stdin=f"{ref} {update.head} {ref} {update.expected or ABSENT}\n".encode(),
                config=_addressed(endpoint) | _LFS,
                env={"GIT_DIR": str(own)},
                endpoint=endpoint.for_git_lfs(),
                check=False,
            )

    def _history_ends_as_grafts(self) -> dict[str, str]:
        """A push names its shallow commits, and the server then walks all of its history to them.

        Grafts end the history at the same commits, and are not sent. Git 3 is to drop them.
        """
        if require_git() >= (3,):
            return {}
        return {
            "GIT_GRAFT_FILE": str(self.git_dir / "shallow"),
            "GIT_SHALLOW_FILE": str(self.git_dir / "not-shallow"),
        }

    def _fetch_refs(
        self,
        endpoint: Endpoint,
        refs: Collection[str],
        option: str,
        work: WorkClass,
        known: Collection[str],
    ) -> dict[str, str | None]:
        with self.in_use() as mirror:
            mirror.prepare()
            if not (recent := recent_tips(mirror.git_dir)) and not known:
                work = WorkClass.LIFECYCLE  # the first fetch is part of setting the mirror up
            with private_git_dir(mirror, mirror.has(known or recent)) as own:
                result = self._fetch(own, endpoint, [_refspec(it) for it in refs], [option], work)
                if not _fetched_or_found_nothing(result):
                    raise result.error()
                tips = {ref: _fetched_tip(own, ref) for ref in refs}
            remember_tips(mirror.git_dir, filter(None, tips.values()))
        if self._was_rebuilt_since(mirror):
            return self._fetch_refs(endpoint, refs, "--depth=1" if known else option, work, ())
        return tips

    def _got(
        self, endpoint: Endpoint, oids: set[str], work: WorkClass, options: Sequence[str] = ()
    ) -> bool:
        config = {"fetch.negotiationAlgorithm": "noop"}
        if endpoint.is_local:  # its search for deltas takes longer than all the rest
            config[f"remote.{_REMOTE}.uploadpack"] = "git -c pack.window=0 upload-pack"
        with self.in_use() as mirror:
            mirror.prepare()
            with private_git_dir(mirror, ()) as own:
                result = self._fetch(own, endpoint, oids, options, work, config)
        if result.returncode and not _NO_SUCH_OBJECT.search(result.stderr):
            error = result.error()
            if error.kind is not Failure.OTHER:
                raise error
        if self._was_rebuilt_since(mirror):
            return self._got(endpoint, oids, work)
        return self.has(oids) == oids

    def _was_rebuilt_since(self, used: Self) -> bool:
        """Then a caller outside `in_use` would not find what was fetched."""
        return self._held is None and used.git_dir != self.generations.present()

    def _fetch(
        self,
        git_dir: Path,
        endpoint: Endpoint,
        wanted: Collection[str],
        options: Sequence[str],
        work: WorkClass,
        config: dict[str, str] | None = None,
    ) -> GitResult:
        blobs = "--no-filter" if self._unfiltered.is_set() else "--filter=blob:none"
        quiet = ["--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"]
        return self.git(
            ["fetch", "--progress", blobs, "--no-prune", *quiet, *options, "--stdin", _REMOTE],
            work,
            stdin="".join(f"{item}\n" for item in wanted).encode(),
            config=_addressed(endpoint) | _PARTIAL | (config or {}),
            # Even a fetch would start more fetches of its own.
            env={"GIT_DIR": str(git_dir), "GIT_NO_LAZY_FETCH": "1"},
            endpoint=endpoint,
            check=False,
        )


def _addressed(endpoint: Endpoint) -> dict[str, str]:
    return {f"remote.{_REMOTE}.url": endpoint.url}


def _fetched_or_found_nothing(result: GitResult) -> bool:
    """A shallow fetch that matches nothing exits with 1 in silence, or under protocol v0 dies."""
    complaints = re.findall("^(?:fatal|error).*", result.stderr, re.MULTILINE)
    if complaints[:1] == ["fatal: no matching remote head"]:
        return True
    return result.returncode == 0 or (result.returncode == 1 and not complaints)


def _tracking(ref: str) -> str:
    """Hashed, so that any branch's name makes a file's."""
    return f"refs/fetched/{hashlib.sha256(ref.encode()).hexdigest()[:20]}"


def _fetched_tip(git_dir: Path, ref: str) -> str | None:
    with suppress(FileNotFoundError):
        return (git_dir / _tracking(ref)).read_text().strip()
    return None


def _refspec(ref: str) -> str:
    """Written as a pattern, because an exact name that is absent would fail the whole fetch."""
    pattern = "HEA*D" if ref == "HEAD" else ref.replace("refs/h", "refs/h*", 1)
    return f"+{pattern}:{_tracking(ref)}*"
