"""What a flush waits for, as steps that a thread or an event loop can wait through."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from typing import NamedTuple

from branchworker.admission import WorkClass
from branchworker.events.errors import NotPublished, Paused, WaitTimeout, cause_of
from branchworker.events.outcomes import CloseReason
from branchworker.events.text import listed
from branchworker.folders.folder import Folder
from branchworker.workers.branch import Branch
from branchworker.workers.clock import monotonic

_MOST_PASSES = 4

Steps = Generator[list[Future[None]], None, None]


class Flushing(NamedTuple):
    """With a timeout it waits through retries. Without one, or `give_up`, a failure ends it."""

    branches: Sequence[Branch]
    folders: Sequence[Folder]
    timeout: float | None
    give_up: bool = False
    reason: CloseReason = CloseReason.FLUSH
    after_scan: Callable[[], None] = lambda: None

    def run(self, began: float | None = None) -> None:
        """The timeout counts from `began`, or else from now."""
        deadline = self._deadline(began)
        with closing(self._steps()) as steps:
            for futures in steps:
                if wait(futures, _left(deadline)).not_done:
                    raise self._timed_out()

    async def run_async(self) -> None:
        import asyncio  # slow to load, and only its users need it

        deadline, steps = self._deadline(), self._steps()
        step: asyncio.Future[list[Future[None]] | None] | None = None
        try:
            while True:
                # On a thread, since a step may read the journal, which may be far away.
                step = asyncio.get_running_loop().run_in_executor(None, _next, steps)
                if (futures := await asyncio.shield(step)) is None:
                    return
                watched = asyncio.gather(*map(asyncio.wrap_future, futures), return_exceptions=True)
                try:
                    await asyncio.wait_for(watched, _left(deadline))
                except TimeoutError:
                    raise self._timed_out() from None
        finally:
            if step is None or step.done():
                steps.close()
            else:
                step.add_done_callback(lambda _: steps.close())

    def _deadline(self, began: float | None = None) -> float | None:
        return None if self.timeout is None else (began or monotonic()) + self.timeout

    def _steps(self) -> Steps:
        """A publication can show that a folder needs another look, as can the end of a pause."""
        folders = self.folders
        give_up = self.give_up or self.timeout is None
        for _ in range(_MOST_PASSES):
            scans = [folder.request_scan(WorkClass.INTERACTIVE) for folder in folders]
            yield scans
            self.after_scan()
            flushes = [
                branch.flush(give_up=give_up, reason=self.reason) for branch in self.branches
            ]
            try:
                yield flushes
            finally:
                for flush in flushes:
                    flush.cancel()
            self._check(flushes)
            paused = []
            for folder, scan in zip(folders, scans, strict=True):
                if isinstance(scan.exception(), Paused):
                    paused.append(folder)
                else:
                    scan.result()
            folders = [it for it in self.folders if it.outdated or it in paused]
            if not folders:
                return
        for scan in scans:
            scan.result()  # a folder that is still paused has not been taken in

    def _check(self, flushes: list[Future[None]]) -> None:
        failed = [
            (branch, error)
            for branch, flush in zip(self.branches, flushes, strict=True)
            if (error := flush.exception()) is not None
        ]
        if failed:
            error = failed[0][1]
            names = listed(list(dict.fromkeys(branch.backlog.name for branch, _ in failed)))
            verb = " or ".join(sorted({branch.publisher.verb for branch, _ in failed}))
            raise NotPublished(f"could not {verb} {names}: {cause_of(error)}") from error

    def _timed_out(self) -> WaitTimeout:
        failing = next((it for it in self.branches if it.health.error), None)
        cause = f"; {failing.backlog.name}: {failing.health.error}" if failing else ""
        return WaitTimeout(f"not everything was published within {self.timeout:g} s{cause}")


def _next(steps: Steps) -> list[Future[None]] | None:
    return next(filter(None, steps), None)


def _left(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - monotonic(), 0)
