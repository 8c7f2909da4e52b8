"""Conflicts and held deletions, over HTTP."""

from branchworker import blob_id
from fixtures.service import ADA

WAIT = {"wait": "true"}


def test_a_tenant_sees_and_resolves_only_its_own_conflicts(serve, remote):
    remote.commit({"docs/a": "base\n", "rival/a": "base\n"})
    remote.commit({"docs/a": "theirs\n", "rival/a": "theirs\n"}, message="Change rival/a too")
    both = {"on_conflict": "keep_both"}
    served = serve(
        {"site": {"path": "docs", "author": ADA, **both}, "rival": {"path": "rival", **both}}
    )
    for name in ("site", "rival"):
        query = {"base": blob_id(b"base\n"), **WAIT}
        served.tenant(name).put(f"/targets/{name}/files/a", content=b"mine\n", params=query)
    site = served.tenant("site")
    listing = site.get("/targets/site/conflicts")
    assert [it["path"] for it in listing.json()] == ["docs/a"] and "rival" not in listing.text
    for path, status in (("../rival/a", 400), ("rival/a", 404), ("a", 200)):
        answer = site.post("/targets/site/conflicts/resolve", json={"path": path, "mine": True})
        assert answer.status_code == status
    site.post("/targets/site/flush").raise_for_status()
    assert (remote.files()["docs/a"], remote.log()[-1].author) == (b"mine\n", ADA)
    assert site.get("/targets/site/conflicts").json() == []
    assert len(served.admin.get("/targets/rival/conflicts").json()) == 1


def test_only_the_admin_confirms_deletions(serve, remote, tmp_path):
    (pages := tmp_path / "pages").mkdir()
    (pages / "a").write_text("a")
    served = serve({"site": {"folder": "pages"}})
    assert served.admin.post("/flush").json() == {"problems": [], "refused": []}
    pages.rename(tmp_path / "away")
    pages.mkdir()
    assert served.tenant("site").post("/targets/site/deletions/confirm").status_code == 403
    assert "deletions are held" in served.admin.post("/flush").text and remote.files()
    served.admin.post("/targets/site/deletions/confirm").raise_for_status()
    assert served.admin.post("/flush").json()["problems"] == [] and not remote.files()
