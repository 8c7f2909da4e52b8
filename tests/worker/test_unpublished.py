"""Accepted work can be seen, suspended, moved and discarded."""

import shutil
from unittest.mock import Mock

import pytest

from branchworker import Delete, GitTarget, NotFound, NotPublished, Paused, Write, blob_id
from branchworker.admission import Failure, GitError
from branchworker.testing import advance, settle
from branchworker.workers.actor import BranchActor
from branchworker.workers.publishing.mirror import Mirror
from fixtures.git import BareRemote
from fixtures.workloads import ADA, BO


@pytest.fixture
def stranded(service, remote, make_remote):
    """A target with a new remote and path, whose old remote went away with work waiting."""
    old = make_remote("old")
    site = service.add_target(GitTarget("site", old.url, path="before"))
    site.write("published", "1")
    service.flush()
    old.path.rename(old.path.with_name("gone"))
    receipts = [
        site.submit([Write("a", "old"), Write("b", "old")], author=ADA),
        site.save(author=ADA, message="Saved"),
        site.atomic([Write("c", "old")], author=BO, message="Whole"),
    ]
    with pytest.raises(NotPublished):
        service.flush()
    receipts.append(site.write("d", "in an open window"))
    service.remove_target("site")
    return service.add_target(GitTarget("site", remote.url, path="docs")), receipts


def test_work_for_an_earlier_remote_is_shown_and_moved(stranded, service, remote):
    _, receipts = stranded
    (status,) = service.status()
    assert (status.state, status.unpublished_edits) == ("held", 4)
    assert status.elsewhere[0].paths == [f"before/{it}" for it in "abcd"]
    assert service.status(former=False)[0].state == "healthy"
    assert service.move_pending("site", former=False) == 0
    assert service.move_pending("site") == 4
    service.flush()
    assert [(it.author, it.subject, it.paths) for it in remote.log()[:2]] == [
        (ADA, "Saved", ("docs/a", "docs/b")),
        (BO, "Whole", ("docs/c",)),
    ]
    assert [it.outcome.status for it in receipts] == ["committed"] * 4
    assert ([it.state for it in service.status()], len(service.workers)) == (["healthy"], 1)


@pytest.mark.parametrize("published", [True, False])
def test_a_move_does_not_undo_what_came_since(stranded, service, remote, published):
    site, receipts = stranded
    site.write("a", "new")
    if published:
        site.flush()
    service.move_pending("site")
    assert site.read("a") == b"new"
    service.flush()
    assert (remote.files()["docs/a"], remote.files()["docs/b"]) == (b"new", b"old")
    assert (receipts[0].outcome.status, service.refused()[0].paths) == ("refused", ("docs/a",))


@pytest.mark.parametrize("running", [True, False])
def test_it_can_be_discarded(stranded, service, start, running):
    service = service if running else start(resume=False)
    assert service.discard_pending("site") == 4
    assert {service.receipt(it.id).outcome.status for it in stranded[1]} == {"discarded"}
    service.flush()
    assert service.close() == 0
    with pytest.raises(NotFound):
        start().discard_pending("unknown")


def test_a_discard_spares_the_neighbours_and_frees_the_budget(start, remote):
    service = start(backlog_budget=10_000)
    a, b = (service.add_target(GitTarget(it, remote.url, path=it)) for it in "ab")
    a.suspend()
    kept = [b.write("1", "1"), b.atomic([]), b.write("2", "2")]
    dropped = a.write("secret", "hunter2 " * 2000)
    kept.append(b.write("3", "3"))
    settle(service)
    with pytest.raises(Paused, match="suspended"):
        a.write("more", "1")
    assert [it.state for it in service.status()] == ["paused", "suspended"]
    service.discard_pending("a")
    a.write("after", "1")
    assert (dropped.wait(0).status, a.read("secret")) == ("discarded", None)
    a.resume()
    service.close()
    assert sorted(remote.files()) == ["a/after", "b/1", "b/2", "b/3"]
    assert [it.outcome.status for it in kept] == [
        "committed",
        "unchanged",
        "committed",
        "committed",
    ]
    files = [it for it in service.state_dir.rglob("*") if it.is_file()]
    assert not [it for it in files if b"hunter2" in it.read_bytes()]


def test_a_move_undoes_no_other_writers_change_and_minds_no_neighbour(
    stranded, service, remote, clock
):
    stamp = f"committer Bo <bo@example.com> {int(clock.wall()) + 5} +0000\ndata 0\n"
    stream = f"commit refs/heads/main\n{stamp}M 644 inline docs/a\ndata 2\nBo"
    remote.git("fast-import", "--quiet", stdin=stream.encode())
    neighbour = service.add_target(GitTarget("neighbour", remote.url, path="other"))
    neighbour.suspend()
    neighbour.resync({}, prune=True)
    service.move_pending("site")
    neighbour.resume()
    service.flush()
    assert [it.paths for it in service.refused()] == [("docs/a",)]
    assert remote.files()["docs/a"] == b"Bo"


