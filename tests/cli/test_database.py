"""The commands on a journal in PostgreSQL, and the move to it."""

import json
import os
import re
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from branchworker import (
    BranchworkerError,
    GitTarget,
    NotPublished,
    Service,
    StateError,
    Write,
    blob_id,
)
from branchworker.admission import redact
from branchworker.cli import app_for, client
from branchworker.workers.journal.postgres import onlooker, transfer
from branchworker.workers.journal.postgres.connection import Connection
from branchworker.workers.journal.queries import JournalReader
from branchworker.workers.journal.sqlite.departure import Departure
from branchworker.workers.publishing.mirror import Mirror
from fixtures import cli
from fixtures.folders import write
from fixtures.postgres import PASSWORD
from fixtures.service import Served, write_config

pytestmark = pytest.mark.one_engine
STORED = Path(__file__).parents[2] / "fixtures" / "served_v1"
BLOG_TOKEN = "bw_l45K2hhEaNfJ2ZmDGL1mr02ufh2VSz5py0KEJ_rVBWc"


def command(*args):
    words = [str(it) for it in args]
    return CliRunner().invoke(app_for(words), words, catch_exceptions=False).output


@pytest.fixture
def url(postgres, monkeypatch):
    monkeypatch.setenv("JOURNAL", found := postgres.url(postgres.create()))
    return found


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def config(tmp_path, remote, url):
    return write_config(tmp_path, remote.url, {"site": {"window": "1h"}}, database_env="JOURNAL")


def leave_work(state, remote, path="a"):
    service = Service(state)
    site = service.add_target(GitTarget("site", remote.url, window="1h"))
    receipt = site.write(path, "one", key="first", cursor="7")
    service.close(flush=False)
    return receipt.id


def test_a_journal_moves_whole(state, remote, url, notes, postgres, monkeypatch):
    monkeypatch.setattr(transfer, "_BYTES_PER_COPY", 1)
    with Service(state) as service:
        service.add_target(GitTarget("zed", remote.url, "notes")).attach(notes).scan()
    receipt = leave_work(state, remote)
    with closing(sqlite3.connect(state / "journal.sqlite3")) as db, db:
        db.execute("UPDATE sqlite_sequence SET seq = 90 WHERE name = 'definitions'")
        db.execute("INSERT INTO sqlite_sequence VALUES ('erasures', 40)")
        db.execute("INSERT INTO erasures (remote) VALUES ('gone')")
    (state / "admin-token").touch()

    said = command("migrate", "--state-dir", state, "--database-env", "JOURNAL")
    assert "1 edit" in said and "token_file" in said
    with pytest.raises(StateError, match="in PostgreSQL"):
        Service(state)
    Service(state.with_name("other"), database=url, resume=False).close(flush=False)
    rows = postgres.run("SELECT id, home FROM branchworker.erasures", url.rpartition("/")[2])
    assert rows == [(41, (state / "replica").read_text().strip())]
    (notes / "a.md").unlink()
    write(notes, {"b.md": "b\n"})
    with Service(state, database=url) as service:
        site = service.add_target(GitTarget("site", remote.url))
        assert (site.cursor, site.write("a", "one", key="first", cursor="7").id) == ("7", receipt)
        site.write("b", "two")
        service.add_target(GitTarget("zed", remote.url, "notes")).attach(notes).scan()
        assert [it.target for it in service.status()] == ["zed", "site"]
    assert remote.files() == {"a": b"one", "b": b"two"}
    assert set(remote.files("notes")) == {"b.md"}


