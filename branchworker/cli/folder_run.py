"""Runs one folder for `watch` and `sync`: chooses where it goes, and says what happens."""

import shlex
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchworker.cli import destination, dry_run
from branchworker.cli.console import Narrator, say, warn
from branchworker.cli.stopping import StopSignals
from branchworker.clones.clone import Clone
from branchworker.clones.setup import check_is_part_of, own_remote
from branchworker.control import ControlServer
from branchworker.events.durations import seconds
from branchworker.events.errors import InvalidInput, NotPublished
from branchworker.events.paths import parse_branch
from branchworker.events.text import counted, listed, printable
from branchworker.folders.layout import existing
from branchworker.folders.setup import FolderOptions
from branchworker.locations import name_for, state_dir_for
from branchworker.service import Service
from branchworker.settings import GitTarget, draft_policy
from branchworker.target import Target
from branchworker.workers.publishing.remote import Remote


@dataclass(frozen=True)
class Options:
    folder: Path
    remote: str | None
    branch: str | None
    path: str
    author: str | None
    author_from: Any
    message: str
    exclude: list[str] | None
    window: str
    max_window: str | None
    cooldown: str
    poll: str
    on_conflict: Any
    no_verify: bool
    state_dir: Path | None
    confirm_deletions: bool = False
    dry_run: bool = False


def watch(options: Options) -> int:
    run = _Run(options)
    with StopSignals() as stop, closing(run.open_service()) as service, Narrator(service.signals):
        run.add_target(service, watch=True)
        with ControlServer(service):
            stop.wait()
        say("Stopping: publishing what is left")
        return _report_left(service.close(), service)


def sync(options: Options) -> int:
    run = _Run(options)
    if options.dry_run:
        with dry_run.rehearsal(run.state_dir) as service:
            return dry_run.show(
                service, run.add_target(service, watch=False), options.confirm_deletions
            )
    service = run.open_service()
    try:
        with StopSignals(interrupts=True), Narrator(service.signals, failures=False) as narrator:
            target = run.add_target(service, watch=False)
            return _sync(service, target, narrator, options.confirm_deletions)
    except KeyboardInterrupt:
        warn("Interrupted: publishing what has been read")
        _report_left(service.close(), service)
        return 130
    finally:
        service.close(flush=False)


def _sync(service: Service, target: Target, narrator: Narrator, confirm_deletions: bool) -> int:
    assert target.folder is not None
    if confirm_deletions:
        target.folder.scan(confirm_deletions=True)
    try:
        target.flush()
        if not narrator.pushed and not target.worker.publisher.two_way:
            target.atomic([])  # nothing went out, so nothing has shown that the remote has it all
            target.flush()
    except NotPublished as error:
        raise NotPublished(f"{error} Nothing is lost: run this again to retry.") from None
    refused = service.refused(target.name)
    for write in refused:
        warn(f"Refused: {listed(write.paths)}: {write.reason}")
    if refused or target.folder.problems:
        held = len(refused) + len(target.folder.problems)
        warn(f"Not all of the folder is published: {counted(held, 'problem')}, named above")
        return 1
    if not narrator.pushed:
        say("Up to date")
    return 0


def _report_left(edits: int, service: Service) -> int:
    if edits:
        warn(
            f"{counted(edits, 'edit')} could not be published yet. Nothing is lost: the next run"
            f" takes them from the journal in {service.state_dir}"
        )
    return 1 if edits else 0


class _Run:
    """Checks every option before anything is stored."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._watched = existing(options.folder)
        self._name = name_for(self._watched)
        self.state_dir = (options.state_dir or state_dir_for(self._watched)).expanduser().resolve()
        draft_policy(
            self._name, options.path, options.window, options.max_window, options.on_conflict,
            options.message,
        )  # fmt: skip
        FolderOptions.checked(options.author, options.exclude or (), options.author_from)
        seconds(options.cooldown, "cooldown")
        seconds(options.poll, "poll")
        if options.branch is not None:
            parse_branch(options.branch)
        if self._watched.is_relative_to(self.state_dir):
            raise InvalidInput(f"{self._watched} cannot be, or lie in, its own state directory")
        self._remote: Remote | None = None
        self._clone_remote: str | None = None
        self._clone = Clone.containing(self._watched)
        if options.remote is not None:
            if self._clone is not None:
                self._clone_remote = own_remote(self._clone, options.remote)
            if self._clone_remote is None:
                self._clone, self._remote = None, Remote(options.remote)
        if self._clone is not None:
            self._check_fits_clone(self._clone)

    def open_service(self) -> Service:
        # Edits that an earlier run accepted for another remote wait until that one is named again.
        return Service(self.state_dir, push_cooldown=self._options.cooldown, resume=False)

    def add_target(self, service: Service, *, watch: bool) -> Target:
        options = self._options
        shared: dict[str, Any] = {
            "window": options.window,
            "max_window": options.max_window,
            "on_conflict": options.on_conflict,
            "message": options.message,
        }
        source: dict[str, Any] = {
            "author": options.author,
            "exclude": options.exclude or (),
            "author_from": options.author_from,
        }
        verb = "Watching" if watch else "Syncing"
        if self._clone is not None:
            branch = self._clone.own_branch()
            upstream = self._clone.upstream(branch, self._clone_remote)
            where = (
                f"syncing both ways with {upstream.branch} of {upstream.endpoint.url}"
                if upstream
                else "with no remote to push to"
            )
            say(printable(f"{verb} {self._watched}: committing to {branch}, {where}"))
            return service.add_clone(
                self._watched, watch=watch, poll=options.poll, remote=self._clone_remote,
                verify=not options.no_verify, **shared, **source,
            )  # fmt: skip
        remote, branch = self._destination(service)
        target = service.add_target(GitTarget(self._name, remote, branch, options.path, **shared))
        place = f"{options.path.strip('/')}/ on " if target.policy.prefix else ""
        url = remote.endpoint.url
        banner = [f"{verb} {self._watched}: publishing to {place}{branch} of {url}"]
        if self._remote is None and not options.dry_run:
            banner.append(f"To get the history: git clone --branch {branch} {shlex.quote(url)}")
        folder = target.attach(self._watched, **source)
        for line in banner:
            say(printable(line))
        if watch:
            target.follow(folder)
        return target

    def _destination(self, service: Service) -> tuple[Remote, str]:
        branch = self._options.branch
        before = destination.last_used(service.context.journal, self._name)
        remote = self._remote or Remote(destination.embedded_path(self.state_dir))
        same = before is not None and before.remote == remote.endpoint.canonical
        if self._remote is None:
            if before is not None and not same and not before.is_clone and before.tip is not None:
                raise InvalidInput(
                    f"{self._watched} was last published to {before.settings['url']}; name it"
                    " with --remote, or start a local history with another --state-dir"
                )
            branch = branch or (before.name if before and same else "main")
            if self._options.dry_run and not destination.embedded_path(self.state_dir).is_dir():
                return Remote(destination.embedded_remote(service.state_dir, branch)), branch
            destination.embedded_remote(self.state_dir, branch)
        elif before is not None and same:
            branch = branch or before.name
        else:
            destination.check_local(remote)
        return remote, branch or destination.default_branch(remote, service.state_dir)

    def _check_fits_clone(self, clone: Clone) -> None:
        options = self._options
        clone.check_supported()
        check_is_part_of(clone, self._watched)
        branch = clone.own_branch()
        if options.path:
            raise InvalidInput("--path does not apply to a clone, whose files stay where they are")
        if options.branch not in (None, branch):
            raise InvalidInput(
                f"the clone is on {branch}; to publish {options.branch}, switch to it first"
            )
