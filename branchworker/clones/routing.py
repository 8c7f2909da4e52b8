"""Where `git push` would send a branch, from Git's settings alone. That is where it is synced."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from branchworker.admission import Endpoint, redact
from branchworker.events.errors import InvalidInput
from branchworker.workers.repository import is_true

Settings = Mapping[str, Sequence[str]]
"""Every value of each key, in order."""

_HEADS = "refs/heads/"
_ALIAS = "branchworker-single-url"
_TRANSPORT_SETTINGS = ("receivepack", "uploadpack", "proxy", "proxyauthmethod", "vcs")
_REMOTE_KEY = re.compile(r"branch\..+\.(push)?remote|remote\.pushdefault")
_LOGIN = re.compile(r"(?<=://)[^/@]*@")
_WAY_IN = re.compile(r"\A\w+://(?:[^/@]*@)?([^/]*?)(?::\d+)?/")


class Url(NamedTuple):
    text: str  # after Git's rewriting, and with any credential
    endpoint: Endpoint

    def is_way_to(self, other: "Url") -> bool:
        """Whether both name one repository, as its https and its ssh address do."""
        ours, theirs = self.endpoint, other.endpoint
        if ours.scheme == theirs.scheme:
            return _LOGIN.sub("", ours.canonical) == _LOGIN.sub("", theirs.canonical)
        return _WAY_IN.sub(r"\1/", ours.canonical) == _WAY_IN.sub(r"\1/", theirs.canonical)


class RemoteUrls(NamedTuple):
    fetch: Url
    push: list[Url]


class Link(NamedTuple):
    """How Git is told to reach one URL. Settings keep a credential out of the arguments."""

    name: str
    endpoint: Endpoint
    config: Mapping[str, str]


class Upstream(NamedTuple):
    remote: str
    branch: str
    fetch: Link
    push: Link  # the same repository
    copies: list[Link]  # further push URLs
    tracking_ref: str  # what that repository is known to have
    users_ref: str | None  # the one that `git status` compares with, if it is another
    configured: bool
    may_create: bool

    @property
    def endpoint(self) -> Endpoint:
        return self.fetch.endpoint

    @property
    def is_fetched(self) -> bool:
        """Whether the user's `git fetch` reads this repository too."""
        return self.fetch.name == self.remote


def route(
    settings: Settings, remotes: Mapping[str, RemoteUrls], branch: str, chosen: str | None
) -> Upstream | None:
    """None: commit only. Raises InvalidInput if Git would push the branch to no other branch."""
    if not remotes:
        if url := _bare_url(settings, _remote_keys(branch)):
            raise InvalidInput(
                f"Git is set to push {branch} to {redact(url)}, which is no remote here; make it"
                f" one with `git remote add origin URL && git push --set-upstream origin {branch}`"
            )
        return None
    remote = chosen or _push_remote(settings, remotes, branch)
    if remote not in remotes:
        place = "this repository" if remote == "." else f"{redact(remote)}, which is no remote here"
        raise InvalidInput(
            f"Git is set to push {branch} to {place}; choose a remote with --remote, or with"
            f" `git config branch.{branch}.pushRemote NAME`"
        )
    name, may_create = _push_branch(settings, remote, branch, explicit=chosen is not None)
    tracking_ref = _tracking_ref(settings, remote, name)
    configured = f"branch.{branch}.merge" in settings
    fetched, pushed = remotes[remote]
    home = next((it for it in pushed if it.is_way_to(fetched)), pushed[0])
    is_fetched = home.is_way_to(fetched)
    fetch = Link(remote, fetched.endpoint, {})
    if is_fetched and len(pushed) == 1:
        push = Link(remote, home.endpoint, {f"remote.{remote}.mirror": "false"})
        return Upstream(remote, name, fetch, push, [], tracking_ref, None, configured, may_create)
    # Git moves one tracking ref for all these repositories, so that ref says nothing of any.
    push = _alias(settings, remote, home)
    return Upstream(
        remote,
        name,
        fetch=fetch if is_fetched else push,
        push=push,
        copies=[_alias(settings, remote, it) for it in pushed if it != home],
        tracking_ref=f"refs/branchworker/remotes/{remote}/{name}",
        users_ref=tracking_ref,
        configured=configured,
        may_create=may_create,
    )


def pushes_to_url(settings: Settings) -> bool:
    """Whether any branch is pushed with no named remote, as after `git push -u URL`."""
    return _bare_url(settings, filter(_REMOTE_KEY.fullmatch, settings)) is not None


def _bare_url(settings: Settings, keys: Iterable[str]) -> str | None:
    """In a clone with no remotes. A default such as `origin` may be meant for other clones."""
    for key in keys:
        value = _last(settings, key)
        if value not in ("", ".") and (key.startswith("branch.") or re.search("[/:]", value)):
            return value
    return None


def _remote_keys(branch: str) -> tuple[str, ...]:
    return f"branch.{branch}.pushremote", "remote.pushdefault", f"branch.{branch}.remote"


