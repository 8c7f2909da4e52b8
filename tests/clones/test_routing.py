"""A clone is synced where `git push` would send its branch, or else nowhere."""

from contextlib import nullcontext

import pytest

from branchworker import InvalidInput, NotPublished
from branchworker.admission import Endpoint
from branchworker.clones.clone import Clone
from branchworker.clones.opening import own_remote
from branchworker.clones.routing import Url
from fixtures import cli
from fixtures.clones import changed
from fixtures.git import git

# `dev` tracks origin/main. `fork` is a second remote.
SETTINGS = [
    "",
    *(f"push.default={it}" for it in ("current", "upstream", "tracking", "simple", "nothing")),
    "push.default=matching",
    "branch.dev.merge=refs/heads/there push.default=matching",
    "remote.pushDefault=fork",
    "remote.pushDefault=fork push.default=upstream",
    "remote.pushDefault=missing",
    "remote.pushDefault=origin branch.dev.pushRemote=fork",
    "branch.dev.remote=. push.default=current",
    "remote.origin.push=HEAD",
    "remote.origin.push=+dev:there",
    "remote.origin.push=refs/heads/*:refs/heads/ada/*",
    "remote.origin.push=refs/heads/*:refs/heads/* remote.origin.push=^refs/heads/dev",
    "remote.origin.push=main:main push.default=upstream",
    "remote.origin.push=HEAD:refs/for/main",
    "remote.origin.push=:",
    "remote.origin.mirror=true",
    "push.default=current remote.origin.pushurl=FORK",
    "push.default=current remote.origin.url=FORK",
    "push.default=current url.FORK.pushInsteadOf=ORIGIN",
    "push.default=current url.FORK.insteadOf=ORIGIN",
    "push.default=upstream remote.origin.fetch=+refs/heads/*:refs/remotes/also/*",
]


@pytest.fixture
def fork(user, make_remote):
    fork = make_remote("fork")
    user.git("push", fork.url, "main")
    return fork


def holders(commit, **remotes):
    listing = ("for-each-ref", "--format=%(refname:strip=2)", f"--points-at={commit}", "refs/heads")
    return {(name, it) for name, remote in remotes.items() for it in remote.git(*listing).split()}


@pytest.mark.parametrize("settings", SETTINGS)
def test_a_commit_goes_where_git_push_sends_it(user, remote, fork, settings):
    user.git("remote", "add", "fork", fork.url)
    user.git("switch", "--create", "dev", "origin/main")
    settings = settings.replace("FORK", fork.url).replace("ORIGIN", f"file://{remote.url}")
    for setting in settings.split():
        add = ["--add"] if setting.startswith("remote.origin") else []
        user.git("config", *add, *setting.split("=", 1))
    start, draft = user.head, user.commit({"draft.md": "d"}, "Draft")
    try:
        user.sync()
        stopped = None
    except (InvalidInput, NotPublished) as error:
        stopped = str(error)
    ours = holders(draft, origin=remote, fork=fork)
    for name, branch in ours:
        {"origin": remote, "fork": fork}[name].git("update-ref", f"refs/heads/{branch}", start)
    user.git("push", check=False)
    assert ours == holders(draft, origin=remote, fork=fork)
    if ours:
        ((branch,),) = {(branch,) for _, branch in ours}
        assert stopped is None and user.said(f" to {branch} ({draft[:7]})")
        assert user.running.status()[0].branch == branch
    else:
        assert "`git " in stopped or "--remote" in stopped


def test_a_draft_branch_syncs_both_ways_with_its_namesake(user, remote):
    user.git("switch", "--create", "dev", "origin/main")
    user.git("config", "push.default", "current")
    user.write("draft.md", "d")
    user.sync()
    remote.commit({"a.md": changed(1)}, branch="dev")
    user.sync()
    assert user.files() == remote.files("dev") and "draft.md" not in remote.files()
    assert user.git("rev-parse", "--abbrev-ref", "@{upstream}") == "origin/main"
    assert user.said("Pushed 1 commit to dev")


def test_a_named_remote_overrides_the_default(user, remote):
    user.git("config", "push.default", "nothing")
    user.git("config", "remote.pushDefault", "missing")
    user.write("new.md", "n")
    user.start(remote="origin")
    user.sync()
    user.assert_level(remote)


def test_a_new_branch_is_set_up_as_git_would(user, remote):
    user.git("config", "push.autoSetupRemote", "true")
    user.git("config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/elsewhere/*")
    user.git("switch", "--create", "topic")
    user.write("new.md", "n")
    user.sync()
    assert user.git("rev-parse", "--abbrev-ref", "@{upstream}") == "elsewhere/topic"
    assert user.git("push", "--porcelain").count("[up to date]") == 1
    assert "origin/topic" not in user.git("branch", "--remotes")


