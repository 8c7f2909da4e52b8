"""2,000 commits by alternating authors in a 10,000-file repository, against a pygit2 loop."""

import random
from collections.abc import Iterator
from pathlib import Path

import pygit2
from pygit2.enums import FileMode

from benchmarks.measure import (
    AUTHORS,
    Options,
    Ratio,
    Result,
    Stopwatch,
    copy_of,
    plain_git,
    race,
    scratch,
    tree_of,
)
from branchworker import GitTarget, Service, Write
from branchworker.events.authors import split_author
from fixtures.git import BareRemote
from fixtures.trees import fill_remote, sample_files, sample_path

FILES, COMMITS = 10_000, 2_000


def rewrites(count: int, files: int, *, flat: bool = False) -> list[Write]:
    chance = random.Random(1)
    return [
        Write(sample_path(chance.randrange(files), flat=flat), content, author=AUTHORS[number % 2])
        for number, (_, content) in enumerate(sample_files(count, seed=1))
    ]


def run(options: Options) -> Iterator[Result]:
    with scratch() as root:
        original = fill_remote(BareRemote(root / "original.git"), FILES)
        edits = rewrites(COMMITS, FILES)

        def history(remote: BareRemote) -> object:
            return tree_of(remote), remote.git("log", "--format=%T %an")

        def baseline(directory: Path) -> tuple[float, object]:
            remote = copy_of(original, directory / "remote.git")
            local = remote.clone(directory / "local.git", "--bare")
            with Stopwatch() as watch:
                _commit_with_pygit2(pygit2.Repository(local), edits)
                plain_git("push", "origin", "main", cwd=local)
            return watch.seconds, history(remote)

        def ours(directory: Path) -> tuple[float, object]:
            remote = copy_of(original, directory / "remote.git")
            with Service(directory / "state") as service:
                site = service.add_target(GitTarget("site", remote.url))
                site.atomic([])  # first contact, as the baseline's clone is not timed either
                service.flush()
                with Stopwatch() as watch:
                    site.submit(edits)
                    service.flush()
            return watch.seconds, history(remote)

        yield Ratio(
            "2,000 attributed commits", "s", *race(root, options.repeats, baseline, ours), 4
        )


def _commit_with_pygit2(repository: pygit2.Repository, edits: list[Write]) -> None:
    def with_file(tree: pygit2.Tree, parts: list[str], blob: pygit2.Oid) -> pygit2.Oid:
        builder = repository.TreeBuilder(tree)
        if len(parts) == 1:
            builder.insert(parts[0], blob, FileMode.BLOB)
        else:
            builder.insert(parts[0], with_file(tree[parts[0]], parts[1:], blob), FileMode.TREE)
        return builder.write()

    head = repository.head.peel(pygit2.Commit)
    for edit in edits:
        tree = with_file(head.tree, edit.path.split("/"), repository.create_blob(edit.content))
        author = pygit2.Signature(*split_author(edit.author))
        message = f"Update {edit.path}"
        head = repository[repository.create_commit(None, author, author, message, tree, [head.id])]
    repository.references["refs/heads/main"].set_target(head.id)
