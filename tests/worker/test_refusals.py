"""Bad writes are set aside; in an outage, good ones keep their place."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from branchworker import Delete, GitTarget, NotFound, NotPublished, Write
from branchworker.admission import Failure, GitError
from branchworker.events.edits import FILE
from branchworker.workers.journal.pending import PendingWrite, StoredEdit
from branchworker.workers.publishing.refusals import RefusalSearch
from fixtures.workloads import ADA, BO

OUTAGES = [
    "",
    "GH006: Protected branch update failed",
    "secret scanner is unavailable",
    "Your push exceeds the repository size limit",
    "frozen for the release, see 0-0.md",
    "could not scan {path} for secrets",
    "push protection says no",
    "file too large",
    "RPC failed; HTTP 413",
]
AMBIGUOUS = ["rejected {path}"]
REASONS = ["", "file too large", "{path} holds a secret", "no {path}", "bad permission bits"]


def windows(sizes):
    return [
        PendingWrite(
            n, None, "", "",
            [StoredEdit(0, b"%d-%d.md" % (n, i), FILE, "", None, 0, 0) for i in range(size)],
        )
        for n, size in enumerate(sizes)
    ]  # fmt: skip


def attempt(writes, failures, is_bad, words):
    """One publication against a model hook. Gives each settled (path, refused), and the pushes."""
    search, settled, pushes = RefusalSearch(list(writes), failures, type), [], 0
    try:
        while not search.finished:
            chosen = [(e.path, bool(w.refusal)) for w in search.selection() for e in w.edits]
            sent = [path for path, refused in chosen if not refused]
            pushes += bool(sent)
            assert pushes < 1000
            if bad := [path for path in sent if is_bad(path)]:
                search.refused(GitError(Failure.REFUSED, words.format(path=bad[0].decode())))
            elif sent or search.may_settle_without_commit():
                settled += chosen
                search.landed(with_commit=bool(sent))
    except GitError:
        pass
    return settled, pushes


@given(st.lists(st.integers(1, 4), min_size=2, max_size=12), st.integers(0, 64), st.data())
def test_an_outage_sets_nothing_aside(sizes, failures, data):
    words = data.draw(st.sampled_from(OUTAGES + AMBIGUOUS))
    assert attempt(windows(sizes), failures, lambda _: True, words)[0] == []


@pytest.mark.parametrize("words", OUTAGES)
def test_an_outage_keeps_a_lone_write_and_costs_few_pushes(words):
    assert attempt(windows([1]), 0, lambda _: True, words)[0] == []
    pushes = [attempt(windows([1] * 500), n, lambda _: True, words)[1] for n in range(100)]
    assert sum(pushes) / 100 < 10


@given(st.lists(st.integers(1, 4), min_size=1, max_size=40), st.sampled_from(REASONS), st.data())
def test_exactly_the_bad_writes_are_set_aside_in_the_end(sizes, words, data):
    writes = windows([*sizes, 1])
    paths = [edit.path for write in writes for edit in write.edits]
    bad = data.draw(st.sets(st.sampled_from(paths[:-1])) | st.just(set(paths[:-1])))
    settled = []
    for failures in range(200):
        settled += attempt(writes, failures, bad.__contains__, words)[0]
        for write in writes:
            write.edits = [edit for edit in write.edits if edit.path not in dict(settled)]
        if not (writes := [write for write in writes if write.edits]):
            break
    assert sorted(settled) == sorted((path, path in bad) for path in paths)
    order = [int(path.partition(b"-")[0]) for path, _ in settled]
    assert order == sorted(order)


def refuse_content(remote, words):
    """Refuses a push that has BAD in any file of any new commit."""
    remote.hook(
        "pre-receive",
        f"""read old new ref
        for commit in $(git rev-list $new --not --all); do
          path=$(git grep -l BAD $commit | cut -d: -f2 | head -1)
          if [ -n "$path" ]; then echo "{words}"; exit 1; fi
        done""",
    )


@pytest.mark.parametrize("words", ["", "$path holds a password"])
def test_one_tenants_bad_file_does_not_block_the_branch(service, remote, listen, words):
    refuse_content(remote, words)
    signalled = listen(service.signals.refused)
    one, two = (service.add_target(GitTarget(it, remote.url, path=it)) for it in ("one", "two"))
    receipts = [one.write(f"{n}.md", "BAD" if n == 1 else "fine", author=ADA) for n in range(3)]
    receipts.append(two.write("b.md", "fine", author=BO))
    service.flush()
    statuses = [receipt.outcome.status for receipt in receipts]
    assert statuses == ["committed", "refused", "committed", "committed"]
    assert sorted(remote.files()) == ["one/0.md", "one/2.md", "two/b.md"]
    assert remote.log()[-1].author == BO
    [kept] = service.refused("one")
    assert (kept.paths, kept.author, service.refused("two")) == (("one/1.md",), ADA, [])
    assert words.replace("$path", "one/1.md") in kept.reason
    assert [it.paths for it in signalled] == [kept.paths]
    assert [(it.state, it.unpublished_edits) for it in service.status()] == [
        ("held", 0),
        ("healthy", 0),
    ]


def test_a_refused_write_outlasts_a_restart_and_is_retried_once(site, start, remote, publish):
    refuse_content(remote, "$path is too large")
    edits = [Write("a.md", "BAD"), Write("b.md", "b", author=BO)]
    assert publish(site.atomic(edits, author=ADA, message="Import")).status == "refused"
    assert remote.tip() is None
    remote.hook("pre-receive", None)
    service = start()
    [kept] = service.refused()
    assert service.retry_refused(kept.id).wait(20).status == "committed"
    [commit] = remote.log()
    assert (commit.author, commit.subject, commit.paths) == (ADA, "Import", ("a.md", "b.md"))
    with pytest.raises(NotFound):
        service.retry_refused(kept.id)


def test_a_retry_publishes_no_draft_that_was_overwritten(site, service, remote, publish):
    refuse_content(remote, "$path holds a password")
    publish(site.submit([Write("a.md", "password"), Write("a.md", "BAD")]))
    remote.hook("pre-receive", None)
    assert publish(service.retry_refused(service.refused()[0].id)).conflicts == ()
    assert remote.files() == {"a.md": b"BAD"}


def test_a_retry_does_not_undo_what_came_since(site, service, remote, publish):
    refuse_content(remote, "$path holds a password")
    publish(site.write("a.md", "BAD"))
    publish(site.write("a.md", "newer"))
    remote.hook("pre-receive", None)
    assert publish(service.retry_refused(service.refused()[0].id)).status == "refused"
    assert remote.files() == {"a.md": b"newer"}
    outcome = publish(service.retry_refused(service.refused()[0].id, on_conflict="overwrite"))
    assert (remote.files(), outcome.conflicts[0].resolution) == ({"a.md": b"BAD"}, "overwritten")


def test_discard(site, service, remote, publish):
    refuse_content(remote, "$path holds a password")
    publish(site.write("a.md", "BAD"))
    [kept] = service.refused()
    service.discard_refused(kept.id)
    assert (service.refused(), service.status()[0].state) == ([], "healthy")
    with pytest.raises(NotFound):
        service.discard_refused(kept.id)


def test_removing_a_bad_file_frees_the_branch_without_a_word(site, service, remote, publish):
    refuse_content(remote, "")
    bad = site.write("a.md", "BAD")
    with pytest.raises(NotPublished):
        service.flush()
    assert publish(site.submit([Delete("a.md")])).status == "unchanged"
    assert bad.outcome.status == "refused"


def test_a_resync_brings_a_file_that_a_refused_write_would_have(site, service, remote):
    refuse_content(remote, "$path holds a password")
    site.submit([Write("first.md", "first", author=ADA)])
    service.flush()  # so that the cooldown keeps the next two together
    site.atomic([Write("a.md", "a"), Write("bad.md", "BAD")])
    site.resync({"a.md": "a", "b.md": "b"})
    service.flush()
    assert sorted(remote.files()) == ["a.md", "b.md", "first.md"]


@pytest.mark.parametrize("snapshot", [{"a.md": b"new"}, {}])
def test_a_retried_resync_prunes_what_it_would_have(site, service, remote, publish, snapshot):
    publish(site.resync({"old.md": "1", "edited.md": "1"}))
    remote.hook("pre-receive", "read old new ref; git cat-file -e $new:old.md 2>/dev/null")
    resync = site.resync(snapshot, prune=True, author=ADA)
    publish(site.write("later.md", "0", author=BO))
    assert resync.outcome.status == "refused"
    [kept] = service.refused()
    assert sorted(kept.paths) == [*snapshot, "edited.md", "old.md"]
    retry = service.retry_refused(kept.id)
    publish(site.write("later.md", "1", author=BO))
    assert retry.outcome.status == "refused"
    remote.hook("pre-receive", None)
    remote.commit({"edited.md": "2", "later.md": "2"})
    outcome = publish(service.retry_refused(service.refused()[0].id))
    assert remote.files() == snapshot | {"edited.md": b"2", "later.md": b"2"}
    assert [(it.path, it.resolution) for it in outcome.conflicts] == [("edited.md", "kept_edit")]
    assert (remote.log()[-1].author, service.refused()) == (ADA, [])


def test_an_outage_that_speaks_of_secrets_keeps_the_order(site, service, remote):
    remote.hook("pre-receive", "echo 'push protection says no'; exit 1")
    site.submit([Write(f"{n}.md", "fine", author=(ADA, BO)[n % 2]) for n in range(3)])
    with pytest.raises(NotPublished, match="push protection says no"):
        service.flush()
    remote.hook("pre-receive", None)
    service.flush()
    assert service.refused() == []
    assert [it.paths for it in remote.log()] == [("0.md",), ("1.md",), ("2.md",)]


def test_an_outage_that_begins_within_a_search_sets_nothing_aside():
    settled, _ = attempt(windows([1, 1]), 0, lambda path: path != b"0-0.md", "")
    assert settled == [(b"0-0.md", False)]


def test_an_unknown_verdict_shows_the_write_and_the_way_out(site, service, remote, publish):
    refuse_content(remote, "computer says no")
    site.write("bad.md", "BAD")
    with pytest.raises(NotPublished):
        service.flush()
    [status] = service.status()
    assert (status.state, service.refused()) == ("failing", [])
    for part in ("computer says no", "bad.md", "pending --discard"):
        assert part in status.last_error
    service.discard_pending("site")
    assert publish(site.write("good.md", "fine")).status == "committed"
    assert remote.files() == {"good.md": b"fine"}


def test_a_write_past_the_pack_limit_waits_until_a_later_one_is_taken(site, service, remote):
    remote.git("config", "receive.maxInputSize", "2000")
    big = site.write("big.bin", random.Random(0).randbytes(10_000), author=ADA)
    with pytest.raises(NotPublished, match=r"size limit.*big\.bin"):
        service.flush()
    site.write("small.md", "fine", author=BO)
    service.flush()
    assert (big.outcome.status, remote.files()) == ("refused", {"small.md": b"fine"})
