"""Where `git merge` succeeds, a clone and a plain folder end with the same tree."""

import os
import random
import shutil

import pytest

from branchworker import GitTarget, Service
from fixtures.clones import User
from fixtures.git import git

SEEDS = int(os.environ.get("MERGE_SEEDS", 24))
RULES = ["*.log merge=union", "*.bin binary", "*.lock -merge", "docs/** merge=text"]
NAMES = ["a.txt", "b.log", "c.bin", "d.lock", "e f.txt"]
DIRECTORIES = ["", "docs/", "docs/deep/", "src/"]


def start(chance):
    files = {".gitattributes": "".join(f"{it}\n" for it in RULES if chance.random() < 0.7)}
    for number, path in enumerate(chance.sample([d + n for d in DIRECTORIES for n in NAMES], 8)):
        # Repeated lines are where diff algorithms part ways.
        lines = (chance.choice(["", "}", f"file {number} line {n} " * 3]) for n in range(30))
        files[path] = "".join(f"{line}\n" for line in lines)
    return files


def change(folder, chance, side):
    for step in range(chance.randint(2, 5)):
        paths = sorted(
            it for it in folder.rglob("[!.]*") if it.is_file() and ".git" not in it.parts
        )
        file, roll, fresh = chance.choice(paths), chance.random(), f"{side}{step}"
        if roll < 0.5:
            lines = file.read_text().splitlines(keepends=True)
            at = chance.choice([len(lines), chance.randrange(len(lines))])
            lines[at : at + chance.randint(0, 2)] = chance.choice([[f"{fresh}\n"], ["}\n", "\n"]])
            file.write_text("".join(lines))
        elif roll < 0.68:
            name = chance.choice([fresh, "same"]) + file.suffix
            file.rename(chance.choice([file.parent, folder]) / name)
        elif roll < 0.78 and file.parent != folder:
            file.parent.rename(folder / fresh)
        elif roll < 0.86:
            file.chmod(0o755)
        elif roll < 0.9:
            file.unlink()
        else:
            file.with_name(chance.choice([fresh, "both"]) + file.suffix).write_text(f"{fresh}\n")


def commit(folder):
    git("add", "--all", cwd=folder)
    git("commit", "--quiet", "--allow-empty", "--message", "Change", cwd=folder)


def merged_by_git(theirs, ours):
    """The tree, or None for a conflict. The published side comes first, as in a rebase."""
    git("pull", "--quiet", "--no-rebase", "--no-edit", ours, "main", cwd=theirs, check=False)
    stopped = (theirs / ".git" / "MERGE_HEAD").exists()
    return None if stopped else git("ls-tree", "-r", "HEAD", cwd=theirs).splitlines()


def diverge(remote, tmp_path, seed, folder):
    """Change `folder` and the remote, and return Git's merge of the two."""
    theirs, ours = remote.clone(tmp_path / "theirs"), remote.clone(tmp_path / "ours")
    if seed % 2 and (folder / ".git").exists():
        for it in (theirs, folder):
            git("config", "merge.directoryRenames", ["true", "false"][seed % 4 == 3], cwd=it)
    for it, side in ((theirs, "t"), (ours, "o"), (folder, "o")):
        change(it, random.Random(f"{seed}{side}"), side)
    commit(theirs)
    commit(ours)
    git("push", "--quiet", cwd=theirs)
    return merged_by_git(theirs, ours)


def check(remote, expected, *sides):
    """In a conflict, no line that either side has added is lost."""
    remote.fsck()
    if expected is not None:
        assert remote.git("ls-tree", "-r", "main").splitlines() == expected
    else:
        lines = lines_on(remote)
        assert {it for side in sides for it in side if it.startswith((b"o", b"t"))} <= lines


def lines_on(remote):
    return {line for content in remote.files().values() for line in content.splitlines()}


def lines_in(folder):
    files = (it for it in folder.rglob("*") if it.is_file() and ".git" not in it.parts)
    return {line for it in files for line in it.read_bytes().splitlines()}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_clone(remote, tmp_path, seed):
    remote.commit(start(random.Random(seed)))
    user = User.cloning(remote, tmp_path / "clone")
    expected = diverge(remote, tmp_path, seed, user.folder)
    before, theirs = lines_in(user.folder), lines_on(remote)
    try:
        user.sync()
    finally:
        user.stop()
    check(remote, expected, before, theirs)
    user.assert_level(remote)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_plain_folder(remote, tmp_path, seed):
    remote.commit(start(random.Random(seed)))
    shutil.rmtree((folder := remote.clone(tmp_path / "folder")) / ".git")
    with Service(tmp_path / "state") as service:
        service.add_target(GitTarget("site", remote.url)).attach(folder)
        service.flush()
        expected = diverge(remote, tmp_path, seed, folder)
        theirs = lines_on(remote)
        service.flush()
    check(remote, expected, lines_in(folder), theirs)
