"""Several members on one state directory. Two services in one process are two members."""

import fcntl
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from textwrap import dedent

import pykka
import pytest

from branchworker import (
    ABSENT,
    GitTarget,
    InvalidInput,
    KeyReused,
    NotPublished,
    Paused,
    PreconditionFailed,
    Remote,
    Service,
    StateError,
    Write,
    blob_id,
)
from branchworker.testing import FailedPush, Flush, LostPush, advance, send, settle
from branchworker.workers.actor import BranchActor
from branchworker.workers.journal import engine, feed
from branchworker.workers.journal.postgres import members as replicas
from branchworker.workers.journal.sqlite import members, migration, turns
from branchworker.workers.locks import FileLock
from branchworker.workers.publishing.mirror import Mirror
from fixtures.programs import wait_until
from fixtures.workloads import ADA, BO


class Group(list):
    """The services, and `sites`: the same target in each."""

    def settle(self):
        for service in (*self, *self):
            settle(service)

    def advance(self, seconds):
        self.settle()
        self[0].context.clock.advance(seconds)
        self.settle()


@pytest.fixture
def join(tmp_path, clock, remote, monkeypatch):
    monkeypatch.setattr(replicas.Members, "spreads", False)  # so that the first with work publishes
    group = Group()
    group.sites = []

    def join(count=1, target=None, **settings):
        for _ in range(count):
            group.append(Service(tmp_path / "state", clock=clock, **settings))
            if target is not False:
                group.sites.append(group[-1].add_target(target or GitTarget("site", remote.url)))
        return group

    yield join
    for service in group:
        service.close(flush=False)


def contents(remote, path):
    return [remote.git("show", f"{commit.id}:{path}") for commit in remote.log()]


def actors():
    return len(pykka.ActorRegistry.get_by_class(BranchActor))


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_acknowledgement_holds(join, remote, seed):
    group, chance = join(3, GitTarget("site", remote.url, window=0)), random.Random(seed)
    for number in range(60):
        site = chance.choice(group.sites)
        chance.choice([site.submit, site.atomic])([Write("n", str(number))])
        assert chance.choice(group.sites).read("n", max_age=60) == b"%d" % number
        if chance.random() < 0.1:
            chance.choice(group).flush()
    chance.choice(group).flush()
    assert contents(remote, "n") == list(map(str, range(60)))


def test_the_holders_flush_covers_what_others_have_acknowledged(join, remote):
    group = join(2)
    for number in range(5):
        group.sites[0].write("a", str(number))
        receipt = group.sites[1].write("b", str(number))
        group[0].flush()
        assert receipt.outcome.status == "committed"


def test_members_share_one_window_and_one_actor(join, remote):
    group, before = join(3), actors()
    for number, site in enumerate(group.sites):
        site.write(str(number), "1", author=ADA)
        group.advance(4)
    saved = group.sites[1].save(author=ADA, message="Together")
    assert saved.wait(20).status == "committed"
    assert [(it.subject, it.paths) for it in remote.log()] == [("Together", ("0", "1", "2"))]
    assert actors() == before + 1


def test_a_counter_loses_no_update(join, remote):
    group = join(3)
    group.sites[0].write("n", "0")

    def count(site):
        done = 0
        while done < 15:
            with suppress(PreconditionFailed):
                old = site.read("n", max_age=60)
                site.write("n", str(int(old) + 1), expect=blob_id(old))
                done += 1
                if done % 5 == 0:
                    site.flush()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, group.sites))
    assert remote.files() == {"n": b"45"}


def test_keys_receipts_status_and_signals_are_everybodys(join, remote, listen):
    first, second = group = join(2)
    stranger = join(1, GitTarget("other", remote.url, "other"))[2]
    heard = [listen(it.signals.published) for it in group]
    receipt = group.sites[0].write("caf\udce9", "1", key="once", cursor="7")
    assert group.sites[1].write("caf\udce9", "1", key="once").id == receipt.id
    with pytest.raises(KeyReused):
        group.sites[1].write("a", "2", key="once")
    (status,) = second.status()
    assert (status.state, status.unpublished_edits, status.cursor) == ("waiting", 1, "7")
    second.flush()
    assert len(heard[1]) == 1
    assert second.receipt(receipt.id).wait(0).commit == remote.tip()
    settle(first), settle(stranger)
    assert heard == [heard[0], heard[0], []]


