"""Tools for testing code that uses branchworker: real Git and real actors, without waiting."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self, overload

from branchworker.admission import WorkClass
from branchworker.events.authors import parse_author
from branchworker.events.durations import Duration, seconds
from branchworker.events.edits import DELETED, REGULAR, Delete, Write, check_edit
from branchworker.events.errors import InvalidInput, WaitTimeout
from branchworker.events.messages import Touched, summarize
from branchworker.events.paths import parse_branch
from branchworker.events.text import to_bytes, to_text
from branchworker.member import Member
from branchworker.service import Service
from branchworker.system.scratch import ScratchDirectory
from branchworker.target import Target
from branchworker.workers import mishaps
from branchworker.workers.clock import SystemClock, Timer, TimerQueue
from branchworker.workers.commits.fast_import import quote
from branchworker.workers.commits.tree import Tree, differences
from branchworker.workers.journal.pending import git_date
from branchworker.workers.mishaps import Mishap
from branchworker.workers.receipts import Receipt
from branchworker.workers.repository import Repository, commit_at, create_bare, resolve

__all__ = [
    "FailedPush",
    "Flush",
    "LostPush",
    "ManualClock",
    "RemoteCommit",
    "Save",
    "TemporaryRemote",
    "Tick",
    "advance",
    "send",
    "settle",
]


class ManualClock:
    """Pass it as `Service(clock=…)`. Windows, cooldowns and retries then wait for `advance`."""

    def __init__(self, start: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        self._epoch = start.timestamp()
        self._now = 0.0
        self._timers = TimerQueue()
        self._lock = threading.Lock()

    def now(self) -> float:
        return self._now

    def wall(self) -> float:
        return self._epoch + self._now

    def call_at(self, deadline: float, callback: Callable[[], None]) -> Timer:
        with self._lock:
            timer = self._timers.add(deadline, callback)
        self._fire_due()
        return timer

    def next_deadline(self) -> float | None:
        with self._lock:
            return self._timers.earliest()

    def advance(self, duration: Duration) -> None:
        """Jump ahead. To let workers act at each deadline on the way, use `testing.advance`."""
        self.advance_to(self._now + seconds(duration))

    def advance_to(self, moment: float) -> None:
        self._now = max(self._now, moment)
        self._fire_due()

    def set_date(self, date: datetime) -> None:
        """Change the calendar alone, as an administrator or NTP would."""
        self._epoch = date.timestamp() - self._now

    def _fire_due(self) -> None:
        while True:
            with self._lock:
                timer = self._timers.pop_due(self._now)
            if timer is None:
                return
            timer.fire()


@dataclass(frozen=True)
class Save:
    """Close this author's window with a message, as `Target.save` does."""

    message: str | None = None
    author: str | None = None


@dataclass(frozen=True)
class Flush:
    """Close the window and start a push. Unlike `Target.flush`, it neither waits nor raises."""


@dataclass(frozen=True)
class Tick:
    """Let this much time pass for the whole service, with all that it does meanwhile."""

    duration: Duration = 0


@dataclass(frozen=True)
class FailedPush:
    """The branch's next push does not reach the remote."""

    error: str = "the remote is unreachable"


@dataclass(frozen=True)
class LostPush:
    """The branch's next push reaches the remote, and its reply is lost."""

    error: str = "the connection broke before the reply"


Event = Write | Delete | Save | Flush | Tick | FailedPush | LostPush


@overload
def send(target: Target, *events: Write | Delete | Save) -> Receipt: ...
@overload
def send(target: Target, *events: Event) -> Receipt | None: ...
def send(target: Target, *events: Event) -> Receipt | None:
    """Put synthetic events in a branch's mailbox, in order, and return once it has handled them.

    Edits in a row are one call. The last call's receipt is returned. A push may still be running.
    """
    target._check_is_open()  # a forked child becomes a member here
    receipt = None if events else target.submit([])
    edits: list[Write | Delete] = []
    for event, following in pairwise([*events, None]):
        if isinstance(event, Write | Delete):
            edits.append(event)
            if not isinstance(following, Write | Delete):
                receipt, edits = target.submit(edits), []
        else:
            receipt = _send_one(target, event) or receipt
    target.worker.handled().result()
    return receipt


def _send_one(target: Target, event: Event | None) -> Receipt | None:
    worker, context = target.worker, target.worker.backlog.context
    match event:
        case Save(message, author):
            return target.save(author=author, message=message)
        case Flush():
            worker.flush(give_up=True)
        case Tick(duration) if isinstance(context.clock, ManualClock | SystemClock):
            _advance(target._member(), context.clock, duration)
        case FailedPush(error) | LostPush(error):
            branch = worker.backlog.remote_branch or worker.backlog.name
            mishap = Mishap(branch, isinstance(event, LostPush), error)
            mishaps.planned.setdefault(context.stopping, []).append(mishap)
        case _:
            raise InvalidInput(f"{event!r} cannot be sent to this service")
    worker.handled().result()
    return None


def settle(service: Service, timeout: Duration = 30) -> None:
    """Wait until nothing more happens without a new edit or the passing of time."""
    _settle(service._present(), timeout)


