import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from branchworker import GitTarget, NotPublished, Remote, Write
from fixtures import services
from fixtures.git import git
from fixtures.programs import require, stop, wait_until, write_script
from fixtures.workloads import ADA, BO

commands = services.commands


def run(program, *args):
    subprocess.run([require(program), *args], check=True, capture_output=True)


def make_ssh_key(key, *options):
    """Gives the options with which Git trusts the key."""
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-a", "1", *options, "-f", key)
    signers = key.with_name("signers")
    signers.write_text(f"* {key.with_suffix('.pub').read_text()}")
    return ["-c", f"gpg.ssh.allowedSignersFile={signers}"]


@pytest.fixture
def gpg_key(monkeypatch):
    # Not in tmp_path, which is too long for the agent's socket.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        monkeypatch.setenv("GNUPGHOME", home)
        name = "signer@example.com"
        run("gpg", "--batch", "--passphrase", "", "--quick-generate-key", name, "ed25519")
        yield name
        run("gpgconf", "--kill", "gpg-agent")


def test_gpg(service, remote, gpg_key, publish):
    site = service.add_target(GitTarget("site", Remote(remote.url, signing_key=gpg_key)))
    outcome = publish(site.submit([Write("a", "a", author=ADA), Write("b", "b", author=BO)]))
    log = remote.log()
    remote.git("verify-commit", *(commit.id for commit in log))
    assert ([it.author for it in log], outcome.commit) == ([ADA, BO], remote.tip())


def test_ssh_and_nothing_unsigned_goes_out_meanwhile(service, remote, tmp_path, publish):
    theirs = remote.commit({"README.md": "hello"})
    site = service.add_target(GitTarget("site", Remote(remote.url, signing_key=tmp_path / "key")))
    receipt = site.submit([Write("a", "a", author=ADA), Write("b", "b", author="Zoë <>")])
    with pytest.raises(NotPublished, match="signing failed"):
        service.flush()
    assert remote.tip() == theirs
    trust = make_ssh_key(tmp_path / "key")
    assert publish(receipt).commit == remote.tip()
    ours = remote.log()[1:]
    remote.git(*trust, "verify-commit", *(commit.id for commit in ours))
    assert [it.author for it in ours] == [ADA, "Zoë <>"]
    remote.fsck()


@pytest.fixture
def prompts(tmp_path, monkeypatch):
    """A terminal and a dialog, as in a desktop session. Gives the dialog, which leaves a mark."""
    screen, terminal = os.openpty()
    dialog = write_script(tmp_path / "dialog", f"touch '{tmp_path}/asked'")
    monkeypatch.setenv("GPG_TTY", os.ttyname(terminal))
    monkeypatch.setenv("SSH_ASKPASS", str(dialog))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    yield dialog
    os.set_blocking(screen, False)
    with open(screen, "rb", buffering=0) as shown, open(terminal, "rb"):
        assert not shown.read()
    assert not (tmp_path / "asked").exists()


@pytest.mark.parametrize("unlocked_by", ["agent", "passphrase-file"])
def test_a_locked_gpg_key_fails_without_a_prompt(service, remote, gpg_key, prompts, unlocked_by):
    home, name = Path(os.environ["GNUPGHOME"]), "locked@example.com"
    (home / "gpg-agent.conf").write_text(f"pinentry-program {prompts}\ns2k-count 65536\n")
    (home / "secret").write_text("open up")
    unlocking = ["--batch", "--pinentry-mode=loopback", "--passphrase-file", home / "secret"]
    run("gpgconf", "--reload", "gpg-agent")
    run("gpg", *unlocking, "--quick-generate-key", name, "ed25519")
    run("gpgconf", "--reload", "gpg-agent")
    service.add_target(GitTarget("site", Remote(remote.url, signing_key=name))).write("a", "a")
    with pytest.raises(NotPublished, match="unlocked in an agent"):
        service.flush()
    if unlocked_by == "agent":
        run("gpg", *unlocking, "--local-user", name, "--sign", home / "secret")
    else:
        (home / "gpg.conf").write_text(f"passphrase-file {home}/secret\n")
    service.flush()
    remote.git("verify-commit", "main")


