"""A host refuses how commits are made, and the user puts their settings right."""

import re
import subprocess

import pytest

from branchworker import GitTarget, NotPublished, Service
from branchworker.clones.local_branch import LocalBranch
from fixtures.clones import User, changed
from fixtures.git import git

EACH_COMMIT = """read old new ref
for commit in $(git rev-list $new --not --all); do
    git cat-file commit $commit | grep -q '{}' || {{ echo 'This breaks a push rule'; exit 1; }}
done"""
RULES = {
    "signature": "^gpgsig ",
    "committer": "^committer .*<ada@work.example>",
    "message": "^JIRA-1 ",
}


class Plain(User):
    def __init__(self, remote, folder):
        folder.mkdir()
        self.folder, self.service, self._url = folder, None, remote.url

    def start(self, **options):
        self.stop()
        self.service = Service(self.folder.with_name("state"))
        self.service.add_target(GitTarget("site", self._url, **options)).attach(self.folder)

    def git(self, command, *arguments):
        return git(command, "--global", *arguments)


def sign_as(user, key):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for setting in (("gpg.format", "ssh"), ("user.signingKey", key), ("commit.gpgSign", "true")):
        user.git("config", *setting)


def test_commits_that_were_signed_are_made_again_without_it(remote, tmp_path):
    remote.commit({"README": "0"})
    sign_as(user := User.cloning(remote, tmp_path / "work"), tmp_path / "key")
    remote.hook("pre-receive", EACH_COMMIT.format(RULES["committer"]))
    user.write("a", "1")
    with pytest.raises(NotPublished, match="push rule"):
        user.sync()
    user.git("config", "commit.gpgSign", "false")
    user.git("config", "user.email", "ada@work.example")
    user.sync()
    user.stop()
    assert [it.subject for it in remote.log()[1:]] == ["Add a"]


def test_a_folder_follows_the_settings_that_its_remote_selects(remote, tmp_path, home):
    sign_as(user := Plain(remote, tmp_path / "work"), tmp_path / "key")
    user.git("config", "user.email", "ada@work.example")
    (home / ".gitconfig").rename(home / "work")
    user.git("config", "includeIf.hasconfig:remote.*.url:**/site*.path", home / "work")
    user.write("a", "1")
    user.sync()
    user.stop()
    commit = remote.git("cat-file", "commit", "main")
    assert re.search(RULES["committer"], commit, re.M) and "gpgsig" in commit


def test_a_folders_commit_is_signed_and_a_callers_beside_it_is_not(remote, tmp_path):
    sign_as(user := Plain(remote, tmp_path / "work"), tmp_path / "key")
    user.start(path="notes")
    user.sync()
    other = user.running.add_target(GitTarget("other", remote.url, path="api"))
    other.suspend()
    other.write("before", "1")
    user.write("a", "1")
    user.running.targets[0].folder.scan()
    other.write("after", "1")
    other.resume()
    user.sync()
    user.stop()
    signed = {
        it.subject: "gpgsig" in remote.git("cat-file", "commit", it.id) for it in remote.log()
    }
    assert signed == {"Add api/before": False, "Add notes/a": True, "Add api/after": False}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("kind", ["folder", "clone", "clone of nothing"])
def test_unpublished_commits_follow_the_new_settings(remote, tmp_path, kind, rule):
    if kind != "clone of nothing":
        remote.commit({"README": "0"})
    user = (Plain if kind == "folder" else User.cloning)(remote, tmp_path / "work")
    remote.hook("pre-receive", EACH_COMMIT.format(RULES[rule]))
    for name in "ab":
        user.write(name, "1")
        with pytest.raises(NotPublished, match="push rule"):
            user.sync()
    if rule == "signature":
        sign_as(user, tmp_path / "key")
    elif rule == "committer":
        user.git("config", "user.email", "ada@work.example")
    else:
        user.start(message="JIRA-1 {summary}")
    user.sync()
    user.stop()
    prefix = "JIRA-1 " * (rule == "message")
    assert [it.subject for it in remote.log()[-2:]] == [f"{prefix}Add a", f"{prefix}Add b"]
    if kind != "folder":
        user.assert_level(remote)


@pytest.mark.parametrize("mishap", ["a merge of ours", "a crash after the move"])
def test_our_commits_are_still_ours_after(user, remote, monkeypatch, mishap):
    remote.commit({"a.md": changed(1, mark="theirs")})
    remote.hook("pre-receive", EACH_COMMIT.format(RULES["committer"]))
    versions = [changed(20)]
    if mishap == "a merge of ours":  # since this step would conflict, and the result does not
        versions.insert(0, changed(1))
    remote.path.rename(away := remote.path.with_name("away"))
    for version in versions:
        user.write("a.md", version)
        with pytest.raises(NotPublished):
            user.sync()
    away.rename(remote.path)
    with monkeypatch.context() as patch:
        if mishap != "a merge of ours":
            patch.setattr(LocalBranch, "_conclude", lambda *_, **__: 1 / 0)
        with pytest.raises(NotPublished):
            user.sync()
        user.stop()
    assert ("Merge local commits" in user.subjects()) == (mishap == "a merge of ours")
    assert user.git("rev-list", "HEAD..@{upstream}") == ""
    user.git("config", "user.email", "ada@work.example")
    user.sync()
    assert remote.files()["a.md"].decode() == changed(20).replace("line 1\n", "theirs 1\n")
    assert len(remote.files()) == 2
    user.assert_level(remote)
