"""A write without a base reports what it overwrites, however the backlog is divided into pushes."""

import pytest

from branchworker import Conflict, GitTarget, NotPublished, Write
from branchworker.testing import advance
from branchworker.workers.publishing import publication
from fixtures.workloads import ADA, BO

OVERWRITTEN = (Conflict("shared.md", "overwritten"),)


@pytest.mark.parametrize("split_by", ["limit", "refusal"])
def test_in_a_replay_of_several_pushes(site, service, remote, publish, monkeypatch, split_by):
    publish(site.write("shared.md", "0"))
    remote.commit({"shared.md": "theirs"})
    if split_by == "limit":
        monkeypatch.setattr(publication, "_MOST_COMMITS_PER_PUSH", 1)
    else:
        remote.hook("pre-receive", "read old new ref; ! git grep -q BAD $new")
    paths = ["a.md", "BAD.md", "shared.md", "shared.md", "a.md"]
    receipts = [site.atomic([Write(path, f"{path} {n}")]) for n, path in enumerate(paths)]
    service.flush()
    assert [it.outcome.conflicts for it in receipts] == [(), (), OVERWRITTEN, (), ()]
    with service.context.journal._reading() as db:
        assert db.execute("SELECT * FROM substitutes WHERE oid = ''").fetchall() == []


def test_from_a_window_that_was_open_during_the_replay(site, service, start, remote, publish):
    publish(site.write("shared.md", "0"))
    remote.commit({"shared.md": "theirs"})
    earlier = site.write("a.md", "a", author=ADA)
    advance(service, 4)
    receipt = site.write("shared.md", "ours", author=BO)
    advance(service, 1)
    assert (earlier.outcome.status, receipt.outcome) == ("committed", None)
    restarted = start()
    restarted.flush()
    assert restarted.receipt(receipt.id).outcome.conflicts == OVERWRITTEN


def test_behind_a_push_whose_reply_was_lost(service, http_server, http_remote, publish):
    site = service.add_target(GitTarget("site", http_remote.url))
    publish(site.write("a.md", "0"))
    site.write("shared.md", "1")
    http_server.drop_reply(times=1)
    with pytest.raises(NotPublished):
        service.flush()
    http_remote.commit({"shared.md": "theirs"})
    assert publish(site.write("shared.md", "2")).conflicts == OVERWRITTEN
