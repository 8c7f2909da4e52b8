"""Credentials and typed failures, against real servers."""

import os
import subprocess
import sys
import traceback

import psutil
import pytest

from branchworker.admission import (
    Budget,
    Endpoint,
    Failure,
    GitError,
    WorkClass,
    run_git,
    snapshot,
)
from fixtures.git import git
from fixtures.http_server import GitHttpServer
from fixtures.programs import free_port, require, stop, wait_until, write_script

TOKEN = "tok-4f9a1c7e2b8d6035aa17"


@pytest.fixture
def push(source):
    def push(url, *options, budget=None, cancel=None, **login):
        endpoint = Endpoint.parse(url, **login)
        return run_git(
            ["push", "--progress", *options, endpoint.url, "main"],
            work=WorkClass.INTERACTIVE,
            cwd=source.path,
            endpoint=endpoint,
            budget=budget,
            cancel=cancel,
        )

    return push


def failure(call, *args, **options) -> GitError:
    with pytest.raises(GitError) as caught:
        call(*args, **options)
    assert "\n" not in str(caught.value)
    return caught.value


def use_helper(password: str) -> None:
    helper = f"!f() {{ echo username=ada; echo password={password}; }}; f"
    git("config", "--global", "credential.helper", helper)


@pytest.mark.parametrize(
    ("user_info", "login"),
    [("", {"token": TOKEN}), (f"ada:{TOKEN}@", {}), (f"{TOKEN}@", {})],
    ids=["token", "password in URL", "token as user"],
)
def test_a_push_with_a_token_takes_two_requests(
    push, source, http_server, http_remote, user_info, login
):
    http_server.token = TOKEN
    result = push(http_remote.url.replace("://", f"://{user_info}"), **login)
    assert http_remote.tip() == source.tip()
    assert len(http_server.requests) == 2
    assert "objects" not in result.stderr


def test_a_short_user_in_the_url_is_a_token_or_a_name_for_helpers(push, http_server, http_remote):
    http_server.token = "sesame"
    push(http_remote.url.replace("://", "://sesame@"))
    use_helper("sesame")
    push(http_remote.url.replace("://", "://ada@"))


def test_a_push_larger_than_the_post_buffer_lands(push, source, http_server, http_remote):
    source.commit({"large.bin": os.urandom(2 << 20)})
    push(http_remote.url)
    assert http_remote.files() == source.files()
    assert http_server.pushes == 1


def test_the_users_helper_works_but_is_no_fallback(push, http_server, http_remote):
    http_server.token = TOKEN
    use_helper(TOKEN)
    assert failure(push, http_remote.url, token="revoked-1").kind is Failure.AUTHENTICATION
    assert len(http_server.requests) == 1
    push(http_remote.url)


def test_the_credential_cache_outlives_the_command(push, http_server, http_remote, tmp_path):
    http_server.token = TOKEN
    cache = f"cache --timeout=20 --socket={tmp_path}/cache/s"
    git("config", "--global", "credential.helper", cache)
    try:
        push(http_remote.url.replace("://", f"://ada:{TOKEN}@"))
        assert failure(push, http_remote.url).kind is Failure.AUTHENTICATION
        git("config", "--global", "--add", "credential.helper", f"!echo password={TOKEN}; :")
        push(http_remote.url, username="ada")
        git("config", "--global", "--replace-all", "credential.helper", cache)
        push(http_remote.url)
    finally:
        git("credential-cache", f"--socket={tmp_path}/cache/s", "exit")


@pytest.mark.parametrize("kind", ["token_env", "token_file"])
def test_a_token_is_put_right_without_a_restart(
    http_server, http_remote, tmp_path, monkeypatch, kind
):
    http_server.token = TOKEN
    place = {"token_env": "SITE_TOKEN", "token_file": str(tmp_path / "token")}[kind]
    endpoint = Endpoint.parse(http_remote.url, **{kind: place})

    def list_refs():
        run_git(["ls-remote", endpoint.url], work=WorkClass.BACKGROUND, endpoint=endpoint)

    def store(token):
        monkeypatch.setenv("SITE_TOKEN", token)
        (tmp_path / "token").write_text(f"{token}\n")

    missing = failure(list_refs)
    assert missing.kind is Failure.AUTHENTICATION
    assert place in missing.detail
    store("revoked-2")
    assert "HTTP 401" in failure(list_refs).detail
    store(TOKEN)
    list_refs()


