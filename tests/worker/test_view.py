"""Reads and preconditions: the branch's tip with the accepted edits on top."""

import asyncio
import pickle

import pytest

from branchworker import (
    ABSENT,
    Closed,
    Conflict,
    Delete,
    GitError,
    GitTarget,
    NotPublished,
    PreconditionFailed,
    Remote,
    TooLarge,
    Write,
    blob_id,
)
from branchworker.testing import TemporaryRemote, advance
from branchworker.workers.journal import versions
from fixtures.damage import damage
from fixtures.services import mirror_of
from fixtures.workloads import ADA, BO

POLICIES = ["merge", "keep_both", "overwrite", "refuse"]
V1, V2, V3 = (blob_id(b"%d" % number) for number in (1, 2, 3))
TEXT = "one\ntwo\nthree\nfour\nfive\n"


@pytest.fixture
def web(service, http_remote):
    """Published once, so its tip is cached."""
    target = service.add_target(GitTarget("web", http_remote.url))
    target.write("n", "1")
    service.flush()
    return target


def test_an_unmet_precondition_stores_nothing_of_its_call(web, service):
    with pytest.raises(PreconditionFailed, match="'n' exists") as failure:
        web.submit([Write("other", "x"), Write("n", "9", expect=ABSENT)], key="k", cursor="7")
    assert (failure.value.path, pickle.loads(pickle.dumps(failure.value)).found) == ("n", V1)
    assert (service.status()[0].unpublished_edits, web.cursor) == (0, None)
    with pytest.raises(PreconditionFailed, match="'absent' does not exist"):
        asyncio.run(asyncio.wait_for(web.aio.delete("absent", expect=V1), 30))


def test_a_precondition_sees_accepted_edits_and_those_of_its_own_call(web, service, http_remote):
    first = web.write("n", "2", expect=V1, key="k")
    with pytest.raises(PreconditionFailed):
        web.write("n", "2", expect=V1)
    assert web.write("n", "2", expect=V1, key="k").id == first.id
    last = web.submit([Delete("n", expect=V2), Write("n", "3", expect=ABSENT)])
    service.flush()
    assert (first.outcome.status, last.outcome.status) == ("committed", "committed")
    assert http_remote.files() == {"n": b"3"}


def test_a_cached_tip_lets_a_write_in_and_is_refreshed_to_keep_one_out(
    web, http_server, http_remote
):
    before = len(http_server.requests)
    web.write("new", "1", expect=ABSENT)
    assert len(http_server.requests) == before
    http_remote.commit({"n": "2"})
    web.write("n", "3", expect=V2)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("theirs", ["2", "7"])
def test_a_remote_that_turns_out_to_differ_refuses_it(service, remote, publish, policy, theirs):
    site = service.add_target(GitTarget("site", remote.url, on_conflict=policy))
    publish(site.write("n", "1"))
    tip = remote.commit({"n": theirs})
    outcome = publish(site.write("n", "2", expect=V1))
    assert (outcome.status, outcome.conflicts) == ("refused", (Conflict("n", "refused"),))
    assert publish(service.retry_refused(service.refused()[0].id)).status == "refused"
    assert remote.tip() == tip


def test_a_later_write_in_the_window_does_not_excuse_it(web, service, http_remote):
    http_remote.commit({"n": "7"})
    guarded, plain = web.write("n", "2", expect=V1), web.write("n", "3")
    service.flush()
    assert (guarded.outcome.status, plain.outcome.status) == ("refused", "committed")
    assert plain.outcome.conflicts == (Conflict("n", "overwritten"),)


@pytest.mark.parametrize("ours", ["1", "2"])
def test_refuse_takes_no_outdated_base(service, remote, publish, ours):
    site = service.add_target(GitTarget("site", remote.url, on_conflict="refuse"))
    remote.commit({"n": "2"})
    assert publish(site.write("n", ours, base=V1)).status == "refused"


def test_a_read_that_cannot_ask_the_remote_fails(service, http_server, tmp_path):
    remote = http_server.create("private")
    http_server.token = "good"
    (token := tmp_path / "token").write_text("good")
    site = service.add_target(GitTarget("site", Remote(remote.url, token_file=token)))
    remote.commit({"n": "2"})
    assert site.read("n") == b"2"
    token.write_text("revoked")
    remote.commit({"n": "3"})
    with pytest.raises(GitError, match="authentication"):
        site.read("n")
    with pytest.raises(GitError, match="authentication"):
        site.write("n", "4", expect=V3)
    site.write("mine", "accepted")
    assert site.read("mine") == b"accepted"


def test_max_age_bounds_the_knowledge_of_the_tip(web, service, http_server, http_remote):
    http_remote.commit({"n": "2"})
    before = len(http_server.requests)
    advance(service, 10)
    assert (web.read("n", max_age=10), len(http_server.requests)) == (b"1", before)
    assert web.read("n", max_age="9s") == b"2"
    http_remote.commit({"n": "3"})
    assert (web.read("n", max_age=9), web.read("n")) == (b"2", b"3")


def test_a_push_with_a_lost_reply_does_not_hide_what_came_after(
    web, service, http_server, http_remote
):
    web.write("n", "2")
    http_server.drop_reply(times=1)
    with pytest.raises(NotPublished):
        service.flush()
    http_remote.commit({"n": "3"})
    assert web.read("n") == b"3"
    last = web.write("n", "4", expect=V3)
    service.flush()
    assert (last.outcome.status, http_remote.files()) == ("committed", {"n": b"4"})


