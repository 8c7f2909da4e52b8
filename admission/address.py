"""Reading the many ways to spell a Git remote.

No error here quotes the URL: in a malformed one, nobody can tell which part is the password.
"""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

from branchworker.events.errors import InvalidInput

_DEFAULT_PORTS = {"http": 80, "https": 443, "ssh": 22, "git": 9418}
_SCHEME_ALIASES = {"git+ssh": "ssh", "ssh+git": "ssh"}

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_REMOTE_HELPER = re.compile(r"[A-Za-z0-9][A-Za-z0-9+.-]*::")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_SCP_STYLE = re.compile(r"(?:(?P<user>[^/:]*)@)?(?P<host>\[[^]/]*\]|[^/:]*):(?P<path>.*)")
_HOST_NAME = re.compile(r"\w[\w.-]*|\[[0-9a-f:.]+(%\w+)?\]")
_SSH_PASSWORD = "an ssh URL cannot carry a password: use a key, or an https:// URL"


@dataclass(frozen=True, slots=True)
class Address:
    """A remote's location. `user` and `password` were taken out of an http(s) URL."""

    scheme: str
    url: str
    canonical: str
    host: str
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)


def parse_address(text: str) -> Address:
    text = text.strip()
    if not text:
        raise InvalidInput("the remote URL is empty")
    if text.startswith("-"):
        raise InvalidInput("the remote URL starts with '-', so Git would take it for an option")
    if _CONTROL_CHARACTER.search(text):
        raise InvalidInput("the remote URL contains a control character or is not valid Unicode")
    if _REMOTE_HELPER.match(text):
        raise InvalidInput("remote helpers such as ext:: are not supported: use https or ssh")
    if prefix := _SCHEME.match(text):
        scheme = _SCHEME_ALIASES.get(prefix[1].lower(), prefix[1].lower())
        rest = text[prefix.end() :]
        return _file_url(rest) if scheme == "file" else _network_url(scheme, rest)
    if scp := _SCP_STYLE.fullmatch(text):
        return _scp_style(scp)
    path = os.path.abspath(os.path.expanduser(text))
    return _local(path, path)


def _local(url: str, path: str) -> Address:
    real = os.path.realpath(path)
    return Address("file", url, canonical=real, host=real)


def _file_url(rest: str) -> Address:
    if rest.startswith("localhost/"):
        rest = rest.removeprefix("localhost")
    if not rest.startswith("/") or "%00" in rest:
        raise InvalidInput("a file URL needs an absolute path, as in file:///srv/site.git")
    return _local(f"file://{rest}", unquote(rest))


def _scp_style(match: re.Match[str]) -> Address:
    user, host, path = match["user"], match["host"].lower(), match["path"]
    if host in _DEFAULT_PORTS and path.startswith("/"):
        raise InvalidInput(f"the remote URL needs two slashes after '{host}:'")
    if re.match(r"[^/]*@[^/]*:", path):
        raise InvalidInput(_SSH_PASSWORD)
    if re.match(r"[^/]+@[^/]+/", path):
        raise InvalidInput("the remote URL has a password but no scheme: start it with https://")
    if not path or path.startswith("-"):
        raise InvalidInput("the remote URL needs a repository after the ':'")
    return _network("ssh", match[0], user, host, None, path)


def _network_url(scheme: str, rest: str) -> Address:
    if scheme not in _DEFAULT_PORTS:
        raise InvalidInput(
            f"the remote URL has the unknown scheme {scheme!r}: use https, http, ssh, git or file"
        )
    parts, port = _split(f"{scheme}://{rest}")
    host = (parts.hostname or "").lower()
    host = f"[{host}]" if ":" in host else host
    if scheme in ("ssh", "git"):
        if parts.password is not None:
            raise InvalidInput(_SSH_PASSWORD)
        return _network(scheme, f"{scheme}://{rest}", parts.username, host, port, parts.path)
    if re.search(r"[?# ]", rest):
        raise InvalidInput("the remote URL contains '?', '#' or a space: percent-encode it")
    url = f"{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    bare = _network(scheme, url, None, host, port, parts.path)
    user, password = (
        unquote(part, errors="surrogateescape") if part else None
        for part in (parts.username, parts.password)
    )
    return Address(scheme, url, bare.canonical, bare.host, user, password)


def _split(url: str) -> tuple[SplitResult, int | None]:
    try:
        parts = urlsplit(url)
        if parts.port != 0:
            return parts, parts.port
    except ValueError:
        pass  # Raised afresh below, because its message may quote the password.
    raise InvalidInput(
        "the remote URL has a bad host or port (special characters in a password must be"
        " percent-encoded)"
    )


def _network(
    scheme: str, url: str, user: str | None, host: str, port: int | None, path: str
) -> Address:
    if not _HOST_NAME.fullmatch(host) or unquote(user or "").startswith("-"):
        raise InvalidInput("the remote URL has no valid host name")
    default_port = _DEFAULT_PORTS[scheme]
    login = f"{user}@" if user else ""
    place = host if port in (None, default_port) else f"{host}:{port}"
    repository = path.strip("/").removeprefix("~/").removesuffix(".git").rstrip("/")
    canonical = f"{scheme}://{login}{place}/{repository}"
    return Address(scheme, url, canonical, host=f"{host}:{port or default_port}")
