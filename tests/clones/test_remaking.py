"""A host refuses how commits are made, and the user puts their settings right."""

import subprocess

import pytest

from branchworker import GitTarget, NotPublished, Service
from fixtures.clones import User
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
        key = tmp_path / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        for setting in (
            ("gpg.format", "ssh"),
            ("user.signingKey", key),
            ("commit.gpgSign", "true"),
        ):
            user.git("config", *setting)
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
