"""Keeping credentials out of text that people or logs will see."""

import re
from collections import OrderedDict
from urllib.parse import quote

MASK = "***"

# Masking anything shorter would shred ordinary words, and show the secret by its gaps.
_SHORTEST_SECRET = 4
# Tokens rotate for as long as the process lives. Those in use are remembered again at each use.
_MOST_SPELLINGS = 20_000

_URL_USER_INFO = re.compile(r"(?P<ssh>ssh)?://(?P<user_info>[^/\s]+)@")

_spellings: OrderedDict[str, None] = OrderedDict()


def remember_secret(secret: str) -> None:
    """Have `redact` mask this from now on, plain or percent-encoded."""
    if len(secret) < _SHORTEST_SECRET:
        return
    for spelling in (secret, quote(secret, safe="", errors="surrogateescape")):
        _spellings[spelling] = None
        _spellings.move_to_end(spelling)
    while len(_spellings) > _MOST_SPELLINGS:
        _spellings.popitem(last=False)


def redact(text: str) -> str:
    """Mask every credential that an `Endpoint` has seen, and the user info of any URL."""
    present = [spelling for spelling in list(_spellings) if spelling in text]
    # Longest first, or a secret that contains another would be left half readable.
    for spelling in sorted(present, key=len, reverse=True):
        text = text.replace(spelling, MASK)
    return _URL_USER_INFO.sub(_mask_user_info, text)


def _mask_user_info(match: re.Match[str]) -> str:
    is_login_name = match["ssh"] and ":" not in match["user_info"]
    return match[0] if is_login_name else f"{match['ssh'] or ''}://{MASK}@"
