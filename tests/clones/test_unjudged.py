"""Work that waits from a release which held no secrets back, and a second watcher."""

import sqlite3
from contextlib import closing

import pytest

from branchworker import GitTarget, NotPublished, Service, StateError
from branchworker.events.edits import UNJUDGED
from branchworker.folders import claims
from fixtures.folders import PRIVATE_KEY, write

pytestmark = pytest.mark.one_engine


def attach(service, folder, remote, **options):
    if (folder / ".git").exists():
        return service.add_clone(folder, watch=False, **options)
    target = service.add_target(GitTarget("notes", remote.url))
    target.attach(folder, **options)
    return target


@pytest.fixture(params=["plain", "clone"])
def folder(request, user, tmp_path):
    if request.param == "clone":
        user.stop()
        return tmp_path / "notes"
    (tmp_path / "plain").mkdir()
    return tmp_path / "plain"


def test_waiting_secrets_are_held_until_allowed(folder, remote, tmp_path):
    state, away = tmp_path / "old", remote.path.with_name("away")
    with Service(state) as service:
        write(folder, {"key": "none yet"})
        attach(service, folder, remote, allow=["*"]).flush()
        remote.path.rename(away)
        secrets = {".env": b"TOKEN=hush", "key": PRIVATE_KEY}
        for files in ({"ok": PRIVATE_KEY + b"hush"}, {"ok": "ok"} | secrets):
            write(folder, files)
            with pytest.raises(NotPublished):
                service.flush()
        service.close(flush=False)
    away.rename(remote.path)
    with closing(sqlite3.connect(state / "journal.sqlite3")) as db, db:
        db.execute("UPDATE edits SET flags = flags | ?", [UNJUDGED])
    with Service(state) as service:
        (target := attach(service, folder, remote)).flush()
        assert [it.split()[0] for it in target.folder.problems] == [".env", "key"]
    everything = remote.git("cat-file", "--batch-all-objects", "--batch")
    assert "hush" not in everything and "PRIVATE" not in everything
    assert (remote.files()["ok"], remote.files()["key"]) == (b"ok", b"none yet")
    with Service(state) as service:
        attach(service, folder, remote, allow=[".env", "key"]).flush()
    assert remote.files().items() >= secrets.items()
    assert not any("conflict" in path for path in remote.files())


@pytest.mark.parametrize("lacking", ["home", "tmp"])
def test_another_state_directory_admits_no_second_watcher(
    folder, remote, make_remote, tmp_path, monkeypatch, lacking
):
    (blocked := tmp_path / "file").touch()
    if lacking == "home":
        monkeypatch.setenv("HOME", str(blocked))
    else:
        monkeypatch.setattr(claims, "_TEMPORARY", blocked)
    with Service(tmp_path / "one") as first, Service(tmp_path / "two") as second:
        attach(first, folder, remote)
        with pytest.raises(StateError, match="already watched"):
            attach(second, folder, remote)
        second.add_target(GitTarget("other", make_remote("other").url)).attach(folder)
    with Service(tmp_path / "three") as third:
        attach(third, folder, remote)
