"""Each host's own words, replayed through real Git, give the right cause, remedy and result."""

import pytest

from branchworker import GitTarget, NotPublished, Remote, Write
from fixtures.git import git
from fixtures.http_server import GitHttpServer
from fixtures.verdicts import PATH, VERDICTS, ScriptedHost, Way
from fixtures.workloads import ADA, BO


def failure(service):
    with pytest.raises(NotPublished):
        service.flush()
    [status] = service.status()
    return status


@pytest.mark.parametrize(
    "verdict",
    [it for it in VERDICTS if it.way is not Way.LFS],
    ids=lambda it: f"{it.host}: {it.words[:40]}",
)
def test_a_hosts_verdict(verdict, service, remote, tmp_path, monkeypatch):
    host = ScriptedHost(remote, tmp_path)
    monkeypatch.setenv("GIT_SSH_COMMAND", host.ssh_command)
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    host.answer(verdict)
    receipt = service.add_target(GitTarget("site", host.url)).write(PATH, "text")
    if verdict.kind == "set aside":
        service.flush()
        assert receipt.outcome.status == "refused"
        assert verdict.remedy in receipt.outcome.reason
        return
    status = failure(service)
    assert (status.error_kind, service.refused()) == (verdict.kind, [])
    assert verdict.remedy in status.last_error
    assert verdict.words.split("\n")[0].rstrip(".") in status.last_error
    host.relent()
    assert receipt.outcome is None
    service.flush()
    assert remote.files() == {PATH: b"text"}


@pytest.mark.parametrize(("there", "ours"), [("a", "a/b"), ("a/b", "a")])
def test_a_branch_in_the_way_is_named(service, remote, there, ours):
    remote.commit({"a.md": "a"}, branch=there)
    service.add_target(GitTarget("site", remote.url, branch=ours)).write("b.md", "b")
    error = failure(service).last_error
    assert f"'refs/heads/{there}' exists" in error and "use another name" in error


@pytest.mark.parametrize("is_empty", [True, False])
def test_a_sha256_remote_is_named(service, tmp_path, is_empty):
    git("init", "--object-format=sha256", "--initial-branch=main", tmp_path / "new")
    if not is_empty:
        git("commit", "--allow-empty", "-m", "Start", cwd=tmp_path / "new")
    service.add_target(GitTarget("site", str(tmp_path / "new/.git"))).write("a.md", "a")
    assert "uses SHA-256" in failure(service).last_error


def test_a_redirect_names_the_new_url(service, http_server, http_remote, tmp_path):
    with GitHttpServer(tmp_path / "elsewhere") as elsewhere:
        http_server.redirect(elsewhere.url)
        remote = Remote(http_remote.url, token="a-token-for-one-host")
        service.add_target(GitTarget("site", remote)).write("a.md", "a")
        assert f"redirects to {elsewhere.url}/site.git. " in failure(service).last_error
        assert elsewhere.requests == []


@pytest.mark.parametrize("words", ["fatal error in commit_refs", "would cause it to exceed"])
def test_a_known_outage_that_spares_a_later_write_sets_nothing_aside(site, service, remote, words):
    [verdict] = [it for it in VERDICTS if words in it.words]
    has_first = "read old new ref; git cat-file -e $new:first.md 2>/dev/null || exit 0"
    remote.hook("pre-receive", f"{has_first}; echo '{verdict.words}'; exit 1")
    site.submit([Write("first.md", "1", author=ADA), Write("second.md", "2", author=BO)])
    failure(service)
    remote.hook("pre-receive", None)
    service.flush()
    assert [it.paths for it in remote.log()] == [("first.md",), ("second.md",)]


def test_a_race_that_azure_reports_is_run_again(site, service, remote, tmp_path):
    [verdict] = [it for it in VERDICTS if "TF401028" in it.words]
    ScriptedHost(remote, tmp_path).answer(verdict)
    with (remote.path / "hooks/proc-receive").open("a") as hook:
        hook.write("git config --unset receive.procReceiveRefs\n")
    site.write("a.md", "a")
    service.flush()
    assert remote.files() == {"a.md": b"a"}


@pytest.mark.parametrize(
    "name", ["TF401028: a.md", "push operation timed out.md", "repository was archived.md"]
)
def test_a_files_name_is_no_verdict(site, service, remote, name):
    remote.hook("pre-receive", f"echo 'File {name} is too large'; exit 1")
    receipt = site.write(name, "a")
    service.flush()
    assert receipt.outcome.status == "refused"


def test_a_deletion_that_fits_a_full_quota_sets_nothing_aside(site, service, remote, clock):
    [verdict] = [it for it in VERDICTS if "would cause it to exceed" in it.words]
    remote.commit({"old.md": "0"})
    has_new = "read old new ref; git cat-file -e $new:new.md 2>/dev/null || exit 0"
    remote.hook("pre-receive", f"{has_new}; echo '{verdict.words}'; exit 1")
    site.write("new.md", "1", author=ADA)
    site.delete("old.md", author=BO)
    while failure(service).failures < 10:
        clock.advance(10)
    assert service.refused() == []
