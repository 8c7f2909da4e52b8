"""`status`, `log`, `diff` and `read`, and the tracker behind a stalled status."""

import json
import subprocess
import sys
from concurrent.futures import Future

import pytest

from branchworker import Delete, GitTarget, NotFound, NotPublished, Remote, Write
from branchworker.admission import AdmissionCancelled
from branchworker.testing import advance, settle
from branchworker.workers.tracker import Tracker
from fixtures.workloads import ADA, BO

ONLOOKER = """
import dataclasses, json, pathlib, sys
from branchworker.reports.inspector import Inspector
from branchworker.workers.journal.queries import JournalReader
it = Inspector(JournalReader(pathlib.Path(sys.argv[1])))
reports = it.status(None, fresh=True), it.log(None, limit=5), it.diff(None)
print(json.dumps([dataclasses.asdict(report) for [report] in reports]))
"""


def test_status_follows_the_work(site, service, clock, remote):
    remote.hook("pre-receive", "echo maintenance; exit 1")
    site.write("a.md", "abc", author=ADA, cursor="7")
    advance(service, 3)
    [status] = service.status()
    assert (status.state, status.window.author, status.cursor) == ("waiting", ADA, "7")
    assert (status.unpublished_bytes, status.unpublished_age) == (3, 3)
    advance(service, 2)
    [status] = service.status()
    assert (status.state, status.window, status.stalled) == ("failing", None, False)
    assert "maintenance" in status.last_error
    assert 1.5 < status.next_retry_at - clock.wall() <= 2
    advance(service, 30)
    assert service.status()[0].stalled
    remote.hook("pre-receive", None)
    service.flush()
    [status] = service.status()
    assert (status.state, status.stalled, status.last_error) == ("healthy", False, None)
    assert (status.head, status.last_push_at) == (remote.tip(), clock.wall())


def test_reports_keep_their_order_and_each_its_own_error(service, remote, tmp_path):
    tip = remote.commit({"a.md": "old\n"}, message="Theirs")
    for name, url in (("good", remote.url), ("gone", tmp_path / "gone.git")):
        service.add_target(GitTarget(name, url)).write("a.md", "new\n")
    names = ["gone", "good"]
    everything = service.log(names), service.diff(names), service.status(names, fresh=True)
    for reports in everything:
        assert [(it.target, bool(it.error)) for it in reports] == [("gone", True), ("good", False)]
    log, diff, status = (reports[1] for reports in everything)
    assert [it.subject for it in log.commits] == ["Theirs"]
    assert "-old\n+new\n" in diff.files[0].patch
    assert status.remote_head == tip
    with pytest.raises(NotFound):
        service.status(["good", "other"])


def test_a_target_sees_only_its_own_commits_and_changes(service, remote):
    one, two = (service.add_target(GitTarget(it, remote.url, path=it)) for it in ("one", "two"))
    one.submit([Write(it, it) for it in ("same", "gone", "edited")], author=ADA)
    two.write("b", "b", author=BO)
    one.write("edited", "again", author=BO)
    service.flush()
    assert [[c.author for c in it.commits] for it in service.log()] == [[BO, ADA], [BO]]
    assert [len(it.commits) for it in service.log(limit=1)] == [1, 1]
    odd = "caf\udce9\n.bin"
    one.submit([Write("same", "same"), Delete("gone"), Write("edited", ""), Write(odd, b"\0")])
    assert [[(f.path, f.change) for f in it.files] for it in service.diff()] == [
        [(f"one/{odd}", "added"), ("one/edited", "modified"), ("one/gone", "deleted")],
        [],
    ]


def test_read_and_diff_see_an_unpublished_resync(service, remote):
    remote.commit({"docs/old": "old", "top": "top"})
    site = service.add_target(GitTarget("site", remote.url, path="docs"))
    assert site.read("old") == b"old"
    remote.hook("pre-receive", "echo maintenance; exit 1")
    site.write("draft", "draft")
    site.resync({"new": "new"}, prune=True)
    site.write("later", "later")
    settle(service)
    seen = [site.read(it) for it in ("old", "draft", "new", "later")]
    assert seen == [None, None, b"new", b"later"]
    assert [it.path for it in service.diff()[0].files] == ["docs/later", "docs/new", "docs/old"]


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.one_engine
def test_reports_from_another_process(service, http_server, http_remote, monkeypatch, running):
    http_server.token = "onlooker-token"
    monkeypatch.setenv("SITE_TOKEN", http_server.token)
    tip = http_remote.commit({"a.md": "old\n"}, message="Theirs")
    site = service.add_target(GitTarget("site", Remote(http_remote.url, token_env="SITE_TOKEN")))
    http_server.fail(503, pushes_only=True)
    site.write("a.md", "new\n")
    with pytest.raises(NotPublished):
        service.flush()
    service.status() if running else service.close(flush=False)
    output = subprocess.check_output([sys.executable, "-c", ONLOOKER, service.state_dir], text=True)
    status, log, diff = json.loads(output)
    assert (status["running"], status["state"], status["remote_head"]) == (running, "failing", tip)
    assert [it["subject"] for it in log["commits"]] == ["Theirs"]
    assert "-old\n+new\n" in diff["files"][0]["patch"]
    assert http_server.token not in output


class Polled:
    def __init__(self, clock):
        self.polls, self.changes = [], []
        self.tracker = Tracker(
            clock, 1, self.poll, lambda: self.changes.append(self.tracker.stalled)
        )

    def poll(self):
        self.polls.append(Future())
        return self.polls[-1]


def test_the_tracker_skips_ticks_and_does_not_count_queueing(clock):
    it = Polled(clock)
    for number in range(1, 8):
        for _ in range(10):
            clock.advance(1)
        assert len(it.polls) == number
        it.polls[-1].set_exception(AdmissionCancelled())
    it.tracker.stop()
    clock.advance(1)
    assert (len(it.polls), it.changes) == (7, [])


def test_the_tracker_stalls_after_five_failures_in_a_row_and_recovers(clock):
    it = Polled(clock)
    stalled = []
    for fails in [True] * 4 + [False] + [True] * 6 + [False]:
        clock.advance(1)
        it.polls[-1].set_exception(OSError()) if fails else it.polls[-1].set_result(None)
        stalled.append(it.tracker.stalled)
    assert stalled == [False] * 9 + [True, True, False]
    assert it.changes == [True, False]


def test_a_poll_that_cannot_start_is_a_failure(clock):
    tracker = Tracker(clock, 1, lambda: 1 / 0, lambda: None)
    for _ in range(5):
        clock.advance(1)
    assert tracker.stalled
