"""Listings, history and old versions, with plain Git as the oracle."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from branchworker import Delete, GitTarget, InvalidInput, NotFound, PreconditionFailed, Write
from branchworker.reads import listing
from fixtures.programs import wait_until

TEXT = "".join(f"line {number}\n" for number in range(40))


def by_git(remote, directory="", commit="main"):
    rows = remote.git("ls-tree", "-rtz", f"{commit}:{directory}").strip("\0").split("\0")
    types = {"040000": "directory", "120000": "symlink"}
    found = [(row.partition("\t")[2], row.split()[0], row.split()[2]) for row in rows]
    return [(path, types.get(mode, "file"), oid) for path, mode, oid in found]


def shown(entries, *, settled=True):
    return [(it.path, it.type, it.id if settled or it.type == "file" else None) for it in entries]


@pytest.mark.parametrize("seed", range(4))
def test_a_listing_shows_accepted_edits_as_git_will(service, remote, seed):
    chance = random.Random(seed)
    paths = [f"{a}{b}{c}" for a in ("", "a/", "a-/") for b in ("", "b/") for c in ("a.", "x", "é")]
    remote.commit({f"site/{it}": it for it in chance.sample(paths, 10)} | {"site0/other": "1"})
    site = service.add_target(GitTarget("site", remote.url, path="site", window="1h"))
    site.suspend()
    for _ in range(3):
        some = chance.sample(paths, 6)
        site.submit([*map(Delete, some[:4]), *(Write(it, f"{seed}") for it in some[4:])])
        if chance.random() < 0.3:
            site.resync(dict.fromkeys(some[:2], "kept"), prune=True)
    waiting, top = site.list(recursive=True), site.list()
    site.resume()
    service.flush()
    published = site.list(recursive=True)
    assert shown(published) == by_git(remote, "site")
    assert shown(waiting, settled=False) == shown(published, settled=False)
    assert [it.path for it in top] == [it.path for it in published if "/" not in it.path]


def test_a_listing_goes_through_deep_edits_once(site, monkeypatch):
    site.suspend()
    site.write("d/" * 50 + "a", "1")
    walk, walked = listing.walk, []
    monkeypatch.setattr(listing, "walk", lambda *a, **k: walked.append(a) or walk(*a, **k))
    assert len(site.list(recursive=True)) == 51 and len(walked) == 50
    site.resume()


def test_a_listing_is_as_fresh_as_asked(site, remote):
    remote.commit({"a/1": "1"})
    assert [it.path for it in site.list("a/")] == ["a/1"]
    remote.commit({"a/2": "2"})
    assert [len(site.list("a", max_age=age)) for age in ("1h", 0)] == [1, 2]
    assert site.list("absent") == site.list("a/1") == []
    assert asyncio.run(site.aio.list("a")) == site.list("a")


def test_history_goes_through_renames_to_the_start(service, http_remote):
    commit = http_remote.commit
    ids = [commit({"site/old.md": TEXT, "other/a": "1"}), commit({"site/old.md": TEXT + "more"})]
    for number in range(70):  # more than the first deepening
        commit({"other/a": str(number)})
    ids += [commit({"site/old.md": None, "site/docs/new.md": TEXT + "changed"})]
    ids += [commit({"site/docs/new.md": None, "site/pages/new.md": TEXT + "changed"})]
    site = service.add_target(GitTarget("site", http_remote.url, path="site"))
    history = site.history("pages/new.md")
    by_git = http_remote.git("log", "--follow", "--format=%H", "main", "--", "site/pages/new.md")
    assert [it.id for it in history] == by_git.split() == ids[::-1]
    assert [it.path for it in history] == ["pages/new.md", "docs/new.md", "old.md", "old.md"]
    assert site.read(history[-1].path, at=history[-1].id) == TEXT.encode()
    assert [it.path for it in site.list(at=ids[0])] == ["old.md"]
    assert [it.path for it in site.history("pages")] == ["pages", "docs"]
    assert [it.id for it in site.history(limit=3)] == ids[:0:-1]
    assert [it.id for it in site.history("old.md", at=ids[1])] == ids[1::-1]
    assert site.history("never") == []


def test_a_short_history_fetches_no_more_than_it_needs(service, http_remote):
    first = http_remote.commit({"a": "first"})
    for number in range(80):
        http_remote.commit({"a": str(number)})
    site = service.add_target(GitTarget("site", http_remote.url))
    assert len(site.history("a", limit=5)) == 5
    assert not site.reader.source(site.worker.backlog.id).repository.has([first])


def test_nothing_outside_the_target_is_reached(service, remote):
    remote.commit({"theirs/secret": TEXT, "site/a": "1"})
    moved = remote.commit({"theirs/secret": None, "site/in": TEXT})
    elsewhere = remote.commit({"site/a": "another branch's"}, branch="other")
    service.add_target(GitTarget("other", remote.url, "other")).read("site/a")
    site = service.add_target(GitTarget("site", remote.url, path="site"))
    assert [it.id for it in site.history("in")] == [moved]
    a_tree, a_blob = (remote.git("rev-parse", f"main:{it}") for it in ("", "site/a"))
    for at in (elsewhere, a_tree, a_blob, "f" * 40):
        with pytest.raises(NotFound, match="the branch has no commit"):
            site.read("a", at=at)
    for call in (lambda: site.list("../theirs"), lambda: site.history("..", at=moved)):
        with pytest.raises(InvalidInput):
            call()
    with pytest.raises(InvalidInput, match="40 hexadecimal"):
        site.read("a", at="main")


def test_an_empty_remote_has_nothing(site):
    assert site.list() == site.history() == []


def test_updates_lose_nothing_beside_another_writer(site, service, remote):
    rivals = iter(range(3))

    def count(old):
        if next(rivals, None) is not None:  # between this read and its push
            remote.commit({"n": str(int(remote.files().get("n", 0)) + 1)})
        return str(int(old or 0) + 1)

    outcome = site.update("n", count, message="Count")
    assert (outcome.status, outcome.commit) == ("committed", remote.tip())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: site.update("n", count), range(8)))
    assert (remote.files(), service.refused()) == ({"n": b"12"}, [])
    assert asyncio.run(site.aio.update("n", lambda old: None)).status == "committed"
    assert site.update("n", lambda old: old).status == "unchanged"


def test_an_update_ends_where_no_file_can_be(site, remote):
    first = remote.commit({"directory/a": "1", "file": "1"})
    head = "commit refs/heads/main\ncommitter A <a@example.com> 1 +0000\ndata 0\n"
    remote.git("fast-import", stdin=f"{head}from {first}\nM 160000 {first} module\n".encode())
    for path in ("directory", "file/below"):
        assert site.update(path, lambda _: "new", timeout=5).status == "refused"
    with pytest.raises(PreconditionFailed):
        site.update("module", lambda _: "new", timeout=5)


def test_an_update_that_may_have_been_published_is_not_repeated(service, http_server, http_remote):
    http_remote.commit({"n": "0"})
    site = service.add_target(GitTarget("site", http_remote.url))
    http_server.drop_reply(times=1)
    with ThreadPoolExecutor(1) as pool:
        updating = pool.submit(site.update, "n", lambda old: str(int(old) + 1))
        wait_until(lambda: service.status()[0].failures)
        http_remote.rewind()
        http_remote.commit({"n": "2"})  # it was squashed with somebody's next count
        service.flush()
        assert updating.result().status == "refused"
    assert http_remote.files() == {"n": b"2"}
