"""Secrets, untracked files and files that are ignored later stay where they are."""

import shlex

import pytest

from branchworker import InvalidInput
from branchworker.workers.commits.credentials import kind_of_secret
from fixtures import cli
from fixtures.folders import PRIVATE_KEY, Site, write
from fixtures.git import git
from fixtures.programs import wait_until

ENV = b"TOKEN=correct-horse\n"
SECRETS = {".ssh/id_ed25519": PRIVATE_KEY, ".aws/credentials": b"[default]\n", ".env": ENV}
CERTIFICATE = b"-----BEGIN CERTIFICATE-----\nYQ==\n-----END CERTIFICATE-----\n"


@pytest.mark.parametrize(
    ("name", "content", "is_secret"),
    [
        ("deploy", PRIVATE_KEY, True),
        ("key.example", PRIVATE_KEY, True),
        ("site.pem", CERTIFICATE + PRIVATE_KEY, True),
        ("bot.json", b'{\n "type": "service_account",\n "private_key": "' + PRIVATE_KEY, True),
        ("app/.env.production", ENV, True),
        ("deploy", b"\xef\xbb\xbf# prod\n\n# server\n" + PRIVATE_KEY, True),
        ("deploy", b"Private-Key: (2048 bit)\nmodulus:\n" + PRIVATE_KEY, True),
        ("age", b"# created: today\n# public key: age1\nAGE-SECRET-KEY-1ABC\n", True),
        ("site.pem", b"For the old server\n" + PRIVATE_KEY, True),
        (".aws/credentials.bak", b"[default]\n", True),
        (".kube/config.old.2026-01-02", b"users:\n", True),
        (".netrc copy", b"", True),
        (".env.example.bak", ENV, False),
        (".ssh/id_rsa.pub.bak", b"ssh-rsa AAAA\n", False),
        (".netrc", b"", True),
        (".npmrc", b"//host/:_authToken=abc\n", True),
        (".npmrc", b"//host/:_authToken=${TOKEN}\nsave-exact=true\n", False),
        (".env.example", ENV, False),
        (".env.local.template", ENV, False),
        (".envrc", b"use nix\n", False),
        (".envrc", b"use nix\nexport AWS_SECRET_ACCESS_KEY='abc'\n", True),
        (".envrc", b"export TOKEN=$(pass show ci)\n# TOKEN=abc\nTOKEN_FILE=a\n", False),
        ("deploy/prod.env", ENV, True),
        ("prod.env.bak", b"DATABASE_URL=postgres://app:horse@db/app\n", True),
        ("versions.env", b"NODE=22\nURL=https://host:8080/a\nTOKEN=\n", False),
        ("example.env", ENV, False),
        ("prod.sample.env", ENV, False),
        (".ssh/id_ed25519.pub", b"ssh-ed25519 AAAA\n", False),
        ("site.pem", CERTIFICATE, False),
        ("howto.md", b"A key looks like this:\n" + PRIVATE_KEY, False),
        ("docs/credentials", b"Ask Ada", False),
    ],
)
def test_what_counts_as_a_secret(name, content, is_secret):
    assert bool(kind_of_secret(b"/home/" + name.encode(), content)) == is_secret


def test_secrets_are_held_and_each_remedy_releases_its_own_file(site):
    secrets = {**SECRETS, "keys/[a] *": PRIVATE_KEY, "app/.env": ENV}
    site.write({**secrets, "a.md": "a"})
    site.start()
    assert set(site.remote.files()) == {"a.md"}
    (report,) = site.service.status()
    assert report.state == "held" and sorted(site.said) == report.problems
    allow = []
    for name, problem in zip(sorted(secrets), report.problems, strict=True):
        assert problem.startswith(f"{name} is not published")
        allow += shlex.split(problem.partition("--allow")[2])
        site.start(allow=tuple(allow))
        assert set(site.remote.files()) == {"a.md", *sorted(secrets)[: len(allow)]}
    assert site.folder.problems == []


