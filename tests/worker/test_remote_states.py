"""Whatever has become of the branch, each edit arrives once and nobody's commit is lost."""

import pytest

from branchworker import GitTarget, NotPublished, Write
from branchworker.testing import advance, settle
from fixtures.workloads import ADA, BO


def subjects(remote, branch=None):
    return [commit.subject for commit in remote.log(branch)]


def test_an_absent_branch_starts_from_head_with_a_real_commit_only(service, remote, publish):
    parent = remote.commit({"README.md": "hello"})
    site = service.add_target(GitTarget("site", remote.url, "work"))
    assert publish(site.write("README.md", "hello")).status == "unchanged"
    assert remote.branches() == ["main"]
    publish(site.write("a.md", "a"))
    assert remote.log("work")[-1].parents == (parent,)


def test_a_missing_parent_is_waited_for(service, remote):
    site = service.add_target(GitTarget("site", remote.url, "work", parent_branch="base"))
    site.write("a.md", "a")
    with pytest.raises(NotPublished, match="parent branch 'base'"):
        service.flush()
    remote.commit({"b.md": "b"}, branch="base")
    advance(service, 2)
    assert sorted(remote.files("work")) == ["a.md", "b.md"]


def test_a_rewind_stays_a_rewind(site, remote, publish):
    for name in "ab":
        publish(site.write(name, name))
    remote.rewind()
    publish(site.write("c", "c"))
    assert subjects(remote) == ["Add a", "Add c"]


def test_a_deleted_branch_does_not_look_unchanged(site, remote, publish):
    publish(site.submit([Write("a", "a"), Write("b", "b")]))
    remote.delete_branch()
    assert publish(site.write("a", "a")).status == "committed"
    assert remote.files() == {"a": b"a"}


def test_a_branch_that_someone_creates_at_the_same_moment(service, http_server, http_remote):
    site = service.add_target(GitTarget("site", http_remote.url, window=0))
    http_server.stall(times=1, pushes_only=True)
    site.write("a", "a")
    http_server.wait_for_stalled()
    http_remote.commit({"theirs": "theirs"}, message="Theirs")
    http_server.heal()
    settle(service)
    assert subjects(http_remote) == ["Theirs", "Add a"]


@pytest.mark.parametrize("on_top", [False, True])
def test_a_lost_reply_publishes_nothing_twice(service, http_server, http_remote, on_top):
    site = service.add_target(GitTarget("site", http_remote.url))
    http_server.drop_reply(times=1)
    receipt = site.submit([Write("a", "1", author=ADA), Write("a", "2", author=BO)])
    if on_top:  # before the worker can look, somebody takes the second commit back
        http_remote.hook(
            "post-receive",
            "git update-ref refs/heads/main $(git -c user.name=Cy -c user.email=cy@example.com"
            " commit-tree -m Revert -p main main~^{tree})",
        )
    advance(service, 10)
    log = http_remote.log()
    assert (len(log), receipt.outcome.commit) == (2 + on_top, log[1].id)
    assert http_remote.files() == {"a": b"1" if on_top else b"2"}


def test_a_failed_replay_is_not_taken_for_up_to_date(service, http_server, http_remote, publish):
    site = service.add_target(GitTarget("site", http_remote.url))
    publish(site.write("a", "a"))
    http_remote.commit({"theirs": "theirs"}, message="Theirs")
    http_server.drop_push()
    receipt = site.write("b", "b")
    with pytest.raises(NotPublished):
        service.flush()
    assert receipt.outcome is None
    http_server.heal()
    assert publish(receipt).status == "committed"
    assert subjects(http_remote) == ["Add a", "Theirs", "Add b"]


def test_a_failed_fetch_keeps_the_open_window(service, http_server, http_remote):
    site = service.add_target(GitTarget("site", http_remote.url))
    http_server.fail(503)
    site.resync({"a": "a"})
    site.write("b", "b")
    advance(service, 3)
    assert service.status()[0].window.edits == 1
    http_server.heal()
    advance(service, 15)
    assert subjects(http_remote) == ["Add a", "Add b"]


def test_windows_saves_and_status_work_during_a_hung_push(service, http_server, http_remote):
    site = service.add_target(GitTarget("site", http_remote.url))
    http_server.stall(pushes_only=True)
    site.atomic([Write("a", "a")])
    http_server.wait_for_stalled()
    site.write("b", "b", author=ADA)
    site.save(author=ADA, message="Saved meanwhile")
    site.worker.handled().result()
    [status] = service.status()
    assert (status.window, status.unpublished_edits) == (None, 2)
    http_server.heal()
    service.flush()
    assert subjects(http_remote) == ["Add a", "Saved meanwhile"]


def test_30_branches_hung_on_a_dead_host_leave_others_publishing(service, http_server, remote):
    http_server.stall()
    for number in range(30):
        url = f"{http_server.url}/dead-{number % 15}.git"
        service.add_target(GitTarget(f"t{number}", url, f"b{number}", window=0)).write("a", "a")
    http_server.wait_for_stalled()
    healthy = service.add_target(GitTarget("healthy", remote.url, window=0))
    assert healthy.write("a", "a").wait(30).status == "committed"
    assert [it.unpublished_edits for it in service.status()] == [1] * 30 + [0]
    assert service.close(flush=False) == 30