def _push_remote(settings: Settings, remotes: Mapping[str, RemoteUrls], branch: str) -> str:
    for key in _remote_keys(branch):
        if name := _last(settings, key):
            return name
    if len(remotes) > 1 and "origin" not in remotes:
        raise InvalidInput(
            f"branch {branch} has no upstream and the clone has several remotes;"
            f" choose one with `git push --set-upstream REMOTE {branch}`"
        )
    return "origin" if "origin" in remotes else next(iter(remotes))


def _push_branch(
    settings: Settings, remote: str, branch: str, *, explicit: bool
) -> tuple[str, bool]:
    """Its name on the remote, and whether Git would create it there."""
    if refspecs := settings.get(f"remote.{remote}.push"):
        return _by_refspecs(refspecs, remote, branch)
    if is_true(_last(settings, f"remote.{remote}.mirror")):
        return branch, True
    mode = _last(settings, "push.default") or "simple"
    merged = _last(settings, f"branch.{branch}.merge").removeprefix(_HEADS)
    pulls_from = _last(settings, f"branch.{branch}.remote")
    if mode == "nothing" and not explicit:
        raise InvalidInput(
            f"push.default is `nothing`, so Git names no place for {branch};"
            f" give --remote {remote} to sync it there"
        )
    if mode in ("current", "matching") or not merged:
        return branch, mode != "matching"
    if mode in ("upstream", "tracking"):
        if pulls_from != remote and not explicit:
            raise InvalidInput(
                f"Git is set to push {branch} to {remote} and to its upstream, which is not on"
                f" {remote}; `git config push.default current` syncs it with {branch} there"
            )
        return merged if pulls_from == remote else branch, True
    if pulls_from == remote and merged != branch:
        raise InvalidInput(
            f"{branch} tracks {remote}/{merged}, and `git push` would not guess which of the two"
            f" names is meant. `git config push.default current` syncs it with {remote}/{branch},"
            f" and `git config push.default upstream` with {remote}/{merged}"
        )
    return branch, True


def _by_refspecs(refspecs: Sequence[str], remote: str, branch: str) -> tuple[str, bool]:
    ref, found = _HEADS + branch, []
    for refspec in refspecs:
        source, _, destination = refspec.removeprefix("+").partition(":")
        if source in ("HEAD", "@", branch, f"heads/{branch}"):
            source = ref
        if mapped := _mapped(source, destination or source, ref):
            found.append(mapped if mapped.startswith("refs/") else _HEADS + mapped)
    is_matching = not found and any(it.removeprefix("+") == ":" for it in refspecs)
    names = [it.removeprefix(_HEADS) for it in found if it.startswith(_HEADS)]
    if not (names or is_matching) or _is_excluded(refspecs, ref):
        raise InvalidInput(
            f"remote.{remote}.push sends {branch} to no branch of {remote}; to sync it, run"
            f" `git config --add remote.{remote}.push {ref}:{ref}`"
        )
    return branch if is_matching or branch in names else names[0], not is_matching


def _tracking_ref(settings: Settings, remote: str, name: str) -> str:
    refspecs, ref = settings.get(f"remote.{remote}.fetch", ()), _HEADS + name
    for refspec in () if _is_excluded(refspecs, ref) else refspecs:
        source, _, destination = refspec.removeprefix("+").partition(":")
        if mapped := _mapped(ref if source == name else source, destination, ref):
            if mapped.startswith(_HEADS) or not mapped.startswith("refs/"):
                raise InvalidInput(
                    f"remote.{remote}.fetch writes {name} over a local branch; set it to"
                    f" +refs/heads/*:refs/remotes/{remote}/*"
                )
            return mapped
    return f"refs/remotes/{remote}/{name}"


def _mapped(source: str, destination: str, ref: str) -> str | None:
    before, star, after = source.partition("*")
    if not star:
        return destination if source == ref else None
    found = re.fullmatch(f"{re.escape(before)}(.*){re.escape(after)}", ref)
    return destination.replace("*", found[1]) if found else None


def _is_excluded(refspecs: Sequence[str], ref: str) -> bool:
    return any(_mapped(it[1:], ref, ref) for it in refspecs if it.startswith("^"))


def _alias(settings: Settings, remote: str, url: Url) -> Link:
    """A remote with this URL alone. The longest rule wins, so Git does not rewrite it again."""
    config = {f"remote.{_ALIAS}.{key}": url.text for key in ("url", "pushurl")}
    config[f"url.{url.text}.insteadOf"] = url.text
    for key in _TRANSPORT_SETTINGS:
        if f"remote.{remote}.{key}" in settings:
            config[f"remote.{_ALIAS}.{key}"] = _last(settings, f"remote.{remote}.{key}")
    return Link(_ALIAS, url.endpoint, config)


def _last(settings: Settings, key: str) -> str:
    return settings.get(key, [""])[-1]
