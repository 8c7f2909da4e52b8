"""Any number of commits, on any number of branches, in one `git fast-import`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from branchworker.admission import WorkClass
from branchworker.events.edits import SUBMODULE
from branchworker.events.text import to_bytes
from branchworker.workers.commits.blobs import Blobs
from branchworker.workers.commits.crowds import Change, with_trees
from branchworker.workers.commits.plan import Plan, PlannedCommit
from branchworker.workers.commits.tree import Entry
from branchworker.workers.repository import Repository

# Reset to nothing at the end, so that no ref is ever written or locked; pushes name commit ids.
_REF = b"refs/branchworker/import"
_NEEDS_ESCAPE = re.compile(rb'["\\\x00-\x1f\x7f]')
BULK_CHANGES = 16  # per commit
_SMALL = 64 * 1024
_CONFIG = {"core.ignoreCase": "false"}  # it would fold names that differ only in case

Line = tuple[str | None, Iterable[PlannedCommit]]
"""A parent, and the commits that follow it."""


def quote(path: bytes) -> bytes:
    return b'"%s"' % _NEEDS_ESCAPE.sub(_escaped, path)


def _escaped(found: re.Match[bytes]) -> bytes:
    return b"\\%03o" % found[0][0]


def import_commits(
    repository: Repository, plans: Sequence[Plan], blobs: Blobs, committer: str, work: WorkClass
) -> None:
    """Write the planned commits, and put each one's id in its verdict."""
    commits = [commit for plan in plans for commit in plan.commits]
    if not commits:
        return
    # Each blob is tried as a delta of the unrelated one before it. That is wasted on a bulk
    # import; deltas pay only for the trees of many small commits.
    bulk = sum(len(commit.changes) for commit in commits) > BULK_CHANGES * len(commits)
    crowded = {
        mark: with_trees(repository, commit.changes, commit.crowds, work)
        for mark, commit in enumerate(commits, 1)
        if commit.crowds
    }
    lines = [(plan.parent, plan.commits) for plan in plans]
    import_lines(repository, lines, blobs, committer, work, bulk=bulk, crowded=crowded)


def import_lines(
    repository: Repository,
    lines: Iterable[Line],
    blobs: Blobs,
    committer: str,
    work: WorkClass,
    *,
    bulk: bool = False,
    crowded: Mapping[int, tuple[list[Change], list[Change]]] | None = None,
) -> None:
    """The commits are taken one by one while Git runs, so whatever gives them may start no Git."""
    sent: list[PlannedCommit] = []
    options = ["--date-format=raw-permissive", *(["--depth=0"] if bulk else [])]
    result = repository.git(
        # Without --done, a stream that was cut short would still commit.
        ["fast-import", "--quiet", "--done", *options],
        work,
        stdin=_commands(lines, sent, crowded or {}, blobs, to_bytes(committer)),
        config=_CONFIG,
    )
    for commit, commit_id in zip(sent, result.stdout.decode().split(), strict=True):
        commit.verdict.commit = commit_id


def import_sides(
    repository: Repository, trees: Sequence[Mapping[bytes, Entry]], blobs: Blobs, work: WorkClass
) -> list[str]:
    """The commits of a merge's two sides, given the files of its base and then of each."""

    def commands() -> Iterator[bytes]:
        for mark, files in enumerate(trees, 1):
            yield b"commit %s\nmark :%d\ncommitter a <a> 0 +0000\ndata 0\n" % (_REF, mark)
            yield b"from :1\ndeleteall\n" if mark > 1 else b""
            yield from _changes(files.items(), blobs)
        yield b"get-mark :2\nget-mark :3\nreset %s\ndone\n" % _REF

    command = ["fast-import", "--quiet", "--done", "--depth=0"]
    result = repository.git(command, work, stdin=commands(), config=_CONFIG)
    return result.stdout.decode().split()


def _commands(
    lines: Iterable[Line],
    sent: list[PlannedCommit],
    crowded: Mapping[int, tuple[list[Change], list[Change]]],
    blobs: Blobs,
    committer: bytes,
) -> Iterator[bytes]:
    for tip, commits in lines:
        yield b"reset %s\n" % _REF
        start = b"from %s\n" % tip.encode() if tip else b""
        for commit in commits:
            sent.append(commit)
            mark = len(sent)
            changes, in_trees = crowded.get(mark) or (commit.changes, [])
            for _, entry in in_trees:
                if entry is not None and (content := _content(blobs, entry)) is not None:
                    yield from (b"blob\ndata %d\n" % len(content), content, b"\n")
            date, message = commit.date.encode(), to_bytes(commit.message).rstrip(b"\n") + b"\n"
            yield b"commit %s\nmark :%d\nauthor %s %s\ncommitter %s %s\ndata %d\n%s%s" % (
                _REF, mark, to_bytes(commit.author), date, committer, date,
                len(message), message, start,
            )  # fmt: skip
            start = b""
            for parent in commit.merged_parents:
                yield b"merge %s\n" % parent.encode()
            yield from _changes(changes, blobs)
    yield b"".join(b"get-mark :%d\n" % number for number in range(1, len(sent) + 1))
    yield b"reset %s\ndone\n" % _REF


def _changes(changes: Iterable[Change], blobs: Blobs) -> Iterator[bytes]:
    for path, entry in changes:
        if entry is None:
            yield b"D %s\n" % quote(path)
        elif (content := _content(blobs, entry)) is None:
            yield b"M %o %s %s\n" % (entry.mode, entry.oid.encode(), quote(path))
        else:
            header = b"M %o inline %s\ndata %d\n" % (entry.mode, quote(path), len(content))
            if len(content) < _SMALL:
                yield header + content + b"\n"
            else:  # not worth a copy
                yield from (header, content, b"\n")
    yield b"\n"


def _content(blobs: Blobs, entry: Entry) -> bytes | None:
    """None for what the repository has already, or never holds."""
    source = None if entry.mode == SUBMODULE else blobs.sources.get(entry.oid)
    return None if source is None else blobs.content(source)
