"""A push whose answer never came is published once, whatever became of the branch since."""

import shutil

import pytest

from branchworker import GitTarget, NotPublished, Remote
from branchworker.admission import WorkClass
from branchworker.testing import ManualClock, settle
from branchworker.workers.journal import attempts
from branchworker.workers.publishing import review
from branchworker.workers.publishing.landing import landed_part
from fixtures.damage import damage
from fixtures.git import BareRemote, git
from fixtures.services import mirror_of

ADA = "Ada <ada@example.com>"


def ours(remote, branch="main"):
    return [commit.id for commit in remote.log(branch) if commit.author == ADA]


def history(remote, count, branch="main"):
    commit = f"commit refs/heads/{branch}\ncommitter Bo <bo@example.com> 1 +0000\ndata 0\n"
    stream = f"{commit}from refs/heads/{branch}^0\n" + commit * (count - 1)
    remote.git("fast-import", "--quiet", stdin=stream.encode())


@pytest.fixture
def in_doubt(start, http_server, http_remote):
    """`in_doubt(branch)` leaves two commits on the remote that the service has not heard of."""
    http_remote.commit({"README.md": "0"})
    http_remote.commit({"README.md": "1"})

    def leave_in_doubt(branch="main", has_published=True):
        service = start(push_cooldown=60)
        site = service.add_target(GitTarget("site", http_remote.url, branch, window=0))
        if has_published:
            site.delete("absent.md")
            service.flush()
        site.suspend()  # so that both go in one push
        receipts = [site.write("a.md", text, author=ADA) for text in ("one", "two")]
        http_server.drop_reply(times=1)
        site.resume()
        settle(service)
        assert service.status()[0].failures == 1
        return service, receipts

    return leave_in_doubt


@pytest.mark.parametrize("later_commits", [0, 3, 100])
@pytest.mark.parametrize("mirror_lost", [False, True])
def test_it_is_found_under_later_commits(in_doubt, http_remote, later_commits, mirror_lost):
    service, receipts = in_doubt()
    landed = ours(http_remote)
    if later_commits:
        history(http_remote, later_commits)
    if mirror_lost:
        damage(mirror_of(service), "all removed")
    service.flush()
    assert [receipt.outcome.commit for receipt in receipts] == landed == ours(http_remote)


def test_the_search_fetches_no_more_history_than_it_needs(start, http_server, http_remote):
    oldest = http_remote.commit({"README.md": "0"})
    history(http_remote, 200)
    service = start()
    site = service.add_target(GitTarget("site", http_remote.url))
    site.write("a.md", "1", author=ADA)
    http_server.drop_push(times=1)
    with pytest.raises(NotPublished):
        service.flush()
    history(http_remote, 5)
    damage(mirror_of(service), "all removed")
    service.flush()
    assert len(ours(http_remote)) == 1
    assert not site.worker.publisher.lane.mirror.has([oldest])


def test_a_neighbours_shallow_fetch_does_not_hide_it(in_doubt, http_remote, monkeypatch):
    service, _ = in_doubt()
    history(http_remote, 2)

    def after_a_shallow_fetch(mirror, *args, **options):
        endpoint = Remote(http_remote.url).endpoint
        mirror.fetch(endpoint, ["refs/heads/main"], WorkClass.INTERACTIVE, depth=1)
        return landed_part(mirror, *args, **options)

    monkeypatch.setattr(review, "landed_part", after_a_shallow_fetch)
    service.flush()
    assert len(ours(http_remote)) == 2


@pytest.mark.parametrize("rebuilt", [False, True])
@pytest.mark.parametrize(
    ("rewound", "commits", "status"),
    [
        (2, [{"a.md": "two"}], "unchanged"),
        (2, [{"a.md": "two"}, {"a.md": "newer"}], "refused"),
        (3, [{"theirs.md": "1"}], "refused"),
    ],
)
def test_a_push_that_was_rewritten_is_not_sent_again(
    in_doubt, http_remote, rebuilt, rewound, commits, status
):
    service, receipts = in_doubt()
    if rebuilt:
        damage(mirror_of(service), "all removed")
    http_remote.rewind(rewound)
    tips = [http_remote.commit(files) for files in commits]
    service.flush()
    assert http_remote.tip() == tips[-1]
    assert {it.outcome.status for it in receipts} == {status}


@pytest.mark.parametrize("then", ["nothing", "another commit"])
def test_a_push_that_was_taken_off_is_set_aside(in_doubt, http_remote, then):
    service, receipts = in_doubt()
    http_remote.rewind(2)
    tip = http_remote.tip() if then == "nothing" else http_remote.commit({"theirs.md": "1"})
    service.flush()
    assert http_remote.tip() == tip
    assert {it.outcome.status for it in receipts} == {"refused"}
    service.retry_refused(max(it.id for it in service.refused()))
    service.flush()
    assert http_remote.files()["a.md"] == b"two"


def test_set_aside_writes_of_one_file_are_retried_in_order(in_doubt, http_remote):
    service, _ = in_doubt()
    http_remote.rewind(2)
    service.flush()
    for write in service.refused():
        service.retry_refused(write.id)
    service.flush()
    assert (http_remote.files()["a.md"], service.refused()) == (b"two", [])


def test_only_the_part_that_was_taken_off_is_set_aside(in_doubt, http_remote):
    service, receipts = in_doubt()
    http_remote.rewind()
    http_remote.commit({"theirs.md": "1"})
    service.flush()
    assert [it.outcome.status for it in receipts] == ["committed", "refused"]
    assert http_remote.files()["a.md"] == b"one"


