"""A remote's words about a tenant's write, without the repository's address or others' paths."""

import re
from urllib.parse import quote, unquote

from branchworker.admission import Endpoint
from branchworker.events.text import printable

_REMOTE = "[the remote]"
_ELSEWHERE = "[elsewhere]"

# Text arrives through `printable`, which spells a line break or a colour as an escape.
_PIECE = re.compile(r"\\x1b\[[\d;]*m|\\[nrt]|(?P<word>(?:[^\s'\"`<>(),;\\]|\\(?![nrt]|x1b))+)")
_ON_A_SERVER = re.compile(
    r"(?:^|[=:\[])(?:~[\w.-]*|\.\.)?/[^/]+/"  # an absolute path, which no tenant's is
    r"|\w\.git(?![\w-])"
    r"|^[\w.-]+@[\w.-]+:\S"  # as ssh has it
    r"|://[^/:]*(?::[^/]*)?@|\b(?:ssh|git|file)://",
    re.IGNORECASE,
)
_FILE = re.compile(r"/[^/]*\.[^\W\d]|\w/[^/]+/")  # unlike and/or, or 3/10
_ABOUT = re.compile(r"^(?:\w+=|[0-9a-f]{7,40}:|[\[*]+|\./)")


class Masking:
    """Works on whole words, since a hook may know the repository by another host or directory."""

    def __init__(self, endpoint: Endpoint, branch: str, prefix: str) -> None:
        self._prefix = printable(prefix)
        self._ref = f"refs/heads/{branch}"
        self._literals = {printable(it) for it in (endpoint.url, endpoint.canonical)}
        if endpoint.is_local:
            places = ["/".join(endpoint.canonical.removesuffix(".git").split("/")[-2:])]
            hosts = []
        else:
            path = unquote(endpoint.canonical.split("/", 3)[3])
            tail = "/".join(path.split("/")[-2:])  # its owner and name
            # One name alone could be any word, and counts only with a host or with `.git`.
            places = [tail, quote(tail), quote(tail, safe="")] if "/" in tail else []
            host = re.escape(endpoint.host.rpartition(":")[0].strip("[]"))
            is_a_word = host.isalnum()
            hosts = [rf"(?<=[/@]){host}|{host}(?=[:/]\w)" if is_a_word else host]
        self._literals.update(printable(it) for it in places if " " in it)
        names = "|".join([*hosts, *(re.escape(printable(it)) for it in places)])
        self._address = re.compile(rf"(?<![\w.-])(?:{names})(?![\w-])", re.IGNORECASE)

    def __call__(self, words: str) -> str:
        for literal in sorted(self._literals, key=len, reverse=True):
            if not _PIECE.fullmatch(literal):  # it would fall into several words
                words = words.replace(literal, "/a/repository.git")
        return _PIECE.sub(self._piece, words)

    def _piece(self, found: re.Match[str]) -> str:
        if not (word := (found["word"] or "").rstrip(".:!?")):
            return found[0]
        return (self._mask(word) or word) + found[0][len(word) :]

    def _mask(self, word: str) -> str | None:
        subject = _ABOUT.sub("", word)
        is_own_path = bool(self._prefix) and f"{subject}/".startswith(self._prefix)
        if is_own_path or subject.rstrip("]") in (self._ref, self._ref.removeprefix("refs/heads/")):
            return None
        if self._address.search(word) or _ON_A_SERVER.search(word):
            return _REMOTE
        is_foreign_file = self._prefix and "://" not in word and _FILE.search(word)
        return _ELSEWHERE if is_foreign_file or subject.startswith("refs/heads/") else None
