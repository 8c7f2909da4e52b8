"""Branches of one remote share processes, but not their troubles or their credentials."""

import base64
import threading
from contextlib import contextmanager

import pytest

from branchworker import GitTarget, NotPublished, Remote
from branchworker.admission import Budget, Failure, GitError
from branchworker.testing import settle
from branchworker.workers.publishing import rounds
from branchworker.workers.publishing.lane import Lane
from fixtures.programs import wait_until


def add_branches(service, remote, count, prefix="b"):
    names = [f"{prefix}{number}" for number in range(count)]
    return [service.add_target(GitTarget(name, remote, name, window=0)) for name in names]


@pytest.fixture
def together(monkeypatch):
    """Makes all that is written in its block ready at the same moment."""

    @contextmanager
    def block(targets):
        held, enqueue = [], Lane.enqueue
        monkeypatch.setattr(Lane, "enqueue", lambda lane, it: held.append((lane, it)))
        yield
        wait_until(lambda: len(held) == len(targets))
        monkeypatch.setattr(Lane, "enqueue", enqueue)
        for lane in {lane for lane, _ in held}:
            lane.enqueue(*(publication for its_lane, publication in held if its_lane is lane))

    def write(targets, content):
        with block(targets):
            return [target.write("a.md", f"{target.name} {content}") for target in targets]

    return write


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """On a busy machine a healthy push could pass for a stalled one."""
    monkeypatch.setattr(rounds, "SHARED_PUSH_BUDGET", Budget())


def test_they_share_a_fetch_an_import_and_a_push(start, remote, commands, together):
    remote.commit({"README.md": "0"})
    service = start(push_cooldown=0)
    targets = add_branches(service, remote.url, 50)
    together(targets, "one")
    settle(service)
    assert commands == ["init", "fetch", "fast-import", "push"]
    remote.commit({"theirs.md": "1"}, branch="b7")
    commands.clear()
    receipts = together(targets, "two")
    settle(service)
    assert commands == ["fast-import", "push", "fetch", "fast-import", "push"]
    assert receipts[49].outcome.commit == remote.tip("b49")
    assert remote.files("b7") == {"README.md": b"0", "theirs.md": b"1", "a.md": b"b7 two"}


def test_a_lost_race_costs_the_others_no_rebuild(start, remote, commands, together):
    service = start(push_cooldown=0)
    targets = add_branches(service, remote.url, 3)
    for number in range(3):
        remote.commit({"theirs.md": str(number)}, branch="b1")
        together(targets, number)
        settle(service)
    assert [len(remote.log(target.name)) for target in targets] == [3, 6, 3]
    assert commands.count("init") == 1


@pytest.mark.parametrize(("limit", "sizes"), [(None, [1, 3, 3]), (5, [2, 5]), (1, [1] * 7)])
def test_max_refs_per_push(start, http_remote, together, tmp_path, limit, sizes):
    http_remote.hook("pre-receive", f"wc -l >> '{tmp_path}/sizes'")
    service = start()
    together(add_branches(service, Remote(http_remote.url, max_refs_per_push=limit), 7), "one")
    settle(service)
    assert sorted(map(int, (tmp_path / "sizes").read_text().split())) == sizes


def test_first_contact_shares_a_fetch_beyond_the_limit_of_a_push(start, remote, commands, together):
    remote.commit({"README.md": "0"})
    service = start()
    targets = add_branches(service, Remote(remote.url, max_refs_per_push=2), 12)
    for target in targets:
        remote.git("branch", target.name, "main")
    receipts = together(targets, "one")
    settle(service)
    assert (commands.count("fetch"), commands.count("push")) == (1, 6)
    assert [it.outcome.commit for it in receipts] == [remote.tip(it.name) for it in targets]


@pytest.mark.parametrize("hook", ["pre-receive", "update"])
def test_one_refused_branch_fails_nobody_else(start, remote, commands, together, hook):
    count = 300 if hook == "pre-receive" else 12
    names = "cat" if hook == "pre-receive" else "echo $1"
    remote.hook(hook, f"if {names} | grep -q '/b7$'; then echo b7 is protected; exit 1; fi")
    service = start()
    targets = add_branches(service, remote.url, count)
    receipts = together(targets, "one")
    settle(service)
    assert len(remote.branches()) == count - 1
    assert [target.name for target in targets if target.worker.health.error] == ["b7"]
    assert "b7 is protected" in targets[7].worker.health.error
    assert commands.count("push") < 30
    assert commands.count("fetch") < 30
    remote.hook(hook, None)
    service.flush()
    assert receipts[7].outcome.commit == remote.tip("b7")


