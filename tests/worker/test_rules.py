"""The rules alone, on one thread, told the time of a frozen clock."""

import time

from freezegun import freeze_time

from branchworker.workers.journal.pending import git_date
from branchworker.workers.rules import BranchRules, Limits
from branchworker.workers.submissions import Accepted, Event, Kind, Policy

NO_WINDOW = Policy(1, "site", b"", 0, 60, "merge", "{summary}")


def write(rules):
    seq, now = rules.closed_through + 1, time.time()
    events = [Event("", seq, seq, 1)]
    rules.accepted(Accepted(seq, NO_WINDOW, Kind.EDITS, "", None, False, events, 1, now))
    return rules.decide(now)


def test_the_cooldown_runs_from_the_last_success():
    with freeze_time("2030-01-01") as frozen:
        rules = BranchRules(Limits(), lambda: 0)
        assert write(rules).publish
        frozen.tick(3)
        rules.settled(1, 0)
        rules.succeeded(time.time())
        assert rules.deadline() is None
        frozen.tick(4)
        assert not write(rules).publish
        assert rules.deadline() == time.time() + 1
        frozen.tick(1)
        assert rules.decide(time.time()).publish


def test_retries_double_up_to_the_limit_whatever_arrives():
    with freeze_time("2030-01-01") as frozen:
        rules = BranchRules(Limits(), lambda: 0)
        delays = []
        for _ in range(10):
            assert write(rules).publish
            rules.failed(time.time())
            assert not write(rules).publish
            delays.append(rules.deadline() - time.time())
            frozen.tick(delays[-1])
        assert delays == [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]


def test_a_flush_makes_one_attempt():
    with freeze_time("2030-01-01"):
        rules = BranchRules(Limits(), lambda: 0)
        write(rules)
        rules.failed(time.time())
        rules.flush(time.time())
        assert rules.decide(time.time()).publish
        rules.failed(time.time())
        assert not rules.decide(time.time()).publish


def test_a_flush_that_a_running_push_satisfies_spares_later_edits():
    with freeze_time("2030-01-01"):
        rules = BranchRules(Limits(), lambda: 0)
        write(rules)
        rules.flush(time.time())
        rules.settled(1, 0)
        write(rules)
        rules.succeeded(time.time())
        assert not rules.decide(time.time()).publish


def test_dates_are_whole_seconds_and_never_before_the_epoch():
    with freeze_time("2030-01-01") as frozen:
        frozen.tick(0.9)
        assert git_date(time.time()).split()[0] == "1893456000"
        assert git_date(-5).split()[0] == "0"