def test_a_token_is_in_no_argv_and_no_error(push, http_server, http_remote, pool):
    http_remote.hook("pre-receive", f"echo 'found {TOKEN} in a file'; exit 1")
    http_server.stall()
    call = pool.submit(push, http_remote.url.replace("://", f"://ada:{TOKEN}@"))
    http_server.wait_for_stalled()
    argv = repr([child.cmdline() for child in psutil.Process().children(recursive=True)])
    http_server.heal()
    error = call.exception()
    assert "remote-http" in argv
    assert "found *** in a file" in error.detail
    shown = [argv, repr(error), error.stderr, *traceback.format_exception(error), repr(snapshot())]
    assert TOKEN not in "".join(shown)


def test_a_token_does_not_follow_a_redirect(push, http_server, http_remote, tmp_path):
    with GitHttpServer(tmp_path / "elsewhere") as elsewhere:
        elsewhere.create()
        http_server.redirect(elsewhere.url)
        assert "redirects" in failure(push, http_remote.url, token=TOKEN).remedy
        assert elsewhere.requests == []
        push(http_remote.url)


@pytest.mark.parametrize(
    ("status", "kind", "remedy", "host_is_failing"),
    [
        (403, Failure.AUTHENTICATION, "token", False),
        (404, Failure.NETWORK, "exists", False),
        (413, Failure.REFUSED, "size limit", False),
        (429, Failure.NETWORK, "limits requests", True),
        (503, Failure.NETWORK, "later", True),
    ],
)
@pytest.mark.parametrize("pushes_only", [False, True])
def test_http_statuses(
    push, http_server, http_remote, status, kind, remedy, host_is_failing, pushes_only
):
    http_server.fail(status, pushes_only=pushes_only)
    error = failure(push, http_remote.url)
    assert error.kind is kind
    assert remedy in error.remedy
    assert error.host_is_failing is host_is_failing
    http_server.heal()
    push(http_remote.url)


@pytest.mark.parametrize("scheme", ["http", "git"])
def test_a_closed_port_is_a_network_failure(push, scheme):
    assert failure(push, f"{scheme}://127.0.0.1:{free_port()}/a.git").kind is Failure.NETWORK


def test_a_missing_local_remote_says_so(push, tmp_path):
    error = failure(push, tmp_path / "missing.git")
    assert error.kind is Failure.NETWORK
    assert "exists" in error.remedy


def test_a_silent_server_times_out(push, http_server, http_remote):
    http_server.stall()
    assert failure(push, http_remote.url, budget=Budget(idle=0.2)).kind is Failure.TIMEOUT


def test_a_network_failure_does_not_tell_whether_the_push_landed(
    push, source, http_server, http_remote
):
    http_server.drop_push(times=1)
    assert failure(push, http_remote.url, "--porcelain").kind is Failure.NETWORK
    assert http_remote.tip() is None
    http_server.drop_reply(times=1)
    assert failure(push, http_remote.url, "--porcelain").kind is Failure.NETWORK
    assert http_remote.tip() == source.tip()


@pytest.mark.parametrize("options", [[], ["--porcelain"], ["--force-with-lease=main:"]])
def test_another_writers_commit_is_a_move(push, remote, options):
    remote.commit({"theirs.md": "b"})
    assert failure(push, remote.url, *options).kind is Failure.MOVED


def test_a_move_in_the_middle_of_a_push_is_a_move(push, http_server, http_remote, pool):
    http_server.stall(pushes_only=True)
    call = pool.submit(push, http_remote.url, "--porcelain")
    http_server.wait_for_stalled()
    http_remote.commit({"theirs.md": "b"})
    http_server.heal()
    assert call.exception().kind is Failure.MOVED


@pytest.mark.parametrize("options", [[], ["--porcelain"]])
def test_a_hook_is_a_refusal_whatever_it_says(push, remote, options):
    remote.hook("pre-receive", "echo 'Access denied: connection refused'; exit 1")
    error = failure(push, remote.url, *options)
    assert error.kind is Failure.REFUSED
    assert "Access denied: connection refused" in error.detail


def test_a_branch_name_that_clashes_with_another_is_a_refusal(push, remote):
    remote.commit({"a.md": "a"}, branch="main/below")
    assert failure(push, remote.url).kind is Failure.REFUSED


def test_a_real_forge(push, source, gitea):
    repository = gitea.create("admission")
    read_only = gitea.create_token("read:repository")
    for token in ("revoked-3", read_only):
        assert failure(push, repository.url, token=token).kind is Failure.AUTHENTICATION
    push(repository.url.replace("://", f"://{gitea.token}@"))
    assert repository.tip() == source.tip()
    gitea.protect("admission")
    source.commit({"b.md": "b"})
    error = failure(push, repository.url, token=gitea.token)
    assert error.kind is Failure.REFUSED
    assert "protected branch" in error.detail


