"""Lets any number of fetches into one mirror run at once.

Git locks a repository's refs and its list of shallow commits for as long as a fetch lasts. So each
fetch gets a repository of its own that shares the mirror's objects, and what it learns is merged
into the mirror afterwards.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import pygit2

from branchworker.workers.locks import FileLock
from branchworker.workers.repository import Repository

_PREFIX = "tmp_fetch_"
_RUN = os.urandom(4).hex()  # a Git that outlived an earlier run may still write into its own
_MOST_TIPS = 32
_COMMIT_LINE = re.compile(rb"^([0-9a-f]{40})\n", re.MULTILINE)
_PARENT = re.compile(rb"^parent ([0-9a-f]{40})$", re.MULTILINE)


@contextmanager
def private_git_dir(mirror: Repository, tips: Collection[str]) -> Iterator[Path]:
    """Its only refs are `tips`, whose history the remote then need not send."""
    merge_shallow(mirror)  # the process of another fetch may have been killed
    with _free_directory(mirror.git_dir) as private:
        for shared in ("objects", "config"):
            (private / shared).symlink_to(f"../{shared}")
        (private / "refs").mkdir()
        (private / "HEAD").write_text("ref: refs/heads/none\n")
        (private / "packed-refs").write_text("".join(f"{it} refs/known/{it}\n" for it in tips))
        if shallow := _content(mirror.git_dir / "shallow"):
            (private / "shallow").write_bytes(shallow)
        try:
            yield private
        finally:  # one that failed may have stored its pack all the same
            merge_shallow(mirror)


def merge_shallow(mirror: Repository) -> None:
    """List the commits that some fetch was cut off at, and that still lack a parent.

    So a shallow fetch hides no history that is here. The lists of unfinished fetches count too,
    because their commits are in the mirror before they end.
    """
    git_dir = mirror.git_dir
    with _locked(git_dir):
        listed = set(_commits_in(git_dir / "shallow"))
        lists = [
            {*_commits_in(private / "shallow.lock"), *_commits_in(private / "shallow")}
            for private in git_dir.glob(f"{_PREFIX}*")
        ]
        if all(commits == listed for commits in lists):
            return
        with mirror.objects() as objects:
            shallow = [it for it in listed.union(*lists) if _lacks_parent(objects, it)]
        _store(git_dir / "shallow", sorted(shallow))


def recent_tips(git_dir: Path) -> list[str]:
    """What the last fetches found, newest first. A new branch mostly starts near one of them."""
    return _commits_in(git_dir / "tips")


def remember_tips(git_dir: Path, tips: Iterable[str]) -> None:
    with _locked(git_dir):
        before = recent_tips(git_dir)
        if (after := list(dict.fromkeys([*tips, *before]))[:_MOST_TIPS]) != before:
            _store(git_dir / "tips", after)


def parent_commits(objects: pygit2.Repository, commit: str) -> list[str]:
    """From the commit itself: libgit2 gives a shallow one no parents."""
    header = objects[commit].read_raw().partition(b"\n\n")[0]
    return [parent.decode() for parent in _PARENT.findall(header)]


@contextmanager
def _free_directory(git_dir: Path) -> Iterator[Path]:
    """Names are used again, because the runner remembers the ssh settings of each repository."""
    for number in count():
        with suppress(FileExistsError):
            (directory := git_dir / f"{_PREFIX}{_RUN}_{os.getpid()}_{number}").mkdir()
            break
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _lacks_parent(objects: pygit2.Repository, commit: str) -> bool:
    return commit in objects and any(it not in objects for it in parent_commits(objects, commit))


def _content(file: Path) -> bytes:
    with suppress(FileNotFoundError):
        return file.read_bytes()
    return b""


def _commits_in(file: Path) -> list[str]:
    return [commit.decode() for commit in _COMMIT_LINE.findall(_content(file))]


def _store(file: Path, commits: list[str]) -> None:
    if not commits:
        file.unlink(missing_ok=True)
        return
    unfinished = file.with_suffix(".new")
    unfinished.write_text("".join(f"{commit}\n" for commit in commits))
    unfinished.replace(file)


@contextmanager
def _locked(git_dir: Path) -> Iterator[None]:
    with FileLock(git_dir / "lists.flock") as lock:
        lock.take()
        yield
