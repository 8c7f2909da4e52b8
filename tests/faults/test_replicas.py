"""Replicas on PostgreSQL, each with its own state directory, while they and the database fail.

Their clocks stand still, so nothing here recovers by waiting out a backoff.
"""

import os
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import psutil
import pytest
from loguru import logger

from branchworker import (
    BranchworkerError,
    GitTarget,
    InvalidInput,
    KeyReused,
    NotPublished,
    Service,
    StateError,
    TooLarge,
    Unavailable,
    WaitTimeout,
    Write,
    blob_id,
)
from branchworker.events.edits import check_edit
from branchworker.events.errors import FolderInUse
from branchworker.folders.claims import Claim
from branchworker.workers.journal import appends, feed, large_calls
from branchworker.workers.journal.bulk import ROWS_PER_SLICE
from branchworker.workers.journal.postgres.connection import Connection
from branchworker.workers.journal.postgres.members import Members
from branchworker.workers.publishing.mirror import Mirror
from branchworker.workers.submissions import Kind, Submission
from fixtures.git import git
from fixtures.postgres import PASSWORD, PgBouncer, Postgres, Standby, shorten_times
from fixtures.programs import free_port, stop, wait_until
from fixtures.relay import Relay

pytestmark = pytest.mark.one_engine

END_SELF = "SELECT pg_terminate_backend(pg_backend_pid())"

# It takes the lease with an edit, and when told, publishes it and freezes at a step on the way.
HOLDER = """
import signal, sys
from branchworker import GitTarget, Service
from branchworker.workers.journal.postgres.members import Members
from fixtures.campaign.life import STEPS, signal_at
from fixtures.postgres import shorten_times
state, database, url, step = sys.argv[1:]
shorten_times(setattr, patience=10)
Members.spreads = False
once = [signal.SIGSTOP]
signal_at(STEPS[step], lambda: once.pop() if once else 0)
with Service(state, database=database) as service:
    site = service.add_target(GitTarget("site", url, window="1h"))
    receipt = site.write("n", "0")
    print(flush=True)
    input()
    service.flush(timeout=20)
    print(receipt.wait(20).status, flush=True)
    input()
"""


@pytest.fixture
def database(postgres):
    yield (name := postgres.create())
    postgres.drop(name)


@pytest.fixture
def url(postgres, database):
    return postgres.url(database)


@pytest.fixture
def link(postgres):
    with Relay(postgres.port) as relay:
        yield relay


@pytest.fixture
def join(url, link, start, tmp_path, remote, monkeypatch):
    """`join()` gives a new replica, with a target `site` whose edits wait for a flush."""
    shorten_times(monkeypatch.setattr, patience=1.5)
    monkeypatch.setattr(Members, "spreads", False)  # so that the first with work publishes
    numbers = count()

    def join(url=url, *, home=None, **options):
        home = tmp_path / f"state-{next(numbers) if home is None else home}"
        service = start(state_dir=home, database=url, push_cooldown=0)
        service.add_target(GitTarget("site", remote.url, **options))
        return service

    return join


@pytest.fixture
def background():
    threads = ThreadPoolExecutor(4)
    yield threads.submit
    threads.shutdown(wait=False)


def write(service, number, **options):
    """It needs no window to close."""
    return service.target("site").atomic([Write("n", str(number))], **options)


def write_when_back(service, number):
    def attempt():
        with suppress(Unavailable):
            return write(service, number, key=str(number))

    return wait_until(attempt)


def history(remote):
    return [int(remote.git("show", f"{commit.id}:n")) for commit in remote.log()]


def is_away(service):
    try:
        service.context.journal.check_in_reach()
    except Unavailable:
        return True
    return False


def holder(service):
    return service.context.journal.branch(service.target("site").worker.backlog.id).holder


def own(service):
    return service.context.journal.members.own


def hold(service):
    """It takes the lease with an edit whose window stays open."""
    receipt = service.target("site").write("n", "0")
    wait_until(lambda: holder(service) == own(service))
    return receipt