@pytest.mark.parametrize("pushed_by_hand", [False, True])
@pytest.mark.parametrize("fetched_first", [False, True])
def test_with_two_push_urls_landed_means_on_the_fetched_one(
    user, remote, fork, fetched_first, pushed_by_hand
):
    for each in (remote, fork) if fetched_first else (fork, remote):
        user.git("remote", "set-url", "--add", "--push", "origin", each.url)
    user.sync()
    remote.commit({"theirs.md": "t"})
    user.write("mine.md", "m")
    if pushed_by_hand:  # only the fork takes it, yet Git moves origin/main
        user.commit({"mine.md": "m"}, "Mine")
        user.git("push", check=False)
    user.sync()
    user.sync()
    assert user.files() == remote.files() and {"mine.md", "theirs.md"} <= user.files().keys()
    assert not user.said("rewound")
    user.assert_level(remote)
    if pushed_by_hand:
        assert user.held(fork.url, "another push URL") and "theirs.md" not in fork.files()
        user.git("push", "--force", fork.url, "main")
        user.sync()
    assert fork.tip() == remote.tip() and not user.running.status()[0].problems


@pytest.fixture
def two_urls(user, remote, fork):
    for each in (remote, fork):
        user.git("remote", "set-url", "--add", "--push", "origin", each.url)
    user.sync()


def test_what_both_push_urls_had_is_not_called_pushed(user, two_urls):
    assert not user.said("Pushed")


def test_a_push_that_only_a_former_push_url_took_is_no_rewind(user, remote, two_urls):
    remote.commit({"theirs.md": "t"})
    user.commit({"mine.md": "m"}, "Mine")
    user.git("push", check=False)
    user.git("config", "--unset-all", "remote.origin.pushurl")
    user.start()
    user.sync()
    assert {"mine.md", "theirs.md"} <= remote.files().keys() and not user.said("rewound")
    user.assert_level(remote)


@pytest.mark.parametrize("unset", [False, True])
def test_with_two_push_urls_a_dropped_commit_that_was_pulled_by_hand_stays_out(
    user, remote, fork, two_urls, unset
):
    remote.commit({"leak": "l"})
    user.git("pull")
    remote.rewind()
    if unset:
        user.git("config", "--unset-all", "remote.origin.pushurl")
    user.sync()
    assert "leak" not in {*remote.files(), *fork.files(), *user.files()} and user.said("rewound")


@pytest.mark.parametrize(
    "key", ["branch.main.remote", "branch.main.pushRemote", "remote.pushDefault", "branch.x.remote"]
)
def test_a_clone_that_pushes_to_a_bare_url_is_no_local_history(user, remote, key):
    user.git("remote", "remove", "origin")
    user.git("config", "--global", "remote.pushDefault", "origin")
    user.sync()
    user.git("config", key, remote.url)
    user.write(".env", "KEY=1")
    user.write("new.md", "n")
    stops = pytest.raises(NotPublished, match="git remote add")
    with nullcontext() if key == "branch.x.remote" else stops:
        user.sync()
    assert user.status() == "?? .env" and user.held(".env", "--allow")


def test_a_fetch_url_that_lags_behind_the_push_url_is_no_rewind(user, remote, fork):
    user.git("remote", "set-url", "--push", "origin", fork.url)
    user.write("mine.md", "m")
    user.sync()
    user.git("fetch")
    fork.commit({"theirs.md": "t"})
    user.sync()
    assert user.files() == fork.files() and {"mine.md", "theirs.md"} <= user.files().keys()
    assert len(remote.log()) == 1 and user.running.status()[0].remote == fork.url


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ("git@example.com:ada/notes.git", True),
        ("ssh://git@example.com:2222/ada/notes", True),
        ("https://ada@example.com/ada/notes", True),
        ("https://example.com:8443/ada/notes.git", False),
        ("git@example.com:bo/notes.git", False),
    ],
)
def test_which_addresses_name_one_repository(other, same):
    first, second = (Url(it, Endpoint.parse(it)) for it in ("https://example.com/ada/notes", other))
    assert first.is_way_to(second) == second.is_way_to(first) == same


def test_a_further_push_url_keeps_its_token_to_itself(user, remote, http_server, http_remote):
    http_server.token = "right-token"
    user.git(
        "remote", "set-url", "--add", "origin", http_remote.url.replace("//", "//a:old-token@")
    )
    user.write("new.md", "n")
    done = cli.run("sync", user.folder)
    assert done.returncode == 1 and "authentication failed" in done.stderr
    assert "new.md" in remote.files()
    assert "old-token" not in done.stdout + done.stderr + cli.run("status", user.folder).stdout
    fresh = cli.run("status", user.folder, "--fresh").stdout
    assert "another push URL" in fresh and "healthy" not in fresh
    config = user.folder / ".git/config"
    config.write_text(config.read_text().replace("old-token", "right-token"))
    user.sync()
    assert http_remote.tip() == remote.tip()


def test_a_remote_is_known_by_the_url_that_git_rewrites(user, remote, tmp_path):
    user.git("config", f"url.{remote.url}.insteadOf", str(tmp_path / "short"))
    user.git("remote", "set-url", "origin", tmp_path / "short")
    clone = Clone.containing(user.folder)
    assert own_remote(clone, str(tmp_path / "short")) == own_remote(clone, remote.url) == "origin"


def test_a_clone_with_no_remote_shows_no_push(user):
    git("remote", "remove", "origin", cwd=user.folder)
    user.write("a.md", changed(1))
    cli.run("sync", user.folder)
    status = cli.run("status", user.folder).stdout
    assert "commits to" in status and "last push" not in status
