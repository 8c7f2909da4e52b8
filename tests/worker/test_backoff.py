"""The retry deadline governs all traffic to a failing remote, and a lost race is no outage."""

import random
from contextlib import suppress

import pytest

from branchworker import GitError, GitTarget, NotPublished, Write
from branchworker.testing import advance, settle
from branchworker.workers.publishing.mirror import Mirror


@pytest.fixture
def web(service, http_remote):
    target = service.add_target(GitTarget("web", http_remote.url, window=0))
    target.write("published", "1")
    service.flush()
    advance(service, 5)
    return target


@pytest.mark.parametrize(("status", "tries"), [(429, 1), (503, 3)])
def test_reads_and_flushes_do_not_hammer_a_failing_host(web, service, http_server, status, tries):
    http_server.fail(status)
    receipt = web.write("a", "1")
    settle(service)
    before, due = len(http_server.requests), service.status()[0].next_retry_at
    for _ in range(20):
        with pytest.raises(GitError, match=str(status)):
            web.read("published")
    for _ in range(10):
        with pytest.raises(NotPublished, match=str(status)):
            web.flush()
    assert (len(http_server.requests) - before, service.status()[0].next_retry_at) == (tries, due)
    assert (web.read("a"), web.read("published", max_age=60)) == (b"1", b"1")
    advance(service, 2)
    assert 3.2 <= service.status()[0].next_retry_at - due <= 4
    http_server.heal()
    advance(service, 4)
    assert (receipt.outcome.status, web.read("published")) == ("committed", b"1")


def test_a_flush_is_tried_again_long_before_a_long_delay_ends(web, service, http_server):
    http_server.fail(503)
    receipt = web.write("a", "1")
    advance(service, 300)
    for _ in range(10):
        with suppress(NotPublished):
            web.flush()
    http_server.heal()
    advance(service, 10)
    assert receipt.outcome is None
    web.flush()


def test_reads_alone_heed_a_429(web, service, http_server):
    http_server.fail(429)
    before = len(http_server.requests)
    for _ in range(20):
        with pytest.raises(GitError, match="429"):
            web.read("published")
    assert len(http_server.requests) - before == 1
    http_server.heal()
    advance(service, 2)
    assert web.read("published") == b"1"


@pytest.mark.parametrize("status", [401, 503])
@pytest.mark.parametrize("max_age", [0, 3600], ids=["the tip", "a blob"])
def test_reads_of_an_idle_branch_back_off(web, service, http_server, http_remote, status, max_age):
    http_remote.commit({"theirs": "t"})
    web.read("published")
    http_server.fail(status)
    tried_at = []
    for second in range(100):
        for _ in range(3):
            before = len(http_server.requests)
            with pytest.raises(GitError, match=str(status)):
                web.read("theirs", max_age=max_age)
            tried_at += [second] * (len(http_server.requests) > before)
        advance(service, 1)
    assert tried_at == [0, 0, 2, 6, 14, 30, 60, 90]
    http_server.heal()
    advance(service, 20)
    assert web.read("theirs", max_age=max_age) == b"t"


def test_a_write_is_tried_while_reads_rest(web, service, http_server):
    http_server.fail(503)
    for _ in range(3):
        with pytest.raises(GitError):
            web.read("published")
    http_server.heal()
    web.write("a", "1")
    web.flush()
    assert web.read("published") == b"1"


def test_a_resync_that_changes_nothing_starts_no_cooldown(web, service):
    unchanged = web.resync({"published": "1"})
    settle(service)
    receipt = web.write("a", "1")
    settle(service)
    assert (unchanged.outcome.status, receipt.outcome.status) == ("unchanged", "committed")


def test_lost_races_do_not_lengthen_the_delay(web, service, http_remote, monkeypatch, listen):
    failures, numbers, push = listen(service.signals.failed), iter(range(16)), Mirror.push

    def after_a_rival(*args, **options):
        if (number := next(numbers, None)) is not None:
            http_remote.commit({"theirs": str(number)})
        return push(*args, **options)

    monkeypatch.setattr(Mirror, "push", after_a_rival)
    receipt = web.write("a", "1")
    advance(service, 8)
    assert [it.retry_in <= 2 for it in failures] == [True] * 4
    assert receipt.outcome.status == "committed"


def test_a_small_change_to_a_file_is_sent_as_a_delta(web, service, http_server):
    chance = random.Random(1)
    lines = [f"{chance.getrandbits(200):x}\n" for _ in range(600)]
    for line in (lines[300], "changed\n"):
        lines[300] = line
        web.write("big", "".join(lines))
        service.flush()
    assert http_server.requests[-1].size < 1000


def test_flushes_do_not_hammer_a_host_that_refuses_the_credential(web, service, http_server):
    http_server.fail(403)
    web.write("a", "1")
    settle(service)
    before = len(http_server.requests)
    for _ in range(20):
        with pytest.raises(NotPublished, match="403"):
            web.flush()
    for _ in range(20):
        with pytest.raises(GitError, match="403"):
            web.read("published")
    assert len(http_server.requests) - before == 5 + 1


def test_flushes_do_not_hammer_a_hook_that_refuses(site, service, remote):
    remote.hook("pre-receive", "echo >> pushes; echo No; exit 1")

    def pushes_for(flushes):
        (remote.path / "pushes").write_text("")
        for _ in range(flushes):
            with pytest.raises(NotPublished, match="No"):
                service.flush()
        return len((remote.path / "pushes").read_text())

    for number in range(8):
        site.atomic([Write(f"{number}.md", "")])
    pushes_for(5)
    assert pushes_for(1) == 1  # it repeats no search for the refused write
    assert pushes_for(20) == 0
    remote.hook("pre-receive", None)
    site.write("fix.md", "")
    service.flush()
