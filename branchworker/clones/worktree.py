"""Brings a clone's index and files up to HEAD after we have moved it."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from branchworker.admission import Budget, WorkClass
from branchworker.clones import index, swap
from branchworker.clones.clone import IndexFacts
from branchworker.clones.ledger import NOTHING, Ledger
from branchworker.clones.staging import Staging
from branchworker.events.edits import DELETED, REGULAR, SUBMODULE
from branchworker.events.errors import BranchworkerError
from branchworker.events.paths import git_problem, parents_of
from branchworker.events.text import listed, to_text
from branchworker.folders.comparison import Source
from branchworker.folders.layout import is_temporary
from branchworker.folders.nested import Nested
from branchworker.folders.reading import Reader, Version
from branchworker.workers.commits.tree import Entry, Tree, differences
from branchworker.workers.journal import baseline
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.journal.pending import StoredEdit
from branchworker.workers.publishing.lfs import object_named_by
from branchworker.workers.repository import is_true

_DOWNLOAD_BUDGET = Budget()
_UNKNOWN = Entry(-1, "")
_OPEN = "a program has it open for writing"
_IN_THE_WAY = "something that is in no commit stands in its way"


class PullBlocked(BranchworkerError):
    pass


class WorkTree:
    """Every method needs the ledger's exclusive hold."""

    def __init__(self, ledger: Ledger, source: Source) -> None:
        self._ledger = ledger
        self._clone = ledger.clone
        self._source = source
        self._root = root = ledger.clone.work_tree
        git_dir = ledger.clone.git_dir
        # Renames stay on one filesystem, and watchers of two subfolders stay apart.
        home = git_dir if root.stat().st_dev == git_dir.stat().st_dev else root
        name = f".branchworker-{hashlib.sha256(source.layout.scope).hexdigest()[:10]}"
        self._staging = Staging(home / name, root)
        self._indexed: dict[bytes, Entry] = {}  # what the index was given for files that lag
        self._indexed_at: str | None = None  # while HEAD stays there, a poll leaves the index alone
        self._stuck: dict[bytes, str] = {}  # why they lag

    def has_released_files(self) -> bool:
        """Whether a file that could not be replaced has been closed. Needs no hold."""
        waiting = (path for path, why in self._stuck.copy().items() if why == _OPEN)
        return not all(swap.is_open_for_writing(self._file(path)) for path in waiting)

    def outdated(self, edits: Collection[StoredEdit], work: WorkClass) -> set[bytes]:
        """The paths whose last edit is not what a look at the folder would find now."""
        files = {it.path: Entry(it.mode, it.oid) for it in edits if it.mode != SUBMODULE}
        on_disk = self._on_disk(files, work)
        with self._clone.objects() as objects:
            tree = Tree(objects, self._ledger.head)
            committed = {path: tree.file(path) or NOTHING for path in files}
        changed = {path for path in files if not self._is(path, on_disk[path], files[path])}
        return changed | self._never_committed(set(files), committed, work)

    def let_go(self, edits: Iterable[StoredEdit], work: WorkClass) -> set[bytes]:
        """The files that these edits write, and that the user has since untracked and ignored."""
        if not (dropped := self._ledger.dropped):
            return set()
        written = {it.path for it in edits if it.mode != DELETED and not it.is_void}
        return self._source.ignores.ignored([*filter(self._is_reachable, written & dropped)], work)

    def lagging_after(
        self, head: str | None, facts: IndexFacts, work: WorkClass
    ) -> tuple[dict[bytes, Seen], int]:
        """The rows that a move to `head` needs, and how many files it changes.

        Raises if it touches work that we would never commit, and so could never merge.
        """
        ledger = self._ledger
        with self._clone.objects() as objects:
            changes = differences(objects, ledger.head, head)
        with ledger.journal.read() as db:
            rows = baseline.below(db, ledger.folder, b"")
        old = {path: before or NOTHING for path, before, _ in changes}
        if unsafe := [path for path in old if git_problem(path)]:
            raise PullBlocked(f"the remote has paths that Git forbids: {_listed(unsafe)}")
        blobs = [after.oid for _, _, after in changes if after and after.mode != SUBMODULE]
        self._clone.fetch_missing(blobs, work)
        on_disk = self._on_disk([path for path in old if path not in rows], work)
        changed = {
            path
            for path, _, after in changes
            if path in on_disk
            and old[path].mode != SUBMODULE
            and not any(self._is(path, on_disk[path], it) for it in (old[path], after or NOTHING))
        }
        blocked = self._never_committed(changed, old, work) | (facts.frozen & old.keys())
        blocked |= self._staged(work, {it for it in old if not self._source.layout.covers(it)})
        if blocked:
            raise PullBlocked(
                f"the remote changed {_listed(blocked)}, where the clone has changes that are"
                " ignored, excluded, hidden from the index (skip-worktree, assume-unchanged) or"
                " outside the watched folder; commit, stash or move them"
            )
        behind = {path: Seen(*entry, b"") for path, entry in old.items() if path not in rows}
        return behind, len(old)

    def update(self, work: WorkClass, committed: Collection[bytes] = ()) -> None:
        """Safe to repeat, and it finishes what a crash cut short."""
        ledger = self._ledger
        self._staging.clear()
        with ledger.journal.read() as db:
            rows = baseline.below(db, ledger.folder, b"")
            busy = {edit.path for edit in ledger.unrecorded(db)} if rows else set()
        told, self._stuck = self._stuck, {}
        if not rows and not committed:
            return
        with self._clone.objects() as objects:
            tree = Tree(objects, ledger.head)
            wanted = {path: tree.file(path) or NOTHING for path in {*rows, *committed}}
        apart = {path for path, row in rows.items() if row[:2] != wanted[path]}
        behind = {path: Entry(*rows[path][:2]) for path in apart - busy}
        level = (rows.keys() - apart) - (busy - set(committed))
        # The index goes first: while it lags, any commit of the user's undoes the change.
        lagging = {*behind, *(ledger.lagging() if busy else ()), *committed} - level
        entries = {path: wanted[path] for path in lagging}
        if self._indexed_at != ledger.head:
            self._indexed, self._indexed_at = {}, ledger.head
        index.set_entries(ledger, dict(entries.items() - self._indexed.items()), work)
        self._indexed = {path: entry for path, entry in entries.items() if path in rows}
        arrived: set[bytes] = set()
        try:
            arrived = self._bring_down(behind, wanted, work) if behind else arrived
        finally:  # a filter that fails to deliver one file must not leave the others unfinished
            self._finish(wanted, level | arrived, busy, work)
        for path, why in sorted(self._stuck.items() - told.items()):
            ledger.tell(f"{to_text(path)} cannot be brought up to date yet: {why}")

    def _finish(
        self, wanted: Mapping[bytes, Entry], paths: set[bytes], busy: set[bytes], work: WorkClass
    ) -> None:
        ledger = self._ledger
        files = {
            path
            for path in paths
            if wanted[path].mode not in (DELETED, SUBMODULE)
            and self._is_reachable(path)
            and (self._file(path).is_file() or self._file(path).is_symlink())
        }
        others = paths - files - self._indexed.keys()
        index.set_entries(ledger, {path: wanted[path] for path in others}, work)
        index.add_files(ledger, files, work)
        self._indexed = {path: it for path, it in self._indexed.items() if path not in paths}
        if done := paths - busy:
            ledger.journal.write(lambda db: baseline.forget(db, ledger.folder, done)).result()

    def _never_committed(
        self, paths: set[bytes], old: Mapping[bytes, Entry], work: WorkClass
    ) -> set[bytes]:
        ignores, layout = self._source.ignores, self._source.layout
        inside = set(filter(layout.covers, paths))
        untracked = {path for path in inside if old[path] == NOTHING}
        left_out = ignores.excluded(inside, work) | ignores.ignored(untracked, work)
        return (paths - inside) | left_out | set(filter(is_temporary, untracked))

    def _staged(self, work: WorkClass, paths: set[bytes]) -> set[bytes]:
        if not paths:
            return set()
        command = ["diff", "--cached", "--name-only", "--no-renames", "-z"]
        return paths & set(self._clone.git(command, work).stdout.split(b"\0"))

    def _on_disk(self, paths: Collection[bytes], work: WorkClass) -> dict[bytes, Entry]:
        """What Git would store for each. A directory counts as no file."""
        found = dict.fromkeys(paths, NOTHING)
        files = {}
        for path in filter(self._is_reachable, paths):
            with suppress(FileNotFoundError):
                if not stat.S_ISDIR((info := self._file(path).lstat()).st_mode):
                    files[path] = info
        for read in Reader(self._clone, self._clone.config, work).read(files):
            found[read.path] = Entry(read.mode, read.oid) if isinstance(read, Version) else _UNKNOWN
        return found

    def _is(self, path: bytes, on_disk: Entry, entry: Entry) -> bool:
        if on_disk.mode not in REGULAR or entry.mode not in REGULAR:
            return on_disk.oid == entry.oid
        if on_disk.mode != entry.mode and is_true(self._clone.config().get("core.filemode", "1")):
            return False
        if on_disk.oid == entry.oid:
            return True
        # Git leaves a file that was committed with CRLF as it is, whatever `text=auto` says.
        raw = Reader(self._clone, self._clone.config, WorkClass.INTERACTIVE).raw(path)
        return isinstance(raw, Version) and raw.oid == entry.oid

    def _bring_down(
        self, behind: Mapping[bytes, Entry], wanted: Mapping[bytes, Entry], work: WorkClass
    ) -> set[bytes]:
        """Replace the files that are still what their rows say. Return those now at HEAD."""
        unfit = {path: why for path in behind if (why := self._clone.unfit(path))}
        for path, why in unfit.items():
            if wanted[path] != NOTHING:
                self._stuck[path] = f"its path {why}; rename it on the remote"
        behind = {path: entry for path, entry in behind.items() if path not in unfit}
        links = {path for path, entry in behind.items() if entry.mode == SUBMODULE}
        arrived = {path for path in links if self._has_followed(path, wanted[path], work)}
        vacated = {path for path in links - arrived if not os.path.lexists(self._file(path))}
        old = {p: NOTHING if p in vacated else behind[p] for p in behind.keys() - links | vacated}
        new = {path: NOTHING if wanted[path].mode == SUBMODULE else wanted[path] for path in old}
        # Taken before the content is judged, so that a save in between fails the swap.
        prints = {p: swap.fingerprint(self._file(p)) for p in old if self._is_reachable(p)}
        on_disk = self._on_disk(old, work)
        stale: dict[bytes, str | None] = {}
        for path in sorted(old, key=lambda path: (new[path] != NOTHING, path)):  # deletions first
            if self._is(path, on_disk[path], new[path]):
                arrived.add(path)
            elif not self._is(path, on_disk[path], old[path]):
                self._ledger.suggestions.add(path)
            elif swap.is_open_for_writing(self._file(path)):
                self._stuck[path] = _OPEN
            else:
                stale[path] = None if on_disk[path] == NOTHING else prints.get(path)
        arrived |= self._replace(stale, new, work) if stale else set()
        for path in arrived:
            if wanted[path].mode == SUBMODULE and self._make_parents(path):
                self._file(path).mkdir(exist_ok=True)
        return arrived | (unfit.keys() - self._stuck.keys())

    def _has_followed(self, path: bytes, wanted: Entry, work: WorkClass) -> bool:
        """A submodule's checkout is the user's to update or remove; an empty directory is not."""
        directory = self._file(path)
        if wanted.mode == SUBMODULE:
            if not os.path.lexists(directory / ".git"):
                return True
            if Nested(self._root, path, self._clone.cancel).head(work) == wanted.oid:
                return True
            self._stuck[path] = "it is a submodule, so run `git submodule update`"
        elif self._is_reachable(path):
            with suppress(OSError):
                directory.rmdir()
            if os.path.lexists(directory):
                self._stuck[path] = "the remote removed this submodule, so remove its checkout"
        return False

    def _replace(
        self, expected: Mapping[bytes, str | None], new: Mapping[bytes, Entry], work: WorkClass
    ) -> set[bytes]:
        staging, replaced = self._staging, set()
        staging.begin()
        try:
            self._check_out({path: new[path] for path in expected if new[path] != NOTHING}, work)
            planned = staging.plan({os.fsdecode(path): it for path, it in expected.items()})
            self._ledger.check_unmoved()
            for number, (name, replacement) in enumerate(planned.items()):
                path = os.fsencode(name)
                try:
                    if new[path] == NOTHING:
                        replacement = replacement._replace(new=None)  # a directory may be staged
                    elif not self._make_way(path):
                        self._stuck[path] = _IN_THE_WAY
                        continue
                    if not staging.replace(number, name, replacement):
                        self._ledger.suggestions.add(path)
                        self._stuck[path] = _OPEN  # or it was a moment ago
                        continue
                except OSError as error:
                    self._stuck[path] = error.strerror or str(error)
                    continue
                replaced.add(path)
                if new[path] == NOTHING:
                    self._prune_parents(path)
        finally:
            staging.clear()
        return replaced

    def _check_out(self, entries: Mapping[bytes, Entry], work: WorkClass) -> None:
        """Git applies line endings and smudge filters, into a directory of our own."""
        if not entries:
            return
        clone, budget = self._clone, None
        env = {"GIT_INDEX_FILE": str(self._staging.directory / "index")}
        config = {"core.splitIndex": "false", "core.fsmonitor": "false"}
        clone.git(index.SET_ENTRIES, work, stdin=index.index_info(entries), env=env, config=config)
        if self._any_in_lfs(entries.values()):
            env["GIT_LFS_PROGRESS"] = "/dev/stderr"  # which tells a slow download from a hung one
            budget = _DOWNLOAD_BUDGET
        command = ["checkout-index", "--all", f"--prefix={self._staging.new}/"]
        clone.git(command, work, env=env, config=config, budget=budget)

    def _any_in_lfs(self, entries: Collection[Entry]) -> bool:
        if "filter.lfs.smudge" not in self._clone.config():
            return False
        with self._clone.objects() as objects:
            return any(object_named_by(objects[it.oid].read_raw()) for it in entries)

    def _file(self, path: bytes) -> Path:
        return self._root / os.fsdecode(path)

    def _is_reachable(self, path: bytes) -> bool:
        """Never through a symbolic link, which could lead out of the clone."""
        if self._clone.unfit(path):
            return False
        parents = map(self._file, parents_of(path))
        return all(parent.is_dir() and not parent.is_symlink() for parent in parents)

    def _make_parents(self, path: bytes) -> bool:
        for parent in map(self._file, parents_of(path)):
            with suppress(FileExistsError):
                parent.mkdir()
            if parent.is_symlink() or not parent.is_dir():
                return False
        return True

    def _make_way(self, path: bytes) -> bool:
        """Only empty directories give way."""
        if not self._make_parents(path):
            return False
        file = self._file(path)
        if file.is_symlink() or not file.is_dir():
            return True
        directories = [os.fspath(file)]
        for directory in directories:  # os.walk recurses
            with os.scandir(directory) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        return False
                    directories.append(entry.path)
        for directory in reversed(directories):
            os.rmdir(directory)
        return True

    def _prune_parents(self, path: bytes) -> None:
        watched = self._source.layout.watched
        with suppress(OSError):
            for parent in map(self._file, reversed(parents_of(path))):
                if not watched.is_relative_to(parent):
                    parent.rmdir()


def _listed(paths: Collection[bytes]) -> str:
    return listed([to_text(path) for path in sorted(paths)])