def test_a_waiting_prune_spares_attribute_files_in_the_view_too(site, remote, service):
    remote.commit({".gitattributes": "*.x text", "old": "1"})
    site.suspend()
    site.resync({"new": "1"}, prune=True)
    assert [site.read(it) for it in (".gitattributes", "old", "new")] == [b"*.x text", None, b"1"]
    assert [(it.path, it.change) for it in service.diff()[0].files] == [
        ("new", "added"),
        ("old", "deleted"),
    ]


@pytest.mark.parametrize("kind", ["all removed", "objects/pack/*.pack garbled", "HEAD emptied"])
def test_a_read_outlives_its_mirror(web, service, kind):
    assert web.read("n") == b"1"
    damage(mirror_of(service), kind)
    assert web.read("n", max_age=60) == b"1"


@pytest.mark.parametrize("was_read", [True, False])
def test_a_version_that_its_window_replaced_is_a_base(site, start, remote, service, was_read):
    site.write("a.md", TEXT, author=ADA)
    if was_read:
        assert site.read("a.md") == TEXT.encode()
    site.write("a.md", TEXT.replace("one", "ONE"), author=ADA)
    service.flush()
    service = start()
    advance(service, "23h")
    site = service.add_target(GitTarget("site", remote.url))
    receipt = site.write("a.md", TEXT + "six\n", base=blob_id(TEXT.encode()), author=BO)
    service.flush()
    assert receipt.outcome.conflicts == (Conflict("a.md", "merged"),)
    assert remote.files() == {"a.md": TEXT.replace("one", "ONE").encode() + b"six\n"}


def test_unread_versions_are_bounded_and_read_ones_stay(site, service, monkeypatch):
    monkeypatch.setattr(versions, "UNREAD_BYTES", 2000)
    for number in range(50):
        site.write("a.md", f"{number}")
        if number == 0:
            site.read("a.md")
    service.flush()
    with service.context.journal._reading() as db:
        kept = [
            it for (it,) in db.execute("SELECT content FROM versions ORDER BY position NULLS FIRST")
        ]
    assert kept == [b"%d" % number for number in (0, *range(41, 49))]


def test_a_version_that_was_read_and_then_amended_away_is_a_base(site, remote, publish):
    remote.commit({"other": "1"})
    remote.commit({"a.md": TEXT})
    site.read("a.md")
    remote.rewind()
    remote.commit({"a.md": TEXT.replace("one", "ONE")})
    outcome = publish(site.write("a.md", TEXT + "six\n", base=blob_id(TEXT.encode())))
    assert outcome.conflicts == (Conflict("a.md", "merged"),)


@pytest.mark.parametrize("where", ["nowhere", "published", "pending", "another branch"])
def test_a_neighbours_blob_is_no_base(service, remote, publish, where):
    remote.commit({"mine/a": "ONE" + TEXT, "theirs/a": TEXT if where == "published" else ""})
    if where == "another branch":
        remote.commit({"mine/a": TEXT}, branch="other")
    mine, theirs = (
        service.add_target(GitTarget(it, remote.url, path=it)) for it in ("mine", "theirs")
    )
    theirs.read("a")
    if where == "pending":
        theirs.write("b", TEXT)
    outcome = publish(mine.write("a", TEXT + "six\n", base=blob_id(TEXT.encode())))
    assert (outcome.status, outcome.conflicts) == ("refused", (Conflict("mine/a", "refused"),))
    assert outcome.reason.endswith("cannot be merged")


def test_a_removed_target_takes_nothing_more(site, service, tmp_path):
    service.remove_target("site")
    for call in (lambda: site.watch(tmp_path), lambda: site.read("a"), site.suspend):
        with pytest.raises(Closed):
            call()


def test_a_temporary_remote_commits_whatever_it_is_given():
    with TemporaryRemote() as remote:
        remote.commit({".gitattributes": "*.bin filter=lfs", "gone": "1"})
        commit = remote.commit({"a.bin": "pointer", "gone": None}, message="Both")
        assert remote.commit({"a.bin": "pointer"}) is None
        assert remote.files()["a.bin"] == b"pointer"
        assert remote.commits()[-1] == (
            commit,
            "Someone Else <else@example.com>",
            "Both",
            ["a.bin", "gone"],
        )


@pytest.mark.parametrize("same_push", [True, False])
def test_an_edit_that_builds_on_a_refused_one_undoes_nothing(site, service, remote, same_push):
    site.write("a.md", TEXT)
    service.flush()
    remote.commit({"a.md": TEXT.replace("one", "ONE")})
    site.write("a.md", TEXT + "six\n", expect=blob_id(TEXT.encode()), author=ADA)
    base = blob_id(site.read("a.md"))
    if not same_push:
        service.flush()
    site.write("a.md", TEXT + "six\nseven\n", base=base, author=BO)
    service.flush()
    assert remote.files() == {"a.md": TEXT.replace("one", "ONE").encode() + b"six\nseven\n"}


def test_preconditions_in_one_call_are_limited(site):
    with pytest.raises(TooLarge, match="10,000 preconditions"):
        site.submit(Delete(f"{number}", expect=ABSENT) for number in range(10_001))
