"""Brings a clone's index and files up to HEAD after we have moved it."""

import os
import shutil
import stat
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from branchworker.admission import WorkClass
from branchworker.clones import swap
from branchworker.clones.clone import IndexFacts
from branchworker.clones.ledger import Ledger
from branchworker.events.edits import ABSENT, DELETED, REGULAR, SUBMODULE
from branchworker.events.errors import BranchworkerError
from branchworker.events.paths import parents_of, path_problem
from branchworker.events.text import listed, to_text
from branchworker.folders.comparison import Source
from branchworker.folders.layout import is_temporary
from branchworker.folders.reading import Reader, Version
from branchworker.workers.commits.tree import Entry, Tree, differences
from branchworker.workers.journal import baseline
from branchworker.workers.journal.baseline import Seen
from branchworker.workers.repository import nul_separated

_NOTHING = Entry(DELETED, ABSENT)
_UNKNOWN = Entry(-1, "")
_LOCK_TRIES = 100


class PullBlocked(BranchworkerError):
    pass


class WorkTree:
    """Every method needs the ledger's exclusive hold."""

    def __init__(self, ledger: Ledger, source: Source) -> None:
        self._ledger = ledger
        self._clone = ledger.clone
        self._source = source
        self._root = ledger.clone.work_tree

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
        old = {path: before or _NOTHING for path, before, _ in changes}
        if unsafe := [path for path in old if path_problem(path)]:
            raise PullBlocked(f"the remote has paths that Git forbids: {_listed(unsafe)}")
        on_disk = self._on_disk([path for path in old if path not in rows], work)
        changed = {
            path
            for path, _, after in changes
            if path in on_disk
            and old[path].mode != SUBMODULE
            and not any(self._is(path, on_disk[path], it) for it in (old[path], after or _NOTHING))
        }
        blocked = self._never_committed(changed, old, work) | (facts.frozen & old.keys())
        blocked |= self._staged(work, {it for it in old if not self._source.layout.covers(it)})
        if blocked:
            raise PullBlocked(
                f"the remote changed {_listed(blocked)}, where the clone has changes that are"
                " ignored, excluded or outside the watched folder; commit, stash or move them"
            )
        return {path: Seen(*entry, b"") for path, entry in old.items() if path not in rows}, len(
            old
        )

    def update(self, work: WorkClass, committed: Collection[bytes] = ()) -> None:
        """Safe to repeat, and it finishes what a crash cut short."""
        ledger = self._ledger
        with ledger.journal.read() as db:
            rows = baseline.below(db, ledger.folder, b"")
            busy = {edit.path for edit in ledger.unrecorded(db)} if rows else set()
        if not rows and not committed:
            return
        with self._clone.objects() as objects:
            tree = Tree(objects, ledger.head)
            wanted = {path: tree.file(path) or _NOTHING for path in {*rows, *committed}}
        level = {path for path, row in rows.items() if row[:2] == wanted[path]}
        behind = {p: Entry(*row[:2]) for p, row in rows.items() if p not in level and p not in busy}
        arrived = self._bring_down(behind, wanted, work) if behind else set()
        self._update_index(wanted, level | arrived | (set(committed) - behind.keys()), work)
        self._set_entries({path: wanted[path] for path in behind.keys() - arrived}, work)
        ledger.suggestions |= {p for p in behind.keys() - arrived if behind[p].mode != SUBMODULE}
        done = (level | arrived) - busy
        ledger.journal.write(lambda db: baseline.forget(db, ledger.folder, done)).result()

    def _never_committed(
        self, paths: set[bytes], old: Mapping[bytes, Entry], work: WorkClass
    ) -> set[bytes]:
        ignores, layout = self._source.ignores, self._source.layout
        inside = set(filter(layout.covers, paths))
        untracked = {path for path in inside if old[path] == _NOTHING}
        left_out = ignores.excluded(inside, work) | ignores.ignored(untracked, work)
        return (paths - inside) | left_out | set(filter(is_temporary, untracked))

    def _staged(self, work: WorkClass, paths: set[bytes]) -> set[bytes]:
        if not paths:
            return set()
        command = ["diff", "--cached", "--name-only", "--no-renames", "-z"]
        return paths & set(self._clone.git(command, work).stdout.split(b"\0"))

    def _on_disk(self, paths: Collection[bytes], work: WorkClass) -> dict[bytes, Entry]:
        """What Git would store for each. A directory counts as no file."""
        found = dict.fromkeys(paths, _NOTHING)
        files = {}
        for path in filter(self._is_reachable, paths):
            with suppress(FileNotFoundError):
                if not stat.S_ISDIR((info := self._file(path).lstat()).st_mode):
                    files[path] = info
        for read in Reader(self._clone, self._clone.config, work).read(files):
            found[read.path] = Entry(read.mode, read.oid) if isinstance(read, Version) else _UNKNOWN
        return found

    def _is(self, path: bytes, on_disk: Entry, entry: Entry) -> bool:
        if on_disk.oid == entry.oid:
            return True
        if on_disk.mode not in REGULAR or entry.mode not in REGULAR:
            return False
        # Git leaves a file that was committed with CRLF as it is, whatever `text=auto` says.
        raw = Reader(self._clone, self._clone.config, WorkClass.INTERACTIVE).raw(path)
        return isinstance(raw, Version) and raw.oid == entry.oid

    def _bring_down(
        self, behind: Mapping[bytes, Entry], wanted: Mapping[bytes, Entry], work: WorkClass
    ) -> set[bytes]:
        """Replace the files that are still what their rows say. Return those now at HEAD."""
        files = [path for path in behind if SUBMODULE not in (behind[path].mode, wanted[path].mode)]
        # Taken before the content is judged, so that a save in between fails the swap.
        prints = {p: swap.fingerprint(self._file(p)) for p in files if self._is_reachable(p)}
        on_disk = self._on_disk(files, work)
        arrived = {path for path in files if on_disk[path] == wanted[path]}
        stale = [p for p in files if p not in arrived and self._is(p, on_disk[p], behind[p])]
        for path in behind.keys() - files:
            if wanted[path].mode == SUBMODULE and self._make_way(path):
                self._file(path).mkdir(exist_ok=True)
        same_device = self._root.stat().st_dev == self._clone.git_dir.stat().st_dev
        staging = Path(
            mkdtemp(prefix=".branchworker-", dir=self._clone.git_dir if same_device else self._root)
        )
        try:
            self._check_out({p: wanted[p] for p in stale if wanted[p] != _NOTHING}, staging, work)
            for path in sorted(stale, key=lambda path: wanted[path] != _NOTHING):  # deletions first
                new = None if wanted[path] == _NOTHING else staging / "new" / os.fsdecode(path)
                expected = None if on_disk[path] == _NOTHING else prints.get(path)
                if new is not None and not self._make_way(path):
                    continue
                if swap.replace(self._file(path), expected, new, staging / "aside"):
                    arrived.add(path)
                    if new is None:
                        self._prune_parents(path)
        finally:
            if not os.path.lexists(staging / "aside"):  # an error left the user's file there
                shutil.rmtree(staging)
        return arrived

    def _check_out(self, entries: Mapping[bytes, Entry], staging: Path, work: WorkClass) -> None:
        """Git applies line endings and smudge filters, into a directory of our own."""
        if entries:
            env = {"GIT_INDEX_FILE": str(staging / "index")}
            config = {"core.splitIndex": "false", "core.fsmonitor": "false"}
            for command, stdin in (
                (["update-index", "-z", "--index-info"], _index_info(entries)),
                (["checkout-index", "--all", f"--prefix={staging}/new/"], None),
            ):
                self._clone.git(command, work, stdin=stdin, env=env, config=config)

    def _update_index(
        self, wanted: Mapping[bytes, Entry], paths: set[bytes], work: WorkClass
    ) -> None:
        """From the files where possible, which gives the index their stamps too."""
        on_disk = {
            path
            for path in paths
            if wanted[path].mode not in (DELETED, SUBMODULE)
            and self._is_reachable(path)
            and (self._file(path).is_file() or self._file(path).is_symlink())
        }
        self._set_entries({path: wanted[path] for path in paths - on_disk}, work)
        if on_disk:
            options = ["--add", "--remove", "--replace", "--ignore-skip-worktree-entries"]
            self._write_index([*options, "-z", "--stdin"], nul_separated(sorted(on_disk)), work)

    def _set_entries(self, entries: Mapping[bytes, Entry], work: WorkClass) -> None:
        if entries:
            self._write_index(["-z", "--index-info"], _index_info(entries), work)

    def _write_index(self, options: list[str], stdin: bytes, work: WorkClass) -> None:
        for _ in range(_LOCK_TRIES):
            before = self._clone.index_stamp()
            result = self._clone.git(["update-index", *options], work, stdin=stdin, check=False)
            if result.returncode == 0:
                self._clone.index_rewritten(before)
                return
            if "index.lock" not in result.stderr:
                break
            time.sleep(0.03)
        raise result.error()

    def _file(self, path: bytes) -> Path:
        return self._root / os.fsdecode(path)

    def _is_reachable(self, path: bytes) -> bool:
        """Never through a symbolic link, which could lead out of the clone."""
        parents = map(self._file, parents_of(path))
        return all(parent.is_dir() and not parent.is_symlink() for parent in parents)

    def _make_way(self, path: bytes) -> bool:
        for parent in map(self._file, parents_of(path)):
            with suppress(FileExistsError):
                parent.mkdir()
            if parent.is_symlink() or not parent.is_dir():
                return False
        if not self._file(path).is_symlink():
            for directory, _, _ in os.walk(self._file(path), topdown=False):
                with suppress(OSError):
                    os.rmdir(directory)
        return True

    def _prune_parents(self, path: bytes) -> None:
        watched = self._source.layout.watched
        with suppress(OSError):
            for parent in map(self._file, reversed(parents_of(path))):
                if not watched.is_relative_to(parent):
                    parent.rmdir()


def _index_info(entries: Mapping[bytes, Entry]) -> bytes:
    ordered = sorted(entries.items(), key=lambda item: (item[1] != _NOTHING, item[0]))
    return b"".join(b"%o %s\t%s\0" % (mode, oid.encode(), path) for path, (mode, oid) in ordered)


def _listed(paths: Collection[bytes]) -> str:
    return listed([to_text(path) for path in sorted(paths)])
