"""The request ledger: what each way of working costs, counted by a real smart HTTP server."""

import pytest

from branchworker import GitTarget, Remote
from branchworker.testing import advance, settle
from fixtures.workloads import ADA, BO, WORKLOADS, run


@pytest.fixture
def site(service, http_server, http_remote):
    """Known to the worker, behind a token, and with the count at zero."""
    http_server.token = "ledger-token"
    http_remote.commit({"README.md": "hello"})
    remote = Remote(http_remote.url, token="ledger-token")
    site = service.add_target(GitTarget("site", remote))
    site.write("a.md", "a")
    service.flush()
    settle(service)
    http_server.requests.clear()
    return site


@pytest.mark.parametrize(
    ("row", "cooldown", "commits", "requests"),
    [(1, 5, 3, 6), (2, 5, 10, 6), (2, 0, 10, 20), (3, 5, 12, 6), (4, 5, 10, 2), (4, 1, 10, 6)],
)
def test_workloads(tmp_path, row, cooldown, commits, requests):
    cost = run(WORKLOADS[row - 1], cooldown, tmp_path)
    assert (cost.commits, cost.requests) == (commits, requests)
    assert cost.longest_wait <= WORKLOADS[row - 1].window + cooldown


def test_first_contact(service, http_server, http_remote, publish):
    http_remote.commit({"README.md": "hello"})
    site = service.add_target(GitTarget("site", http_remote.url))
    settle(service)
    assert http_server.requests == []
    assert publish(site.write("a.md", "a")).status == "committed"
    assert len(http_server.requests) == 5


def test_any_number_of_commits_cost_two_requests(site, service, http_server, http_remote):
    for number in range(40):
        site.write(f"{number}.md", "text", author=(ADA, BO)[number % 2])
    service.flush()
    assert len(http_server.requests) == 2
    assert [commit.author for commit in http_remote.log()[2:]] == [ADA, BO] * 20
    http_remote.fsck()


def test_idle_costs_nothing(site, service, http_server):
    advance(service, "3h")
    service.flush()
    assert http_server.requests == []


def test_no_op(site, http_server, publish):
    assert publish(site.write("a.md", "a")).status == "unchanged"
    assert len(http_server.requests) == 1


def test_one_lost_race(site, http_server, http_remote, publish):
    http_remote.commit({"theirs.md": "theirs"})
    assert publish(site.write("b.md", "b")).status == "committed"
    assert len(http_server.requests) == 6


def test_resync(site, http_server, publish):
    assert publish(site.resync({"a.md": "new"})).status == "committed"
    assert len(http_server.requests) == 4


def test_restart_trusts_the_known_tip(site, start, http_server, http_remote):
    service = start()
    remote = Remote(http_remote.url, token="ledger-token")
    service.add_target(GitTarget("site", remote)).write("b.md", "b")
    service.flush()
    assert len(http_server.requests) == 2


@pytest.mark.parametrize("trouble", ["down", "protected", "no parent"])
def test_a_failing_remote_is_tried_on_schedule_only(
    trouble, service, clock, http_server, http_remote, listen
):
    http_remote.commit({"README.md": "hello"})
    parent = "later" if trouble == "no parent" else None
    site = service.add_target(
        GitTarget("site", http_remote.url, "work", window=0, parent_branch=parent)
    )
    if trouble == "down":
        http_server.fail(503)
    elif trouble == "protected":
        http_remote.hook("pre-receive", "echo 'protected branch'; exit 1")
    failures = listen(service.signals.failed)
    site.write("first.md", "first")
    settle(service)
    for attempt in range(3):
        delay, before = failures[attempt].retry_in, len(http_server.requests)
        assert 0.8 * 2 ** (attempt + 1) <= delay <= 2 ** (attempt + 1)
        for number in range(5):
            site.write(f"{attempt}-{number}.md", "text", author=(ADA, BO)[number % 2])
            site.resync({"snapshot.md": f"{attempt} {number}"})
            advance(service, delay / 6)
        assert len(http_server.requests) == before
        advance(service, delay / 6 + 1e-6)
        assert len(failures) == attempt + 2
        assert 1 <= len(http_server.requests) - before <= 5
    http_server.heal()
    http_remote.hook("pre-receive", None)
    http_remote.commit({"parent.md": "parent"}, branch="later", parent="main")
    advance(service, 16)
    assert len(http_remote.log("work")) == 32 + bool(parent)