def test_a_push_in_doubt_is_resolved_first(service, http_server, http_remote, remote):
    site = service.add_target(GitTarget("site", http_remote.url))
    other = service.add_target(GitTarget("other", remote.url, window=0))
    other.suspend()
    other.write("a", "on a later branch")
    landed = site.write("a", "1")
    http_server.drop_reply(times=1)
    with pytest.raises(NotPublished):
        site.flush()
    waiting = site.write("b", "1")
    http_server.fail(503)
    with pytest.raises(NotPublished, match="may have landed"):
        service.discard_pending("site")
    assert (landed.outcome, waiting.outcome) == (None, None)
    http_server.heal()
    assert service.discard_pending("site") == 1
    assert (landed.outcome.status, waiting.outcome.status) == ("committed", "discarded")


def test_a_push_that_timed_out_may_yet_land(service, http_server, http_remote, monkeypatch):
    site = service.add_target(GitTarget("site", http_remote.url))
    receipt = site.write("a", "1")
    with monkeypatch.context() as patch, pytest.raises(NotPublished):
        patch.setattr(Mirror, "push", Mock(side_effect=GitError(Failure.TIMEOUT, "no progress")))
        service.flush()
    with pytest.raises(NotPublished, match="timed out less than 10 min ago"):
        service.discard_pending("site")
    site.suspend()
    advance(service, "10m")
    assert (service.discard_pending("site"), receipt.outcome.status) == (1, "discarded")


def test_a_discard_can_be_forced_past_the_doubt(service, http_server, http_remote):
    a, b = (service.add_target(GitTarget(it, http_remote.url, path=it)) for it in "ab")
    a.write("0", "1")
    service.flush()  # its cooldown keeps the next three together
    receipts = [a.write("1", "1"), b.write("1", "1"), a.write("2", "1")]
    http_server.drop_reply(times=1)
    with pytest.raises(NotPublished):
        service.flush()
    http_server.fail(503)
    assert service.discard_pending("a", force=True) == 2
    http_server.heal()
    service.flush()
    assert [it.outcome.status for it in receipts] == ["discarded", "committed", "discarded"]
    assert len(http_remote.log()) == 4


def test_a_folder_sends_again_what_it_still_holds(site, service, remote, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "a").write_text("1")
    attached = site.attach(folder)
    service.flush()
    for name in ("a", "mistake"):
        (folder / name).write_text("2")
    attached.scan()
    service.discard_pending("site")
    (folder / "mistake").unlink()
    service.flush()
    assert [it.paths for it in remote.log()] == [("a",), ("a",)]
    assert remote.files() == {"a": b"2"}


def test_suspension_lasts_through_a_restart(site, service, start, remote):
    site.suspend()
    receipt = site.write("a", "1")
    advance(service, "1h")
    with pytest.raises(NotPublished, match="suspended"):
        site.flush(timeout=60)
    assert service.close() == 1
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    site.write("a", "2", expect=blob_id(b"1"))
    advance(service, "1h")
    assert (service.status()[0].state, remote.tip()) == ("suspended", None)
    site.resume()
    settle(service)
    assert service.receipt(receipt.id).outcome.status == "committed"
    assert remote.files() == {"a": b"2"}


def test_an_actor_that_keeps_crashing_is_failing(site, service, remote, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(BranchActor, "_store_windows", lambda *_: 1 / 0)
        site.write("a", "1")
        for _ in range(3):
            advance(service, 20)
            (status,) = service.status()
            assert (status.state, "ZeroDivisionError" in status.last_error) == ("failing", True)
    advance(service, "10m")
    assert (service.status()[0].state, remote.files()) == ("healthy", {"a": b"1"})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.one_engine
def test_a_backups_edits_undo_nothing_at_the_repositorys_new_address(start, remote, tmp_path):
    service = start()
    service.add_target(GitTarget("site", remote.url)).submit([Write("a", "1"), Write("gone", "1")])
    service.close(flush=False)
    shutil.copytree(service.state_dir, tmp_path / "backup")
    service = start()
    service.add_target(GitTarget("site", remote.url)).submit([Write("a", "2"), Delete("gone")])
    service.close()
    moved = BareRemote(remote.path.rename(tmp_path / "moved.git"))
    service = start(state_dir=tmp_path / "backup")
    service.add_target(GitTarget("site", moved.url))
    assert service.move_pending("site") == 2
    service.flush()
    assert moved.files() == {"a": b"2"}
