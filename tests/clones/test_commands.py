"""The command line on a clone, and `doctor`."""

import json
import os

from branchworker.cli.checkup import examine, inotify
from fixtures import cli
from fixtures.clones import changed
from fixtures.programs import wait_until, write_script


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes())
        for path in folder.rglob("*")
        if path.is_file()
    }


def failures(*args):
    return {check.name: check for check in examine(*args) if not check.ok}


def test_a_watcher_takes_save_and_flush_and_reports_change_nothing(user, remote):
    with cli.Running("watch", user.folder, "--window", "1h", "--poll", "0") as watcher:
        watcher.wait_for("Watching")
        wait_until(lambda: cli.run("flush", user.folder).returncode == 0)
        user.write("a.md", changed(1))
        assert cli.run("save", "-m", "Fix the intro", cwd=user.folder).returncode == 0
        assert remote.log()[-1].message == "Fix the intro"
        user.write("last.md", "l")
        assert watcher.stop() == 0
    assert "last.md" in remote.files()
    user.commit({"own.md": "o"}, "Mine")
    user.write("draft.md", "d")
    before = snapshot(user.folder)
    assert "Mine" in cli.run("log", user.folder).stdout
    assert "own.md" in cli.run("diff", user.folder).stdout
    assert json.loads(cli.run("status", user.folder, "--json").stdout)[0]["branch"] == "main"
    rehearsal = cli.run("sync", user.folder, "--dry-run").stdout
    assert "own.md" in rehearsal and "draft.md" in rehearsal
    assert snapshot(user.folder) == before and "own.md" not in remote.files()


def test_sync_fails_while_suspended_or_held(user, remote):
    user.git("switch", "--detach")
    done = cli.run("sync", user.folder)
    assert done.returncode == 1 and "HEAD is detached" in done.stderr
    user.git("switch", "main")
    user.hook("pre-commit", "echo not today; exit 1")
    user.write("a.md", changed(1))
    done = cli.run("sync", user.folder)
    assert done.returncode == 1 and "not today" in done.stderr
    assert cli.run("sync", user.folder, "--no-verify").returncode == 0
    user.assert_level(remote)


def test_only_a_clone_with_a_remote_is_said_to_push(user, remote):
    user.git("remote", "remove", "origin")
    user.write("a.md", changed(1))
    assert "Added 1 commit to main" in cli.run("sync", user.folder).stdout
    user.git("remote", "add", "origin", remote.url)
    assert "Pushed 1 commit to main" in cli.run("sync", user.folder).stdout


def test_another_remote_means_plain_publishing_and_leaves_the_clone_alone(user, make_remote):
    elsewhere = make_remote("elsewhere")
    user.write("a.md", changed(1))
    before = snapshot(user.folder)
    assert cli.run("sync", user.folder, "--remote", elsewhere.url).returncode == 0
    assert elsewhere.files() == user.files() and snapshot(user.folder) == before


def test_doctor_passes_a_healthy_clone_and_changes_nothing(http_user, http_remote):
    before = snapshot(http_user.folder)
    done = cli.run("doctor", http_user.folder, "--json")
    assert done.returncode == 0
    assert {"git", "read access", "write access"} <= {it["name"] for it in json.loads(done.stdout)}
    assert snapshot(http_user.folder) == before and http_remote.branches() == ["main"]


def test_doctor_names_a_wrong_credential_without_showing_it(http_user, http_remote, http_server):
    http_server.token = "right-token"
    url = http_remote.url.replace("//", "//ada:wrong-token@")
    http_user.git("remote", "set-url", "origin", url)
    done = cli.run("doctor", http_user.folder)
    assert done.returncode == 1 and "FAIL read access" in done.stdout and "token" in done.stdout
    assert "wrong-token" not in done.stdout + done.stderr


def test_doctor_notices_a_remote_that_can_only_be_read(http_user, http_remote, tmp_path):
    http_remote.git("config", "http.receivepack", "false")
    (plain := tmp_path / "plain").mkdir()
    for folder, url in ((http_user.folder, None), (plain, http_remote.url)):
        failed = failures(folder, url, None, None)
        assert list(failed) == ["write access"] and failed["write access"].remedy


def test_doctor_notices_what_holds_a_clone(user):
    (lock := user.folder / ".git/index.lock").touch()
    os.utime(lock, (0, 0))
    assert "index.lock" in failures(user.folder, None, None, None)["clone"].detail


def test_doctor_gives_remedies_for_an_old_git_and_few_watches(user, tmp_path):
    assert "sysctl" in inotify([user.folder], 3).remedy
    write_script(tmp_path / "bin" / "git", "echo git version 2.20.1")
    done = cli.run("doctor", user.folder, env={**os.environ, "PATH": str(tmp_path / "bin")})
    assert done.returncode == 1 and "2.20.1" in done.stdout and "Install" in done.stdout