def test_a_flush_gets_the_holders_failure(join, remote):
    group = join(2)
    send(group.sites[0], FailedPush("cable cut"), FailedPush("cable cut"), Write("a", "1"))
    with pytest.raises(NotPublished, match="cable cut"):
        group[1].flush()
    assert group[1].status()[0].state == "failing"
    with ThreadPoolExecutor(1) as pool:
        patient = pool.submit(group[1].flush, 60)
        wait_until(lambda: group[0].status()[0].failures == 2)
        assert not patient.done()
        group.advance(10)
        patient.result()
    assert remote.files() == {"a": b"1"}


def test_the_budget_and_the_pause_are_shared(join, remote):
    group = join(2, backlog_budget=5000)
    send(group.sites[0], FailedPush(), Write("a", "x" * 5000))
    group.settle()
    with pytest.raises(Paused, match="unreachable"):
        group.sites[1].write("b", "1")
    group.advance(2)
    group.sites[1].write("b", "1")
    group[1].flush()
    assert set(remote.files()) == {"a", "b"}


def test_a_writer_waits_for_room_that_the_holder_makes(join, remote):
    group = join(2, backlog_budget=5000)
    sites = [group.sites[0], *[group.sites[1]] * 11]
    with ThreadPoolExecutor(1) as pool:
        writes = [pool.submit(it.write, str(n), "x" * 3000) for n, it in enumerate(sites)]
        while not writes[-1].done():
            group.advance(5)
    group[1].flush()
    assert len(remote.files()) == 12


@pytest.mark.parametrize("mishap", [FailedPush(), LostPush()])
def test_the_next_holder_keeps_the_retry_deadline(join, remote, mishap):
    first, second = group = join(2, retry_initial=100)
    receipt = send(group.sites[0], mishap, Write("a", "1"), Flush())
    settle(first)
    first.close(flush=False)
    advance(second, 70)
    assert (second.status()[0].failures, second.receipt(receipt.id).outcome) == (1, None)
    advance(second, 30)
    assert [second.receipt(receipt.id).outcome.commit] == [it.id for it in remote.log()]


def test_the_next_holder_keeps_the_cooldown_and_the_open_window(join, remote):
    first, second = group = join(2, push_cooldown=100)
    group.sites[0].write("a", "1")
    first.flush()
    group.sites[0].write("b", "1")
    first.close(flush=False)
    group.sites[1].write("c", "1")
    advance(second, 99)
    assert len(remote.log()) == 1
    advance(second, 1)
    assert remote.log()[1].paths == ("b", "c")


def test_only_a_member_with_the_credential_takes_over(join, http_server, http_remote):
    http_server.token = "secret"
    target = GitTarget("site", Remote(http_remote.url, token="secret"))
    group = join(1, target)
    receipt = group.sites[0].write("a", "1")
    without = join(1, False)[1]
    without.flush()  # it is the holder's to publish
    group[0].close(flush=False)
    advance(without, 60)
    assert http_remote.tip() is None
    join(1, target)[2].flush()
    assert without.receipt(receipt.id).wait(20).status == "committed"


@pytest.mark.parametrize(
    "lack",
    [{"token": "revoked"}, {"token_env": "UNSET"}, {"signing_key": "no/key", "token": "secret"}],
)
def test_a_holder_that_cannot_publish_yields_to_one_that_can(join, http_server, http_remote, lack):
    http_server.token = "secret"
    group = join(1, GitTarget("site", Remote(http_remote.url, **lack)))
    receipt = group.sites[0].write("a", "1")
    join(1, GitTarget("site", Remote(http_remote.url, token="secret")))[1].flush()
    assert receipt.outcome.status == "committed"