@pytest.mark.parametrize("way", ["directly", "through PgBouncer", "as a plain role"])
def test_order_holds_and_any_replica_answers(join, remote, postgres, database, url, way):
    with ExitStack() as running:
        if way == "through PgBouncer":
            url = running.enter_context(PgBouncer(postgres)).url(database)
        elif way == "as a plain role":
            url = plain_role(postgres, database)
        replicas = [running.enter_context(join(url)) for _ in range(3)]
        heard = [[] for _ in replicas]
        for service, notices in zip(replicas, heard, strict=True):
            service.context.journal.catch_up()
            service.signals.published.connect(notices.append, weak=False)
        for number in range(9):
            first, second, third = (replicas[(number + it) % 3] for it in range(3))
            receipt = write(first, number, key=str(number))
            assert second.target("site").read("n", max_age=60) == b"%d" % number
            assert write(third, number, key=str(number)).id == receipt.id
            if number == 4:
                postgres.cut_connections(database)
                [write_when_back(it, number) for it in replicas]
                assert second.receipt(receipt.id).wait(20).status == "committed"
        with pytest.raises(KeyReused):
            write(second, 9, key="0")
        assert second.receipt(receipt.id).wait(20).commit == remote.tip()
        assert history(remote) == list(range(9))
        wait_until(lambda: all(it and it[-1].head == remote.tip() for it in heard))


def plain_role(postgres, database):
    postgres.run(f"CREATE ROLE of_{database} LOGIN PASSWORD '{PASSWORD}'")
    postgres.run(f"GRANT CREATE ON DATABASE {database} TO of_{database}")
    return postgres.url(database).replace("tester", f"of_{database}")


def test_remotes_spread_and_the_branches_of_each_stay_together(join, monkeypatch, tmp_path):
    monkeypatch.setattr(Members, "spreads", True)
    replicas = [join(), join()]
    places = [(f"{n}{branch}", tmp_path / f"{n}.git", branch) for n in range(24) for branch in "ab"]
    for service in replicas:
        targets = [service.add_target(GitTarget(*place)) for place in places]
    for target in targets:
        target.write("n", "0")
    records = replicas[0].context.journal.branches_with_work()
    assert {it.holder for it in records} == set(map(own, replicas))
    assert len({(it.remote, it.holder) for it in records}) == 24