def test_ssh_recovers_from_an_unknown_host_and_a_wrong_key(push, source, ssh_server):
    repository, key = ssh_server.create(), ssh_server.make_key("new key")
    ssh_server.forget_host()
    assert "known_hosts" in failure(push, repository.url, ssh_key=key).remedy
    ssh_server.trust_host()
    assert failure(push, repository.url, ssh_key=key).kind is Failure.AUTHENTICATION
    assert "cannot read the ssh key" in failure(push, repository.url, ssh_key=f"{key}-x").detail
    ssh_server.authorize(key)
    push(repository.url, ssh_key=key)
    assert repository.tip() == source.tip()


def test_a_key_with_a_passphrase_works_through_the_agent(push, ssh_server, tmp_path, monkeypatch):
    repository, key = ssh_server.create(), ssh_server.make_key("locked", passphrase="open up")
    ssh_server.authorize(key)
    assert "ssh-agent" in failure(push, repository.url, ssh_key=key).remedy
    socket = tmp_path / "agent"
    start = [require("ssh-agent"), "-D", "-a", socket]
    agent = subprocess.Popen(start, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        wait_until(socket.exists)
        monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
        monkeypatch.setenv("SSH_ASKPASS", str(write_script(tmp_path / "ask", "echo open up")))
        monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
        subprocess.run([require("ssh-add"), "-q", key], check=True)
        push(repository.url)
    finally:
        stop(agent)


@pytest.mark.parametrize("where", ["GIT_SSH_COMMAND", "GIT_SSH", "global", "clone", "include"])
def test_the_users_ssh_command_is_kept_and_gets_batch_mode(
    push, source, tmp_path, monkeypatch, where
):
    ssh = str(write_script(tmp_path / "own" / "ssh", 'echo "own ssh: $*" >&2; exit 1'))
    if where.startswith("GIT_"):
        monkeypatch.setenv(where, ssh)
    elif where == "include":
        git("config", "--file", tmp_path / "included", "core.sshCommand", ssh)
        git("config", "--global", f"includeIf.gitdir:{source.path}.path", tmp_path / "included")
    else:
        source.git("config", "--global" if where == "global" else "--local", "core.sshCommand", ssh)
    error = failure(push, f"ssh://127.0.0.1:{free_port()}/site.git")
    assert "own ssh: -o BatchMode=yes" in error.detail


UNDER_A_TERMINAL = """
import fcntl, os, sys, termios
from branchworker.admission import *
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
os.close(os.open("/dev/tty", os.O_RDWR))
for url in sys.argv[1:]:
    # Without an endpoint there is no batch mode, and still there must be no prompt.
    for endpoint in (Endpoint.parse(url), None):
        try:
            run_git(["ls-remote", url], work="interactive", endpoint=endpoint, budget=Budget(5))
        except GitError as error:
            print(error.kind)
"""


@pytest.mark.parametrize("obstacle", ["unknown host", "passphrase", "no token"])
def test_nothing_prompts_under_a_terminal(request, tmp_path, monkeypatch, obstacle):
    server = request.getfixturevalue("http_server" if obstacle == "no token" else "ssh_server")
    if obstacle == "no token":
        server.token = TOKEN
    elif obstacle == "unknown host":
        server.forget_host()
    else:
        key = server.make_key("locked", passphrase="open up")
        server.authorize(key)
        monkeypatch.setenv("GIT_SSH_COMMAND", f"{server.ssh_command} -i {key}")
    askpass = str(write_script(tmp_path / "askpass", f"touch '{tmp_path}/asked'"))
    git("config", "--global", "core.askPass", askpass)
    eager = {"GIT_ASKPASS": askpass, "SSH_ASKPASS": askpass, "SSH_ASKPASS_REQUIRE": "force"}
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb", buffering=0) as device:
        subprocess.run(
            [sys.executable, "-c", UNDER_A_TERMINAL, server.create().url],
            env={**os.environ, **eager, "GIT_TERMINAL_PROMPT": "1"},
            stdin=device,
            stdout=device,
            stderr=device,
            start_new_session=True,
        )
        device.write(b"END")
        text = b""
        while not text.endswith(b"END"):
            text += shown.read(4096)
    assert text.split() == [b"authentication", b"authentication", b"END"]
    assert not (tmp_path / "asked").exists()
