"""Listings, history and old versions over HTTP."""

import pytest


def pages(http, url, key, **query):
    while True:
        page = http.get(url, params=query).raise_for_status().json()
        yield from page[key]
        if (after := page["next"]) is None:
            return
        query["after"] = after


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_pages_of_a_listing_leave_nothing_out(serve, remote, limit):
    names = ["a.md", "a/b/c", "a/d", "a0", "z/é"]
    remote.commit({f"docs/{it}": it for it in names} | {"docs0/theirs": "1"})
    site = serve({"site": {"path": "docs", "window": "1h"}}).tenant("site")
    site.put("/targets/site/files/a/b/new", content="1")
    site.delete("/targets/site/files/z/é")
    found = pages(site, "/targets/site/tree", "entries", limit=limit, recursive=True)
    assert [it["path"] for it in found] == ["a.md", "a", "a/b", "a/b/c", "a/b/new", "a/d", "a0"]
    assert list(pages(site, "/targets/site/tree/a", "entries", limit=limit)) == [
        {"path": "a/b", "id": None, "type": "directory"},
        {"path": "a/d", "id": remote.git("rev-parse", "main:docs/a/d"), "type": "file"},
    ]


def test_a_new_commit_shifts_no_page_of_a_history(serve, remote):
    ids = [remote.commit({"docs/a": str(number)}) for number in range(5)]
    site = serve().tenant("site")
    history = pages(site, "/targets/site/history/a", "commits", limit=2)
    first = next(history)
    remote.commit({"docs/a": "new"})
    assert [it["id"] for it in (first, *history)] == ids[::-1]
    assert site.get("/targets/site/files/a", params={"at": ids[1]}).text == "1"
    assert len(site.get("/targets/site/history").json()["commits"]) == 6


@pytest.mark.parametrize("route", ["files/a", "tree", "history"])
def test_what_is_no_commit_of_the_branch_or_no_page(serve, remote, route):
    remote.commit({"docs/a": "1"})
    site, url = serve().tenant("site"), f"/targets/site/{route}"
    queries = [
        {"at": remote.commit({"docs/a": "2"}, branch="other")},
        {"at": "HEAD"},
        {"after": "x"},
    ]
    assert [site.get(url, params=it).status_code for it in queries] == [404, 400, 400]


def test_a_tenant_sees_no_subject_that_may_name_a_neighbours_files(serve, remote):
    remote.commit({"a/docs/x": "1", "theirs": "1"}, message="Add theirs")
    remote.commit({"a/docs/x": "2", "a/secret": "1"}, message="Add secret")
    remote.commit({"a/docs/x": "3"}, message="Change x")
    served = serve({"site": {"path": "a/docs"}})
    tenants, admins = (
        [it["subject"] for it in pages(http, "/targets/site/history", "commits")]
        for http in (served.tenant("site"), served.admin)
    )
    assert (tenants, admins) == (["Change x", "", ""], ["Change x", "Add secret", "Add theirs"])
