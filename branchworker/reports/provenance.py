"""Which commits gave some paths their versions: in a branch's history, or in a clone itself."""

import re
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

import pygit2

from branchworker.clones.clone import OUR_MOVE
from branchworker.events.edits import ABSENT
from branchworker.reads.sources import WORK
from branchworker.workers.commits.history import pathspecs
from branchworker.workers.repository import Repository

_MOST_COMMITS = 2000
_OWN = ("commit:", "commit (initial):", "commit (amend):", f"{OUR_MOVE} commit")
_RAW = ("--raw", "-t", "-z", "--root", "--no-abbrev", "--no-renames", "--no-color")
_COMMIT_OR_CHANGE = re.compile(rb"(\w{40})\0|:\d+ \d+ (\w{40}) (\w{40}) \w+\0([^\0]*)\0")


class Change(NamedTuple):
    age: int  # the newest change has the least
    commit: str
    old: str
    new: str


Changes = dict[bytes, list[Change]]
"""Of files and directories, the newest first."""


def in_history(repository: Repository, tip: str, paths: Collection[bytes]) -> Changes:
    options = ["--format=%H", "--no-follow", "--no-show-signature", "--diff-merges=first-parent"]
    command = ["log", *_RAW, *options, "--full-history", f"-{_MOST_COMMITS}", tip]
    return _parsed(repository.git([*command, "--", *pathspecs(paths)], WORK).stdout, paths)


def made_here(
    clone: Repository, objects: pygit2.Repository, ref: str, paths: Collection[bytes]
) -> Changes:
    """By the reflog, as they were before any replay. An author's name may be on many machines."""
    own = (it for it in objects.references[ref].log() if (it.message or "").startswith(_OWN))
    moves = ((str(it.oid_new), str(it.oid_old)) for it in islice(own, _MOST_COMMITS))
    lines = [
        f"{new}\n" if old == ABSENT else f"{new} {old}\n"
        for new, old in moves
        if new in objects and (old == ABSENT or old in objects)
    ]
    command = ["diff-tree", "--stdin", *_RAW, "--", *pathspecs(paths)]
    return _parsed(clone.git(command, WORK, stdin="".join(lines).encode()).stdout, paths)


def _parsed(listing: bytes, paths: Collection[bytes]) -> Changes:
    changes: Changes = {path: [] for path in paths}
    commit = ""
    for age, found in enumerate(_COMMIT_OR_CHANGE.finditer(listing)):
        if found[1]:
            commit = found[1].decode()
        elif found[4] in changes:
            changes[found[4]].append(Change(age, commit, found[2].decode(), found[3].decode()))
    return changes
