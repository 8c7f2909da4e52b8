import random
import re
import subprocess
from itertools import count

import pytest

from branchworker.workers.merging.formats import resolve

FRONT = b"---\na: 1\n---\n"


def merge(base, published, ours, path=b"daily/Note.MD"):
    return resolve(path, base, published, ours)


@pytest.mark.parametrize(
    ("base", "published", "ours", "merged"),
    [
        (b"", b"a\n", b"b\n", b"a\nb\n"),
        (b"x", b"x\na", b"x\nb", b"x\na\nb"),
        (b"x", b"x\na\n", b"x\nb", b"x\na\nb\n"),
        (b"x", b"x\r\na", b"x\r\nb", b"x\r\na\r\nb"),
        (b"x\n", b"x\na", b"x\nb", b"x\na\nb"),
        (b"x\r\ny\n", b"x\r\ny\na\r\n", b"x\r\ny\nb\n", b"x\r\ny\na\r\nb\n"),
        (b"x\n", b"x\r\na\r\n", b"x\nb\n", b"x\r\na\r\nb\r\n"),
        (b"x\n", b"x\n\xe9\x0c\r1\n", b"x\n\xff\n", b"x\n\xe9\x0c\r1\n\xff\n"),
        (b"x\n", b"x\na\n", b"x\na\nb\n", b"x\na\nb\n"),
        (b"x\n", b"x\na\nb\nc\n", b"x\nb\n", b"x\na\nb\nc\n"),
        (b"x\n\ny\n", b"x\n\na\n\ny\n", b"x\n\na\nb\n\ny\n", b"x\n\na\nb\n\ny\n"),
        (b"x\n", b"x\n```\na\n```\n", b"x\n```\nb\n```\n", b"x\n```\na\n```\n```\nb\n```\n"),
        (b"1\n2\n3\n4\n", b"I\n2\n3\n4\na\n", b"1\n2\n4\nb\n", b"I\n2\n4\na\nb\n"),
        (FRONT, FRONT + b"a\n", FRONT + b"b\n", FRONT + b"a\nb\n"),
        (b"x\n", b"a\nx\n", FRONT + b"x\n", FRONT + b"a\nx\n"),
        (FRONT, b"---\na: 2\n---\n", b"---\na: 1\nb: 1\n---\n", b"---\na: 2\nb: 1\n---\n"),
        (b"+++\n+++\n", b"+++\na=1\n+++\n", b"+++\nb=1\n+++\n", b"+++\na=1\nb=1\n+++\n"),
        (None, b"# Day\n\na\n", b"# Day\n\nb\n", b"# Day\n\na\nb\n"),
        (None, b"# Day\r\na", b"# Day\r\nb", b"# Day\r\na\r\nb"),
        (None, FRONT + b"a\n", FRONT + b"b\n", FRONT + b"a\nb\n"),
        (None, b"", b"b\n", b"b\n"),
        (None, b"T\n```\na\n```\n", b"T\n```\nb\n```\n", b"T\n```\na\n```\n```\nb\n```\n"),
    ],
)
def test_insertions_at_one_place_are_both_kept(base, published, ours, merged):
    assert merge(base, published, ours) == merged


@pytest.mark.parametrize(
    ("base", "published", "ours"),
    [
        (b"x\n", b"a\n", b"b\n"),
        (b"x\n", b"y\n", b"x\nb\n"),
        (b"x\ny\n", b"", b"x\nb\ny\n"),
        (b"x", b"xa\n", b"xb\n"),
        (b"\0\n", b"\0\na\n", b"\0\nb\n"),
        (FRONT, b"---\na: 1\nb: 1\n---\n", b"---\na: 1\nb: 2\n---\n"),
        (b"x\n", FRONT + b"x\n", b"---\na: 2\n---\nx\n"),
        (b"#+A: 1\nx\n", b"#+A: 1\n#+B: 1\nx\n", b"#+A: 1\n#+B: 2\nx\n"),
        (None, b"a\n", b"b\n"),
        (None, b"\na\n", b"\nb\n"),
        (None, FRONT + b"x\n", b"---\na: 2\n---\nx\n"),
        (None, b":PROPERTIES:\n:ID: 1\n:END:\n", b":PROPERTIES:\n:ID: 2\n:END:\n"),
    ],
)
def test_anything_else_is_a_conflict(base, published, ours):
    assert merge(base, published, ours) is None


