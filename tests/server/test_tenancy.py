"""Who reaches what, and targets that the admin adds while the service runs."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from branchworker import StateError
from branchworker.server import stored_targets
from branchworker.server.routes import OPERATIONS
from fixtures.programs import wait_until
from fixtures.service import ADA, ADMIN, BO, events

WAIT = {"wait": "true"}
NEIGHBOURS = {"site": {"path": "docs"}, "rival": {"path": "rival-plans"}}


def test_every_route_checks_the_token(serve):
    served = serve(NEIGHBOURS)
    nobody, stranger, site = served.client(None), served.client("guess"), served.tenant("site")
    assert [it.path for it in OPERATIONS if it.access == "public"] == ["/readyz", "/healthz"]
    for operation in (it for it in OPERATIONS if it.access != "public"):
        for name in ("rival", "absent"):
            url = served.url + operation.path.format(name=name, path="a", id="1")
            refusal = nobody.request(operation.method, url)
            assert (refusal.status_code, refusal.headers["www-authenticate"]) == (401, "Bearer")
            assert stranger.request(operation.method, url).status_code == 403
            if "{name}" in operation.path or operation.access == "admin":
                assert site.request(operation.method, url).status_code == 403, url
    for route in ("status", "log", "diff", "events"):
        assert site.get(f"/{route}", params={"target": "rival"}).status_code == 403
    assert site.put("/targets/site", json={"remote": "origin"}).status_code == 403
    assert site.delete("/targets/site").status_code == 403
    assert nobody.get("/status", params={"token": ADMIN}).status_code == 401


def test_a_tenant_learns_nothing_of_its_neighbour(serve, remote):
    remote.commit({"README": "shared"})
    served = serve(NEIGHBOURS, push_cooldown="1h", retry_initial="1h")
    site, rival = served.tenant("site"), served.tenant("rival")

    def rival_writes(name):
        return rival.put(f"/targets/rival/files/{name}", content=name, params={"author": BO})

    with events(site) as heard, events(served.admin) as everything:
        rival_writes("first")
        served.service.flush()
        site.put("/targets/site/files/mine", content=b"mine", params={"author": ADA})
        receipt = rival_writes("second").json()["id"]
        served.service.flush()
        theirs = [commit.id for commit in remote.log() if commit.author == BO]

        remote.hook("pre-receive", "echo 'frozen because of rival-plans/' >&2; exit 1")
        rival_writes("third")
        failed_flush = site.post("/targets/site/flush")
        wait_until(lambda: served.service.status()[0].last_error)
        reports = {it: site.get(f"/{it}") for it in ("status", "log", "diff", "overview")}
        seen = [failed_flush, site.get("/status?fresh=true"), *reports.values()]
        assert site.get(f"/receipts/{receipt}").status_code == 403
        assert site.get("/targets/site/files/%2E%2E/rival-plans/first").status_code == 400
        assert "frozen because of rival-plans/" in served.admin.get("/status").text
        served.stop()
        heard, everything = list(heard), list(everything)

    shown = "".join(response.text for response in seen) + json.dumps(heard)
    for private in ("rival", "bo@example.com", remote.url, *theirs):
        assert private not in shown
        assert private in json.dumps(everything)
    assert failed_flush.status_code == 502
    assert reports["status"].json()[0]["state"] == "failing"
    assert [it["author"] for it in reports["log"].json()[0]["commits"]] == [ADA]
    (published,) = [data for name, data in heard if name == "published"]
    assert [it["subject"] for it in published["commits"]] == ["Add docs/mine"]
    assert "failed" in dict(heard)
    assert heard[-1] == ("end", {"reason": "shutdown"})


def test_a_refusal_that_quotes_a_neighbour_is_withheld(serve, remote):
    served = serve(NEIGHBOURS)
    site, rival = served.tenant("site"), served.tenant("rival")
    remote.hook("pre-receive", "echo 'docs/a.md is too large, like rival-plans/x' >&2; exit 1")
    refused = site.put("/targets/site/files/a.md", content=b"a", params=WAIT)
    listing = site.get("/targets/site/refused")
    assert refused.status_code == 422
    assert "rival" not in refused.text + listing.text
    assert "rival-plans/x" in served.admin.get("/targets/site/refused").text
    assert rival.delete(f"/targets/rival/refused/{listing.json()[0]['id']}").status_code == 404


def test_a_refusal_of_an_own_path_that_looks_like_a_neighbours_is_shown(serve, remote):
    remote.commit({"docs/rival-plans/a": "a"})
    site = serve(NEIGHBOURS).tenant("site")
    site.put("/targets/site/files/rival-plans/b/c", params=WAIT)
    refused = site.delete("/targets/site/files/rival-plans/b", params=WAIT)
    assert "docs/rival-plans/b is a directory" in refused.json()["reason"]


@pytest.mark.parametrize("place", [{"path": "new"}, {"branch": "new"}])
def test_the_next_holder_of_a_name_inherits_nothing(serve, remote, place):
    remote.commit({"old/directory/a": "a"})
    served = serve({})
    definition = {"remote": "origin", "path": "old", "window": "1h"}
    former = served.client(served.admin.put("/targets/blog", json=definition).json()["token"])
    former.delete("/targets/blog/files/directory")
    former.put("/targets/blog/files/secret-1", params={"author": BO})
    former.post("/targets/blog/flush")
    former.put("/targets/blog/files/secret-2", params={"author": BO})
    served.admin.delete("/targets/blog")
    blog = served.client(served.admin.put("/targets/blog", json=definition | place).json()["token"])
    with events(blog) as heard:
        blog.put("/targets/blog/files/mine")
        served.service.flush()
        published = next(data for name, data in heard if name == "published")
    (status,) = blog.get("/status").json()
    assert (status["state"], status["refused"]) == ("healthy", 0)
    assert blog.get("/targets/blog/refused").json() == []
    assert len(served.admin.get("/targets/blog/refused").json()) == 1
    for shown in (json.dumps(published), blog.get("/overview").text):
        assert "mine" in shown and "secret" not in shown and BO not in shown


def test_a_token_bound_to_an_author(serve, remote):
    served = serve({"site": {"author": ADA}})
    site, edit = served.tenant("site"), {"path": "x", "content": "x"}
    for attempt in (
        site.put("/targets/site/files/x", params={"author": BO}),
        site.delete("/targets/site/files/x", params={"author": BO}),
        site.post("/targets/site/edits", json={"edits": [edit, edit | {"author": BO}]}),
        site.post("/targets/site/edits", json={"edits": [edit], "author": BO, "atomic": True}),
        site.post("/targets/site/resync", json={"files": {}, "author": BO}),
        site.post("/targets/site/save", json={"author": BO}),
    ):
        assert attempt.status_code == 403
    site.put("/targets/site/files/a", params=WAIT)
    site.put("/targets/site/files/b", params={"author": "Ada  <ada@example.com>", **WAIT})
    site.post("/targets/site/edits", json={"edits": [edit]}, params=WAIT)
    served.admin.put("/targets/site/files/c", params={"author": BO, **WAIT})
    assert [commit.author for commit in remote.log()] == [ADA, ADA, ADA, BO]


def test_an_added_target_survives_a_restart_until_it_is_deleted(serve, remote, tmp_path):
    first = serve({})
    definition = {"remote": "origin", "branch": "blog", "path": "posts", "window": "0s"}
    created = first.admin.put("/targets/blog", json=definition)
    token = created.json()["token"]
    again = first.admin.put("/targets/blog", json=definition)
    assert (created.status_code, again.status_code, again.json()["token"]) == (201, 200, None)
    first.stop()

    second = serve({})
    blog = second.client(token)
    assert blog.put("/targets/blog/files/a", content=b"a", params=WAIT).status_code == 200
    assert remote.files("blog") == {"posts/a": b"a"}
    stored = b"".join(it.read_bytes() for it in (tmp_path / "state").iterdir() if it.is_file())
    assert token.encode() not in stored and ADMIN.encode() not in stored
    with events(blog) as heard:
        rotated = second.admin.put("/targets/blog?rotate_token=true", json=definition)
        assert list(heard)[-1] == ("end", {"reason": "revoked"})
    assert blog.get("/status").status_code == 403
    blog = second.client(rotated.json()["token"])
    assert blog.put("/targets/blog/files/b", content=b"b").status_code == 202
    assert second.admin.delete("/targets/blog").status_code == 200
    assert blog.get("/status").status_code == 403
    second.stop()

    assert set(remote.files("blog")) == {"posts/a", "posts/b"}
    assert serve({}).admin.delete("/targets/blog").status_code == 404


@pytest.mark.one_engine
def test_a_change_that_fails_leaves_the_target_as_it_was(serve, remote, tmp_path):
    served = serve()
    good = {"remote": "origin", "path": "blog", "window": 0}
    blog = served.client(served.admin.put("/targets/blog", json=good).json()["token"])
    for change, cause in (
        ({"path": "docs/inner"}, "overlaps target site"),
        ({"remote": "elsewhere"}, "no remote is named"),
        ({"remote": "http://me:hunter22@127.0.0.1:1/a.git"}, "holds a credential"),
        ({"token_file": "site.token"}, "also that of target site"),
        ({"token_file": "admin.token"}, "also that of the admin"),
        ({"token": "hunter22"}, "token_env or token_file"),
        ({"folder": "absent"}, "cannot watch"),
        ({"folder": "."}, "would publish the secret"),
        ({"folder": "state"}, "branchworker's own"),
    ):
        response = served.admin.put("/targets/blog", json=good | change)
        assert response.status_code == 400
        assert cause in response.text and "hunter22" not in response.text
    with closing(sqlite3.connect(tmp_path / "state" / "journal.sqlite3")) as db:
        db.execute(
            "CREATE TRIGGER no BEFORE INSERT ON definitions BEGIN SELECT RAISE(ABORT, 'full'); END"
        )
    assert served.admin.put("/targets/blog", json=good | {"path": "b"}).status_code == 507
    assert served.admin.put("/targets/new", json=good | {"path": "n"}).status_code == 507
    assert served.admin.delete("/targets/blog").status_code == 507
    assert served.admin.put("/targets/site", json=good).status_code == 409
    assert served.admin.delete("/targets/site").status_code == 409
    assert {target.name for target in served.service.targets} == {"site", "blog"}
    blog.put("/targets/blog/files/a", content=b"a", params=WAIT)
    assert remote.files() == {"blog/a": b"a"}


def test_a_moved_target_keeps_its_token_and_its_accepted_work(serve, remote):
    served = serve({})
    definition = {"remote": "origin", "path": "old", "window": "1h"}
    blog = served.client(served.admin.put("/targets/blog", json=definition).json()["token"])
    blog.put("/targets/blog/files/a", content=b"a")
    served.admin.put("/targets/blog", json=definition | {"path": "new"}).raise_for_status()
    blog.put("/targets/blog/files/b", content=b"b")
    blog.post("/targets/blog/flush")
    assert remote.files() == {"old/a": b"a", "new/b": b"b"}
    with events(blog) as heard:
        served.admin.put("/targets/blog", json=definition | {"branch": "next", "window": 0})
        blog.put("/targets/blog/files/c", content=b"c")
        assert next(data for name, data in heard if name == "published")["branch"] == "next"


def test_a_path_that_is_not_utf8_is_stored_too(serve, remote):
    first = serve({})
    body = json.dumps({"remote": "origin", "path": "caf\udce9", "window": 0})
    assert first.admin.put("/targets/blog", content=body).status_code == 201
    first.stop()
    serve({}).admin.put("/targets/blog/files/a", params=WAIT)
    assert list(remote.files()) == ["caf\udce9/a"]


def test_folders_are_watched(serve, remote, tmp_path):
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    served = serve({"site": {"path": "one", "folder": "one", "author": ADA, "exclude": ["*.log"]}})
    added = {"remote": "origin", "path": "two", "folder": str(tmp_path / "two"), "window": 0}
    served.admin.put("/targets/two", json=added).raise_for_status()
    for path in ("one/skipped.log", "one/a", "two/b"):
        (tmp_path / path).write_text("x")
    wait_until(lambda: remote.files() == {"one/a": b"x", "two/b": b"x"})
    assert {it.author for it in remote.log() if "one/a" in it.paths} == {ADA}
    assert str(tmp_path) not in served.tenant("site").get("/status").text


def test_a_stored_target_that_cannot_start_stops_no_other(serve, monkeypatch):
    monkeypatch.setenv("BLOG_TOKEN", "token-of-blog")
    first = serve()
    first.admin.put(
        "/targets/blog", json={"remote": "origin", "path": "b", "token_env": "BLOG_TOKEN"}
    )
    assert first.tenant("blog").get("/status").status_code == 200
    first.stop()
    monkeypatch.delenv("BLOG_TOKEN")
    second = serve()
    assert "BLOG_TOKEN" in second.admin.get("/overview").json()["dormant"]["blog"]
    assert second.tenant("site").get("/overview").json()["dormant"] == {}
    assert second.admin.delete("/targets/blog").status_code == 200
    assert second.admin.get("/overview").json()["dormant"] == {}


def test_the_configuration_takes_over_a_stored_target_for_good(serve):
    first = serve({})
    token = first.admin.put("/targets/site", json={"remote": "origin"}).json()["token"]
    first.stop()
    for targets in ({"site": {}}, {}):
        later = serve(targets)
        assert later.client(token).get("/status").status_code == 403
        later.stop()


@pytest.mark.parametrize(
    ("content", "cause"), [('{"format": 2}', "is damaged"), ('{"form', "is damaged")]
)
def test_stored_targets_that_cannot_be_read_are_left_alone(serve, tmp_path, content, cause):
    (tmp_path / "state").mkdir()
    (file := tmp_path / "state" / stored_targets.FILE_NAME).write_text(content)
    with pytest.raises(StateError, match=re.escape(cause)):
        serve()
    assert file.read_text() == content


@pytest.mark.parametrize("key", ["path", "branch", "parent_branch", "author"])
def test_leaving_a_key_out_does_not_widen_a_tokens_reach(serve, remote, key):
    remote.commit({"private": "p"})
    narrow = {"path": "blog", "branch": "drafts", "parent_branch": "main", "author": ADA}
    wide = {"path": "", "branch": "main", "parent_branch": None, "author": None}
    definition, admin = {"remote": "origin", **narrow}, (served := serve({})).admin
    blog = served.client(admin.put("/targets/blog", json=definition).json()["token"])
    del definition[key]
    refusal = admin.put("/targets/blog", json=definition)
    assert refusal.status_code == 400
    assert refusal.json()["message"].startswith(f"{key}: is missing")
    assert blog.get("/targets/blog/files/private").status_code == 404
    assert admin.put("/targets/blog", json=definition | {key: wide[key]}).status_code == 200
    assert blog.get("/targets/blog/files/private").status_code == (200 if key == "path" else 404)