def test_troubled_work_moves_and_is_dealt_with_there(state, remote, make_remote, url, tmp_path):
    def every_row(database):
        with JournalReader(state, database).snapshot() as it:
            kept = it.version_content(1, b"draft", blob_id(b"one"))
            return it.refused_writes(), it.open_attempts(2), it.copies_below(1, b""), kept

    base, old = blob_id(b"base\n"), make_remote("old")
    remote.commit({"both": "base\n"})
    remote.commit({"both": "theirs\n"})
    remote.hook("pre-receive", "read _ new _; ! git ls-tree $new | grep -w 'bad$'")
    service = Service(state)
    site = service.add_target(GitTarget("site", remote.url, window="1h", on_conflict="keep_both"))
    site.submit([Write("draft", "one"), Write("draft", "two"), Write("both", "mine\n", base=base)])
    site.atomic([Write("bad", "bad")])
    site.write("good", "good")
    service.flush()
    service.add_target(GitTarget("lost", old.url)).write(os.fsdecode(b"caf\xe9"), "moved")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(NotPublished):
        patch.setattr(Mirror, "push", lambda *_, **__: 1 / 0)
        service.flush()
    service.close(flush=False)
    before = every_row(None)
    assert all(before) and not before[1][0].answered

    command("migrate", "--state-dir", state, "--database-env", "JOURNAL")
    assert every_row(url) == before
    remote.hook("pre-receive", "true")
    with Service(state, database=url, resume=False) as service:
        service.add_target(GitTarget("lost", remote.url, "other"))
        assert service.move_pending("lost", force=True) == 1
    config = write_config(tmp_path, remote.url, {"site": {}}, database_env="JOURNAL")
    command("refused", "--config", config, "--retry", before[0][0].id)
    command("resolve", "both", "--mine", "--target", "site", "--config", config)
    Service(state, database=url).close()
    assert remote.files() == {"draft": b"two", "both": b"mine\n", "bad": b"bad", "good": b"good"}
    assert b"moved" in remote.files("other").values() and old.log() == []


def test_the_state_of_release_one_moves(state, remote, url, tmp_path):
    state.mkdir()
    with closing(sqlite3.connect(state / "journal.sqlite3")) as db:
        dump = (STORED / "journal.sql").read_text()
        db.executescript(dump.replace("/REMOTE", str(remote.path.resolve())))
    shutil.copy(STORED / "targets.json", state)
    command("migrate", "--config", write_config(tmp_path, remote.url, {}, database=url))
    shutil.rmtree(state)
    with Served(tmp_path / "service.toml") as served:
        served.client(BLOG_TOKEN).post("/targets/blog/flush").raise_for_status()
    assert remote.files() == {"posts/a.md": b"one\n"}


@pytest.mark.parametrize("step", [(Connection, "commit"), (Departure, "finish")])
def test_a_move_that_is_cut_short_ends_at_the_next_run(state, remote, config, postgres, url, step):
    def die(*_):
        raise KeyboardInterrupt

    leave_work(state, remote)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*step, die)
        command("migrate", "--config", config)
    for database in (None, url):
        with pytest.raises(StateError, match="migrate` again"):
            Service(state, database=database)
    with pytest.raises(StateError, match="was being moved"):
        transfer.move(state, postgres.url(postgres.create()), list)
    for _ in range(2):
        assert "1 edit" in command("migrate", "--config", config)
    Service(state, database=url).close()
    assert len(remote.log()) == 1


def test_a_move_that_is_refused_changes_nothing(state, remote, config, url, tmp_path):
    def refused(why):
        with pytest.raises(StateError, match=why):
            command("migrate", "--config", config)
        assert (state / "journal.sqlite3").exists() and not (state / "replica").exists()

    with Service(state):
        refused("stop its processes")
    with Service(tmp_path / "other", database=url) as replica:
        refused("stop every replica")
        replica.add_target(GitTarget("site", remote.url))
    refused("already holds")
    leave_work(state, remote, "/".join(["long" * 50] * 11))
    refused("2,048 bytes")
    with closing(sqlite3.connect(state / "journal.sqlite3")) as db, db:
        db.execute("UPDATE branches SET is_clone = 1")
    refused("the clone")


def test_commands_reach_a_replica_on_another_machine(state, remote, config, url, tmp_path):
    assert "no journal yet" in command("doctor", "--config", config)
    assert "is valid" in command("serve", "--check", "--config", config)
    assert "no journal yet" in command("doctor", "--config", config)
    (far := tmp_path / "far").mkdir()
    with Served(write_config(far, remote.url, {"site": {"window": "1h"}}, database=url)) as served:
        served.admin.put("/targets/site/files/a", content=b"one\n").raise_for_status()
        assert "+one" in command("diff", "--config", config)
        assert "1 edit" in command("pending", "--state-dir", far / "state")
        assert "not running" not in command("status", "--config", config, "--fresh")
        assert "Everything is published" in command("flush", "--config", config)
        assert remote.files() == {"a": b"one\n"}
        assert "Suspended" in command("suspend", "--config", config)
        assert "Add a" in command("log", "--state-dir", far / "state")
    assert "Add a" in command("log", "--config", config)
    assert "No conflicts" in command("conflicts", "--config", config)
    assert "Nothing is set aside" in command("refused", "--config", config)
    assert "not running" in command("status", "--config", config)
    with pytest.raises(BranchworkerError, match="give --config"):
        command("status", "--state-dir", state)


