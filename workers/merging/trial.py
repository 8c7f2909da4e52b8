"""Git's own merge, of three made-up trees in an object store that is then thrown away."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pygit2

from branchworker.admission import Budget, WorkClass
from branchworker.workers.commits.blobs import Blobs
from branchworker.workers.commits.fast_import import import_sides
from branchworker.workers.commits.tree import Entry, Tree
from branchworker.workers.repository import WITHOUT_USERS_CONFIG, Repository

Files = Mapping[bytes, Entry]

_BUDGET = Budget(idle=None, total=300)  # a driver may wait for ever
_THROWAWAY = {"core.fsync": "none", "core.compression": "0", "fastimport.unpackLimit": "0"}
_TREE = re.compile(rb"([0-9a-f]{40})\0")  # after whatever a driver has printed


class Trial(NamedTuple):
    objects: pygit2.Repository
    tree: Tree
    conflicts: set[bytes]


@contextmanager
def merged(
    base: Files,
    first: Files,
    second: Files,
    blobs: Blobs,
    work: WorkClass,
    within: Repository | None = None,
) -> Iterator[Trial]:
    """`first` is the side that Git calls ours. Attributes and drivers are those of `within`."""
    with blobs.scratch_directory() as directory:
        store = _borrowing_store(directory, blobs.repository)
        sides = import_sides(store, [base, first, second], blobs, work)
        result = (within or store).git(
            ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", *sides],
            work,
            config=_THROWAWAY,
            env={"GIT_OBJECT_DIRECTORY": str(store.git_dir / "objects")},
            budget=_BUDGET,
            check=False,
        )
        if result.returncode not in (0, 1) or (tree := _TREE.search(result.stdout)) is None:
            raise result.error()
        with store.objects() as objects:
            conflicts = set(result.stdout[tree.end() :].split(b"\0"))
            yield Trial(objects, Tree(objects, tree[1].decode()), conflicts)


def _borrowing_store(git_dir: Path, lender: Repository) -> Repository:
    for directory in ("refs", "objects/info", "objects/pack"):
        (git_dir / directory).mkdir(parents=True)
    (git_dir / "HEAD").write_text("ref: refs/heads/main\n")
    borrowed = os.path.relpath(lender.common_dir / "objects", git_dir / "objects")
    (git_dir / "objects/info/alternates").write_text(f"{borrowed}\n")
    config = _THROWAWAY | {"core.bare": "true", "core.attributesFile": os.devnull}
    return Repository(git_dir, lender.cancel, config=config, env=WITHOUT_USERS_CONFIG)