def test_the_lease_stays_once_every_member_has_failed(join, http_server, http_remote):
    http_server.token = "secret"
    group = join(3, GitTarget("site", Remote(http_remote.url, token="revoked")))
    group.sites[0].write("a", "1")
    epochs = []
    for _ in range(12):
        group.advance(300)
        epochs.append(group[0].context.journal.branches_with_work()[0].epoch)
    assert len(set(epochs[-4:])) == 1
    for service in group:
        with pytest.raises(NotPublished, match="authentication"):
            service.flush()


@pytest.mark.parametrize("resume", [True, False])
def test_work_that_a_member_leaves_is_resumed_without_its_target(join, remote, resume):
    group = join(1)
    other = join(1, False, resume=resume)[1]
    group.sites[0].atomic([Write("a", "1")]).wait(20)
    receipt = group.sites[0].write("a", "2")
    group[0].close(flush=False)
    settle(other)
    if resume:
        wait_until(lambda: other.workers)
    advance(other, 10)
    assert (other.receipt(receipt.id).outcome is not None) == resume


@pytest.mark.parametrize("has_target", [True, False])
def test_any_member_discards_and_suspends(join, remote, has_target):
    holder = join(1)[0]
    group = join(1, None if has_target else False, resume=False)
    site, other = group.sites[0], group[1]
    unwanted = site.write("unwanted", "1")
    assert other.discard_pending("site") == 1
    assert unwanted.wait(20).status == "discarded"
    site.write("a", "1")
    other.set_suspended("site", True)
    held = site.atomic([Write("b", "1")])
    for service in group if has_target else [holder]:
        with pytest.raises(NotPublished, match="suspended"):
            service.flush()
    assert remote.tip() is None
    other.set_suspended("site", False)
    assert held.wait(20).status == "committed"
    assert set(remote.files()) == {"a", "b"}


def test_work_moves_to_a_branch_that_another_member_holds(join, remote):
    group = join(1, GitTarget("site", remote.url, "old"))
    receipt = group.sites[0].write("a", "1")
    group[0].remove_target("site", forget=False)
    join(2).sites[1].write("b", "1")
    assert group[2].move_pending("site") == 1
    group[2].flush()
    assert receipt.wait(20).status == "committed"
    assert (remote.branches(), set(remote.files())) == (["main"], {"a", "b"})


@pytest.mark.parametrize("step", ["fetch", "push"])
def test_a_holder_that_wakes_too_late_publishes_nothing_twice(join, remote, monkeypatch, step):
    first, second = group = join(2)
    frozen, thawed, original = threading.Event(), threading.Event(), getattr(Mirror, step)

    def freeze(*args, **options):
        if not frozen.is_set():
            frozen.set()
            thawed.wait(60)
        return original(*args, **options)

    monkeypatch.setattr(Mirror, step, freeze)
    receipt = group.sites[0].atomic([Write("n", "1")], author=ADA)
    frozen.wait(60)
    with monkeypatch.context() as patch:
        seen = second.context.journal.members
        patch.setattr(seen, "is_live", lambda member: member == seen.own)
        patch.setattr(seen, "is_live_peer", lambda member: False)
        group.sites[1].write("n", "2", author=BO)
        second.flush()
    thawed.set()
    group.advance(60)
    group.sites[0].write("n", "3")
    first.flush()
    assert contents(remote, "n") == ["1", "2", "3"]
    assert receipt.outcome.commit == remote.log()[0].id
    assert [it.status()[0].state for it in group] == ["healthy"] * 2


def test_a_member_that_missed_the_news_looks_at_everything(join, remote, monkeypatch):
    group = join(2)
    group.sites[0].write("a", "1")
    news = feed.news
    monkeypatch.setattr(feed, "news", lambda *it: news(*it)._replace(branches=set(), has_gap=True))
    receipt = group.sites[1].atomic([Write("b", "1")])
    assert receipt.wait(20).status == "committed"


@pytest.mark.one_engine
def test_the_feed_is_trimmed_and_a_lone_member_writes_none(join, monkeypatch):
    def rows():
        with group[0].context.journal._reading() as db:
            return db.execute("SELECT count(*) FROM feed").fetchone()[0]

    monkeypatch.setattr(feed, "_KEPT_FOR", 0)
    group = join(1)
    group.sites[0].write("a", "1", expect=ABSENT)
    assert rows() == 0
    for _ in range(200):
        join(len(group) == 1).sites[0].write("a", "1")
    assert 0 < rows() <= 64


