"""A remote's words about a tenant's write, without the repository's address or others' paths.

What is hidden does not depend on who the neighbours are. If it did, a tenant could have its guesses
quoted, as the names of its files, and see which of them disappear.
"""

import re
from urllib.parse import quote, unquote

from branchworker.admission import Endpoint
from branchworker.events.text import printable

_REMOTE = "[the remote]"
_ELSEWHERE = "[elsewhere]"
_LONGEST = 4000

# `printable` spells a line break or a colour as an escape.
_CLAUSE_END = re.compile(r"([,;:.] +|\\[nr])")
_PIECE = re.compile(r"\\x1b\[[\d;]*m|\\[nrt]|(?P<word>(?:[^\s'\"`<>(),;\\]|\\(?![nrt]|x1b))+)")
_LABEL = re.compile(r"^(?:\w+=|[0-9a-f]{7,40}:|[\[*]+|\./)")
_ON_A_SERVER = re.compile(
    r"(?:^|[=:\[])(?:~[\w.-]*|\.\.)?/[^/]+/"  # an absolute path, which no tenant's is
    r"|\w\.git(?![\w-])"
    r"|^[\w.-]+@[\w.-]+:\S"  # as ssh has it
    r"|://[^/]*@|\b(?:ssh|git|file)://",
    re.IGNORECASE,
)
_NO_PATH = re.compile(r"[^/]*|.*://.*|/|\d+/\d+|and/or|i/o|n/a|[kmg]i?b/s", re.IGNORECASE)


class Masking:
    """Works on whole words, since a hook may know the repository by another host or directory."""

    def __init__(self, endpoint: Endpoint, branch: str, prefix: str) -> None:
        self._prefix = printable(prefix)
        self._branch = branch
        if endpoint.is_local:
            path, hosts = endpoint.canonical.removesuffix(".git"), []
        else:
            path = unquote(endpoint.canonical.split("/", 3)[3])
            host = re.escape(endpoint.host.rpartition(":")[0].strip("[]"))
            is_a_word = host.isalnum()
            hosts = [rf"(?<=[/@]){host}|{host}(?=[:/]\w)" if is_a_word else host]
        # Its owner and name. The name alone could be any word.
        tail = "/".join(path.split("/")[-2:])
        places = [printable(tail), quote(tail, errors="replace")] if "/" in tail else []
        places += [it.replace("/", "%2F") for it in places]
        names = "|".join([*hosts, *map(re.escape, places)])
        self._address = re.compile(rf"(?<![\w.-])(?:{names})(?![\w-])", re.IGNORECASE)
        spellings = [printable(endpoint.url), printable(endpoint.canonical), *places]
        self._several_words = [it for it in spellings if not _PIECE.fullmatch(it)]

    def __call__(self, words: str, *, hide_paths: bool) -> str:
        words = printable(words)
        for spelling in self._several_words:
            words = words.replace(spelling, "a.git")
        if len(words) > _LONGEST:  # between words, since half of an address would not be known
            words = words[:_LONGEST].rpartition(" ")[0] + " …"
        return "".join(self._clause(it, hide_paths) for it in _CLAUSE_END.split(words))

    def _clause(self, clause: str, hide_paths: bool) -> str:
        """One that names only others' files goes whole, since a name may hold spaces."""
        names_own = names_foreign = False

        def masked(found: re.Match[str]) -> str:
            nonlocal names_own, names_foreign
            word = (found["word"] or "").rstrip(".:!?")
            subject, ending = _LABEL.sub("", word).rstrip("]"), found[0][len(word) :]
            if self._prefix and f"{subject}/".startswith(self._prefix):
                names_own = True
            elif not word or subject.removeprefix("refs/heads/") == self._branch:
                pass
            elif self._address.search(word) or _ON_A_SERVER.search(word):
                return _REMOTE + ending
            elif hide_paths and self._is_foreign(subject):
                names_foreign = True
                return _ELSEWHERE + ending
            return found[0]

        shown = _PIECE.sub(masked, clause)
        return _ELSEWHERE if names_foreign and not names_own else shown

    def _is_foreign(self, word: str) -> bool:
        return not _NO_PATH.fullmatch(word) if self._prefix else word.startswith("refs/heads/")
