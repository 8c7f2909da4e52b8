"""Edits that meet somebody else's work."""

import pytest

from branchworker import ABSENT, Conflict, Delete, GitTarget, Write, blob_id
from fixtures.workloads import ADA, BO

TEXT = b"one\ntwo\nthree\nfour\nfive\n"
BASE = blob_id(TEXT)
OURS = TEXT.replace(b"one", b"ours")
THEIRS = TEXT.replace(b"five", b"theirs")
RIVAL = TEXT.replace(b"one", b"rival")


def beside(stem, content, extension=".md"):
    return f"{stem}.conflict-{blob_id(content)[:7]}{extension}"


@pytest.fixture
def target(service, remote):
    remote.commit({"a.md": TEXT})
    return lambda **settings: service.add_target(GitTarget("site", remote.url, **settings))


def test_a_merge_fetches_its_blobs_and_is_reported(service, http_remote, publish, listen):
    signalled = listen(service.signals.conflict)
    http_remote.commit({"a.md": TEXT})
    http_remote.commit({"a.md": THEIRS}, modes={"a.md": "100755"})
    site = service.add_target(GitTarget("site", http_remote.url))
    outcome = publish(site.write("a.md", OURS, base=BASE))
    assert http_remote.files() == {"a.md": b"ours\ntwo\nthree\nfour\ntheirs\n"}
    assert http_remote.modes() == {"a.md": "100755"}
    assert outcome.conflicts == (Conflict("a.md", "merged"),)
    assert [(it.conflict, it.commit) for it in signalled] == [(*outcome.conflicts, outcome.commit)]


def test_an_edit_may_build_on_a_version_that_was_merged(target, remote, publish):
    site = target()
    remote.commit({"a.md": THEIRS})
    publish(site.write("a.md", OURS, base=BASE))
    publish(site.write("a.md", b"zero\n" + OURS, base=blob_id(OURS)))
    assert remote.files() == {"a.md": b"zero\nours\ntwo\nthree\nfour\ntheirs\n"}


@pytest.mark.parametrize(
    ("theirs", "base"),
    [(RIVAL, BASE), (THEIRS + b"\0", BASE), (THEIRS, ABSENT), (THEIRS, "1" * 40)],
    ids=["overlap", "binary", "both added", "unknown base"],
)
def test_what_cannot_be_merged_is_refused_or_kept_twice(
    target, service, remote, publish, theirs, base
):
    remote.commit({"a.md": theirs})
    outcome = publish(target().write("a.md", OURS, base=base))
    assert (outcome.status, outcome.conflicts) == ("refused", (Conflict("a.md", "refused"),))
    assert publish(service.retry_refused(service.refused()[0].id)).status == "refused"
    assert remote.files() == {"a.md": theirs}
    outcome = publish(service.retry_refused(service.refused()[0].id, on_conflict="keep_both"))
    assert remote.files() == {"a.md": OURS, beside("a", theirs): theirs}
    assert outcome.conflicts == (Conflict("a.md", "kept_both", beside("a", theirs)),)


def test_a_copy_never_replaces_a_file_of_that_name(target, remote, publish):
    remote.commit({"a.md": RIVAL, beside("a", RIVAL): "precious"})
    publish(target(on_conflict="keep_both").write("a.md", OURS, base=BASE))
    assert sorted(remote.files().values()) == sorted([OURS, RIVAL, b"precious"])


@pytest.mark.parametrize(
    "edit",
    [
        Write("a.md", OURS, base=BASE),
        Delete("b.md", base=BASE),
        Write("d", "1"),
        Write("b.md/x", ""),
    ],
)
def test_a_caller_is_told_of_a_deletion_or_a_directory_in_its_way(target, remote, publish, edit):
    remote.commit({"a.md": None})
    tip = remote.commit({"b.md": THEIRS, "d/x": "x"})
    outcome = publish(target().submit([edit]))
    assert (outcome.conflicts, remote.tip()) == ((Conflict(edit.path, "refused"),), tip)


def test_an_edit_beats_a_deletion_either_way(target, remote, publish):
    remote.commit({"a.md": None})
    remote.commit({"b.md": THEIRS})
    edits = [Write("a.md", OURS, base=BASE), Delete("b.md", base=BASE)]
    outcome = publish(target(on_conflict="keep_both").submit(edits))
    assert remote.files() == {"a.md": OURS, "b.md": THEIRS}
    assert [it.resolution for it in outcome.conflicts] == ["kept_edit"] * 2


def test_an_edit_that_changed_nothing_undoes_nothing(target, remote, publish):
    remote.commit({"a.md": THEIRS})
    assert publish(target().write("a.md", TEXT, base=BASE)).status == "unchanged"
    assert remote.files() == {"a.md": THEIRS}


def test_overwrite_is_reported(target, remote, publish):
    remote.commit({"a.md": THEIRS})
    outcome = publish(target(on_conflict="overwrite").write("a.md", OURS, base=BASE))
    assert (remote.files(), outcome.conflicts[0].resolution) == ({"a.md": OURS}, "overwritten")


def test_a_stale_tip_never_gives_unchanged(target, remote, publish):
    site = target()
    publish(site.write("a.md", OURS))
    remote.commit({"a.md": THEIRS})
    outcome = publish(site.write("a.md", OURS))
    assert (outcome.status, outcome.conflicts[0].resolution) == ("committed", "overwritten")
    assert remote.files() == {"a.md": OURS}


def test_refuse_spares_the_rest_of_the_window(target, service, remote, publish):
    site = target(on_conflict="refuse")
    remote.commit({"a.md": THEIRS})
    stale, good = site.write("a.md", OURS, base=BASE), site.write("b.md", "b")
    assert (publish(stale).status, good.outcome.status) == ("refused", "committed")
    assert remote.files() == {"a.md": THEIRS, "b.md": b"b"}
    assert [it.paths for it in service.refused()] == [("a.md",)]


