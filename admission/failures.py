"""Why Git failed, and what a person can do about it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from branchworker.admission.redaction import redact
from branchworker.events.errors import BranchworkerError


class Failure(StrEnum):
    AUTHENTICATION = "authentication"
    NETWORK = "network"
    TIMEOUT = "timeout"
    MOVED = "moved"
    REFUSED = "refused"
    OTHER = "other"


class Blame(Enum):
    """What a known wording says that a refusal is about."""

    CONTENT = auto()  # something that the push holds
    REMOTE = auto()  # any push would be refused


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
    Failure.MOVED: "Another writer was faster; the next try will fetch, and push again.",
    Failure.REFUSED: "Change what the remote objects to, or ask its owner to allow it.",
    Failure.OTHER: "Fix what Git reports and try again.",
}


@dataclass(frozen=True, slots=True)
class _Symptom:
    pattern: str
    kind: Failure
    remedy: str | None = None
    host_answered: bool = False
    blame: Blame | None = None


_HTTP = r"(?:returned error: |HTTP )"
_THROTTLED = _HTTP + "429|: Rate limit exceeded"  # the second is Git LFS

_SEND_LESS = "Send less at once, or raise the size limit of the server or its proxy."


def _refusal(pattern: str, blame: Blame | None, remedy: str) -> _Symptom:
    return _Symptom(pattern, Failure.REFUSED, remedy, blame=blame)


# What hosts say of a push. fixtures/verdicts.py has the messages in full.
_VERDICTS = (
    _Symptom(
        r"fatal error in commit_refs|push operation timed out|gitea: internal server error"
        r"|Fatal error: Server error"  # Git LFS
        r"|\[remote rejected\].*\(internal server error|repository is temporarily read-only",
        Failure.NETWORK,
        "The server is in trouble: try again later.",
        host_answered=True,
    ),
    _Symptom(r"\bTF401028: ", Failure.MOVED),
    _refusal(
        r"would cause it to exceed the size limit|would exceed storage limits|over its data quota"
        r"|exceeded its LFS budget|repository (has exceeded its|is over the) size limit",
        Blame.REMOTE,
        "The repository's storage quota is full: free some space there, or raise the quota.",
    ),
    _refusal(
        r"repository was archived|an archived project|repo(sitory)?:? (\S+ )?is archived",
        Blame.REMOTE,
        "The repository is archived: unarchive it, or publish to another.",
    ),
    _refusal(
        r"\bGH001\b|exceeds GitHub's file size limit",
        Blame.CONTENT,
        "Track the file with Git LFS, or leave it out.",
    ),
    _refusal(
        r"push cannot contain secrets|\bGH009: Secrets detected",
        Blame.CONTENT,
        "Take the secret out of the file, or allow it at the address that the host gives.",
    ),
    _refusal(
        r"is protected from changing file|to create or update workflow|\bVS403729\b",
        Blame.CONTENT,
        "Leave that path out, or ask the repository's owner to allow it.",
    ),
    _refusal(
        r"cannot update locked files|is locked in Git LFS by",
        Blame.CONTENT,
        "Ask whoever holds the Git LFS lock to release it.",
    ),
    _refusal(
        r"^ *\[[0-9a-f]{64}\] .*: \[4(13|22)\]|client error.*/[0-9a-f]{64}\b.* HTTP 4(13|22)",
        Blame.CONTENT,
        "The LFS server does not take this file: leave it out, or raise the size limit there.",
    ),
    _refusal(
        r"unable to find source for object [0-9a-f]{64}|^ *\(missing\) .* \([0-9a-f]{64}\)",
        Blame.CONTENT,
        "The file is an LFS pointer whose content is nowhere: put the real file in its place.",
    ),
    _refusal(
        r"must have verified signatures|protected from unverified commit|commit must be signed",
        Blame.REMOTE,
        "Sign commits with a key that the host knows.",
    ),
    _refusal(
        r"invalid (author|committer)\)|committer email .* is not verified|cannot push commits for",
        None,
        "Commit with an email address that the host knows for this account.",
    ),
    _refusal(
        r"\bGH007: ",
        None,
        "Commit with the account's noreply address, or let the host publish the private one.",
    ),
    _refusal(
        r"commit message does not follow the pattern|missing Change-Id in",
        None,
        "Give commits a message that the host's rule allows.",
    ),
    _refusal(
        r"\bGH006\b|\bTF402455\b|changes must be made through a pull request|prohibited by gerrit"
        r"|not allowed to push (code )?to protected branch|permission denied to update branch",
        Blame.REMOTE,
        "The branch is protected: publish to another branch, or let this account push to it.",
    ),
)

# The first match decides. A verdict on a ref comes before the transport's complaints, because a
# hook may say anything, "permission denied" included.
_SYMPTOMS = (
    *_VERDICTS,
    _Symptom(r"\[remote rejected\].*hook declined", Failure.REFUSED),
    _Symptom(
        r"no space left on device|disk quota exceeded|out of diskspace",
        Failure.OTHER,
        "Free some disk space, here or on the remote.",
    ),
    _Symptom(
        r"unable to create temporary object directory|insufficient permission for adding"
        r"|\.lock': (permission denied|read-only file system)",
        Failure.OTHER,
        "Make the repository writable for this user.",
    ),
    _refusal(
        r"' exists; cannot create '|\(refname conflict\)|cannot process '.*' at the same time",
        Blame.REMOTE,
        "Git cannot keep a branch a/b beside a branch a: use another name, or delete the other.",
    ),
    _Symptom(
        r"\[(remote )?rejected\].*\((stale info|fetch first|non-fast.forward|remote ref updated"
        r"|failed to (update ref|lock)|cannot lock ref)"
        r"|cannot lock ref .*(but expected|reference already exists|unable to resolve reference"
        r"|\.lock': File exists)"
        r"|\((incorrect old value provided|reference already exists|reference does not exist)\)",
        Failure.MOVED,
    ),
    _refusal(
        r"branch is currently checked out",
        Blame.REMOTE,
        "Publish to a bare repository, or to a branch that is not checked out there.",
    ),
    _refusal(_HTTP + r"413\b|exceeds maximum allowed size", Blame.CONTENT, _SEND_LESS),
    _refusal(
        r"^remote: .*fsck error", Blame.CONTENT, "Leave out what the remote's fsck objects to."
    ),
    # Neither says anything about a write: the pack was damaged, or the remote could not store it.
    _Symptom(
        r"\((unpacker error|missing necessary objects|unable to migrate objects)", Failure.OTHER
    ),
    _Symptom(r"\[remote rejected\]", Failure.REFUSED),
    _Symptom(
        r"does not support --signed push",
        Failure.OTHER,
        "The server takes no signed pushes: set push.gpgSign to if-asked.",
    ),
    _Symptom(
        r"does not support push options",
        Failure.OTHER,
        "The server takes no push options: unset push.pushOption.",
    ),
    _Symptom(
        r"does not support this repository's hash algorithm|mismatched algorithms",
        Failure.OTHER,
        "The remote uses SHA-256, which is not supported: create it with --object-format=sha1.",
    ),
    _Symptom(
        r"enforced SAML SSO",
        Failure.AUTHENTICATION,
        "Authorize the key or token for the organization's single sign-on.",
    ),
    _Symptom(
        r"has been marked as read only|deploy key does not have write access|\bTF401027\b"
        r"|not allowed to (push|upload) code|write access to repository not granted",
        Failure.AUTHENTICATION,
        "The key or token may only read: give it write access to the repository.",
    ),
    _Symptom(r"ssh key has expired", Failure.AUTHENTICATION, "Add a new ssh key to the account."),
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
        rf"|permission to .* denied|{_HTTP}40[13]|authorization error|credentials for .* not found",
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
    _Symptom(_THROTTLED, Failure.NETWORK, "The server limits requests: wait, or push less often."),
    _Symptom(_HTTP + r"5\d\d", Failure.NETWORK, "The server is in trouble: try again later."),
    _Symptom(
        r"ssl certificate|certificate verif|certificate subject name|x509: ",
        Failure.NETWORK,
        "Check the server's certificate, or name its authority in Git's http.sslCAInfo.",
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
    # Git LFS
    r"|Uploading LFS objects:|Errors logged to |Use `git lfs logs last`|\$ git config lfs\."
    r"|Locking support detected on|Remote .* does not support the Git LFS locking API"
    r"|warning: current Git remote contains credentials"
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

    @property
    def blame(self) -> Blame | None:
        return self._symptom.blame if self._symptom else None

    @property
    def is_throttling(self) -> bool:
        return self.kind is Failure.NETWORK and bool(re.search(_THROTTLED, self.stderr))

    @property
    def is_server_error(self) -> bool:
        return self.kind is Failure.NETWORK and bool(re.search(_HTTP + r"5\d\d", self.stderr))

    def ignoring(self, names: Iterable[str]) -> "GitError":
        """The remote's verdict on a ref, classified without the files that it names."""
        pattern = "|".join(map(re.escape, names))
        if not pattern or "[remote rejected]" not in self.stderr.rpartition("\n")[2]:
            return self
        symptom = _first_symptom(re.sub(pattern, "it", self.stderr, flags=re.I))
        if symptom is None:
            return self
        remedy = symptom.remedy or _GENERAL_REMEDIES[symptom.kind]
        judged = GitError(symptom.kind, self.detail, self.stderr, remedy=remedy)
        judged._symptom = symptom
        return judged

    def __str__(self) -> str:
        detail = "; ".join(line.rstrip(".?") for line in self.detail.splitlines())
        return f"{_CAUSES[self.kind]}: {detail}. {self.remedy}"


def diagnose(report: str, stderr: str, returncode: int) -> GitError:
    """Classify a failure from `report`, which is all that Git said about it."""
    symptom = _first_symptom(report)
    report = _PROMPT_REFUSED.sub(r"\1 wants a valid credential (HTTP 401)", report)
    detail = without_noise(report)
    if len(detail) > _LONGEST_DETAIL:
        detail = f"{detail[: _LONGEST_DETAIL // 2]}\n[...]\n{detail[-_LONGEST_DETAIL // 2 :]}"
    ending = f"exit status {returncode}" if returncode >= 0 else f"killed by signal {-returncode}"
    return GitError(symptom.kind if symptom else Failure.OTHER, detail or ending, stderr)


def without_noise(report: str) -> str:
    lines = (" ".join(line.split()) for line in report.splitlines())
    return "\n".join(dict.fromkeys(line for line in lines if line and not _NOISE.match(line)))


def _first_symptom(text: str, kind: Failure | None = None) -> _Symptom | None:
    for symptom in _SYMPTOMS:
        if kind in (None, symptom.kind) and re.search(symptom.pattern, text, re.I | re.M):
            return symptom
    return None
