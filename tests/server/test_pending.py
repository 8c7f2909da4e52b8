"""Work that waits, over HTTP and from the command line."""

import pytest

from fixtures.cli import run

TARGET = "/targets/blog"


@pytest.fixture
def moved(serve, tmp_path):
    """The tenant `blog`, whose remote was changed while it had an edit waiting."""
    served = serve({})
    old = {"remote": str(tmp_path / "typo.git"), "path": "blog", "window": 0}
    blog = served.client(served.admin.put(TARGET, json=old).json()["token"])
    receipt = blog.put(f"{TARGET}/files/a", content="1").json()["id"]
    assert blog.post(f"{TARGET}/flush").status_code == 502
    assert served.admin.put(TARGET, json=old | {"remote": "origin"}).status_code == 200
    return served, blog, f"/receipts/{receipt}"


def test_a_tenant_sees_its_waiting_edit_and_moves_it(moved, remote):
    _, blog, receipt = moved
    status = blog.get("/status")
    assert (status.json()[0]["state"], "typo" in status.text) == ("held", False)
    assert status.json()[0]["elsewhere"][0]["paths"] == ["blog/a"]
    assert "to move or discard" in blog.get("/overview").json()["branches"][0]["why"]
    assert blog.post(f"{TARGET}/pending/move").json() == {"status": "moved", "edits": 1}
    assert blog.get(receipt, params={"wait": "true"}).json()["status"] == "committed"
    assert remote.files() == {"blog/a": b"1"}


def test_the_next_holder_of_a_name_gets_nothing_of_the_last(moved):
    served, _, receipt = moved
    served.admin.delete(TARGET)
    heir = served.client(served.admin.put(TARGET, json={"remote": "origin"}).json()["token"])
    assert heir.get("/status").json()[0]["state"] == "healthy"
    assert heir.post(f"{TARGET}/pending/move").json()["edits"] == 0
    assert heir.delete(f"{TARGET}/pending").json()["edits"] == 0
    assert heir.get(receipt).status_code == 404
    assert served.admin.delete(f"{TARGET}/pending").json()["edits"] == 1
    assert served.admin.get(receipt).json()["status"] == "discarded"


def test_only_the_admin_suspends_a_shared_branch(serve, remote):
    served = serve({"a": {"path": "a"}, "b": {"path": "b"}, "own": {"branch": "own"}})
    assert served.tenant("a").post("/targets/a/suspend").status_code == 403
    assert served.tenant("own").post("/targets/own/suspend").status_code == 200
    served.admin.post("/targets/a/suspend")
    b = served.tenant("b")
    receipt = b.put("/targets/b/files/1", content="1").json()["id"]
    assert (b.post("/targets/b/flush").status_code, remote.tip()) == (502, None)
    assert b.get("/status").json()[0]["state"] == "suspended"
    served.admin.post("/targets/a/resume")
    assert b.get(f"/receipts/{receipt}?wait=true").json()["status"] == "committed"


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.one_engine
def test_the_commands_work_with_or_without_the_service(moved, running):
    served, _, _ = moved
    if not running:
        served.stop()

    def command(*arguments):
        return run(*arguments, "--config", served.config).stdout

    assert "typo.git" in command("status") and "  blog/a" in command("pending")
    assert "Suspended main" in command("suspend")
    assert command("pending", "--move") == "Moved 1 edit\n"
    assert "blog: suspended" in command("status") and "1 edit for main" in command("pending")
    assert command("pending", "--discard") == "Discarded 1 edit\n"
    assert "Resumed" in command("resume") and "blog: healthy" in command("status")