def test_closing_counts_only_what_is_ours_to_tell_of(join, remote):
    group = join(1, GitTarget("other", remote.url, "other"))
    group.sites[0].write("theirs", "1")
    join(2).sites[1].write("a", "1")
    group.sites[2].write("b", "1")
    assert group[2].close() == 0
    assert set(remote.files()) == {"a", "b"}


def test_idle_branches_hold_no_thread(join, remote):
    (service,) = join(1, False)
    before = actors()
    sites = [service.add_target(GitTarget(f"t{n}", remote.url, f"b{n}")) for n in range(30)]
    service.flush()
    assert actors() == before
    for content in "12":
        for site in sites[:3]:
            site.write("a", content)
        assert actors() == before + 3
        advance(service, 60)
        wait_until(lambda: actors() == before)
    assert [remote.files(f"b{n}") for n in range(3)] == [{"a": b"2"}] * 3


@pytest.mark.parametrize(
    ("name", "differences", "objection"),
    [
        ("site", {"branch": "new"}, "another remote, branch or path"),
        ("site", {"path": "a/c"}, "another remote, branch or path"),
        *(("other", {"path": it}, "overlaps target site") for it in ("", "a", "a/b", "a/b/c")),
        ("other", {"path": "a/b0", "parent_branch": "dev"}, "another parent branch"),
    ],
)
def test_the_rules_of_a_branch_hold_between_members(join, remote, name, differences, objection):
    first, second = join(1, GitTarget("site", remote.url, path="a/b")) and join(1, False)
    rival = GitTarget(name, remote.url, **{"path": "a/b"} | differences)
    with pytest.raises(InvalidInput, match=objection):
        second.add_target(rival)
    first.close()
    second.add_target(rival)


def test_the_newest_setup_publishes(join, remote, tmp_path):
    subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", tmp_path / "key"], check=True)
    signing = Remote(remote.url, signing_key=tmp_path / "key")
    group = join(1, GitTarget("site", remote.url, path="a"))
    group.sites[0].write("unsigned", "1")
    group[0].flush()
    with pytest.raises(InvalidInput, match="another signing key"):
        join(1, GitTarget("other", signing, path="b"))
    join(1, GitTarget("site", signing, path="a"))
    for number, site in enumerate(group.sites[::-1]):
        site.write("signed", str(number))
        site.flush()
        assert "gpgsig" in remote.git("cat-file", "-p", "main")


def test_a_member_without_the_target_gives_the_branch_back(join, remote):
    group = join(1, False, committer=BO) and join(1, committer=ADA)
    group.sites[0].write("a", "1")
    group[1].close(flush=False)
    group[0].flush()
    join(1, committer=ADA).sites[1].write("a", "2")
    group[2].flush()
    assert remote.git("log", "--format=%cn <%ce>", "main").splitlines() == [ADA, BO]


def test_a_target_is_forgotten_only_by_its_last_user(join, remote):
    first, second = group = join(2)
    first.remove_target("site")
    group.sites[1].write("a", "1", cursor="41")
    assert second.status(["site"])[0].cursor == "41"
    second.remove_target("site")
    assert first.add_target(GitTarget("site", remote.url)).cursor is None


def test_a_neighbour_in_another_member_keeps_its_share(join, remote):
    for name in ("noisy", "quiet"):
        group = join(1, GitTarget(name, remote.url, path=name), backlog_budget=100_000)
    group.sites[0].suspend()
    group.sites[0].write("big", "x" * 120_000)
    group.settle()
    group.sites[1].write("tiny", "1")
    with pytest.raises(Paused):
        group.sites[0].write("tiny", "1")


