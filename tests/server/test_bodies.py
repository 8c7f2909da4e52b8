"""The bound on request bodies in memory."""

import asyncio
import select
from contextlib import ExitStack

import pytest

from branchworker.server import bodies, files, writing
from branchworker.server.body_budget import BodyBudget, Owner
from branchworker.server.replies import Rejected
from fixtures.service import raw_request

SHARE = 1 << 20
GO_ON = b"HTTP/1.1 100 Continue\r\n\r\n"
TARGETS = {"site": {"path": "docs"}, "rival": {"path": "plans"}}


@pytest.fixture(autouse=True)
def small_shares(monkeypatch):
    monkeypatch.setattr(bodies, "MAX_REQUEST_BYTES", SHARE)
    monkeypatch.setattr(writing, "MAX_REQUEST_BYTES", SHARE)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", SHARE)


def offer(served, path):
    """An upload of a whole share. The service says GO_ON when it starts to read."""
    return raw_request(
        served.url, f"PUT /api/v1/targets/site/files/{path}", "Authorization: Bearer token-of-site",
        f"Content-Length: {SHARE}", "Expect: 100-continue",
    )  # fmt: skip


def is_unread(served, connection):
    served.admin.get("/status")  # by its reply, the service has seen the earlier request
    return not select.select([connection], [], [], 0)[0]


def test_a_slow_upload_holds_up_only_its_own_targets_large_ones(serve, remote):
    served = serve(TARGETS)
    with ExitStack() as connections:
        slow = connections.enter_context(offer(served, "slow"))
        assert slow.recv(100) == GO_ON
        second = connections.enter_context(offer(served, "second"))
        served.tenant("site").put("/targets/site/files/small", content=b"s").raise_for_status()
        served.tenant("rival").put(
            "/targets/rival/files/a", content=bytes(SHARE)
        ).raise_for_status()
        assert is_unread(served, second)
        slow.close()
        assert second.recv(100) == GO_ON
        second.sendall(bytes(SHARE))
        assert second.recv(12) == b"HTTP/1.1 202"
    served.service.flush()
    assert set(remote.files()) == {"docs/small", "docs/second", "plans/a"}


def test_writers_at_a_full_backlog_wait_unread(serve, http_server, http_remote):
    served = serve(TARGETS, url=http_remote.url, backlog_budget="1KiB")
    http_server.stall()
    served.admin.put("/targets/site/files/full", content=b"f").raise_for_status()
    with offer(served, "first") as first:
        assert first.recv(100) == GO_ON
        first.sendall(bytes(SHARE))
        with offer(served, "second") as second:
            assert is_unread(served, second)
            http_server.heal()
            assert first.recv(12) == b"HTTP/1.1 202"
            assert second.recv(100) == GO_ON


def test_every_ending_gives_the_room_back(serve, remote):
    site = serve({"site": {"window": "1h"}}).tenant("site")

    def chunked(*parts):
        return site.put("/targets/site/files/a", content=iter(parts))

    assert site.post("/targets/site/edits", content=b"x" * SHARE).status_code == 400
    assert chunked(bytes(SHARE), b"!").status_code == 413
    assert chunked(b"a" * (SHARE - 1), b"b").status_code == 202
    assert site.get("/targets/site/files/a").content == b"a" * (SHARE - 1) + b"b"
    resync = {"files": {"a": "c" * (SHARE - 100)}}
    assert site.post("/targets/site/resync?wait=true", json=resync).status_code == 200
    assert site.post("/targets/site/flush", content=b" " * SHARE).status_code == 413


def test_a_stalled_upload_loses_its_room(serve, monkeypatch):
    monkeypatch.setattr(bodies, "_STALL", 0)
    served = serve()
    for _ in range(2):
        with offer(served, "a") as stalled:
            assert b"HTTP/1.1 408" in stalled.makefile("rb").read()


def test_a_target_and_a_branch_each_leave_a_share():
    async def scenario():
        budget = BodyBudget(10)
        owners = [Owner(*it) for it in zip("aabcde", (1, 1, 1, 1, 2, 3), strict=True)]
        takers = [asyncio.create_task(budget.take(it, 10)) for it in owners]
        await asyncio.sleep(0)
        assert [it.done() for it in takers] == [True, False, True, False, True, False]
        for leaves, enters in ((4, 5), (0, 1), (2, 3)):
            budget.give_back(owners[leaves], 10)
            await asyncio.wait_for(takers[enters], 20)

    asyncio.run(scenario())


def test_those_who_cannot_wait_are_refused_and_take_nothing():
    async def scenario():
        budget, site = BodyBudget(10, waiters=1, patience=0), Owner("site", 1)
        await budget.take(site, 6)
        # The second would fit, but may not overtake, and the line is full.
        both = budget.take(site, 10), budget.take(site, 1)
        for refusal in await asyncio.gather(*both, return_exceptions=True):
            assert isinstance(refusal, Rejected)
            assert (refusal.status, "Retry-After" in refusal.headers) == (503, True)
        leaving = asyncio.create_task(budget.take(site, 10))
        await asyncio.sleep(0)
        budget.give_back(site, 6)
        leaving.cancel()  # just as it is given room
        await asyncio.wait([leaving])
        await budget.take(site, 10)

    asyncio.run(scenario())
