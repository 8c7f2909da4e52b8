import subprocess
import tempfile

import pytest

from branchworker import GitTarget, NotPublished, Remote, Write
from fixtures.programs import require
from fixtures.workloads import ADA, BO


def run(program, *args):
    subprocess.run([require(program), *args], check=True, capture_output=True)


def make_ssh_key(key):
    """Gives the options with which Git trusts the key."""
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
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