@pytest.mark.one_engine
def test_a_member_that_is_stopped_in_a_write_is_named(join, tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE", 0.05)
    first, second = group = join(2)
    with FileLock(tmp_path / "state" / "turn") as stopped:
        stopped.take()
        assert first.status()[0].state == "healthy"
        with pytest.raises(StateError, match="in the middle of a write"):
            group.sites[0].write("a", "1")
        with pytest.raises(StateError, match="in the middle of a write"):
            join()
        second.close()
    wait_until(lambda: first.context.journal._engine.database._turns._given_up is None)
    group.sites[0].write("a", "1")


def test_a_worker_that_lends_its_lease_is_not_retired(join, remote):
    first, second = group = join(2)
    group.sites[0].write("a", "1")
    second.remove_target("site")
    journal = second.context.journal
    catch_up = journal.catch_up

    def publish_and_retire():  # just before it takes the lease
        journal.catch_up = catch_up
        first.flush()
        second._present().registry.retire_idle()
        catch_up()

    journal.catch_up = publish_and_retire
    assert second.discard_pending("site") == 0
    group.sites[0].write("b", "1")
    first.flush(20)
    assert sorted(remote.files()) == ["a", "b"]


@pytest.mark.one_engine
def test_a_fork_hides_no_newcomer(join, monkeypatch):
    monkeypatch.setattr(engine, "LOOK_INTERVAL", 3600)
    group = join()
    receipt = group.sites[0].write("a", "1")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(join()[1].receipt(receipt.id).wait, 20)
        wait_until(lambda: group[1].context.receipts.branches)
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
        group.sites[0].flush()
        assert waiting.result().status == "committed"


def test_a_refused_watcher_changes_no_rule_of_the_first(join, tmp_path, remote):
    (folder := tmp_path / "notes").mkdir()
    (folder / "a.md").write_text("1")
    group = join(2)
    group.sites[1].write("first", "1")  # so that the second member publishes
    group.sites[0].attach(folder).scan()
    with pytest.raises(StateError):
        group.sites[1].attach(folder, exclude=["*.md"])
    group[1].flush()
    assert sorted(remote.files()) == ["a.md", "first"]


def test_one_folder_has_one_watcher(join, tmp_path, remote):
    (folder := tmp_path / "folder").mkdir()
    (folder / "a").write_text("1")
    group = join(1)
    group.sites[0].write("b", "1")  # so the folder's member is not the holder
    join(1).sites[1].attach(folder)
    with pytest.raises(StateError, match="only one process may watch"):
        join(1).sites[2].attach(folder)
    assert group[2].status()[0].folder == str(folder)
    group[1].close()
    assert set(remote.files()) == {"a", "b"}
    group.sites[2].attach(folder)


@pytest.mark.one_engine
def test_no_migration_beside_an_older_release(join, tmp_path, monkeypatch):
    (tmp_path / "state").mkdir()
    with open(tmp_path / "state" / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # as 0.1.0 does
        with pytest.raises(StateError, match="older release"):
            join()
    join()
    with open(tmp_path / "state" / "lock") as lock, pytest.raises(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    monkeypatch.setattr(migration, "FORMAT_VERSION", migration.FORMAT_VERSION + 1)
    with pytest.raises(StateError, match="older release"):
        join()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
@pytest.mark.one_engine
def test_another_process_takes_over(join, tmp_path, remote, monkeypatch, fate):
    script = """
        import sys
        from branchworker import GitTarget, Service
        with Service("state") as service:
            site = service.add_target(GitTarget("site", sys.argv[1], window="1h"))
            site.write("n", "1")
            service.status()
            print(flush=True)
            sys.stdin.read()
            site.write("n", "3")
    """
    monkeypatch.setattr(members, "SILENT_AFTER", 0.5)
    command = [sys.executable, "-c", dedent(script), remote.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as holder:
        try:
            holder.stdout.readline()
            os.kill(holder.pid, fate)
            assert join().sites[0].atomic([Write("n", "2")]).wait(30).status == "committed"
        finally:
            os.kill(holder.pid, signal.SIGCONT)
    assert contents(remote, "n") == ["1", "2", "3"][: 2 + (fate == signal.SIGSTOP)]


def test_only_the_last_to_close_warns_of_what_is_left(join, remote, recwarn):
    group = join(2)
    remote.path.rename(remote.path.with_name("away"))
    with group[0]:
        group.sites[0].write("a", "1")
    assert not [it for it in recwarn if "published" in str(it.message)]
    with pytest.warns(RuntimeWarning, match="1 edit could not be published"), group[1]:
        pass