def test_a_locked_ssh_key_fails_without_a_prompt_until_the_agent_has_it(
    service, remote, prompts, tmp_path, monkeypatch
):
    key, socket = tmp_path / "key", tmp_path / "agent"
    trust = make_ssh_key(key, "-N", "open up")
    service.add_target(GitTarget("site", Remote(remote.url, signing_key=key))).write("a", "a")
    with pytest.raises(NotPublished, match="unlocked in an agent"):
        service.flush()
    start = [require("ssh-agent"), "-D", "-a", socket]
    agent = subprocess.Popen(start, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        wait_until(socket.exists)
        monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
        monkeypatch.setenv("SSH_ASKPASS", str(write_script(tmp_path / "ask", "echo open up")))
        run("ssh-add", key)
        service.flush()
    finally:
        stop(agent)
    remote.git(*trust, "verify-commit", "main")


@pytest.mark.parametrize(
    ("kind", "bits", "file", "count"),
    [
        ("ed25519", "256", "key", 120),
        ("ed25519", "256", "key.pub", 3),
        ("rsa", "2048", "key", 3),
        ("ecdsa", "256", "key", 8),
        ("ecdsa", "384", "key", 3),
        ("ecdsa", "521", "key", 8),
    ],
)
def test_a_key_file_signs_in_process(service, remote, tmp_path, commands, kind, bits, file, count):
    trust = make_ssh_key(tmp_path / "key", "-t", kind, "-b", bits)
    site = service.add_target(GitTarget("site", Remote(remote.url, signing_key=tmp_path / file)))
    site.submit([Write(f"f{n}", "a", author=(ADA, BO)[n % 2]) for n in range(count - 1)])
    receipt = site.atomic([Write("last", "a")], message="Zoë\n\nparent of\n\n" + "long " * 900)
    service.flush()
    log = [commit.id for commit in remote.log()]
    assert (len(log), log[-1]) == (count, receipt.outcome.commit)
    remote.git(*trust, "verify-commit", *log[:4], *log[-4:])
    remote.fsck()
    assert "commit-tree" not in commands


@pytest.mark.parametrize("flaw", ["readable by others", "another public half"])
def test_a_key_that_ssh_keygen_refuses_signs_nothing(service, remote, tmp_path, flaw):
    make_ssh_key(key := tmp_path / "key")
    if flaw == "readable by others":
        key.chmod(0o644)
    else:
        make_ssh_key(tmp_path / "other")
        key = (tmp_path / "other.pub").replace(tmp_path / "key.pub")
    service.add_target(GitTarget("site", Remote(remote.url, signing_key=key))).write("a", "a")
    with pytest.raises(NotPublished, match="signing failed"):
        service.flush()


@pytest.mark.parametrize("program", [None, "gpg.ssh.program", "gpg.program"])
@pytest.mark.one_engine
def test_a_clone_signs_as_its_config_says(
    service, remote, tmp_path, home, request, commands, program
):
    remote.commit({"a": "a"})
    clone, trust = remote.clone(tmp_path / "clone"), make_ssh_key(home / "key")
    settings = {"commit.gpgSign": "true", "gpg.format": "ssh", "user.signingKey": "~/key.pub"}
    if program == "gpg.program":
        settings |= {"gpg.format": "openpgp", "user.signingKey": request.getfixturevalue("gpg_key")}
    if program:
        real = "gpg" if program == "gpg.program" else "ssh-keygen"
        script = f"touch '{tmp_path}/ran'; exec {real} \"$@\""
        settings[program] = write_script(tmp_path / "my signer", script)
    for name, value in settings.items():
        git("config", name, value, cwd=clone)
    (clone / "b").write_text("b")
    service.add_clone(clone, watch=False)
    service.flush()
    assert sorted(remote.files()) == ["a", "b"]
    remote.git(*trust, "verify-commit", "main")
    assert (tmp_path / "ran").exists() == ("commit-tree" in commands) == bool(program)