@pytest.mark.parametrize("spoil", [("/journal_", "/none_"), ("@", "%@"), ("@", "/x@"), ("p", "")])
def test_no_command_shows_the_password(state, remote, url, tmp_path, spoil):
    config = write_config(tmp_path, remote.url, {}, database=url.replace(*spoil, 1))
    said = [command("doctor", "--config", config)]
    assert "FAIL database" in said[0]
    for name in ("status", "migrate"):
        with pytest.raises(BranchworkerError) as caught:
            command(name, "--config", config)
        said.append(str(caught.getrepr(style="native")))
        leave_work(state, remote)
    assert PASSWORD not in "".join(said)


@pytest.mark.parametrize("settings", [{}, {"database_env": "JOURNAL"}])
def test_doctor_tries_the_remotes_that_were_added_over_http(remote, url, tmp_path, settings):
    config = write_config(tmp_path, remote.url, {}, **settings)
    assert "FAIL" not in command("doctor", "--config", config)
    with Served(config) as served:
        served.admin.put("/remotes/wiki", json={"url": "named.git"}).raise_for_status()
        served.admin.put("/targets/blog", json={"remote": "direct.git"}).raise_for_status()
    said = command("doctor", "--config", config)
    assert "named.git" in said and "direct.git" in said


@pytest.mark.parametrize(
    ("bad", "hint"),
    [
        ("postgresq://me:hunter22@db/x?sslmode=require", "starts with postgresql://"),
        ("postgresql://me:hunter22@db/x?sslmod=require", "an option"),
        ("postgresql://me:hunter22/@db/x", "percent-encode"),
    ],
)
def test_a_bad_database_url_gets_the_hint_that_fits(bad, hint):
    with pytest.raises(BranchworkerError, match=hint) as caught:
        onlooker(bad)
    assert redact(said := str(caught.value)) == said and "hunter22" not in said


def test_a_replicas_state_directory_is_never_published(notes, remote, state, url):
    Service(notes / "cache", database=url).close()
    write(notes, {"cache/other": "private", "words/replica": "a copy\n"})
    with Service(state) as service:
        service.add_target(GitTarget("site", remote.url)).attach(notes).scan()
    assert set(remote.files()) == {"a.md", "words/replica"}


def test_status_knows_which_targets_a_program_has(state, remote):
    leave_work(state, remote)
    with Service(state, resume=False) as service:
        service.add_target(GitTarget("other", remote.url, "other"))
        reports = json.loads(command("status", "--state-dir", state, "--json"))
    assert {it["target"]: it["running"] for it in reports} == {"site": False, "other": True}


def test_a_stopped_process_is_not_awaited(notes, state, monkeypatch):
    with cli.Running("watch", notes, "--state-dir", state) as running:
        running.wait_for("Watching")
        monkeypatch.setattr(client, "_SILENCE", 0.05)
        os.kill(running.process.pid, signal.SIGSTOP)
        try:
            with pytest.raises(BranchworkerError, match="does not answer"):
                command("status", "--state-dir", state)
        finally:
            os.kill(running.process.pid, signal.SIGCONT)


def test_the_shipped_configuration_loads_with_what_compose_gives(monkeypatch):
    deploy = Path(__file__).parents[2] / "deploy"
    services = yaml.safe_load((deploy / "compose.yaml").read_text())["services"]
    for name, value in services["replica1"]["environment"].items():
        assert value.startswith("${")
        monkeypatch.setenv(name, f"value-of-{name}")
    assert "is valid" in command("serve", "--check", "--config", deploy / "service.toml")
    balanced = re.findall(r"server \w+ (\w+):8417", (deploy / "haproxy.cfg").read_text())
    assert balanced == [name for name, it in services.items() if "build" in it]