def stall(remote, pattern, gate):
    wait = f"while [ ! -e '{gate}' ]; do sleep 0.05; done"
    remote.hook("pre-receive", f"if grep -q '{pattern}'; then {wait}; fi")


def test_one_stalled_branch_of_300_holds_nobody_else(
    start, remote, together, tmp_path, monkeypatch
):
    monkeypatch.setattr(rounds, "SHARED_PUSH_BUDGET", Budget(idle=0.5))
    stall(remote, "/b7$", tmp_path / "go")
    service = start()
    targets = add_branches(service, remote.url, 300)
    receipts = together(targets, "one")
    for receipt in receipts[:7] + receipts[8:]:
        assert receipt.wait(90).status == "committed"
    assert receipts[7].outcome is None
    assert not any(target.worker.health.error for target in targets)
    (tmp_path / "go").touch()
    assert receipts[7].wait(30).commit == remote.tip("b7")


def test_a_slow_update_hook_sets_nothing_aside(start, remote, together, tmp_path, monkeypatch):
    """By then the remote has every branch's commits, and has moved only some of the branches."""
    monkeypatch.setattr(rounds, "SHARED_PUSH_BUDGET", Budget(idle=0.5))
    go = tmp_path / "go"
    remote.hook("update", f"case $1 in */b1) until test -e {go}; do sleep 0.05; done; esac")
    receipts = together(add_branches(start(), remote.url, 4), "one")
    try:
        assert {receipts[n].wait(60).status for n in (0, 2, 3)} == {"committed"}
    finally:
        go.touch()
    assert receipts[1].wait(60).commit == remote.tip("b1")


def test_branches_that_stalled_before_leave_room_for_the_rest(start, remote, commands, together):
    def time_out(name):
        if name == "push":
            raise GitError(Failure.TIMEOUT, "no progress")

    service = start(retry_initial=1)
    stalled = add_branches(service, remote.url, 10, "stalled")
    commands.before = time_out
    together(stalled, "one")
    settle(service)
    released = threading.Event()
    commands.before = lambda name: name == "push" and released.wait(60)
    commands.clear()
    service.context.clock.advance(1)
    try:
        wait_until(lambda: all(it.worker.supervisor.publishing for it in stalled))
        wait_until(lambda: commands.count("push") == 3)
        commands.before = lambda name: None
        (healthy,) = add_branches(service, remote.url, 1)
        assert healthy.write("a.md", "1").wait(30).status == "committed"
    finally:
        released.set()


@pytest.mark.parametrize("kind", [Failure.NETWORK, Failure.TIMEOUT, Failure.AUTHENTICATION])
def test_an_outage_costs_a_group_one_command(start, remote, commands, together, kind):
    def fail(name):
        if name == "fetch":
            raise GitError(kind, "gone")

    commands.before = fail
    service = start()
    targets = add_branches(service, remote.url, 20)
    together(targets, "one")
    settle(service)
    assert commands == ["init", "fetch"]
    assert {target.worker.health.error_kind for target in targets} == {kind}


def test_a_missing_parent_holds_only_its_own_branch(start, remote, together):
    service = start()
    waiting = service.add_target(GitTarget("w", remote.url, "w", window=0, parent_branch="absent"))
    together([waiting, *add_branches(service, remote.url, 3)], "one")
    settle(service)
    assert remote.branches() == ["b0", "b1", "b2"]
    assert "absent" in waiting.worker.health.error


def test_credentials_are_never_mixed(start, http_server, http_remote, together, monkeypatch):
    pushed = {}

    def spy(mirror, endpoint, updates, *args, **options):
        header = dict(endpoint.credentials().config)[f"http.{endpoint.url}.extraHeader"]
        token = base64.b64decode(header.split()[-1]).partition(b":")[2].decode()
        pushed.setdefault(token, []).extend(update.branch for update in updates)
        return push(mirror, endpoint, updates, *args, **options)

    push = rounds.Mirror.push
    monkeypatch.setattr(rounds.Mirror, "push", spy)
    service = start(push_cooldown=0)
    good = add_branches(service, Remote(http_remote.url, token="first-token"), 2, "good")
    revoked = add_branches(service, Remote(http_remote.url, token="second-token"), 2, "revoked")
    together(good + revoked, "one")
    settle(service)
    assert {token: sorted(names) for token, names in pushed.items()} == {
        "first-token": ["good0", "good1"],
        "second-token": ["revoked0", "revoked1"],
    }
    http_server.token = "first-token"
    together(good + revoked, "two")
    with pytest.raises(NotPublished, match="authentication failed"):
        service.flush()
    lengths = [len(http_remote.log(target.name)) for target in good + revoked]
    assert lengths == [2, 2, 1, 1]