def test_a_secret_that_the_branch_has_is_followed_and_can_be_renamed(site):
    site.remote.commit({"app/.env": "TOKEN=1"})
    site.write({"app/.env": ENV, "other/.env": "OTHER=1"})
    site.start()
    assert site.remote.files() == {"app/.env": ENV}
    (site.path / "app").rename(site.path / "moved")
    assert site.flush() == {"moved/.env": ENV}


def test_an_outage_at_the_start_holds_a_secret_and_nothing_else(tmp_path, http_server, http_remote):
    site = Site(tmp_path, http_remote)
    site.write({".env": ENV, "a.md": "a"})
    http_server.fail(503)
    site.open()
    try:
        site.target.attach(site.path).scan()
        assert site.service.status()[0].unpublished_edits == 1
        http_server.heal()
        assert set(site.flush()) == {"a.md"}
    finally:
        site.stop()


def test_a_key_that_fills_an_empty_file_is_held(site):
    site.write({"deploy": ""})
    site.start(watch=True)
    site.write({"deploy": PRIVATE_KEY})
    site.wait_to_hear("deploy is not published: it looks like a private key")
    assert site.flush() == {"deploy": b""}


def test_only_a_filter_that_conceals_releases_a_secret(site):
    git("config", "--global", "filter.hide.clean", "base64")
    git("config", "--global", "filter.tidy.clean", "sed 's/ *$//'")
    site.write({".gitattributes": "hidden/* filter=hide\ntidy/* filter=tidy\n"})
    for directory in ("hidden", "tidy"):
        write(site.path / directory, {".env": b"TOKEN=correct-horse  \n", "key": PRIVATE_KEY})
    site.start()
    assert set(site.remote.files()) == {".gitattributes", "hidden/.env", "hidden/key"}


@pytest.mark.parametrize("stays_configured", [False, True])
def test_an_encrypted_secret_is_held_once_its_attribute_goes(site, stays_configured):
    git("config", "--global", "filter.hide.clean", "base64")
    site.write({".gitattributes": "[.k]e[ny]* filter=hide\n", ".env": ENV, "key": PRIVATE_KEY})
    site.start()
    before = site.remote.files()
    if not stays_configured:
        git("config", "--global", "--remove-section", "filter.hide")
    (site.path / ".gitattributes").unlink()
    del before[".gitattributes"]
    assert site.flush() == before and len(site.folder.problems) == len(before) == 2


@pytest.mark.parametrize(("mask", "elsewhere"), [("5f4dcc3b", False), ("[REDACTED]", True)])
def test_a_redacted_secret_is_held_once_its_filter_is_gone_too(user, remote, mask, elsewhere):
    if elsewhere:
        remote.commit({".env": f"TOKEN={mask}\n"})
    else:
        user.git("config", "filter.hide.clean", f"sed 's/=.*/={mask}/'")
        write(user.folder, {".gitattributes": ".env filter=hide\n", ".env": ENV})
        user.sync()
        user.git("config", "--remove-section", "filter.hide")
        (user.folder / ".gitattributes").unlink()
    user.sync()
    user.write(".env", ENV)
    user.sync()
    assert "horse" not in remote.git("log", "-p") and user.held(".env", "--allow")


def test_a_redacted_secret_is_held_once_another_writer_drops_its_attribute(user, remote):
    user.git("config", "filter.hide.clean", "sed 's/=.*/=hidden/'")
    write(user.folder, {".gitattributes": ".env filter=hide\n", ".env": ENV})
    user.sync()
    remote.commit({".gitattributes": "*.png binary\n"})
    user.sync()
    user.write(".env", ENV)
    user.sync()
    assert remote.files()[".env"] == b"TOKEN=hidden\n" and user.held(".env", "--allow")


@pytest.mark.parametrize("in_clone", [False, True])
def test_a_secret_gains_nothing_from_a_harmless_predecessor(request, remote, in_clone):
    owner = request.getfixturevalue("user" if in_clone else "site")
    folder, sync = (owner.folder, owner.sync) if in_clone else (owner.path, owner.flush)
    write(folder, {"a/.env.example": "TOKEN=changeme\n", "key": "to do", ".npmrc": "a=b\n"})
    (folder / ".env").symlink_to("/some where/env")
    owner.start()
    sync()
    (folder / "a/.env.example").rename(folder / "a/.env")
    sync()
    (folder / ".env").unlink()
    write(folder, {"a/.env": ENV, ".env": ENV, "key": PRIVATE_KEY, ".npmrc": "a=b\n_auth=horse\n"})
    sync()
    history = remote.git("log", "-p", "main")
    assert "horse" not in history and "PRIVATE" not in history and "a/.env" not in remote.files()


