"""Shared ssh connections, against a real sshd."""

import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from branchworker import GitTarget, NotPublished, Remote, Service
from branchworker.admission import connections, ssh_config
from branchworker.testing import ManualClock
from fixtures.git import git
from fixtures.programs import wait_until, write_script
from fixtures.relay import Relay


@pytest.fixture(autouse=True)
def temporary(monkeypatch):
    """tmp_path is too long for a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        monkeypatch.setattr(tempfile, "tempdir", directory)
        monkeypatch.setenv("TMPDIR", directory)
        yield Path(directory)


@pytest.fixture
def service(tmp_path, temporary):
    service = Service(tmp_path / "state", clock=ManualClock())
    yield service
    service.close(flush=False)


def masters(directory):
    titles = psutil.process_iter(["cmdline"])
    return [it for it in titles if f"ssh: {directory}" in " ".join(it.info["cmdline"] or ())]


def add(service, url, key=None, name="site"):
    target = service.add_target(GitTarget(name, Remote(url, ssh_key=key)))

    def publish(path):
        receipt = target.write(path, path)
        service.flush()
        assert receipt.outcome.status == "committed"

    return publish


def test_one_private_connection_serves_a_host_and_ends_with_the_service(
    service, ssh_server, temporary
):
    for name in "ab":
        publish = add(service, ssh_server.create(name).url, ssh_server.key, name)
        publish("one")
        publish("two")
    assert ssh_server.logins == len(masters(temporary)) == 1
    (directory,) = temporary.iterdir()
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    service.close()
    wait_until(lambda: not masters(temporary), timeout=5)
    assert not directory.exists()


@pytest.mark.parametrize("users_own_master", [False, True])
def test_a_key_never_rides_on_another_keys_login(
    service, ssh_server, temporary, monkeypatch, users_own_master
):
    if users_own_master:
        own = f"-o ControlMaster=auto -o ControlPersist=5 -o ControlPath={temporary}/own"
        monkeypatch.setenv("GIT_SSH_COMMAND", f"{ssh_server.ssh_command} {own}")
    add(service, ssh_server.create("a").url, ssh_server.key, "a")("one")
    with pytest.raises(NotPublished, match="authentication failed"):
        add(service, ssh_server.create("b").url, ssh_server.make_key("stranger"), "b")("one")


def configure(ssh_server, text):
    with (ssh_server.root / "ssh_config").open("a") as config:
        config.write(text)


@pytest.mark.parametrize("place", ["config", "include", "-i", "-o", "insteadOf", "pushInsteadOf"])
def test_a_key_never_falls_back_to_the_users(service, ssh_server, monkeypatch, place):
    remote, own = ssh_server.create(), f"Host 127.0.0.1\n  identityfile = {ssh_server.key}\n"
    url = remote.url
    if place.startswith("-"):
        option = "-i " if place == "-i" else "-o IdentityFile="
        monkeypatch.setenv("GIT_SSH_COMMAND", f"{ssh_server.ssh_command} {option}{ssh_server.key}")
    elif place == "include":
        (ssh_server.root / "my keys.conf").write_text(own)
        configure(ssh_server, f'Include "{ssh_server.root}/my *.conf"\n')
    else:
        configure(ssh_server, own)
    key = ssh_server.make_key("stranger")
    if place == "insteadOf":
        git("config", "--global", f"url.{remote.url}.insteadOf", url := "short:site")
    elif place == "pushInsteadOf":
        configure(ssh_server, f"Host short\nHostName 127.0.0.1\nPort {ssh_server.port}\n")
        git("config", "--global", f"url.{remote.url}.{place}", url := f"short:{remote.path}")
    git("push", "--dry-run", url, ":refs/heads/none", cwd=remote.path)  # the user's key works
    with pytest.raises(NotPublished, match="authentication failed"):
        add(service, url, key)("one")
    ssh_server.authorize(key)
    service.flush()
    assert list(remote.files()) == ["one"]


def test_other_hosts_keep_the_users_keys(ssh_server):
    configure(ssh_server, "Host site\nProxyJump jump\nHost *\nIdentityFile /mine\n")
    with ssh_config.without_keys([ssh_server.root / "ssh_config"], ["site"]) as file:
        site, jump = (
            subprocess.check_output(["ssh", "-G", "-F", file, host], text=True)
            for host in ("site", "jump")
        )
    assert "proxyjump jump" in site and "/mine" not in site and "identityfile /mine" in jump


@pytest.mark.parametrize(
    ("host", "choice", "logins"),
    [("real", "", 1), ("real", "ControlMaster no", 2), ("long." * 11 + "example", "", 2)],
)
def test_the_host_that_insteadof_names_decides(service, ssh_server, host, choice, logins):
    address = f"HostName 127.0.0.1\nPort {ssh_server.port}"
    configure(ssh_server, f"Host {host}\n{address}\nIdentityFile {ssh_server.key}\n{choice}\n")
    git("config", "--global", f"url.ssh://{host}/.insteadOf", "w:/")
    add(service, f"w:{ssh_server.create().path}")("one")
    assert ssh_server.logins == logins


@pytest.mark.parametrize(("choice", "interval"), [("", 5), ("ServerAliveInterval 77", 77)])
def test_the_users_keep_alive_stands(service, ssh_server, temporary, monkeypatch, choice, interval):
    configure(ssh_server, f"{choice}\n")
    spy = f'{shutil.which("ssh")} -G "$@" >{temporary}/used; exec {shutil.which("ssh")} "$@"'
    program = write_script(temporary / "bin" / "ssh", spy)
    monkeypatch.setenv("GIT_SSH_COMMAND", ssh_server.ssh_command.replace("ssh", str(program), 1))
    add(service, ssh_server.create().url, ssh_server.key)("one")
    used = (temporary / "used").read_text().splitlines()
    assert {f"serveraliveinterval {interval}", "controlmaster auto"} <= set(used)


def test_a_replaced_key_logs_in_afresh(service, ssh_server):
    publish = add(service, ssh_server.create().url, ssh_server.key)
    publish("one")
    ssh_server.make_key("stranger").replace(ssh_server.key)
    with pytest.raises(NotPublished, match="authentication failed"):
        publish("two")


def test_clones_whose_commands_name_their_own_keys_alike_share_nothing(
    service, ssh_server, tmp_path, monkeypatch
):
    monkeypatch.delenv("GIT_SSH_COMMAND")
    git("config", "--global", "core.sshCommand", f"{ssh_server.ssh_command} -i .git/key")

    def sync(name, key):
        remote = ssh_server.create(name)
        remote.commit({"a": "a"})
        clone = remote.clone(tmp_path / name)
        git("remote", "set-url", "origin", remote.url, cwd=clone)
        shutil.copy(key, clone / ".git" / "key")
        (clone / "b").write_text("b")
        service.add_clone(clone, watch=False)
        service.flush()

    sync("known", ssh_server.key)
    assert ssh_server.logins == 1
    with pytest.raises(NotPublished, match="authentication failed"):
        sync("unknown", ssh_server.make_key("stranger"))


@pytest.mark.parametrize(
    "choice", ["ControlMaster no", "ControlPath none", "own master", "-o", "wrapper"]
)
def test_the_users_own_choice_stands(service, ssh_server, temporary, monkeypatch, choice):
    command = f"{ssh_server.ssh_command} -i {ssh_server.key}"
    if choice == "wrapper":
        command = str(write_script(temporary / "tunnel", f'exec {command} "$@"'))
    elif choice == "-o":
        command += " -o ControlMaster=no"
    else:
        own = f"ControlMaster auto\nControlPersist 20\nControlPath {temporary}/own"
        with (ssh_server.root / "ssh_config").open("a") as config:
            config.write(f"Host 127.0.0.1\n{own if choice == 'own master' else choice}\n")
    monkeypatch.setenv("GIT_SSH_COMMAND", command)
    add(service, ssh_server.create().url)("one")
    service.close()
    left = masters(temporary)
    for master in left:
        master.terminate()
    assert (ssh_server.logins, len(left)) == ((1, 1) if choice == "own master" else (2, 0))


@pytest.mark.parametrize("loss", ["drop", "silence", "master killed", "directory removed"])
def test_a_lost_connection_costs_no_failure(service, ssh_server, temporary, monkeypatch, loss):
    monkeypatch.setattr(connections, "ALIVE_INTERVAL", 1)
    remote = ssh_server.create()
    with Relay(ssh_server.port) as relay:
        publish = add(service, relay.reaching(remote.url), ssh_server.key)
        publish("one")
        if loss == "master killed":
            masters(temporary)[0].kill()
        elif loss == "directory removed":
            shutil.rmtree(next(temporary.iterdir()))
        else:
            getattr(relay, loss)()
        for path in ("two", "three", "four"):
            publish(path)
    assert len(remote.log()) == 4
    assert ssh_server.logins <= 3


KILLED = """
import os, sys
from branchworker import GitTarget, Remote, Service
from branchworker.admission import connections
connections.IDLE_SECONDS = 2
service = Service(sys.argv[1])
service.add_target(GitTarget("site", Remote(sys.argv[2], ssh_key=sys.argv[3]))).write("a", "a")
service.flush()
os.kill(os.getpid(), 9)
"""


def test_a_connection_ends_by_itself_after_a_sigkill(ssh_server, temporary, tmp_path):
    remote = ssh_server.create()
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "state", remote.url, ssh_server.key])
    assert (ssh_server.logins, len(remote.log())) == (1, 1)
    wait_until(lambda: not masters(temporary), timeout=10)


AS_PID_1 = """
import ctypes, sys, psutil
from branchworker.admission import *
from fixtures.programs import wait_until
ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
endpoint, cancel = Endpoint.parse(sys.argv[1], ssh_key=sys.argv[2]), Cancellation()
shared = SshConnections(cancel)
run_git(["ls-remote", endpoint.url], work="interactive", endpoint=endpoint, cancel=cancel)
assert psutil.Process().children()
shared.close()
wait_until(lambda: all(it.status() == "zombie" for it in psutil.Process().children()))
run_git(["version"], work="interactive")
assert not psutil.Process().children()
"""


def test_a_master_leaves_no_zombie_in_a_container(ssh_server):
    program = [sys.executable, "-c", AS_PID_1, ssh_server.create().url, ssh_server.key]
    subprocess.run(program, check=True, cwd=Path(__file__).parents[2])
