"""Windows, saves, the cooldown and receipts, through real actors."""

import asyncio
import threading
from datetime import UTC, datetime

import pytest
from freezegun import freeze_time

from branchworker import Delete, GitTarget, KeyReused, NotFound, WaitTimeout, Write
from branchworker.reports.inspector import Inspector
from branchworker.testing import advance, send, settle
from branchworker.workers.journal.queries import JournalReader
from branchworker.workers.publishing.rounds import Round
from fixtures.workloads import ADA, BO


def test_a_burst_is_one_commit_after_the_silence(site, service, remote, listen):
    closed = listen(service.signals.window_closed)
    for number in range(20):
        send(site, Write("a.md", f"{number}", author=ADA))
        advance(service, 1)
    advance(service, 3.5)
    assert remote.tip() is None
    advance(service, 0.5)
    [commit] = remote.log()
    assert (commit.author, commit.subject) == (ADA, "Add a.md")
    assert commit.committer.startswith("branchworker")
    assert remote.files() == {"a.md": b"19"}
    assert [(it.reason, it.edits) for it in closed] == [("silence", 20)]


def test_alternating_authors_each_commit_their_own_content(site, service, remote, listen):
    published = listen(service.signals.published)
    authors = [ADA, BO, None, ADA]
    site.submit([Write("a.md", str(author), author=author) for author in authors])
    service.flush()
    log = remote.log()
    assert [it.author for it in log] == [ADA, BO, log[0].committer, ADA]
    assert [remote.git("show", f"{it.id}:a.md") for it in log] == list(map(str, authors))
    announced = [commit for notice in published for commit in notice.commits]
    assert [it.id for it in announced] == [it.id for it in log]
    assert [it.reason for it in announced] == ["identity"] * 3 + ["flush"]
    remote.fsck()


@pytest.mark.parametrize("flushed", [True, False])
def test_only_a_flush_joins_a_publication_that_has_just_begun(
    site, service, remote, listen, monkeypatch, flushed
):
    published, go_on, run = listen(service.signals.published), threading.Event(), Round.run
    monkeypatch.setattr(Round, "run", lambda it: go_on.wait(30) and run(it))
    site.submit([Write("a.md", "1", author=ADA), Write("b.md", "2", author=BO)])
    site.write("c.md", "3", author=ADA)
    if flushed:
        site.worker.flush(give_up=True)
    site.worker.handled().result(30)
    go_on.set()
    settle(service)
    assert [len(it.commits) for it in published] == [3 if flushed else 1]
    assert len(remote.files()) == (3 if flushed else 1)


@pytest.mark.parametrize("rules", ["", "150 filter=crypt\n"])
def test_a_long_backlog_is_imported_while_it_is_planned(site, service, remote, rules):
    """With a filter, the plan turns out to lack something when most of it is imported."""
    remote.commit({"late/.gitattributes": rules} if rules else {"late/other": ""})
    paths = [f"{'early' if number < 150 else 'late'}/{number}" for number in range(250)]
    edits = [Write(path, path, author=(ADA, BO)[n % 2]) for n, path in enumerate(paths)]
    site.submit([*edits, Write(paths[0], paths[0], author=ADA), Delete("early", author=BO)])
    service.flush()
    refused = ["late/150", "early"] if rules else ["early"]
    assert [path for it in service.refused() for path in it.paths] == refused
    kept = [it for it in edits if it.path not in refused]
    assert [(it.subject, it.author) for it in remote.log()[1:]] == [
        (f"Add {it.path}", it.author) for it in kept
    ]
    assert remote.files().items() >= {(it.path, it.path.encode()) for it in kept}
    remote.fsck()


def test_each_closing_reason_is_reported(start, remote, listen):
    service = start(buffer_limit=100)
    site = service.add_target(GitTarget("site", remote.url, max_window=8))
    closed = listen(service.signals.window_closed)
    for _ in range(2):
        site.write("a.md", "age")
        advance(service, 4)
    site.write("a.md", "x" * 100)
    site.write("a.md", "saved")
    site.save()
    site.atomic([Write("b.md", "b")])
    site.resync({"c.md": "c"})
    site.write("a.md", "last")
    assert service.close() == 0
    assert [it.reason for it in closed] == ["age", "buffer", "save", "atomic", "resync", "shutdown"]
    assert len(remote.log()) == 6


def test_the_date_is_fixed_when_the_window_closes(site, service, clock, remote):
    remote.hook("pre-receive", "echo maintenance; exit 1")
    site.write("a.md", "a")
    closes_at = clock.wall() + 5
    advance(service, 6)
    remote.hook("pre-receive", None)
    clock.set_date(datetime(1999, 1, 1, tzinfo=UTC))
    advance(service, 2)
    assert remote.log()[0].authored_at == closes_at


