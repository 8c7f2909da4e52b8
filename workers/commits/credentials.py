"""Private keys and well-known credentials files. A short list, not a scanner."""

import re

LARGEST = 64 * 1024  # of a file that is judged by its content

_TEMPLATE = re.compile(rb"(?i)[._-](example|sample|template|tmpl|tpl|dist|defaults?|schema)(\.|\Z)")
_NAME = re.compile(
    rb"(?s)\.env([.-].+)?|[._]netrc|\.git-credentials|\.pgpass|\.vault-token|\.s3cfg|\.dockercfg"
    rb"|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|secring\.gpg|application_default_credentials\.json"
    rb"|credentials\.tfrc\.json|.+\.(p12|pfx)"
)
_PLACES = (
    b"/.aws/credentials",
    b"/.cargo/credentials",
    b"/.cargo/credentials.toml",
    b"/.config/gcloud/credentials.db",
    b"/.config/gh/hosts.yml",
    b"/.config/git/credentials",
    b"/.config/rclone/rclone.conf",
    b"/.docker/config.json",
    b"/.gem/credentials",
    b"/.kube/config",
)
_GPG_KEYS = b"/private-keys-v1.d"
_SETTINGS = (b".npmrc", b".pypirc", b".my.cnf")  # harmless unless they hold a password
_PASSWORD = re.compile(rb"(?im)^[^#;\n]*(_auth|_authToken|password)[ \t]*[=:][ \t]*[\"']?[^\s$\"']")
_VARIABLES = (
    b".envrc",
    b".env",
)  # ends of names. Most hold only settings, and are meant to be shared
_SECRET_VARIABLE = re.compile(
    rb"(?im)^[ \t]*(export[ \t]+)?\w*?((secret|token|passw(or)?d|_pass|(_|api)key)[ \t]*=[ \t]*"
    rb"[\"']?[^\s$`#\"']|=[\"']?[\w+]+://[^\s:/@]*:[^\s$/@]+@)"
)
_PEM = rb"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----"
_KEY_FILE = re.compile(
    rb"(?s)(\xef\xbb\xbf)?\s*+([#;][^\n]*\n\s*+)*+"  # a byte order mark, and comments
    rb"(" + _PEM + rb"|PuTTY-User-Key-File-|\0GITCRYPTKEY|AGE-SECRET-KEY-1"
    # A bundle that starts with a certificate, or with OpenSSL's description of what follows.
    rb"|(-----BEGIN |(Bag|Key) Attributes|Certificate:|(\w+ )?Private-Key:).*?\n" + _PEM +
    rb'|\{\s*"type": *"service_account".*?"private_key": *"' + _PEM + rb")"
)  # fmt: skip
_KEY_NAMES = (b".key", b".pem")  # whatever stands before the key
_BACKUP = re.compile(rb"(?i)([._ -](bak|backup|bkp|old|orig|save|prev|copy|\d+)\d*| \(\d+\))\Z")
_SHORTEST_TELLING_LINE = 6
_SETTING = re.compile(rb"\w[\"']?[ \t]*[=: ][ \t]*[^=\s]")
_MASKED = re.compile(
    rb"(?im)redact|hidden|removed|masked|scrubbed|censored|change.?me|placeholder|\*{3}|x{3}"
    rb"|[=:][ \t\"']*(<.*>|\$\{.*\})"
)
_CIPHERTEXT = re.compile(rb"\0|ENC\[|-----BEGIN (PGP MESSAGE|AGE )|age-encryption\.org/")


def kind_of_secret(file: bytes, content: bytes) -> str | None:
    """`file` is absolute, since the folder may be `~/.aws` itself."""
    while backup := _BACKUP.search(file, file.rfind(b"/") + 2):
        file = file[: backup.start()]
    if _is_key(file, content):
        return "a private key"
    directory, _, name = file.rpartition(b"/")
    if _NAME.fullmatch(name):
        is_known = not _TEMPLATE.search(name)
    elif name in _SETTINGS:
        is_known = _PASSWORD.search(content[:LARGEST]) is not None
    elif name.endswith(_VARIABLES):
        is_known = not _TEMPLATE.search(b"." + name) and bool(
            _SECRET_VARIABLE.search(content[:LARGEST])
        )
    else:
        is_known = file.endswith(_PLACES) or directory.endswith(_GPG_KEYS)
    return "a file of credentials" if is_known else None


def is_concealed(plain: bytes, filtered: bytes) -> bool:
    """A filter that only tidies a file leaves lines of it to be read."""
    lines = [line for line in map(bytes.strip, plain.splitlines()) if not line.startswith(b"#")]
    telling = [line for line in lines if len(line) >= _SHORTEST_TELLING_LINE] or [plain]
    return not any(line in filtered for line in telling)


def is_exposed(file: bytes, published: bytes, plain: bytes, *, has_filters: bool) -> bool:
    """Whether the `published` version of a secret that now reads `plain` was a readable one too.

    Nothing records whether a filter made it. Where one may have, only a common line tells.
    """
    return bool(kind_of_secret(file, published)) and _is_readable(
        file, published, plain, has_filters=has_filters
    )


def is_still_exposed(file: bytes, published: bytes, changed: bytes, *, has_filters: bool) -> bool:
    """The same for a known secret, whose path on the branch may not show that it is one."""
    judge = is_exposed if kind_of_secret(file, changed) else _is_readable
    return judge(file, published, changed, has_filters=has_filters)


def _is_readable(file: bytes, published: bytes, plain: bytes, *, has_filters: bool) -> bool:
    if not published or (_sets_a_secret(plain) and not _sets_a_secret(published)):
        return False
    if _is_key(file, published) or not is_concealed(plain, published):
        return True
    if has_filters or _MASKED.search(published):
        return False
    if b"\0" in plain:
        return published[:2] == plain[:2]  # the mark of its format
    return bool(_SETTING.search(published)) and not _CIPHERTEXT.search(published)


def _sets_a_secret(content: bytes) -> bool:
    """A clean-up may mask or drop those lines, and leave the other settings."""
    lines = content[:LARGEST].splitlines()
    return any(_SECRET_VARIABLE.match(line) and not _MASKED.search(line) for line in lines)


def _is_key(file: bytes, content: bytes) -> bool:
    if len(content) > LARGEST:
        return False
    return bool(
        _KEY_FILE.match(content) or (file.endswith(_KEY_NAMES) and re.search(_PEM, content))
    )