def test_a_clone_follows_a_secret_that_the_branch_has(user, remote):
    remote.commit({".env": "TOKEN=old\n"})
    user.sync()
    user.write(".env", ENV)
    user.sync()
    assert remote.files()[".env"] == ENV


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_secret_that_someone_removed_does_not_come_back(site, is_renamed):
    site.remote.commit({".env": "TOKEN=old\n"})
    site.write({".env": ENV, "a.md": "a"})
    site.start()
    assert site.remote.files()[".env"] == ENV
    site.remote.commit({".env": None})
    if is_renamed:
        (site.path / ".env").rename(site.path / ".env.local")
    else:
        site.write({".env": "TOKEN=rotated\n"})
    assert set(site.flush()) == {"a.md"} and "--allow" in site.folder.problems[0]
    site.start(allow=(".env*",))
    assert len(site.remote.files()) == 2


def test_a_clone_holds_secrets_unless_it_has_no_remote(user, remote):
    write(user.folder, {**SECRETS, "a.md": "edited"})
    user.sync()
    assert remote.files() == {"a.md": b"edited", "docs/b.md": b"b"}
    user.start(allow=[".aws/"])
    user.sync()
    assert ".aws/credentials" in remote.files() and len(user.target.folder.problems) == 2
    user.git("remote", "remove", "origin")
    user.sync()
    assert user.status() == ""


def test_a_staged_secret_does_not_ride_along_when_hooks_run(user, remote):
    user.hook("pre-commit", "true")
    write(user.folder, {".env": ENV, "a.md": "edited"})
    user.git("add", ".env")
    user.sync()
    assert remote.files() == {"a.md": b"edited", "docs/b.md": b"b"}
    assert user.status() == "A  .env"


@pytest.mark.parametrize(("name", "options"), [(".env", {}), ("tax", {"tracked_only": True})])
def test_a_private_file_stays_private_when_the_remote_adds_one_of_its_name(
    user, remote, name, options
):
    user.write(name, ENV)
    user.start(**options)
    user.sync()
    theirs = remote.commit({name: "theirs"})
    for _ in range(2):
        user.sync()
    assert (remote.tip(), user.files()[name]) == (theirs, ENV)


def test_a_clone_that_hides_untracked_files_publishes_tracked_ones_only(user, remote):
    user.git("config", "status.showUntrackedFiles", "no")
    user.start(watch=True, window=0)
    write(user.folder, {"tax.pdf": "x", "docs/new.md": "x", "new/added": "x", "new/other": "x"})
    write(user.folder, {**SECRETS, "a.md": "edited"})
    (user.folder / "docs/b.md").unlink()
    user.git("add", "new/added")
    wait_until(lambda: user.advance(10) or set(remote.files()) == {"a.md", "new/added"})
    user.sync()
    assert remote.files() == {"a.md": b"edited", "new/added": b"x"}
    assert user.target.folder.problems == []
    user.start(tracked_only=False)
    user.sync()
    assert "tax.pdf" in remote.files()


@pytest.mark.parametrize(
    ("old", "new", "file"), [("a.md", "c.md", "c.md"), ("docs", "notes", "notes/b.md")]
)
def test_a_rename_to_an_untracked_name_waits_for_git_add(user, remote, old, new, file):
    before = remote.files()
    user.start(tracked_only=True)
    (user.folder / old).rename(user.folder / new)
    user.sync()
    assert remote.files() == before and user.held(old, f"`git add` {file}")
    user.git("add", new)
    user.sync()
    assert file in remote.files() and len(remote.files()) == 2 and user.status() == ""


