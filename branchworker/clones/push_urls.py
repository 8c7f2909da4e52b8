"""A remote's further push URLs. They follow the one that is fetched, and hold nothing up."""

from branchworker.admission import GitError, WorkClass
from branchworker.clones.local_branch import LocalBranch
from branchworker.clones.routing import Upstream

LAGGING_COPY = ", another push URL of "  # how its problem is known in a stored status


class OtherPushUrls:
    def __init__(self, local: LocalBranch, *, verify: bool) -> None:
        self.troubles: dict[str, str] = {}  # by URL
        self._local = local
        self._options = [] if verify else ["--no-verify"]
        self._sent: dict[str, str] = {}  # the refspec that each URL last took

    def update(self, upstream: Upstream | None, tip: str | None, work: WorkClass) -> None:
        """Never by force: what somebody pushed only there is theirs."""
        troubles = {}
        for link in upstream.copies if upstream and tip else ():
            assert upstream is not None
            url, refspec = link.endpoint.url, f"{tip}:refs/heads/{upstream.branch}"
            if self._sent.get(url) == refspec:
                continue
            command = ["push", "--progress", "--no-follow-tags", *self._options]
            try:
                self._local.clone.git(
                    [*command, "--", link.name, refspec],
                    work,
                    config={**link.config, "lfs.forceProgress": "true"},
                    endpoint=link.endpoint.for_git_lfs(),
                )
            except GitError as error:
                troubles[url] = f"{url}{LAGGING_COPY}{upstream.remote}, lags: {error}"
                if url not in self.troubles:
                    self._local.tell(troubles[url])
            else:
                self._sent[url] = refspec
        self.troubles = troubles
