"""Why Git failed, and what a person can do about it."""

import re
from dataclasses import dataclass
from enum import StrEnum

from branchworker.admission.redaction import redact
from branchworker.events.errors import BranchworkerError


class Failure(StrEnum):
    AUTHENTICATION = "authentication"
    NETWORK = "network"
    TIMEOUT = "timeout"
    MOVED = "moved"
    REFUSED = "refused"
    OTHER = "other"


_CAUSES = {
    Failure.AUTHENTICATION: "authentication failed",
    Failure.NETWORK: "the remote is unavailable",
    Failure.TIMEOUT: "Git timed out",
    Failure.MOVED: "the remote branch has moved",
    Failure.REFUSED: "the remote refused the push",
    Failure.OTHER: "Git failed",
}
_GENERAL_REMEDIES = {
    Failure.AUTHENTICATION: "Check that the token or key is valid and may write to the repository.",
    Failure.NETWORK: "Check the URL, the network and that the server is up.",
    Failure.TIMEOUT: "Check that the server responds and that no hook or helper is stuck.",
    Failure.MOVED: "Fetch the branch and push again on top of it.",
    Failure.REFUSED: "Change what the remote objects to, or ask its owner to allow it.",
    Failure.OTHER: "Fix what Git reports and try again.",
}


@dataclass(frozen=True, slots=True)
class _Symptom:
    pattern: str
    kind: Failure
    remedy: str | None = None
    host_answered: bool = False


_HTTP = r"(?:returned error: |HTTP )"

# The first match decides. A verdict on a ref comes before the transport's complaints, because a
# hook may say anything, "permission denied" included.
_SYMPTOMS = (
    _Symptom(r"\[remote rejected\].*hook declined", Failure.REFUSED),
    _Symptom(
        r"no space left on device|disk quota exceeded|out of diskspace",
        Failure.OTHER,
        "Free some disk space, here or on the remote.",
    ),
    _Symptom(
        r"unable to create temporary object directory|insufficient permission for adding",
        Failure.OTHER,
        "Make the repository writable for this user.",
    ),
    _Symptom(
        r"\[rejected\].*\((stale info|fetch first|non-fast-forward|remote ref updated)"
        r"|cannot lock ref .*(but expected|reference already exists|unable to resolve reference"
        r"|\.lock': File exists)"
        r"|\((incorrect old value provided|reference already exists|reference does not exist)\)",
        Failure.MOVED,
    ),
    _Symptom(
        r"branch is currently checked out",
        Failure.REFUSED,
        "Publish to a bare repository, or to a branch that is not checked out there.",
    ),
    _Symptom(r"\[remote rejected\]", Failure.REFUSED),
    _Symptom(
        _HTTP + "413|pack exceeds maximum allowed size",
        Failure.REFUSED,
        "Send less at once, or raise the size limit of the server or its proxy.",
    ),
    _Symptom(
        r"host identification has changed",
        Failure.AUTHENTICATION,
        "The server's host key has changed: verify the new one, then update known_hosts.",
    ),
    _Symptom(
        r"host key verification failed",
        Failure.AUTHENTICATION,
        "Verify the server's host key and add it to known_hosts, by connecting once with ssh.",
    ),
    _Symptom(
        r"permission denied \(\w|too many authentication failures",
        Failure.AUTHENTICATION,
        "Check that the server knows the ssh key; load a key with a passphrase into ssh-agent.",
    ),
    _Symptom(
        r"could not read (username|password)|authentication failed|access denied"
        rf"|permission to .* denied|{_HTTP}40[13]",
        Failure.AUTHENTICATION,
    ),
    _Symptom(
        r"repository .*not found|does not appear to be a git repository|repository not exported"
        rf"|repository .*does not exist|could not be found|cannot find repository|{_HTTP}404",
        Failure.NETWORK,
        "Check that the repository exists at this address and that the credential may see it.",
        host_answered=True,
    ),
    _Symptom(
        _HTTP + "30[1278]",
        Failure.NETWORK,
        "Use the URL that the server redirects to, often this one with .git at its end:"
        " a token is not sent through redirects.",
        host_answered=True,
    ),
    _Symptom(
        _HTTP + "429", Failure.NETWORK, "The server limits requests: wait, or push less often."
    ),
    _Symptom(_HTTP + r"5\d\d", Failure.NETWORK, "The server is in trouble: try again later."),
    _Symptom(
        r"ssl certificate|certificate verif|certificate subject name",
        Failure.NETWORK,
        "Check the server's certificate, or name its authority in GIT_SSL_CAINFO.",
    ),
    _Symptom(
        r"unable to access '\w+://|could not resolve|unable to (connect|look up)|rpc failed"
        r"|connection (refused|reset|closed|timed out)|network is unreachable|no route to host"
        r"|remote end hung up|unexpected disconnect|early eof|\[remote failure\]"
        r"|could not read from remote repository",
        Failure.NETWORK,
    ),
)

_NOISE = re.compile(
    r"hint:|To \S|From \S|remote:( error:)?$|@+$|Everything up-to-date"
    r"|error: failed to push some refs|Please make sure you have the correct access rights"
    r"|and the repository exists"
)
# What Git says after a 401, which would send the reader looking for a terminal.
_PROMPT_REFUSED = re.compile(r"fatal: could not read \w+ for ('.*'): terminal prompts disabled")
_LONGEST_DETAIL = 2000


class GitError(BranchworkerError):
    """Git failed, or could not start, after it was admitted. Holds no credential."""

    def __init__(
        self, kind: Failure, detail: str, stderr: str = "", *, remedy: str | None = None
    ) -> None:
        self.kind = kind
        self.detail = redact(detail)
        self.stderr = redact(stderr)
        self._symptom = _first_symptom(f"{self.detail}\n{self.stderr}", kind)
        self.remedy = remedy or (self._symptom and self._symptom.remedy) or _GENERAL_REMEDIES[kind]
        super().__init__(kind, self.detail, self.stderr)

    @property
    def host_is_failing(self) -> bool:
        """False for one mistyped repository, which should not slow its host's other users."""
        answered = self._symptom is not None and self._symptom.host_answered
        return self.kind in (Failure.NETWORK, Failure.TIMEOUT) and not answered

    def __str__(self) -> str:
        detail = "; ".join(line.rstrip(".") for line in self.detail.splitlines())
        return f"{_CAUSES[self.kind]}: {detail}. {self.remedy}"


def diagnose(report: str, stderr: str, returncode: int) -> GitError:
    """Classify a failure from `report`, which is all that Git said about it."""
    symptom = _first_symptom(report)
    report = _PROMPT_REFUSED.sub(r"\1 wants a valid credential (HTTP 401)", report)
    lines = (" ".join(line.split()) for line in report.splitlines())
    detail = "\n".join(dict.fromkeys(line for line in lines if line and not _NOISE.match(line)))
    if len(detail) > _LONGEST_DETAIL:
        detail = f"{detail[: _LONGEST_DETAIL // 2]}\n[...]\n{detail[-_LONGEST_DETAIL // 2 :]}"
    ending = f"exit status {returncode}" if returncode >= 0 else f"killed by signal {-returncode}"
    return GitError(symptom.kind if symptom else Failure.OTHER, detail or ending, stderr)


def _first_symptom(text: str, kind: Failure | None = None) -> _Symptom | None:
    for symptom in _SYMPTOMS:
        if kind in (None, symptom.kind) and re.search(symptom.pattern, text, re.IGNORECASE):
            return symptom
    return None
