"""Several services on one state directory, and the state of a service of 0.1.0."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from branchworker import GitTarget, Service, StateError
from branchworker.server.config import Config, Settings
from branchworker.server.running import Server
from branchworker.workers.journal.interface import Journal
from fixtures.programs import wait_until
from fixtures.service import ADA, client, events

WAIT = {"wait": "true"}
BLOG = {"remote": "origin", "path": "blog", "window": 0}
STORED = Path(__file__).parents[2] / "fixtures" / "served_v1"
OLD_TOKENS = {
    "blog": "bw_l45K2hhEaNfJ2ZmDGL1mr02ufh2VSz5py0KEJ_rVBWc",
    "wiki": "bw_AcPSM5cqD0B7zM2feGeGKQ78sfoaqsyKEV55_pUbC6w",
}


def test_a_change_through_one_service_holds_at_once_in_the_other(serve, remote):
    one, two = serve({}), serve({})
    token = one.admin.put("/targets/blog", json=BLOG).json()["token"]
    assert two.client(token).put("/targets/blog/files/a", params=WAIT).status_code == 200
    assert two.admin.put("/targets/blog", json=BLOG | {"path": "moved"}).status_code == 200
    assert one.client(token).put("/targets/blog/files/b", params=WAIT).status_code == 200
    assert set(remote.files()) == {"blog/a", "moved/b"}
    assert "overlaps" in one.admin.put("/targets/inner", json=BLOG | {"path": "moved/in"}).text

    with events(two.client(token)) as heard:  # and no request tells `two`
        rotated = one.admin.put("/targets/blog?rotate_token=true", json=BLOG | {"path": "moved"})
        assert list(heard)[-1] == ("end", {"reason": "revoked"})
    old, new = two.client(token), two.client(rotated.json()["token"])
    assert (old.get("/status").status_code, new.get("/status").status_code) == (403, 200)
    assert one.admin.delete("/targets/blog").status_code == 200
    assert new.get("/status").status_code == 403
    assert two.admin.delete("/targets/blog").status_code == 404


def test_targets_may_swap_paths_between_two_looks(serve, remote, monkeypatch):
    one, two = serve({}), serve({})
    for name in "ab":
        one.admin.put(f"/targets/{name}", json=BLOG | {"path": name}).raise_for_status()
    assert len(two.admin.get("/targets").json()) == 2
    with monkeypatch.context() as patch:
        patch.setattr(two.service.context.journal, "definitions_revision", lambda: 0)
        for name, path in (("a", "c"), ("b", "a"), ("a", "b")):
            one.admin.put(f"/targets/{name}", json=BLOG | {"path": path}).raise_for_status()
    for name in "ab":
        two.admin.put(f"/targets/{name}/files/from-{name}", params=WAIT).raise_for_status()
    assert set(remote.files()) == {"b/from-a", "a/from-b"}


def test_of_two_rival_targets_only_one_is_added(serve):
    services = [serve({}), serve({})]

    def add(number):
        definition = BLOG | {"path": str(number // 2)}
        return services[number % 2].admin.put(f"/targets/t{number}", json=definition).status_code

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(add, range(20))) == [201] * 10 + [400] * 10
    assert [it.admin.get("/overview").json()["dormant"] for it in services] == [{}, {}]


def test_services_that_start_together_have_one_admin_token(tmp_path):
    config = Config(Settings(listen="127.0.0.1:0"), "the test", tmp_path)
    with ThreadPoolExecutor() as threads:
        one, two = threads.map(Server, [config, config])
    token = (tmp_path / "state" / "admin-token").read_text().strip()
    with one, two:
        for server in (one, two):
            with client(server.url, token) as admin:
                assert admin.get("/targets").status_code == 200


def test_a_folder_passes_to_the_service_that_is_left(serve, remote, tmp_path):
    (tmp_path / "pages").mkdir()
    one, two = (serve({"site": {"folder": "pages"}}) for _ in range(2))
    assert [it.admin.get("/targets").json()[0]["has_folder"] for it in (one, two)] == [True, False]
    one.stop()
    (tmp_path / "pages" / "a").write_text("a")
    wait_until(lambda: remote.files() == {"a": b"a"})


def test_a_branch_that_a_peer_holds_is_running(serve, remote, tmp_path):
    served = serve({})
    with Service(tmp_path / "state") as peer:
        peer.add_target(GitTarget("other", remote.url, window="1h")).write("a", "a")
        wait_until(lambda: served.admin.get("/status").json()[0]["running"])
        assert served.service.workers == []
    assert not served.admin.get("/status?target=other").json()[0]["running"]


@pytest.mark.parametrize("crash", [None, "before the commit", "before the file goes"])
@pytest.mark.one_engine
def test_the_state_of_release_one_opens_whole(serve, remote, tmp_path, monkeypatch, crash):
    def die(*_):
        raise StateError("a crash")

    (state := tmp_path / "state").mkdir()
    with closing(sqlite3.connect(state / "journal.sqlite3")) as db:
        dump = (STORED / "journal.sql").read_text()
        db.executescript(dump.replace("/REMOTE", str(remote.path.resolve())))
    file = shutil.copy(STORED / "targets.json", state / "targets.json")
    if crash == "before the commit":
        with monkeypatch.context() as patch, pytest.raises(StateError, match="a crash"):
            patch.setattr(Journal, "adopt_definitions", die)
            serve({})
    elif crash:
        serve({}).stop()
        shutil.copy(STORED / "targets.json", file)

    served = serve({})
    assert not file.exists()
    blog, wiki = map(served.client, OLD_TOKENS.values())
    assert blog.get("/status").json()[0]["cursor"] == "7"
    blog.put("/targets/blog/files/b.md", content=b"two\n")
    blog.post("/targets/blog/flush").raise_for_status()
    wiki.put("/targets/wiki/files/home", params=WAIT).raise_for_status()
    assert remote.files() == {"posts/a.md": b"one\n", "posts/b.md": b"two\n"}
    assert {it.author for it in remote.log()} == {ADA}
    assert remote.log("wiki")[-1].subject == "Wiki: Add home"

    served.admin.delete("/targets/wiki").raise_for_status()
    served.stop()
    shutil.copy(STORED / "targets.json", file)  # as a power cut may bring it back
    later = serve({})
    assert [later.client(it).get("/status").status_code for it in OLD_TOKENS.values()] == [200, 403]


def test_an_old_target_that_is_no_longer_valid_stops_no_other(serve, tmp_path):
    stored = json.loads((STORED / "targets.json").read_text())
    stored["targets"]["blog"]["settings"]["path"] = "long" * 100
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "targets.json").write_text(json.dumps(stored))
    served = serve({})
    assert list(served.admin.get("/overview").json()["dormant"]) == ["blog"]
    served.admin.put("/targets/blog", json=BLOG | {"author": ADA}).raise_for_status()
    assert all(served.client(it).get("/status").is_success for it in OLD_TOKENS.values())
