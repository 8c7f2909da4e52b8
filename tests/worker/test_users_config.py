"""The user's Git configuration decides how a remote is reached, and cannot break a mirror."""

import random

import pytest

from branchworker import GitTarget, NotPublished, Remote
from branchworker.events.edits import blob_id
from branchworker.workers.publishing import repack
from fixtures.clones import LINES, User, changed
from fixtures.folders import ADA, write
from fixtures.git import git
from fixtures.programs import write_script

HOSTILE = """\
[color]
  ui = always
  remote = always
[column]
  ui = always
[core]
  abbrev = 4
  bare = false
  bigFileThreshold = 1
  commentChar = ";"
  fsmonitor = {hooks}/fsmonitor
  hooksPath = {hooks}
  ignoreCase = true
  logAllRefUpdates = always
  pager = false
  quotePath = true
  splitIndex = true
  sparseCheckout = true
  untrackedCache = true
[diff]
  algorithm = patience
  context = 0
  external = false
  mnemonicPrefix = true
  noprefix = true
  orderFile = {hooks}/absent
  relative = true
  renames = copies
[feature]
  experimental = true
  manyFiles = true
[fetch]
  all = true
  bundleURI = {hooks}/absent
  fsckObjects = true
  negotiationAlgorithm = noop
  output = compact
  prune = true
  pruneTags = true
  recurseSubmodules = true
  writeCommitGraph = true
[format]
  pretty = oneline
[gc]
  auto = 1
[i18n]
  commitEncoding = ISO-8859-1
  logOutputEncoding = UTF-16
[init]
  defaultBranch = trunk
  defaultObjectFormat = sha256
  defaultRefFormat = reftable
  templateDir = {hooks}
[log]
  abbrevCommit = true
  date = relative
  decorate = full
  diffMerges = combined
  follow = true
  showRoot = false
  showSignature = true
[merge]
  conflictStyle = zdiff3
  default = union
  directoryRenames = false
  ff = only
  renames = false
  renormalize = true
  verbosity = 5
  verifySignatures = true
[pack]
  indexVersion = 1
  packSizeLimit = 1m
  writeReverseIndex = true
[protocol]
  version = {protocol}
[push]
  default = nothing
  followTags = true
  gpgSign = true
  negotiate = true
  pushOption = ci.skip
  recurseSubmodules = only
  useForceIfIncludes = true
[remote]
  pushDefault = elsewhere
[remote "origin"]
  mirror = true
  url = {hooks}/absent
[safe]
  bareRepository = explicit
[submodule]
  recurse = true
[transfer]
  fsckObjects = true
  unpackLimit = 1000
"""
HOOKS = ("fsmonitor", "pre-push", "reference-transaction", "pre-auto-gc", "post-index-change")


@pytest.mark.parametrize("protocol", [0, 2])
def test_a_hostile_configuration_breaks_nothing(
    start, http_remote, home, tmp_path, monkeypatch, protocol
):
    hooks, remote = tmp_path / "hooks", http_remote
    for name in HOOKS:
        write_script(hooks / name, f"echo {name} >>'{tmp_path}/ran'; exit 1")
    (home / "hostile").write_text(HOSTILE.format(hooks=hooks, protocol=protocol))
    monkeypatch.setattr(repack, "MOST_PACKS", 2)
    large = {f"{n}.bin": random.Random(n).randbytes(700_000) for n in range(2)}
    # Old repositories hold commits that fsck rejects.
    remote.commit({"a.md": LINES}, message="Start", author="No Email <>")
    malformed = remote.git("cat-file", "commit", "main").replace(" +0000", " +00000")
    options = ["-t", "commit", "-w", "--literally", "--stdin"]
    remote.git("update-ref", "HEAD", remote.git("hash-object", *options, stdin=malformed.encode()))
    write(tmp_path / "notes", {"n.md": "note"})
    service = start()

    def as_user(action):
        with monkeypatch.context() as patch:
            patch.setenv("GIT_CONFIG_GLOBAL", str(home / "hostile"))
            return action()

    def begin():
        site = service.add_target(GitTarget("site", remote.url))
        site.write("b.md", "lower")
        site.write("B.md", "upper")
        notes = service.add_target(GitTarget("notes", remote.url, branch="notes", path="notes"))
        notes.attach(tmp_path / "notes", author=ADA)
        service.flush()
        for path, content in large.items():
            site.write(path, content)
        service.flush()
        return site

    def merge():
        site.write("a.md", changed(20), base=blob_id(LINES.encode()), author="Zoë <z@example.com>")
        [diff] = service.diff(["site"])
        service.flush()
        [log] = service.log(["site"])
        return diff, log, site.read("a.md")

    site = as_user(begin)
    remote.commit({"a.md": changed(1)}, message="Café")
    diff, log, read = as_user(merge)
    merged = changed(1, 20).encode()
    assert remote.files() == {"a.md": merged, "b.md": b"lower", "B.md": b"upper", **large}
    assert remote.files("notes")["notes/n.md"] == b"note"
    assert (read, [it.path for it in diff.files], log.error) == (merged, ["a.md"], None)
    expected = [(it.id, it.author, it.subject) for it in reversed(remote.log())]
    assert [(it.id, it.author, it.subject) for it in log.commits[:4]] == expected[:4]
    assert not (tmp_path / "ran").exists(), (tmp_path / "ran").read_text()


def test_url_rewriting_is_honoured(service, make_remote):
    fetched, pushed = make_remote("fetched/site"), make_remote("pushed/site")
    git("config", "--global", f"url.{fetched.path.parent}/.insteadOf", "forge:")
    git("config", "--global", f"url.{pushed.path.parent}/.pushInsteadOf", "forge:")
    fetched.commit({"a.md": "a"}, branch="other")
    service.add_target(GitTarget("site", "forge:site.git")).write("b.md", "b")
    service.flush()
    assert service.add_target(GitTarget("other", "forge:site.git", branch="other")).read("a.md")
    assert (fetched.files(), pushed.files()) == ({}, {"b.md": b"b"})


def test_a_token_goes_to_no_other_host_that_a_rule_names(service, http_server, http_remote):
    git("config", "--global", f"url.{http_server.url}/.insteadOf", "http://forge.invalid/")
    http_server.token = "a-token-for-one-host"
    remote = Remote("http://forge.invalid/site.git", token=http_server.token)
    service.add_target(GitTarget("site", remote)).write("a.md", "a")
    with pytest.raises(NotPublished, match="authentication failed"):
        service.flush()
    assert {it.has_credential for it in http_server.requests} == {False}


def test_a_proxy_is_honoured(service, http_server, http_remote):
    git("config", "--global", "http.proxy", http_server.url)
    http_server.token = "a-token-behind-a-proxy"
    remote = Remote("http://forge.invalid/site.git", token=http_server.token)
    service.add_target(GitTarget("site", remote)).write("a.md", "a")
    service.flush()
    assert http_remote.files() == {"a.md": b"a"}


@pytest.mark.one_engine
def test_a_clone_is_told_that_the_server_takes_no_signed_push(remote, tmp_path):
    remote.commit({"a.md": "a"})
    user = User.cloning(remote, tmp_path / "notes")
    git("config", "--global", "push.gpgSign", "true")
    user.write("a.md", "b")
    try:
        with pytest.raises(NotPublished, match=r"set push\.gpgSign to if-asked"):
            user.sync()
    finally:
        user.stop()