def test_a_backup_or_git_rm_leaves_a_tracked_only_deletion_free_to_go(user, remote):
    user.start(tracked_only=True)
    (user.folder / "a.md").rename(user.folder / "a.md~")
    (user.folder / "docs/b.md").rename(user.folder / "docs/private.md")
    user.git("rm", "docs/b.md")
    user.sync()
    assert remote.files() == {}


def test_a_file_that_a_commit_untracked_does_not_come_back_without_a_word(user, remote):
    user.sync()
    user.git("rm", "--cached", "a.md")
    user.git("rm", "docs/b.md")
    user.git("commit", "--message", "Stop tracking")
    user.write("new.md", "new")
    user.sync()
    (said,) = user.said("is published again")
    assert said.startswith("a.md") and "ignore it" in said


def test_a_plain_folder_can_publish_only_what_the_branch_has(site):
    site.remote.commit({"p/docs/a.md": "old", "p/b.md": "b"})
    site.write({"docs/a.md": "new", "docs/private": "x", "tax/2026": "x", ".env": ENV})
    site.start(tracked_only=True, path="p")
    assert site.remote.files() == {"p/docs/a.md": b"new", "p/b.md": b"b"}
    assert site.folder.problems == []


@pytest.mark.parametrize("rules", ["notes/.gitignore", "home/.config/git/ignore"])
def test_a_plain_folder_stops_sending_what_is_ignored_later(site, home, rules):
    site.write({".env": "KEY=1", "a.md": "a"})
    site.start(watch=True, allow=(".env",))
    top, _, name = rules.partition("/")
    write(home if top == "home" else site.path, {name: ".env\n"})
    site.write({".env": "KEY=2", "a.md": "edited"})
    site.wait_to_hear(".env is not published: it is ignored now, but the branch still has")
    files = site.flush()
    assert (files[".env"], files["a.md"]) == (b"KEY=1", b"edited")
    site.remote.commit({".env": None})
    site.start()
    assert site.folder.problems == [] and ".env" not in site.remote.files()


def test_new_files_that_are_ignored_before_their_commit_stay_here(site):
    site.write({"a.md": "a"})
    site.start(window=3600)
    site.write({f"tax/{number}": "private" for number in range(200)})
    site.folder.scan()
    site.write({".gitignore": "tax/\n"})
    assert site.flush().keys() == {"a.md", ".gitignore"}
    assert "tax/0" not in site.remote.git("log", "--stat") and site.folder.problems == []


def test_ignoring_published_files_is_told_and_holds_nothing_until_they_change(site):
    site.write({"build/a": "a", "build/b": "b"})
    site.start()
    site.write({".gitignore": "build/\n"})
    site.flush()
    site.wait_to_hear("build/a is ignored now, like 1 other file")
    assert site.folder.problems == []
    site.write({"build/a": "rebuilt"})
    assert site.flush()["build/a"] == b"a"
    site.write({".gitignore": ""})
    assert site.flush()["build/a"] == b"rebuilt"


@pytest.mark.parametrize("options", [{"allow": [""]}, {"allow": 3}, {"tracked_only": "no"}])
def test_bad_options_are_refused(site, options):
    site.open()
    with pytest.raises(InvalidInput, match=next(iter(options))):
        site.target.attach(site.path, **options)


def test_the_services_configuration_has_both_options(tmp_path, make_remote):
    remotes = {name: make_remote(name) for name in ("allowing", "tracking")}
    remotes["tracking"].commit({"a.md": "old"})
    config = 'listen = "127.0.0.1:0"\n'
    for name, option in (("allowing", 'allow = [".env"]'), ("tracking", "tracked_only = true")):
        write(tmp_path / name, {**SECRETS, "a.md": "a", "b.md": "b"})
        config += f'[targets.{name}]\nremote = "{remotes[name].url}"\nfolder = "{name}"\n{option}\n'
    write(tmp_path, {"service.toml": config})
    with cli.Running("serve", "--config", tmp_path / "service.toml") as service:
        service.wait_for("Listening")
    assert set(remotes["allowing"].files()) == {".env", "a.md", "b.md"}
    assert remotes["tracking"].files() == {"a.md": b"a"}
