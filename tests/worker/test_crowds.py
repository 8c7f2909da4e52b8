"""A directory written as a whole tree gives the very commits that single changes would."""

import random

import pytest

from branchworker import Delete, GitTarget, Write
from branchworker.workers.commits import crowds

NAMES = ["a", "b", "c", "d e", 'q"\n']


def random_commits(seed):
    """Files and directories of the same few names, so that each often replaces the other."""
    chance, files = random.Random(seed), set()
    for number in range(24):
        gone = [path for path in sorted(files) if chance.random() < chance.choice([0.1, 0.5, 1])]
        files = files.difference(gone)
        edits = [Delete(path) for path in gone]
        for _ in range(chance.randrange(14)):
            path = "/".join(chance.choices(NAMES, k=chance.randint(1, 3)))
            if not any(it.startswith(f"{path}/") or path.startswith(f"{it}/") for it in files):
                files.add(path)
                edits.append(Write(path, f"{number} {path}", executable=chance.random() < 0.3))
        yield edits


@pytest.mark.parametrize("seed", range(4))
def test_the_commits_are_the_same(start, make_remote, monkeypatch, seed):
    trees_written = []
    write_tree = crowds._write_tree
    monkeypatch.setattr(crowds, "_write_tree", lambda *a: trees_written.append(a) or write_tree(*a))
    service, tips = start(push_cooldown=60), []
    for name, crowd in (("singly", 1000), ("whole", 2)):
        monkeypatch.setattr(crowds, "CROWD", crowd)
        remote = make_remote(name)
        site = service.add_target(GitTarget(name, remote.url))
        for number, edits in enumerate(random_commits(seed)):
            site.atomic(edits)
            if number % (seed + 1) == 0:
                service.flush()
        service.flush()
        remote.fsck()
        tips.append(remote.tip())
    assert len(trees_written) > 10
    assert tips[0] == tips[1] is not None


def test_a_crowd_joins_files_whose_blobs_were_never_fetched(site, service, remote):
    theirs = {"flat/theirs.md": b"1", "flat/sub/kept.md": b"2", "top.md": b"3"}
    remote.commit(theirs)
    ours = {f"flat/{number}": b"%d" % number for number in range(4, 4 + crowds.CROWD)}
    site.atomic(Write(*item) for item in ours.items())
    service.flush()
    assert remote.files() == theirs | ours
    remote.fsck()
