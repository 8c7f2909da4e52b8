"""Finds out where a redirect leads. Git names the address only of one that it follows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from urllib.parse import urljoin

from branchworker.admission.endpoint import Endpoint
from branchworker.admission.redaction import redact
from branchworker.admission.result import GitResult

_REDIRECT = re.compile(r"^fatal: unable to access .* returned error: 30[12378]", re.MULTILINE)
# Without the query, which may hold a secret.
_LOCATION = re.compile(r"Recv header: location: *([^\s?#]+)", re.IGNORECASE)


def is_unfollowed_redirect(result: GitResult) -> bool:
    return result.returncode != 0 and bool(_REDIRECT.search(result.stderr))


def with_new_url(
    result: GitResult,
    endpoint: Endpoint,
    environment: Mapping[str, str],
    run: Callable[..., GitResult],
) -> GitResult:
    """Ask the same server again, and keep one header of the trace."""
    traced = {**environment, "GIT_TRACE_CURL": "1", "GIT_TRACE_CURL_NO_DATA": "1"}
    trace = run(["ls-remote", "--", endpoint.url, "HEAD"], environment=traced, stdin=None).stderr
    if (found := _LOCATION.search(trace)) is None:
        return result
    url = urljoin(f"{endpoint.url}/info/refs", found[1]).removesuffix("/info/refs")
    return replace(result, stderr=f"{result.stderr}\nThe server redirects to {redact(url)}")