def test_a_window_that_changes_nothing_makes_no_commit(site, remote, publish):
    outcome = publish(site.submit([Write("a.md", "a"), Delete("a.md")]))
    assert (outcome.status, remote.branches()) == ("unchanged", [])


def test_a_window_that_fills_the_backlog_does_not_hold_up_producers(start, remote):
    service = start(backlog_budget=2000)
    site = service.add_target(GitTarget("site", remote.url, window="1h"))
    site.write("a.md", "a" * 2000)
    settle(service)
    assert list(remote.files()) == ["a.md"]


def test_a_save_closes_its_own_window_only(site, service, remote):
    site.write("a.md", "a", author=ADA)
    stranger = site.save(author=BO, message="Not mine")
    advance(service, 2)
    assert (stranger.outcome.status, remote.tip()) == ("no_window", None)
    own = site.save(author=ADA, message="Fix the intro\n\nWith {braces}.")
    settle(service)
    assert own.outcome.commit == remote.tip()
    assert remote.log()[0].message == "Fix the intro\n\nWith {braces}."


def test_a_save_waits_for_its_window(site, service, remote):
    site.save(author=ADA, message="Early")
    advance(service, 1.5)
    site.write("a.md", "a", author=ADA)
    settle(service)
    assert [it.subject for it in remote.log()] == ["Early"]


def test_a_flush_settles_a_waiting_save(site, publish):
    assert [publish(site.save()).status for _ in range(20)] == ["no_window"] * 20


def test_a_save_and_its_receipt_survive_a_restart(site, service, start, remote):
    remote.hook("pre-receive", "echo maintenance; exit 1")
    site.write("a.md", "a", author=ADA)
    save = site.save(author=ADA, message="Kept")
    settle(service)
    remote.hook("pre-receive", None)
    outcome = start().receipt(save.id).wait(20)
    assert [(it.id, it.subject) for it in remote.log()] == [(outcome.commit, "Kept")]


def test_an_old_save_claims_no_window_after_a_restart(site, service, start, clock, remote):
    save = site.save(author=ADA, message="Stale")
    service.close(flush=False)
    clock.advance("1h")
    service = start()
    service.add_target(GitTarget("site", remote.url)).write("a.md", "a", author=ADA)
    service.flush()
    assert service.receipt(save.id).outcome.status == "no_window"
    assert remote.log()[0].subject == "Add a.md"


def test_an_old_window_goes_out_at_the_restart(site, service, start, clock, remote):
    site.write("a.md", "a")
    closes_at = clock.wall() + 5
    service.close(flush=False)
    clock.advance("1h")
    settle(start())
    assert [it.authored_at for it in remote.log()] == [closes_at]


def test_keys_and_cursors_survive_a_restart(site, start, remote):
    first = site.write("a.md", "a", key="k", cursor="17")
    service = start()
    site = service.add_target(GitTarget("site", remote.url))
    assert site.cursor == "17"
    service.flush()
    remote.commit({"a.md": "theirs"})
    assert site.write("a.md", "a", key="k").id == first.id
    with pytest.raises(KeyReused):
        site.write("a.md", "different", key="k", cursor="18")
    service.flush()
    assert (site.cursor, remote.files()) == ("17", {"a.md": b"theirs"})


def test_receipts_and_keys_expire_after_a_day(site, service, clock, publish):
    first = site.write("a.md", "a", key="k")
    publish(first)
    clock.advance("23h")
    settle(service)
    assert service.receipt(first.id).outcome.status == "committed"
    clock.advance("2h")
    settle(service)
    with pytest.raises(NotFound):
        service.receipt(first.id)
    assert site.write("a.md", "b", key="k").id != first.id


def test_receipts_are_awaitable(site, remote):
    async def edit():
        receipts = await asyncio.gather(*(site.aio.write(f"{n}.md", "x") for n in range(20)))
        with pytest.raises(WaitTimeout):
            receipts[0].wait(0)
        *outcomes, _ = await asyncio.gather(*receipts, site.flush_async())
        return {outcome.commit for outcome in outcomes}

    assert asyncio.run(edit()) == {remote.tip()}


def test_an_outside_inspector_ages_work_by_the_calendar(site, service):
    site.write("a.md", "a")
    service.close(flush=False)
    with freeze_time("2030-01-01 00:10:00"):
        [status] = Inspector(JournalReader(service.state_dir)).status(None)
    assert (status.unpublished_age, status.running) == (600, False)
