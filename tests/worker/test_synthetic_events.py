"""The actor, driven as a user's tests would drive it."""

import pytest
from freezegun import freeze_time

from branchworker import Delete, GitTarget, InvalidInput, Service, Write
from branchworker.testing import FailedPush, Flush, LostPush, Save, Tick, advance, send, settle
from fixtures.workloads import ADA, BO


def test_events_are_handled_in_order(site, service, remote, listen):
    closed = listen(service.signals.window_closed)
    send(site, Write("a", "1"), Write("b", "1"), Tick(4), Delete("b"), Tick(5))
    saved = send(site, Write("a", "2", author=ADA), Save("By hand", ADA))
    send(site, Write("a", "3", author=BO), Flush())
    settle(service)
    assert [(it.reason, it.edits) for it in closed] == [("silence", 3), ("save", 1), ("flush", 1)]
    assert [it.subject for it in remote.log()] == ["Add a", "By hand", "Update a"]
    assert saved.outcome.commit == remote.log()[1].id


@pytest.mark.parametrize(("mishap", "landed"), [(FailedPush("cable cut"), 0), (LostPush(), 1)])
def test_a_push_that_goes_wrong_is_published_once(site, service, remote, mishap, landed):
    receipt = send(site, mishap, Write("a", "1"), Flush())
    settle(service)
    (status,) = service.status()
    assert (status.state, receipt.outcome, len(remote.branches())) == ("failing", None, landed)
    assert mishap.error in status.last_error
    send(site, Tick(2))
    settle(service)
    assert [receipt.outcome.commit] == [it.id for it in remote.log()]


def test_a_mishap_is_for_one_branch_and_one_push_each(site, service, remote, listen):
    failed = listen(service.signals.failed)
    side = service.add_target(GitTarget("side", remote.url, "side"))
    send(site, FailedPush(), FailedPush())
    send(side, Write("a", "1"))
    side.flush()
    send(site, Write("a", "1"))
    advance(service, "1m")
    assert [(it.branch, it.failures) for it in failed] == [("main", 1), ("main", 2)]
    assert service.status(["site"])[0].state == "healthy"


def test_anything_else_is_bad_input(site):
    with pytest.raises(InvalidInput, match="cannot be sent"):
        send(site, "a.md")


@pytest.mark.parametrize("date", [None, "2001-01-01", "2090-01-01"])
def test_a_tick_of_freezegun_closes_windows_and_ends_cooldowns(tmp_path, remote, date):
    with freeze_time(date) as frozen, Service(tmp_path / "state", push_cooldown="3h") as service:
        site = service.add_target(GitTarget("site", remote.url, window="1h"))
        outcomes = []
        for content in "12":
            receipt = site.write("a", content)
            for _ in range(2 if content == "1" else 6):
                frozen.tick(1800)
                settle(service)
                outcomes.append(receipt.outcome and receipt.outcome.status)
    assert outcomes == [None, "committed", None, None, None, None, None, "committed"]


def test_a_tick_needs_no_manual_clock(tmp_path, remote):
    with Service(tmp_path / "state") as service:
        site = service.add_target(GitTarget("site", remote.url, window="1h"))
        receipt = send(site, Write("a", "1"), Tick("1h"))
        settle(service)
        assert receipt.outcome.status == "committed"


@pytest.mark.parametrize("manual", [True, False])
def test_a_tick_lasts_through_the_push(tmp_path, remote, clock, manual):
    with Service(tmp_path / "state", clock=clock if manual else None) as service:
        site = service.add_target(GitTarget("site", remote.url))
        send(site, *(it for version in "123" for it in (Write("a", version), Tick("1h"))))
        assert len(remote.log()) == 3
