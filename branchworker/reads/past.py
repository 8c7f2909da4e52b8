"""A branch's earlier commits. A mirror is deepened only until it has the answer."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pygit2.enums import ObjectType

from branchworker.events.edits import DIRECTORY, SUBMODULE
from branchworker.events.errors import NotFound
from branchworker.events.text import to_text
from branchworker.reads.sources import WORK, Source
from branchworker.workers.commits.history import is_cut_off, pathspecs
from branchworker.workers.commits.tree import Entry, Tree, differences
from branchworker.workers.publishing.fetching import parent_commits
from branchworker.workers.repository import has_object

_DEPTHS = (64, 512, 4096, 2**31 - 1)
_MOST_COMPARED = 30  # deleted files, with one that was added; more would not fit in pathspecs
_LOG = ("log", "--no-show-signature", "--no-follow", "-z", "--encoding=UTF-8")


@dataclass(frozen=True, slots=True)
class Revision:
    """A commit in a history. `path` is the name at that commit, relative to the target."""

    id: str
    author: str
    subject: str
    date: float
    path: str


def require_ancestor(source: Source, tip: str | None, commit: str) -> None:
    """A mirror also holds other branches' commits, which must look like none at all."""
    repository = source.repository
    for _ in _ever_deeper(source, tip) if tip else ():
        with repository.objects() as objects:
            kind = has_object(objects, commit) and objects.odb.read_header(commit)[0]
        # By Git, since pygit2 would hold the GIL for the whole walk.
        command = ["merge-base", "--is-ancestor", commit, str(tip)]
        if kind == ObjectType.COMMIT and not repository.git(command, WORK, check=False).returncode:
            return
    raise NotFound(f"the branch has no commit {commit}")


def revisions(source: Source, tip: str, prefix: bytes, path: bytes, count: int) -> list[Revision]:
    """Newest first. A rename is followed only within `prefix`, which `path` starts with."""
    found: list[Revision] = []
    start: str | None = tip
    while start is not None and len(found) < count:
        part, start = _log(source, start, prefix, path, count - len(found), tip), None
        for revision in part:
            found.append(revision)
            if len(path) > len(prefix) and (origin := _origin(source, revision.id, prefix, path)):
                start, path = origin
                break
    return found


def discreet(source: Source, revision: Revision, prefix: bytes) -> Revision:
    """Without its subject if it changed anything outside `prefix`, since that may name it."""
    with source.repository.objects() as objects:
        parent = next(iter(parent_commits(objects, revision.id)), None)
        trees, directory = [Tree(objects, it) for it in (parent, revision.id)], b""
        for step in prefix.split(b"/")[:-1]:
            before, after = (set(it.listing(directory[:-1])) for it in trees)
            if any(name != step for name, _ in before ^ after):
                return replace(revision, subject="")
            directory += step + b"/"
    return revision


def _log(
    source: Source, start: str, prefix: bytes, path: bytes, count: int, tip: str
) -> list[Revision]:
    repository, name = source.repository, to_text(path[len(prefix) :])
    pathspec = [f":(literal){os.fsdecode(path)}"] if path else []
    command = [*_LOG, f"--max-count={count}", "--format=%H%n%at%n%an <%ae>%n%s", start, "--"]
    found: list[Revision] = []
    for _ in _ever_deeper(source, tip):
        cut_off = repository.shallow_commits()
        listing = repository.git([*command, *pathspec], WORK, config={"log.mailmap": "false"})
        rows = (it.split("\n", 3) for it in to_text(listing.stdout).split("\0") if it)
        found = [Revision(it[0], it[2], it[3], float(it[1] or 0), name) for it in rows]
        # Where history is cut off, a commit seems to add everything.
        with repository.objects() as objects:
            sound = [
                it for it in found if it.id not in cut_off or not parent_commits(objects, it.id)
            ]
        if len(found := sound) == count:
            break
    return found


def _origin(source: Source, commit: str, prefix: bytes, path: bytes) -> tuple[str, bytes] | None:
    """The commit before, and the name there, if this one gave a file or directory its name."""
    with source.repository.objects() as objects:
        parents = parent_commits(objects, commit)
        if len(parents) != 1 or (entry := Tree(objects, commit).entry(path)) is None:
            return None
        if (before := Tree(objects, parents[0])).entry(path) is not None:
            return None
        changes = differences(objects, parents[0], commit)
        gone = {it: old for it, old, new in changes if old and not new and it.startswith(prefix)}
        if entry.mode == DIRECTORY:  # only if it was moved whole
            added = next(it for it, *_ in changes if it.startswith(path + b"/"))[len(path) :]
            formers = (it.removesuffix(added) for it in gone if it.endswith(added))
            inside = (it for it in formers if len(it) > len(prefix))
            former = next((it for it in inside if before.entry(it) == entry), None)
            return None if former is None else (parents[0], former)
    former = _former_name(source, parents[0], commit, path, entry, gone)
    return None if former is None else (parents[0], former)


def _former_name(
    source: Source, parent: str, commit: str, path: bytes, entry: Entry, gone: dict[bytes, Entry]
) -> bytes | None:
    """By Git's own measure of similarity, which needs the contents."""
    name = os.path.basename(path)
    nearest = sorted(gone, key=lambda it: (gone[it].oid != entry.oid, os.path.basename(it) != name))
    if not nearest or entry.mode == SUBMODULE:
        return None
    if gone[nearest[0]].oid == entry.oid:
        return nearest[0]
    rivals = [it for it in nearest[:_MOST_COMPARED] if gone[it].mode != SUBMODULE]
    source.get_blobs({entry.oid, *(gone[it].oid for it in rivals)})
    command = ["diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=R", parent, commit]
    fields = source.repository.git([*command, "--", *pathspecs([path, *rivals])], WORK).stdout
    names = fields.split(b"\0")
    return dict(zip(names[2::3], names[1::3], strict=True)).get(path)


def _ever_deeper(source: Source, tip: str) -> Iterator[None]:
    """Yields for each look, until the whole history is here."""
    yield
    for depth in _DEPTHS:
        if not is_cut_off(source.repository, tip, WORK):
            return
        source.deepen(depth)
        yield
