"""Reports from a service on another machine, or of another user."""

import json
import os
import re
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from branchworker.events.errors import BranchworkerError, InvalidInput

_TOKEN_VARIABLE = "BRANCHWORKER_TOKEN"
_PATIENCE = 300


def fetch_report(url: str, name: str, query: dict[str, Any]) -> Any:
    if not re.fullmatch(r"https?://[^@?#\s]+", url):
        raise InvalidInput("write --url like http://127.0.0.1:8417")
    token = os.environ.get(_TOKEN_VARIABLE, "").strip()
    if not re.fullmatch("[!-~]+", token):
        raise InvalidInput(f"--url needs the admin's or a target's token in {_TOKEN_VARIABLE}")
    try:
        request = Request(f"{url.rstrip('/')}/api/v1/{name}?{urlencode(query, doseq=True)}")
        request.add_unredirected_header("Authorization", f"Bearer {token}")
        try:
            with urlopen(request, timeout=_PATIENCE) as response:
                return json.load(response)
        except HTTPError as error:
            raise BranchworkerError(f"{url}: {json.load(error)['message']}") from None
    except OSError as error:
        raise BranchworkerError(f"cannot reach {url}: {getattr(error, 'reason', error)}") from None
    except (ValueError, LookupError, TypeError, HTTPException):
        raise BranchworkerError(f"{url} does not answer like a branchworker service") from None
