"""What a tenant is shown of a hook's words."""

import json

import pytest

from branchworker.admission import Endpoint
from branchworker.events.text import printable
from branchworker.server.verdicts import Masking
from fixtures.service import events

REMOTES = ["https://me:hunter22@git.corp.test:8443/acme/vault.git", "git@git.corp.test:acme/vault"]


def shown(url, words):
    return Masking(Endpoint.parse(url), "main", "docs/")(words, hide_paths=True)


@pytest.mark.parametrize("url", REMOTES)
@pytest.mark.parametrize(
    "spelling",
    [
        "https://git.corp.test:8443/acme/vault.git",
        "https://git.corp.test/acme/vault/security/unblock/2x",
        "HTTP://GIT.CORP.TEST/Acme/Vault",
        "https://bot:hunter33@10.0.0.7/vault",
        "https://outer.test/acme/vault/settings",
        "https://outer.test/api/projects/acme%2Fvault",
        "git@inner:vault",
        "ssh://inner:2222/vault",
        "git.corp.test",
        "acme/vault",
        "vault.git",
        "/var/lib/forge/repositories/acme/vault.git/./objects",
        "GIT_DIR=/data/@hashed/6b/86",
        "~git/repositories/vault",
    ],
)
def test_every_spelling_of_the_repository_is_masked(url, spelling):
    for sentence in ("docs/a.md is too large for {}.", "see '{}': no", "no\n{}\n", "\x1b[1;31m{}"):
        assert shown(url, sentence.format(spelling)) == printable(sentence.format("[the remote]"))


@pytest.mark.parametrize("url", [*REMOTES, "ssh://git/secret", "/srv/git/secret.git"])
def test_the_rest_of_a_verdict_is_kept(url):
    words = (
        "a secret in docs/acme/vault/a.git:3 and/or path=docs/b.md (2/10) on refs/heads/main;"
        " use git lfs, see https://git-lfs.test/help/large.html or ask ada@example.com"
    )
    assert shown(url, words) == words


def test_other_files_and_branches_and_odd_directories_are_masked():
    words = "docs/a is as large as old/b, like our plans/big deal.md; not on refs/heads/deal"
    assert shown(REMOTES[0], words) == "docs/a is as large as [elsewhere], [elsewhere]; [elsewhere]"
    assert shown("/srv/big (acme) vault", "in /srv/big (acme) vault!") == "in [the remote]!"


def test_receipts_refused_lists_and_events_are_masked(serve, http_remote):
    served = serve(url=http_remote.url)
    site, page = served.tenant("site"), http_remote.url.removesuffix(".git")
    http_remote.hook("pre-receive", f'echo "docs/a.md is too large for {page} in $PWD" >&2; exit 1')
    with events(site) as heard:
        answer = site.put("/targets/site/files/a.md?wait=true", content=b"a")
        event = next(data for name, data in heard if name == "refused")
    receipt, listing = (
        site.get(f"/receipts/{answer.json()['id']}"),
        site.get("/targets/site/refused"),
    )
    for text in (answer.text, receipt.text, listing.text, json.dumps(event)):
        assert "docs/a.md is too large for [the remote] in [the remote]" in text
    assert page in served.admin.get("/targets/site/refused").text


def test_a_tenant_cannot_guess_its_neighbours_from_what_is_hidden(serve, remote):
    site = serve({"site": {"path": "docs"}, "rival": {"path": "right"}}).tenant("site")

    def reasons(guess):
        path = f"/targets/site/files/is it {guess}/a"
        remote.hook("pre-receive", "exit 0")
        site.put(f"{path}/b?wait=true")
        ours = site.delete(f"{path}?wait=true").json()["reason"]
        remote.hook("pre-receive", f"echo 'docs/is it {guess}/a.md is too large' >&2; exit 1")
        theirs = site.put(f"{path}.md?wait=true").json()["reason"]
        assert f"docs/is it {guess}/a is a directory" in ours and "too large" in theirs
        return (ours + theirs).replace(guess, "")

    assert reasons("right") == reasons("wrong")