@pytest.mark.parametrize(
    ("step", "then"),
    [
        ("after the push", signal.SIGKILL),
        ("before the push", signal.SIGCONT),
        ("while recording the attempt", signal.SIGCONT),  # these two with the turn to write
        ("while settling", signal.SIGCONT),
    ],
)
def test_another_takes_over_from_one_that_is_killed_or_frozen(
    join, postgres, database, remote, tmp_path, step, then
):
    url = plain_role(postgres, database)  # which must be able to end the other's transaction
    first = subprocess.Popen(
        [sys.executable, "-c", HOLDER, tmp_path / "first", url, remote.url, step],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with first, ExitStack() as ending:
        ending.callback(stop, first)
        first.stdout.readline()
        second = join(url)
        print(file=first.stdin, flush=True)
        wait_until(lambda: psutil.Process(first.pid).status() == psutil.STATUS_STOPPED)
        if then == signal.SIGKILL:
            first.kill()
        assert write(second, 1).wait(20).status == "committed"
        if then == signal.SIGCONT:
            first.send_signal(then)
            assert first.communicate("\n", 30)[0] == "committed\n"
    assert history(remote) == [0, 1]
    assert second.refused() == []


def test_one_that_was_cut_off_changes_nothing_and_gets_its_uses_back(join, link, url, remote):
    first, second = join(link.reaching(url), path="site"), join(path="site")
    for name in ("own", "lost"):
        first.add_target(GitTarget(name, remote.url, path=name))
    receipt = hold(first)
    link.partition()
    assert write(second, 1).wait(20).status == "committed"
    tip = remote.tip()
    wait_until(lambda: second.target("site").worker.gate.sharers == 1)
    second.add_target(GitTarget("new", remote.url, path="lost"))
    link.heal()
    assert receipt.wait(20).status == "committed"
    first.flush(timeout=20)
    wait_until(lambda: second.context.journal.branch(1).sharers == 3)
    first.context.journal.catch_up()
    with pytest.raises(StateError, match="took the place of target lost"):
        first.target("lost").resync({})
    with pytest.raises(InvalidInput, match="overlaps target own"):
        second.add_target(GitTarget("rival", remote.url, path="own"))
    assert (remote.tip(), remote.files()) == (tip, {"site/n": b"1"})


def test_a_rolling_restart_under_writes_sets_nothing_aside(join, remote, background):
    leaving, done = join(), threading.Event()
    hold(leaving)
    writer = join()

    def keep_writing():
        receipts = []
        while not done.wait(0.02):
            receipts.append(write(writer, len(receipts) + 1))
        return receipts

    writing = background(keep_writing)
    try:
        for _ in range(3):
            tip, successor = remote.tip(), join()
            wait_until(lambda tip=tip: remote.tip() != tip)
            leaving.close()
            leaving = successor
    finally:
        done.set()
    receipts = writing.result(20)
    receipts[-1].wait(20)
    assert (history(remote), writer.refused()) == (list(range(len(receipts) + 1)), [])


def test_a_replica_with_an_empty_disk_publishes_what_another_accepted(join, remote):
    first = join()
    first.target("site").suspend()
    receipts = [write(first, number) for number in range(3)]
    first.close(flush=False)
    (second := join()).target("site").resume()
    assert second.receipt(receipts[-1].id).wait(20).status == "committed"
    assert history(remote) == [0, 1, 2]


def test_all_outlasts_a_crash_of_the_database(join, remote, background):
    with Postgres() as server:
        first, second = replicas = [join(server.url("postgres")) for _ in range(2)]
        receipt = second.receipt(hold(first).id)
        waits = [background(receipt.wait, 30)]
        server.crash()
        wait_until(lambda: all(map(is_away, replicas)))
        for service in replicas:
            with pytest.raises(Unavailable):
                write(service, 9)
            with pytest.raises(NotPublished, match="cannot use the database"):
                service.flush()
        with pytest.raises(WaitTimeout):
            receipt.wait(0)
        waits += background(receipt.wait, 30), background(second.flush, 30)
        server.start()
        assert [it.result(30) for it in waits] == [receipt.outcome, receipt.outcome, None]
        assert write_when_back(first, 1).wait(20).status == "committed"
        assert history(remote) == [0, 1]
        first.target("site").write("n", "2")
    assert first.close() == 1  # while it is away


@pytest.mark.parametrize("timeout", [None, 30])
def test_a_flush_that_another_is_serving_ends_or_waits(
    join, link, url, background, monkeypatch, timeout
):
    first, second = join(), join(link.reaching(url))
    hold(first)
    pushing, go, push = threading.Event(), threading.Event(), Mirror.push

    def slow_push(*args, **options):
        pushing.set()
        go.wait(30)
        return push(*args, **options)

    monkeypatch.setattr(Mirror, "push", slow_push)
    flush = background(second.flush, timeout)
    pushing.wait(20)
    link.partition()
    wait_until(lambda: is_away(second))
    try:
        if timeout is None:
            assert isinstance(flush.exception(20), NotPublished)
            return
    finally:
        go.set()
        link.heal()
    flush.result(30)


@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_commit_whose_reply_was_lost_is_published_once(
    join, link, url, remote, monkeypatch, is_repeated
):
    service = join(link.reaching(url))
    write(service, 0).wait(20)
    commit, stored = Connection.commit, "SELECT count(*) FROM receipts"

    def commit_unheard(db):
        if db.execute(stored).fetchone() == (2,):
            monkeypatch.setattr(Connection, "commit", commit)
            link.silence_replies()
        commit(db)

    monkeypatch.setattr(Connection, "commit", commit_unheard)
    with pytest.raises(Unavailable):
        write(service, 1, key="1")
    if is_repeated:
        assert write_when_back(service, 1).wait(20).status == "committed"
        assert service.context.journal.newest_receipt() == 2
    wait_until(lambda: history(remote) == [0, 1])


def test_a_transaction_whose_link_alone_was_lost_does_not_keep_the_turn(
    join, link, url, remote, monkeypatch
):
    service, post = join(link.reaching(url)), feed.post_changes

    def cut_off(db, member, branches):
        if db.execute("SELECT 1 FROM receipts").fetchone():
            monkeypatch.setattr(feed, "post_changes", post)
            # As when the server has had half of a statement.
            db.script("SET LOCAL idle_in_transaction_session_timeout = 0")
            link.silence(port=db._socket.getsockname()[1])
        return post(db, member, branches)

    monkeypatch.setattr(feed, "post_changes", cut_off)
    with pytest.raises(Unavailable):
        write(service, 0)
    assert write_when_back(service, 1).wait(20).status == "committed"
    assert history(remote) == [1]


def test_a_wait_for_room_ends_when_the_database_goes(join, link, url, background):
    site = join(link.reaching(url)).target("site")
    site.worker.gate.enter("site", 2**40, lambda: None, print)  # a call that fills the budget
    waiting = background(site.write, "n", "0")
    wait_until(lambda: site.worker.gate._lines)
    link.partition()
    assert isinstance(waiting.exception(20), Unavailable)
    assert isinstance(background(site.write, "n", "1").exception(20), Unavailable)
    link.heal()


def test_a_large_call_that_was_cut_off_leaves_no_rows(join, postgres, database, monkeypatch):
    service = join()

    def cut_off(db, stage):
        db.execute(END_SELF)

    for step in ("reveal", "_abandon"):
        monkeypatch.setattr(large_calls, step, cut_off)
    with pytest.raises(Unavailable):
        service.target("site").atomic([Write(str(it), "") for it in range(ROWS_PER_SLICE + 1)])
    wait_until(lambda: not postgres.run("SELECT FROM branchworker.edits", database))


def test_news_that_could_not_be_read_is_made_up_for(join, postgres, database, monkeypatch):
    first, second = join(), join()
    receipts = second.context.receipts
    settled = receipts.watch(second.receipt(hold(first).id)._number)
    review = receipts.review

    def stumbling(branch):
        with second.context.journal.snapshot() as snapshot:
            if not snapshot.branches_with_work():
                monkeypatch.setattr(receipts, "review", review)
                with second.context.journal._reading() as db:
                    db.execute(END_SELF)

    monkeypatch.setattr(receipts, "review", stumbling)
    first.flush()
    assert settled.result(20).status == "committed"


def test_a_restored_dump_stops_running_replicas_and_undoes_nothing(
    join, postgres, database, remote, background
):
    old = join()
    hold(old)
    dump = postgres.dump(database)
    write(old, 1).wait(20)
    waiting = background(old.target("site").write("n", "2").wait, 30)
    wait_until(lambda: old.context.receipts.branches)
    postgres.restore(database, dump)
    assert "has gone back" in str(waiting.exception(20))
    with pytest.raises(StateError, match="has gone back"):
        write(old, 3)
    new = join()
    new.flush(timeout=20)  # though the dump says that the old one has the lease
    assert history(remote) == [0, 1]
    assert write(new, 4).wait(20).status == "committed"
    with pytest.raises(StateError, match="has gone back"):
        old.close()


def test_a_replica_that_saw_nothing_after_the_dump_stops_too(join, postgres, database):
    service = join()
    postgres.restore(database, postgres.dump(database))
    for call in (lambda: write_when_back(service, 0), service.close):
        with pytest.raises(StateError, match="has gone back"):
            call()


@pytest.mark.parametrize("is_synchronous", [True, False])
def test_a_promoted_standby_undoes_nothing(join, remote, is_synchronous):
    with Postgres() as primary, Standby(primary) as standby, Relay(primary.port) as link:
        primary.run("ALTER SYSTEM SET synchronous_standby_names = '*'")
        primary.run("SELECT pg_reload_conf()")
        wait_until(lambda: primary.run("SELECT sync_state FROM pg_stat_replication") == [("sync",)])
        first = join(url := primary.url("postgres"))
        unaware = join(link.reaching(url))
        hold(first)
        if not is_synchronous:
            link.partition()
            standby.run("ALTER SYSTEM SET primary_conninfo = ''")
            primary.run("ALTER SYSTEM RESET synchronous_standby_names")
            for server in (primary, standby):
                server.run("SELECT pg_reload_conf()")
            wait_until(lambda: not primary.run("SELECT FROM pg_stat_replication"))
            write(first, 1).wait(20)
        standby.take_over()
        link.heal()
        if is_synchronous:
            write_when_back(first, 1).wait(20)
        else:
            with pytest.raises(StateError, match="has gone back"):
                write_when_back(first, 9)
        assert write_when_back(unaware, 2).wait(20).status == "committed"
        assert history(remote) == [0, 1, 2]
        unaware.close()
        with suppress(StateError):
            first.close()


def test_a_flush_with_no_target_outwaits_a_holder_that_has_just_died(
    join, link, url, start, remote, tmp_path
):
    hold(join(link.reaching(url)))
    bare = start(state_dir=tmp_path / "bare", database=url)
    bare.flush()  # which leaves the window to its live holder
    assert remote.log() == []
    link.partition()
    with pytest.raises(WaitTimeout):
        bare.flush(timeout=0)
    bare.flush()
    assert history(remote) == [0]
    link.heal()


def test_the_driver_says_nothing_of_a_link_that_dies_among_many_statements(join, caplog):
    journal = join().context.journal
    cut_off = journal._write(lambda db: db.executemany(END_SELF, [()] * 10_000))
    assert isinstance(cut_off.exception(20), Unavailable)
    assert not caplog.records


def store_together(service, *calls):
    """Each is a write and its key."""
    site, journal, go = service.target("site"), service.context.journal, threading.Event()
    stored = []
    journal._engine.writer.call(go.wait)
    for edit, key in calls:
        submission = Submission(site.policy, Kind.EDITS, [check_edit(edit, b"", "")], "")
        submission.set_key(key)
        stored.append(journal.append(site.worker.backlog.id, submission, float))
    go.set()
    return [it.exception(20) or it.result() for it in stored]


def test_a_call_that_fails_among_others_fails_alone(join, remote):
    unindexable, service = os.urandom(3000).hex(), join()
    calls = [("a", "a"), ("b", unindexable), ("c", "a"), ("a", "a"), ("d", "d")]
    first, long, reused, again, last = store_together(
        service, *((Write(path, ""), key) for path, key in calls)
    )
    assert (type(long), type(reused), again.receipt) == (TooLarge, KeyReused, first.receipt)
    assert (first.position, last.position) == (1, 2)
    service.flush()
    assert set(remote.files()) == {"a", "d"}


def test_calls_that_wait_together_send_their_large_files_apart(join, monkeypatch):
    sent, run = [], appends.with_values

    def counting(db, statement, rows):
        sent.extend([len(rows)] * ("INTO edits" in statement))
        return run(db, statement, rows)

    monkeypatch.setattr(appends, "with_values", counting)
    stored = store_together(join(), *((Write(it, bytes(2**21)), it) for it in "abc"))
    assert ([it.position for it in stored], sent) == ([1, 2, 3], [1, 1, 1])


def test_a_path_that_the_database_cannot_hold_keeps_no_other_file_back(join, remote, tmp_path):
    deep = (folder := tmp_path / "folder").joinpath(*["long" * 50] * 11)
    deep.mkdir(parents=True)
    for file in (deep / "a", folder / "b"):
        file.write_text("new")
    (service := join()).target("site").attach(folder)
    service.flush()
    assert remote.files() == {"b": b"new"}
    assert "2,048 bytes" in repr(service.status())


def test_a_folder_moves_between_homes(join, link, url, remote, tmp_path, monkeypatch):
    monkeypatch.setattr(Claim, "take_for_user", lambda *_: None)  # as on two machines
    (folder := tmp_path / "folder").mkdir()
    for name in "ab":
        (folder / name).write_text("old")
    first, second = join(link.reaching(url)), join()
    first.target("site").attach(folder)
    first.flush()
    with pytest.raises(FolderInUse):
        second.target("site").attach(folder)
    link.partition()
    wait_until(lambda: is_away(first) and not second.context.journal.members.peers)
    (folder / "a").unlink()  # as another machine's disk may lack it
    second.target("site").attach(folder)
    second.flush()
    link.heal()
    wait_until(lambda: not is_away(first))
    (folder / "b").write_text("stale")
    with pytest.raises(BranchworkerError, match="taken over the folder"):
        first.flush(timeout=20)
    assert remote.files() == {"a": b"old", "b": b"old"}


def test_erasure_reaches_each_home(join, remote, postgres, database):
    # As pg_dump leaves a pooled connection.
    postgres.run(f"ALTER DATABASE {database} SET restrict_nonsystem_relation_kind = 'view'")

    def has_secret(service):
        found = ("cat-file", "--batch-check", "--batch-all-objects")
        mirrors = service.state_dir.glob("mirrors/*")
        return any(blob_id(b"0") in git("--git-dir", it, *found, check=False) for it in mirrors)

    remote.commit({"README": "first"})
    remote.hook("pre-receive", "read _ new _; ! git ls-tree $new | grep -w 'n$'")
    first = join(home="first")
    write(first, 0)
    first.target("site").write("good", "1")
    first.flush()
    assert first.refused() and has_secret(first)
    first.close()
    second = join()
    second.discard_refused(second.refused()[0].id)
    second.close()
    assert not has_secret(join(home="first"))


def test_forked_children_join_and_leave_the_parents_connections(join, postgres, database, remote):
    service = join()
    write(service, 0).wait(20)
    before = backends(postgres, database)
    for number in (1, 2):
        if not (child := os.fork()):
            try:
                write(service, number)
                os._exit(service.close())
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    assert before <= backends(postgres, database)
    write(service, 3).wait(20)
    assert history(remote) == [0, 1, 2, 3]


def backends(postgres, database):
    query = f"SELECT pid FROM pg_stat_activity WHERE datname = '{database}' AND usename IS NOT NULL"
    return set(postgres.run(query))


def test_the_password_is_never_shown(join, postgres, database, url, tmp_path):
    said = []
    logger.enable("branchworker")
    sink = logger.add(said.append, diagnose=True, backtrace=False)
    wrong = [
        url.replace(str(postgres.port), str(free_port())),
        url.replace(PASSWORD, f"{PASSWORD}x"),
        f"{url}_missing",
        *(url.replace(PASSWORD, f"{it}{PASSWORD}") for it in ("a@", "1/", "%zz", "\udce9")),
        url.replace("postgresql://", ""),
    ]
    try:
        for it in wrong:
            with pytest.raises(BranchworkerError) as raised:
                Service(tmp_path / "never", database=it)
            said += repr(raised.value), *traceback.format_exception(raised.value)
        service = join()
        hold(service)
        said += map(repr, (vars(service), vars(service.context.journal), service.status()))
        postgres.run(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        postgres.cut_connections(database)
        wait_until(lambda: is_away(service))
        service.close()
    finally:
        logger.remove(sink)
        logger.disable("branchworker")
    assert "No edit is accepted" in "".join(said)
    assert PASSWORD not in "".join(said)


def test_close_leaves_no_connection_or_thread(join, postgres, database):
    def sockets():
        return {it.laddr for it in psutil.Process().net_connections() if it.raddr}

    threads, before = set(threading.enumerate()), sockets()
    service = join()
    write(service, 0).wait(20)
    postgres.cut_connections(database)
    write_when_back(service, 1).wait(20)
    service.close()
    assert sockets() <= before
    wait_until(lambda: not backends(postgres, database))
    wait_until(lambda: all("Admission" in it.name for it in {*threading.enumerate()} - threads))