@pytest.mark.parametrize("winner", [0, 1])
def test_of_two_rivals_in_one_window_only_one_is_refused(target, service, remote, winner):
    site = target(on_conflict="refuse")
    bases = ["1" * 40, BASE] if winner else [BASE, BASE]
    receipts = [site.write("a.md", f"{n}", base=base) for n, base in enumerate(bases)]
    service.flush()
    won, lost = receipts[winner].outcome, receipts[1 - winner].outcome
    assert (won.status, won.conflicts, lost.status) == ("committed", (), "refused")
    assert remote.files() == {"a.md": b"%d" % winner}
    assert len(service.refused()) == 1


def test_a_refused_atomic_write_leaves_nothing_for_the_next_author(target, remote, publish):
    site = target(on_conflict="refuse")
    edits = [Delete("a.md"), Write("new/b.md", "b"), Write("c.md", "c", base=BASE)]
    atomic = site.atomic(edits, author=ADA)
    publish(site.write("new", "a file", author=BO))
    assert atomic.outcome.status == "refused"
    assert [(it.author, it.paths) for it in remote.log()[1:]] == [(BO, ("new",))]


def test_a_refused_deletion_lets_no_creation_overwrite(target, remote, publish):
    site = target(on_conflict="refuse")
    publish(site.atomic([Delete("a.md"), Write("c.md", "c", base=BASE)]))
    assert publish(site.write("a.md", "new", base=ABSENT)).status == "refused"
    assert remote.files() == {"a.md": TEXT}


def test_a_file_over_a_directory_and_the_reverse_keep_both(target, remote, publish):
    remote.commit({"d/x": "x", "d/e/y": "y"})
    site = target(on_conflict="keep_both")
    outcome = publish(site.submit([Write("d", "file"), Write("a.md/z", "z")]))
    moved = outcome.conflicts[0].copy
    assert remote.files() == {
        "d": b"file", f"{moved}/x": b"x", f"{moved}/e/y": b"y",
        "a.md/z": b"z", beside("a", TEXT): TEXT,
    }  # fmt: skip
    remote.fsck()


def test_a_file_may_take_the_place_of_an_emptied_directory(target, remote, publish):
    remote.commit({"d/x": "x"})
    outcome = publish(target().submit([Write("d", "file"), Delete("d/x")]))
    assert (outcome.conflicts, remote.files()) == ((), {"a.md": TEXT, "d": b"file"})


def test_a_directory_is_not_deleted_as_a_file(target, remote, publish):
    remote.commit({"d/x": "x"})
    assert "is a directory" in publish(target().delete("d")).reason
    assert "d/x" in remote.files()


@pytest.mark.parametrize("policy", ["merge", "overwrite"])
def test_a_target_moves_nothing_outside_its_path(target, remote, publish, policy):
    outcome = publish(target(path="a.md", on_conflict=policy).write("x", "x"))
    assert (outcome.status, remote.files()) == ("refused", {"a.md": TEXT})


def test_modes_are_kept_unless_given(target, remote, publish):
    site = target()
    publish(site.submit([Write("run", "1", executable=True), Write("run", "2")]))
    publish(site.write("run", "3"))
    assert remote.modes()["run"] == "100755"
    publish(site.write("run", "3", executable=False))
    assert remote.modes()["run"] == "100644"


def test_a_resync_prunes_on_request_and_only_its_own_path(target, remote, publish):
    remote.commit({"docs/old.md": "old", "docs2/x": "x"})
    site = target(path="docs")
    publish(site.resync({"a.md": "a"}))
    assert "docs/old.md" in remote.files()
    pruning = site.resync({"a.md": "a"}, prune=True)
    publish(pruning)
    assert sorted(remote.files()) == ["a.md", "docs/a.md", "docs2/x"]
    assert publish(site.resync({"a.md": "a"}, prune=True)).status == "unchanged"


def test_a_replayed_resync_undoes_nobodys_work(target, service, start, remote):
    remote.commit({"same.md": "same", "gone.md": "gone", "revived.md": "old"})
    remote.hook("pre-receive", "echo maintenance; exit 1")
    target().resync({"a.md": OURS, "same.md": "same"}, prune=True)
    assert service.close() > 0
    remote.hook("pre-receive", None)
    remote.commit({"a.md": THEIRS, "same.md": "theirs", "new.md": "new", "revived.md": "edited"})
    start().flush()
    assert remote.files() == {
        "a.md": b"ours\ntwo\nthree\nfour\ntheirs\n",
        "same.md": b"theirs", "new.md": b"new", "revived.md": b"edited",
    }  # fmt: skip


def test_bytes_are_stored_as_given_and_filtered_paths_are_refused(target, remote, publish):
    remote.commit({".gitattributes": "* text eol=lf\n", "s/.gitattributes": "*.key filter=crypt\n"})
    site = target()
    plain, secret = site.write("b.key", b"a\r\n"), site.write("s/t/b.key", "plaintext")
    assert "filter 'crypt'" in publish(secret).reason
    assert plain.outcome.status == "committed"
    assert remote.files()["b.key"] == b"a\r\n"
    assert "s/t/b.key" not in remote.files()


def test_attributes_govern_their_own_commit_and_a_replay(target, remote, publish):
    site = target()
    edits = [Write("a.key", "plaintext"), Write(".gitattributes", "*.key filter=crypt\n")]
    assert publish(site.submit(edits)).status == "refused"
    remote.commit({".gitattributes": "[attr]hide filter=crypt\n*.env hide\n"})
    assert publish(site.write("a.env", "plaintext")).status == "refused"
    assert sorted(remote.files()) == [".gitattributes", "a.md"]