def test_only_notes_keep_both():
    paths = [b"a.org", b"a.markdown", b"a.txt", b"md", b"a.md/b"]
    assert [bool(merge(b"", b"a\n", b"b\n", path)) for path in paths] == [1, 1, 0, 0, 0]


def test_a_long_note_takes_appends_but_not_a_comparison_of_it_all():
    base = b"".join(b"%d\n" % number for number in range(50_000))
    assert merge(base, base + b"a\n", b"t\n" + base) == b"t\n" + base + b"a\n"
    assert merge(base, base + b"a\n", base + b"b\n") == base + b"a\nb\n"
    assert merge(base, b"t\n" + base + b"a\n", base + b"b\n") is None


def block(rng, numbers):
    shape = rng.choice([b"- @\n", b"\n@\n", b"@\n\n", b"```\n@\n```\n", b"\n## Log\n\n@ \xe9\n"])
    return shape.replace(b"@", b"<%d>" % next(numbers))


def framing(rng):
    bom, ending = rng.choice([b"", b"\xef\xbb\xbf"]), rng.choice([b"\n", b"\r\n"])
    last = rng.choice([b"end", b"end\n"])
    return lambda text: bom + (text + last).replace(b"\n", ending)


def test_no_inserted_line_is_lost_or_parted_from_its_block():
    for seed in range(1000):
        rng, numbers = random.Random(seed), count()
        base = [block(rng, numbers) for _ in range(rng.randint(0, 4))]
        sides, added = [list(base), list(base)], []
        for side in sides:
            for at in sorted(rng.choices(range(len(base) + 1), k=2), reverse=True):
                added.append(block(rng, numbers))
                side.insert(at, added[-1])
        frame = framing(rng)
        merged = merge(*(frame(b"".join(blocks)) for blocks in (base, *sides)))
        assert merged is not None, seed
        assert sorted(merged) == sorted(frame(b"".join(base + added))), seed
        text = merged.replace(b"\r\n", b"\n")
        assert all(it in text for it in base + added if b"```" in it), seed


def test_other_edits_merge_as_in_git_with_the_union_driver(tmp_path):
    merges = 0
    for seed in range(150):
        rng, numbers = random.Random(seed), count(100)
        base = [b"%d\n" % number for number in range(15)]
        texts = [list(base), base, list(base)]
        for side in texts[::2]:
            for at in sorted(rng.sample(range(13), 2), reverse=True):
                side[at : at + rng.randint(0, 1)] = [b"%d\n" % next(numbers)] * rng.randint(0, 1)
            side.append(b"%d\n" % next(numbers))
        for name, lines in zip("pbo", texts, strict=True):
            (tmp_path / name).write_bytes(b"".join(lines))
        marked, union = (
            subprocess.run(
                ["git", "merge-file", "-p", option, *"pbo"], cwd=tmp_path, capture_output=True
            ).stdout
            for option in ("--diff3", "--union")
        )
        only_insertions = not re.search(rb"\|{7} b\n(?!={7})", marked)
        merged = merge(*((tmp_path / name).read_bytes() for name in "bpo"))
        assert merged == (union if only_insertions else None), seed
        merges += only_insertions
    assert 30 < merges < 150


def test_clones_that_keep_appending_converge_with_each_line_once():
    for seed in range(100):
        rng, numbers = random.Random(seed), count()
        remote, written = b"# Day\n", []
        clones = [[remote, remote], [remote, remote]]  # each one's base and file
        for step in range(33):
            clone = clones[rng.randrange(2) if step < 30 else step % 2]
            if step < 30 and rng.random() < 0.6:
                written.append(block(rng, numbers))
                clone[1] += written[-1]
                continue
            remote = merge(clone[0], remote, clone[1])
            if rng.random() < 0.2:  # the reply is lost, so the same edit is merged again
                remote = merge(clone[0], remote, clone[1])
            clone[:] = remote, remote
        assert clones[0][1] == clones[1][1] == remote
        assert all(remote.count(it) == 1 for it in written), seed
        assert len(remote) == len(b"# Day\n" + b"".join(written)), seed


def test_two_new_notes_from_a_template_with_sections():
    template = "# Monday\n\n## Tasks\n- [ ] walk\n{}\n## Log\n{}"
    published, ours = template.format("- a\n", "one\n"), template.format("- b\n", "two\n")
    merged = resolve(b"a.md", None, published.encode(), ours.encode())
    assert merged.decode() == template.format("- a\n- b\n", "one\ntwo\n")