@pytest.mark.parametrize("parent_is_gone", [False, True])
def test_a_new_branch_that_was_deleted_is_not_made_again(in_doubt, http_remote, parent_is_gone):
    service, receipts = in_doubt("topic", has_published=False)
    for branch in ["topic", "main"] if parent_is_gone else ["topic"]:
        http_remote.delete_branch(branch)
    service.flush()
    assert "topic" not in http_remote.branches()
    assert {it.outcome.status for it in receipts} == {"refused"}


def test_a_push_that_never_arrived_is_sent_again_after_a_race(start, http_server, http_remote):
    http_remote.commit({"README.md": "0"})
    service = start()
    receipt = service.add_target(GitTarget("site", http_remote.url)).write("a.md", "1")
    http_server.drop_push(times=1)
    with pytest.raises(NotPublished):
        service.flush()
    http_remote.commit({"theirs.md": "1"})
    service.flush()
    assert receipt.outcome.commit == http_remote.tip()


@pytest.mark.parametrize("saves_meanwhile", [0, 1])
def test_a_folder_hears_of_it_and_its_next_save_is_whole(
    start, http_server, http_remote, tmp_path, saves_meanwhile
):
    (folder := tmp_path / "notes").mkdir()
    (note := folder / "a.md").write_text("1\n2\n3\n")
    service = start()
    service.add_target(GitTarget("site", http_remote.url)).attach(folder)
    service.flush()
    note.write_text("0\n1\n2\n3\n")
    http_server.drop_reply(times=1)
    with pytest.raises(NotPublished):
        service.flush()
    http_remote.rewind()
    if saves_meanwhile:
        note.write_text("0\n1\n2\n3\nmore\n")
    service.flush()
    assert http_remote.files() == {"a.md": b"1\n2\n3\n"}
    assert len(service.refused()) == 1 + saves_meanwhile
    note.write_text("0\n1\n2\n3\n4\n")
    service.flush()
    assert (http_remote.files(), service.refused()) == ({"a.md": note.read_bytes()}, [])


def test_a_branch_that_was_merged_and_deleted_is_not_made_again(in_doubt, http_remote):
    service, receipts = in_doubt("topic")
    http_remote.git("update-ref", "refs/heads/main", "topic")
    http_remote.delete_branch("topic")
    service.flush()
    assert http_remote.branches() == ["main"]
    assert [receipt.outcome.commit for receipt in receipts] == ours(http_remote)


def test_a_push_that_curl_sent_twice_and_a_hook_refused_once(start, http_server, http_remote):
    http_remote.commit({"README.md": "0"})
    http_remote.hook("pre-receive", 'read old new ref; test "$(git rev-parse $ref)" = $old')
    service = start(push_cooldown=60)
    site = service.add_target(GitTarget("site", http_remote.url, window=0))
    site.write("b.md", "first")
    service.flush()
    receipts = [site.write("a.md", text, author=ADA) for text in ("one", "two", "three")]
    http_server.drop_reply(times=1, silent=True)
    service.flush()
    assert [receipt.outcome.commit for receipt in receipts] == ours(http_remote)


def test_a_long_outage_does_not_pile_up_attempts(start, http_server, http_remote):
    service = start()
    site = service.add_target(GitTarget("site", http_remote.url))
    http_server.fail(503, pushes_only=True)
    for number in range(5):
        site.write("a.md", str(number))
        with pytest.raises(NotPublished):
            service.flush()
    with service.context.journal._reading() as db:
        assert len(attempts.load(db, site.worker.backlog.id)) == 2


def test_a_remote_that_is_itself_shallow(start, remote, tmp_path):
    for number in range(3):
        remote.commit({"a.md": str(number)})
    git("clone", "--bare", "--depth=1", f"file://{remote.path}", tmp_path / "shallow.git")
    shallow = BareRemote(tmp_path / "shallow.git")
    site = start().add_target(GitTarget("site", shallow.url))
    site.write("b.md", "1")
    site.flush()
    remote.commit({"a.md": "3"})
    remote.commit({"a.md": "4"})
    shallow.git("fetch", "--depth=1", f"file://{remote.path}", "+main:main")
    site.write("c.md", "2")
    site.flush()
    assert shallow.files() == {"a.md": b"4", "c.md": b"2"}


def test_a_rewind_and_a_lost_mirror_do_not_pass_for_a_restored_backup(start, remote):
    site = (service := start()).add_target(GitTarget("site", remote.url))
    for text in ("kept", "rewound"):
        site.write("a.md", text, author=ADA)
        service.flush()
    site.write("a.md", "waiting", author=ADA)
    mirror = mirror_of(service)
    service.close(flush=False)
    remote.rewind()
    damage(mirror, "all removed")
    start().flush()
    assert remote.files()["a.md"] == b"waiting"


def test_nor_do_a_rewind_and_a_mirror_that_begins_at_our_last_commit(start, http_remote):
    def reopened():
        service = start(clock=clock)
        return service, service.add_target(GitTarget("site", http_remote.url))

    clock = ManualClock()
    service, site = reopened()
    for text in "123":
        site.write("a.md", text)
        service.flush()
        clock.advance(10)
    service.close()
    shutil.rmtree(service.state_dir / "mirrors")
    service, site = reopened()
    site.read("a.md")
    receipt = site.write("a.md", "4")
    service.close(flush=False)
    http_remote.rewind()
    service, _ = reopened()
    service.flush()
    assert service.receipt(receipt.id).outcome.status == "committed"