def _settle(member: Member, timeout: Duration = 30) -> None:
    context = member.context
    context.clock.wall()  # which notices a tick of freezegun's
    context.journal.catch_up()
    for _ in range(2):  # a clone's local commit can ask for another publication
        workers = member.registry.workers
        if wait([worker.when_idle() for worker in workers], seconds(timeout)).not_done:
            raise WaitTimeout(f"the workers did not settle within {timeout}")
        for worker in workers:
            worker.publisher.wait_until_idle()
    context.journal.catch_up()
    context.notifier.drain(seconds(timeout))


def advance(service: Service, duration: Duration) -> None:
    """Move the service's manual clock on, and let it settle at every deadline on the way."""
    clock = service.context.clock
    if not isinstance(clock, ManualClock):
        raise TypeError("this service was not given a ManualClock")
    _advance(service._present(), clock, duration)


def _advance(member: Member, clock: ManualClock | SystemClock, duration: Duration) -> None:
    span = seconds(duration)
    _settle(member)
    if isinstance(clock, SystemClock):  # its heartbeats are too many to stop at each
        clock.advance(span)
        fired = threading.Event()
        clock.call_at(clock.now(), fired.set)  # behind those that have come due
        fired.wait(30)
        _settle(member)
        return
    end = clock.now() + span
    while clock.now() < end:
        deadline = clock.next_deadline()
        clock.advance_to(end if deadline is None else min(deadline, end))
        _settle(member)


class RemoteCommit(NamedTuple):
    id: str
    author: str
    message: str
    paths: list[str]


class TemporaryRemote:
    """A bare repository that lasts as long as its `with` block."""

    def __init__(self) -> None:
        self._directory = ScratchDirectory(prefix="branchworker-")
        self.path = Path(self._directory.name).resolve() / "remote.git"
        self.url = str(self.path)
        create_bare(self.path, None)
        self._repository = Repository(self.path, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._directory.cleanup()

    def files(self, branch: str = "main") -> dict[str, bytes]:
        with self._repository.objects() as objects:
            files = Tree(objects, resolve(objects, f"refs/heads/{branch}")).files_below(b"")
            return {to_text(path): objects[entry.oid].read_raw() for path, entry in files}

    def commits(self, branch: str = "main") -> list[RemoteCommit]:
        """Oldest first."""
        commits = []
        with self._repository.objects() as objects:
            commit_id = resolve(objects, f"refs/heads/{branch}")
            while commit_id is not None:
                commit = commit_at(objects, commit_id)
                parent = next(map(str, commit.parent_ids), None)
                paths = sorted(to_text(it[0]) for it in differences(objects, parent, commit_id))
                author = f"{commit.author.name} <{commit.author.email}>"
                commits.append(RemoteCommit(commit_id, author, commit.message.strip(), paths))
                commit_id = parent
        return commits[::-1]

    def commit(
        self,
        files: Mapping[str, bytes | str | None],
        *,
        branch: str = "main",
        author: str = "Someone Else <else@example.com>",
        message: str | None = None,
    ) -> str | None:
        """Change the branch as plain Git would, with no rule of ours. None deletes a file."""
        ref, identity = f"refs/heads/{parse_branch(branch)}", to_bytes(parse_author(author))
        edits = [Delete(path) if it is None else Write(path, it) for path, it in files.items()]
        with self._repository.objects() as objects:
            parent = resolve(objects, ref) or resolve(objects, "HEAD")
            tree = Tree(objects, parent)
            changes, touched = [], list[Touched]()
            for edit in sorted((check_edit(it, b"", "") for it in edits), key=lambda it: it.mode):
                old, path = tree.file(edit.path), quote(edit.path)
                if edit.mode == DELETED and old is not None:
                    changes.append(b"D %s\n" % path)
                    touched.append(("Delete", edit.path, old.oid))
                elif edit.mode != DELETED and (old is None or old.oid != edit.oid):
                    mode = old.mode if old and old.mode in REGULAR else edit.mode
                    changes.append(b"M %o inline %s\n%s" % (mode, path, _data(edit.content)))
                    touched.append(("Update" if old else "Add", edit.path, edit.oid))
        if not changes:
            return None
        stream = [
            b"commit %s\nmark :1\n" % ref.encode(),
            b"committer %s %s\n" % (identity, git_date(time.time()).encode()),
            _data(to_bytes(message or summarize(touched)) + b"\n"),
            b"from %s\n" % parent.encode() if parent else b"",
            *changes,
            b"\nget-mark :1\ndone\n",
        ]
        command = ["fast-import", "--quiet", "--done"]
        result = self._repository.git(command, WorkClass.INTERACTIVE, stdin=stream, check=False)
        if (
            "Not updating" in result.stderr or "cannot lock ref" in result.stderr
        ):  # a push came first
            return self.commit(files, branch=branch, author=author, message=message)
        if result.returncode:
            raise result.error()
        return result.stdout.decode().strip()

    def go_offline(self) -> None:
        """Every fetch and push fails until `go_online`."""
        self._repository = Repository(self.path.rename(self.path.with_name("offline.git")), None)

    def go_online(self) -> None:
        self._repository = Repository(self._repository.git_dir.rename(self.path), None)


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)
