"""A user's clone: finding it, and reading its branch, upstream, index and settings."""

import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pygit2

from branchworker.admission import Cancellation, Endpoint, WorkClass, run_git
from branchworker.clones import skip_marks
from branchworker.clones.commands import Commands
from branchworker.clones.libgit2 import allow_extensions, is_foreign, vouched_for
from branchworker.clones.routing import RemoteUrls, Settings, Upstream, Url, pushes_to_url, route
from branchworker.events.edits import REGULAR
from branchworker.events.errors import InvalidInput
from branchworker.events.paths import directories_of, path_problem
from branchworker.events.text import to_text
from branchworker.folders.file_reader import stamp_of
from branchworker.folders.git_files import outer_attribute_files, user_config_files
from branchworker.workers.commits.tree import Entry
from branchworker.workers.repository import READ_ERRORS, Repository, has_object, is_true, resolve

FETCH = ("fetch", "--progress", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules")
OUR_MOVE = "branchworker:"  # how our entries in a reflog start
_OPERATIONS = {
    "MERGE_HEAD": "a merge",
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "BISECT_LOG": "a bisect",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or revert",
}
_INTERRUPTED_BRANCH = ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START")
# Git writes the index first and HEAD after it, and in between the files belong to neither.
_INDEX_SETTLES = 0.1
_MARKS = {ord("h"): "assume-unchanged", ord("S"): "skip-worktree", ord("s"): "skip-worktree"}
_REFLOG_TAIL = 4096
_STAGING_ROOM = 32  # what the staging directory adds to a path
_SWITCHED_FROM = re.compile(r"checkout: moving from (\S+) to ")
_LISTED_URL = re.compile(r"^(.+?)\t(.+) \((fetch|push)\)(?: \[.*\])?$", re.MULTILINE)
_LOOSE_REF = re.compile(rb"([0-9a-f]{40})\n")
_LOCAL_SETTINGS = {
    "core.fsync": "committed",  # a ref must never name an object that a power cut can lose
    "fastimport.unpackLimit": "0",  # one pack, rather than a process and an fsync per object
}


class IndexFacts(NamedTuple):
    stamp: bytes
    frozen: Mapping[bytes, str]  # each with the mark that the user gave it
    unmerged: frozenset[bytes]
    resolved: frozenset[bytes]  # unmerged until lately
    dropped: frozenset[bytes]  # in HEAD only, as after `git rm --cached`
    added: frozenset[bytes]  # in the index only, as after `git add`
    is_empty: bool


class Move(NamedTuple):
    """An entry of a reflog."""

    old: str
    new: str
    why: str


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
        self._all_settings: dict[str, list[str]] = {}
        self._remotes: tuple[Settings, dict[str, RemoteUrls]] = ({}, {})  # and what they are from
        self._index: IndexFacts | None = None
        self.commands = Commands(work_tree, git_dir)
        self._is_foreign = is_foreign(work_tree, work_tree / ".git", git_dir, common_dir)
        allow_extensions()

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
        filters = (it for key, it in self.config().items() if key.endswith(".partialclonefilter"))
        if any("tree:" in it for it in filters):
            raise InvalidInput(f"{self.work_tree} was cloned without trees; {alternative}")
        if self.config().get("extensions.refstorage", "files") != "files":
            raise InvalidInput(
                f"{self.work_tree} keeps its refs in a reftable; convert it with"
                f" `git refs migrate --ref-format=files`, or {alternative}"
            )
        if self.config().get("extensions.objectformat", "sha1") != "sha1":
            raise InvalidInput(f"{self.work_tree} is a SHA-256 repository; {alternative}")
        try:
            with self.objects():
                pass
        except READ_ERRORS as error:
            raise InvalidInput(
                f"cannot read the clone at {self.work_tree} ({error}); {alternative}"
            ) from None

    @contextmanager
    def objects(self) -> Iterator[pygit2.Repository]:
        with ExitStack() as stack:
            with vouched_for() if self._is_foreign else nullcontext():
                objects = stack.enter_context(super().objects())
            yield objects

    def config(
        self, work: WorkClass = WorkClass.LIFECYCLE, *, fresh: bool = False
    ) -> dict[str, str]:
        stamp = b"/".join(map(_stamp, [f"{self.common_dir}/config", *user_config_files()]))
        if fresh or stamp != self._config_stamp:
            self._all_settings = every = self.all_settings(work)
            self._cached_settings = {key: values[-1] for key, values in every.items()}
            self._config_stamp = stamp
        return self._cached_settings

    def may_have_attributes(self, paths: Collection[bytes]) -> bool:
        """Most clones have no attribute file at all, and a save need not start Git to hear so."""
        if (outer := outer_attribute_files(self.config())) is None:
            return True
        directories = {path.rpartition(b"/")[0] + b"/" for path in paths} - {b"/"}
        parents = {b".", *directories_of(directories)}
        inner = (f"{self.work_tree}/{os.fsdecode(parent)}/.gitattributes" for parent in parents)
        return any(map(os.path.lexists, (*inner, f"{self.common_dir}/info/attributes", *outer)))

    def unfit(self, path: bytes) -> str | None:
        """Why a file cannot be checked out here, or None."""
        if problem := path_problem(path):
            return problem
        longest_name, longest_path = self._room
        if len(path) > longest_name and max(map(len, path.split(b"/"))) > longest_name:
            return "has a name that is too long for this disk"
        return "is too long for this disk" if len(path) > longest_path else None

    @cached_property
    def _room(self) -> tuple[int, int]:
        used = max(len(os.fsencode(it)) for it in (self.work_tree, self.git_dir)) + _STAGING_ROOM
        name, path = (os.pathconf(self.work_tree, it) for it in ("PC_NAME_MAX", "PC_PATH_MAX"))
        return name, path - used

    def case_settings(self) -> dict[str, str]:
        """What corrects `core.ignoreCase` for this disk, in a clone that came from another."""
        folds = os.path.lexists(self.work_tree / ".GIT")
        is_right = folds == is_true(self.config().get("core.ignorecase", ""))
        return {} if is_right else {"core.ignoreCase": str(folds)}

    def checked_out(self) -> str | None:
        head = to_text((self.git_dir / "HEAD").read_bytes()).strip()
        return (
            head.removeprefix("ref: refs/heads/") if head.startswith("ref: refs/heads/") else None
        )

    def own_branch(self) -> str:
        """The branch that is checked out, or the one that a detached HEAD has left."""
        if (branch := self.checked_out()) is not None:
            return branch
        notes = (self.git_dir / name for name in _INTERRUPTED_BRANCH)
        left = [to_text(it.read_bytes()).strip() for it in notes if it.exists()]
        moves = reversed(_moves(self.git_dir / "logs" / "HEAD"))
        left += [found[1] for move in moves if (found := _SWITCHED_FROM.match(move.why))]
        for branch in (name.removeprefix("refs/heads/") for name in left):
            if " " not in branch and self.tip(f"refs/heads/{branch}") is not None:
                return branch
        raise InvalidInput(f"HEAD is detached in {self.work_tree}; switch to a branch first")

    def tip(self, ref: str) -> str | None:
        """A save asks several times, so a loose ref is read without opening the repository."""
        with suppress(OSError), open(f"{self.common_dir}/{ref}", "rb", buffering=0) as file:
            if found := _LOOSE_REF.fullmatch(file.read(64)):
                return found[1].decode()
        with self.objects() as objects:
            return resolve(objects, ref)

    def recent_moves(self, ref: str, *, far: bool = False) -> list[Move]:
        return _moves(self.common_dir / "logs" / ref, _REFLOG_TAIL * (64 if far else 1))

    def recent_tips(self, ref: str) -> set[str]:
        return {tip for move in self.recent_moves(ref) for tip in (move.old, move.new)}

    def remotes(self) -> dict[str, Endpoint]:
        return {name: urls.fetch.endpoint for name, urls in self._remote_urls().items()}

    def is_local_only(self) -> bool:
        return not self.remotes() and not pushes_to_url(self._all_settings)

    def addresses(self) -> list[tuple[str, Endpoint]]:
        """Each URL of each remote, as it is written and as Git rewrites it."""
        return [
            (name, self._endpoint(url))
            for name, urls in self._remote_urls().items()
            for url in (
                *self._all_settings.get(f"remote.{name}.url", ()),
                *(it.text for it in (urls.fetch, *urls.push)),
            )
        ]

    def upstream(self, branch: str, chosen_remote: str | None = None) -> Upstream | None:
        """None: commit only. Raises InvalidInput."""
        remotes = self._remote_urls()
        return route(self._all_settings, remotes, branch, chosen_remote)

    def promisor(self) -> str | None:
        """The remote that has the blobs which a partial clone lacks."""
        config = self.config()
        keys = (key for key in config if key.startswith("remote.") and key.endswith(".promisor"))
        names = (key[len("remote.") : -len(".promisor")] for key in keys if is_true(config[key]))
        return next(names, config.get("extensions.partialclone"))

    def fetch_missing(self, oids: Iterable[str], work: WorkClass, *, check: bool = True) -> None:
        """In one request, where a partial clone left to itself would make one for each blob."""
        if (remote := self.promisor()) is None:
            return
        with self.objects() as objects:
            missing = "".join(f"{oid}\n" for oid in oids if not has_object(objects, oid))
        if missing:
            self.git(
                [*FETCH, "--no-tags", "--filter=blob:none", "--stdin", "--", remote],
                work,
                stdin=missing.encode(),
                config={"fetch.negotiationAlgorithm": "noop"},
                endpoint=self.remotes().get(remote),
                check=check,
            )

    def has_crlf(self, entry: Entry) -> bool:
        """Whether `text=auto` leaves the line endings of this blob's successors alone."""
        with self.objects() as objects:
            blob = objects.get(entry.oid) if entry.mode in REGULAR else None
            return isinstance(blob, pygit2.Blob) and not blob.is_binary and b"\r\n" in blob.data

    def has_hook(self, name: str) -> bool:
        """Newer Git also takes hooks from its settings; which ones is left for it to say."""
        configured = (key.startswith("hook.") and key.endswith(".event") for key in self.config())
        return os.access(self._hook(name), os.X_OK) or any(configured)

    def hook_text(self, name: str) -> str:
        hook = self._hook(name)
        return to_text(hook.read_bytes()) if os.access(hook, os.X_OK | os.R_OK) else ""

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
        return os.path.lexists(self.git_dir / "index.lock") or self.commands.known() is not None

    def lock_age(self) -> float:
        try:
            return time.time() - (self.git_dir / "index.lock").lstat().st_mtime
        except OSError:
            return 0

    def index(self, work: WorkClass) -> IndexFacts | None:
        """None while a Git command of the user's is, or may still be, at work."""
        stamp = self.index_stamp()
        if self.is_locked():
            return None
        if self._index is None or self._index.stamp != stamp:
            written = (self.git_dir / "index").stat().st_ctime if stamp else 0
            if abs(time.time() - written) < _INDEX_SETTLES:
                return None
            command = ["ls-files", "-v", "-z", "--cached", "--resolve-undo"]
            listing = self.git(command, work).stdout.split(b"\0")
            marked = [(entry[0], entry[2:]) for entry in listing if entry and entry[0] != ord("H")]
            command = ["diff", "--cached", "--diff-filter=AD", "--ita-visible-in-index"]
            command += ["--name-status", "--no-renames", "-z"]
            fields = self.git(command, work).stdout.split(b"\0") if stamp else []
            staged = list(zip(fields[::2], fields[1::2], strict=False))
            ours = skip_marks.read(self.git_dir)
            self._index = IndexFacts(
                stamp,
                {path: _MARKS[tag] for tag, path in marked if tag in _MARKS and path not in ours},
                frozenset(path for tag, path in marked if tag in b"Mm"),
                frozenset(rest.partition(b"\t")[2] for tag, rest in marked if tag == ord("U")),
                frozenset(path for change, path in staged if change == b"D"),
                frozenset(path for change, path in staged if change == b"A"),
                is_empty=not any(listing),
            )
        return self._index

    def index_has_changed(self) -> bool:
        """Since it was last listed, and other than by us."""
        return self._index is not None and self._index.stamp != self.index_stamp()

    def index_rewritten(self, stamp_before: bytes, paths: Collection[bytes]) -> None:
        """We know what our own updates change, so a save does not list a large index."""
        if self._index is not None and self._index.stamp == stamp_before:
            self._index = self._index._replace(
                stamp=self.index_stamp(),
                is_empty=False,
                dropped=self._index.dropped.difference(paths),
                added=self._index.added.difference(paths),
                frozen={path: it for path, it in self._index.frozen.items() if path not in paths},
            )

    def _hook(self, name: str) -> Path:
        configured = self.config().get("core.hookspath")
        hooks = Path(configured).expanduser() if configured else self.common_dir / "hooks"
        return self.work_tree / hooks / name

    def _remote_urls(self) -> dict[str, RemoteUrls]:
        """Git applies `insteadOf`, `pushInsteadOf` and `pushurl`."""
        self.config()
        if (settings := self._all_settings) != self._remotes[0]:
            listing = to_text(self.git(["remote", "--verbose"], WorkClass.LIFECYCLE).stdout)
            remotes: dict[str, RemoteUrls] = {}
            for name, text, use in _LISTED_URL.findall(listing):
                url = Url(text, self._endpoint(text))
                urls = remotes.setdefault(name, RemoteUrls(url, []))
                if use == "push":
                    urls.push.append(url)
            self._remotes = settings, remotes
        return self._remotes[1]

    def _endpoint(self, url: str) -> Endpoint:
        """Git reads the URL itself. This one serves for budgets, host limits and messages."""
        is_path = ":" not in url.partition("/")[0]
        try:
            return Endpoint.parse(self.work_tree / os.path.expanduser(url) if is_path else url)
        except InvalidInput:  # a remote helper's own syntax
            return Endpoint.parse(self.work_tree)


def _moves(reflog: Path, tail: int = _REFLOG_TAIL) -> list[Move]:
    """The last few, oldest first."""
    try:
        with reflog.open("rb") as log:
            skipped = log.seek(max(os.fstat(log.fileno()).st_size - tail, 0))
            lines = to_text(log.read()).split("\n")[1 if skipped else 0 : -1]
    except OSError:
        return []
    return [Move(line[:40], line[41:81], line.partition("\t")[2]) for line in lines]


def _stamp(path: Path | str) -> bytes:
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return b""
