"""Runs one folder for `watch` and `sync`: chooses where it goes, and says what happens."""

import gc
import os
import shlex
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from branchworker.admission import require_git
from branchworker.cli import absence, dry_run, remote_choice, renamed
from branchworker.cli.console import Narrator, say, warn
from branchworker.cli.locate import folders_in
from branchworker.cli.stopping import StopSignals
from branchworker.clones.clone import Clone
from branchworker.clones.opening import check_is_part_of, own_remote
from branchworker.command_sockets import member_socket
from branchworker.events.durations import seconds
from branchworker.events.errors import InvalidInput, NotPublished
from branchworker.events.outcomes import HOW_TO_END
from branchworker.events.paths import parse_branch
from branchworker.events.text import counted, listed, printable, to_text
from branchworker.folders.claims import already_watched
from branchworker.folders.layout import existing, layout_of
from branchworker.git_target import GitTarget, draft_policy
from branchworker.locations import has_state, local_history, name_for, state_dir_for, state_home
from branchworker.service import Service
from branchworker.settings import FolderOptions, TargetOptions, share_of
from branchworker.target import Target
from branchworker.workers.locks import FileLock, is_held
from branchworker.workers.publishing.remote import Remote

_MOST_ORPHANS = 3
_TELLING_LENGTH = 100  # of a subject, which a notice may cut short


@dataclass(frozen=True)
class Options:
    folder: str
    remote: str | None
    branch: str | None
    settings: dict[str, Any]  # of `TargetOptions` and `FolderOptions`
    cooldown: str
    poll: str
    no_verify: bool
    state_dir: Path | None
    confirm_deletions: bool = False
    dry_run: bool = False


def watch(options: Options) -> int:
    with StopSignals(interrupts=True):
        run = _Run(options, patient=True)
    with (
        StopSignals() as stop,
        ExitStack() as last,
        closing(run),
        closing(run.open_service()) as service,
        Narrator(service.signals, clone=run.work_tree),
    ):
        target = run.add_target(service, watch=True)
        with member_socket(service) as listener:  # before the banner, which scripts wait for
            run.announce("Watching", service, target)
            if target.folder is not None and run.work_tree is None:
                target.follow(target.folder)
            if stop.wait_for_caller(listener):  # most are never asked, and are spared its memory
                from branchworker.server.running import answering

                api = last.enter_context(closing(answering(service, listener)))
                stop.wait()
                api.stop_listening()
        say("Stopping: publishing what is left")
        return _close(service, target)


def sync(options: Options) -> int:
    gc.set_threshold(1_000_000)  # it ends soon, and nearly all that it makes is in use until then
    run = _Run(options, patient=False)
    if options.dry_run:
        with StopSignals(interrupts=True), dry_run.rehearsal(run.state_dir) as service:
            target = run.add_target(service, watch=False)
            run.announce("Dry run of", service, target)
            return dry_run.show(service, target, run.state_dir, options.confirm_deletions)
    with StopSignals(interrupts=True), closing(run):
        service = run.open_service()
        try:
            with Narrator(service.signals, failures=False, clone=run.work_tree) as narrator:
                target = run.add_target(service, watch=False)
                try:
                    run.announce("Syncing", service, target)
                    return _sync(service, target, narrator, options, is_plain=run.work_tree is None)
                except KeyboardInterrupt:
                    warn("Interrupted: publishing what has been read")
                    _close(service, target)
                    return 130
        finally:
            service.close(flush=False)


def _sync(
    service: Service, target: Target, narrator: Narrator, options: Options, *, is_plain: bool
) -> int:
    assert target.folder is not None
    if options.confirm_deletions:
        target.folder.scan(confirm_deletions=True)
    only_checking = False
    try:
        target.flush()
        if only_checking := is_plain and not narrator.pushed:
            target.atomic([])  # nothing went out, so nothing has shown that the remote has it all
            target.flush()
    except NotPublished as error:
        service.context.journal.check_in_place()
        _tell_problems(target, narrator)
        cause = str(error)
        if only_checking:
            cause = f"nothing is new here, but the remote could not be checked: {error.__cause__}"
        raise NotPublished(
            f"{cause.rstrip('.')}. Nothing is lost from the folder: run this again to retry."
        ) from None
    _tell_problems(target, narrator)
    _tell_if_unused(options.settings["message"], narrator, is_held=bool(target.folder.problems))
    refused = service.refused(target.name)
    for write in refused:
        warn(f"Refused write {write.id}, {listed(write.paths)}: {write.reason}")
    if refused or target.folder.problems:
        held = len(refused) + len(target.folder.problems)
        warn(f"Not all of the folder is published: {counted(held, 'problem')}, named above")
        return 1
    if conflicts := sorted({it.path for it in service.status([target.name])[0].conflicts}):
        warn(f"In conflict, with both versions published: {listed(conflicts)}. {HOW_TO_END}")
    if is_plain and (lost := absence.explanation(service.context.journal, target)):
        warn(lost)
        return 1
    if not narrator.pushed:
        say("Nothing else to publish" if narrator.conflicted or conflicts else "Up to date")
    return 0


def _tell_if_unused(message: str, narrator: Narrator, *, is_held: bool) -> None:
    """A template stands for whatever commits there are, so only a plain message is missed."""
    start = message.strip().partition("\n")[0][:_TELLING_LENGTH]
    if "{" in message or any(start in subject for subject in narrator.subjects):
        return
    if is_held:
        why = "what has changed is held. Release it as said above, and `sync -m` again"
    elif narrator.pushed:
        why = "what went out was recorded earlier, with another. It applies to new changes only"
    else:
        why = "there was nothing to commit. Change a file, and `sync -m` again"
    warn(f"Your message was not used: {why}")


def _tell_problems(target: Target, narrator: Narrator) -> None:
    for problem in target.folder.problems if target.folder else ():
        if problem not in narrator.told:
            warn(problem)


def _close(service: Service, target: Target) -> int:
    """Flush, and say what is left of this folder's edits."""
    journal, edits = service.context.journal, service.close()
    if edits and not journal.was_displaced:  # some may be an earlier run's, for another branch
        with journal.snapshot() as snapshot:
            branch = snapshot.branch(target.worker.backlog.id)
            edits = snapshot.unpublished(branch, target.name).edits
    if edits:
        fate = journal.fate_of_unpublished()
        warn(f"{counted(edits, 'edit')} could not be published yet. {fate}")
    return 1 if edits else 0


class _Run:
    """Checks every option before anything is stored. If `patient`, it waits out an outage."""

    def __init__(self, options: Options, *, patient: bool) -> None:
        self._options = options
        self._watched = existing(options.folder)
        self._name = name_for(self._watched)
        self._unique_name = state_dir_for(self._watched).name
        self._claims = ExitStack()
        self.state_dir = Path(
            os.path.realpath(os.path.expanduser(options.state_dir or state_dir_for(self._watched)))
        )
        given = {name: it for name, it in options.settings.items() if it is not None}
        self._of_target = share_of(TargetOptions, given)
        self._of_folder = share_of(FolderOptions, given)
        policy = draft_policy(self._name, TargetOptions(**self._of_target))
        FolderOptions(**self._of_folder)
        seconds(options.cooldown, "cooldown")
        seconds(options.poll, "poll")
        if options.branch is not None:
            parse_branch(options.branch)
        if os.path.lexists(self.state_dir) and not os.path.isdir(self.state_dir):
            raise InvalidInput(f"the state directory {self.state_dir} is not a directory")
        if self._watched.is_relative_to(self.state_dir):
            raise InvalidInput(f"{self._watched} cannot be, or lie in, its own state directory")
        require_git()
        if has_state(self.state_dir):
            if not options.dry_run and is_held(self._claim_file(self._unique_name)):
                raise already_watched(self._watched)
            if options.state_dir is not None:
                self._avoid_namesake()
        self._clone = Clone.containing(self._watched)
        self._clone_remote: str | None = None
        self._former: renamed.Former | None = None  # in a dry run, which moves no state
        remote = None
        if options.remote is not None:
            if self._clone is not None:
                self._clone_remote = own_remote(self._clone, options.remote)
            if self._clone_remote is None:
                self._clone, remote = None, Remote(options.remote)
        if self._clone is not None:
            self._check_fits_clone(self._clone)
            return
        layout_of(self._watched, [state_home(), *(remote.local_files if remote else ())])
        if options.state_dir is None and not has_state(self.state_dir):
            self._find_former_state()
        self._destination = remote_choice.choose(
            self._watched, self._name, policy.prefix, self.state_dir, remote, options.branch,
            patient=patient,
        )  # fmt: skip

    @property
    def work_tree(self) -> str | None:
        return None if self._clone is None else os.fspath(self._clone.work_tree)

    def open_service(self) -> Service:
        # Edits that an earlier run accepted for another remote wait until that one is named again.
        return Service(self.state_dir, push_cooldown=self._options.cooldown, resume=False)

    def close(self) -> None:
        self._claims.close()

    def add_target(self, service: Service, *, watch: bool) -> Target:
        if not self._options.dry_run:
            if not self._claim(self._unique_name):
                raise already_watched(self._watched)
            if self._name != self._unique_name and not self._claim(self._name):
                self._name = self._unique_name  # a namesake has started at the same time
        return self._add_target(service, watch=watch)

    def _add_target(self, service: Service, *, watch: bool) -> Target:
        options = self._options
        if self._clone is not None:
            commits = {name: it for name, it in self._of_target.items() if name != "path"}
            return service.add_clone(
                self._watched, name=self._name, watch=watch, poll=options.poll,
                remote=self._clone_remote, verify=not options.no_verify,
                **commits, **self._of_folder,
            )  # fmt: skip
        if former := self._former:
            folders = map(os.fsencode, (former.folder, self._watched))
            service.context.journal.move_folder(*folders).result()
        remote, branch = self._destination
        if options.remote is None and not local_history(self.state_dir).is_dir():
            remote = Remote(remote_choice.embedded_remote(service.state_dir, branch))
        target = service.add_target(GitTarget(self._name, remote, branch, **self._of_target))
        target.attach(self._watched, **self._of_folder)
        return target

    def announce(self, verb: str, service: Service, target: Target) -> None:
        branch = target.worker.backlog.name
        if self._clone is None:
            url = self._destination.remote.endpoint.url
            place = f"{to_text(target.policy.prefix)} on " if target.policy.prefix else ""
            what = f"publishing to {place}{branch} of {url} (one way: nothing comes down)"
            if self._options.remote is None:
                what = f"committing to {place}{branch} of a local history, with no remote"
            say(printable(f"{verb} {self._watched}: {what}"))
            if self._options.remote is None and not self._options.dry_run:
                command = shlex.join(["git", "clone", "--branch", branch, url])
                say(printable(f"To get the history: {command}"))
        else:
            upstream = self._clone.upstream(branch, self._clone_remote)
            where = (
                f"syncing both ways with {upstream.branch} of {upstream.endpoint.url}"
                if upstream
                else "with no remote to push to"
            )
            say(printable(f"{verb} {self._watched}: committing to {branch}, {where}"))
        if target.folder and target.folder.tracked_only and "tracked_only" not in self._of_folder:
            say(
                "Only tracked files go out, as Git's status.showUntrackedFiles is no;"
                " --no-tracked-only takes new ones too"
            )
        journal = service.context.journal
        for other in journal.branches_with_work():
            if other.id != target.worker.backlog.id and other.holder not in journal.members.peers:
                place = printable(f"{other.name} of {other.settings['url']}")
                warn(f"An earlier run left edits for {place}; they wait until that is named again")

    def _find_former_state(self) -> None:
        if (former := renamed.former_self(self._watched)) is None:
            for orphan in renamed.orphans()[:_MOST_ORPHANS] if self._options.remote is None else ():
                warn(printable(
                    f"Starting a new history. If this folder was {orphan.folder}, continue that"
                    f" one's with --state-dir {shlex.quote(str(orphan.state_dir))}"
                ))  # fmt: skip
        elif self._options.dry_run:
            self._former, self._name = former, name_for(former.folder)
            self.state_dir = former.state_dir
        else:
            renamed.adopt(former, self._watched, self.state_dir)
            say(printable(f"This folder was {former.folder}; its history continues"))

    def _avoid_namesake(self) -> None:
        """Folders that share a state directory need a target each."""
        known = folders_in(self.state_dir)
        other = known.get(self._name, self._watched)
        if self._unique_name in known or (other != self._watched and other.exists()):
            self._name = self._unique_name

    def _claim(self, name: str) -> bool:
        """Unlike the library's claim, this holds whatever the remote and the branch."""
        (file := self._claim_file(name)).parent.mkdir(mode=0o700, exist_ok=True)
        return self._claims.enter_context(FileLock(file)).take(wait=False)

    def _claim_file(self, name: str) -> Path:
        return self.state_dir / "claims" / f"target-{name}"

    def _check_fits_clone(self, clone: Clone) -> None:
        options = self._options
        clone.check_supported()
        check_is_part_of(clone, self._watched)
        branch = clone.own_branch()
        if self._of_target["path"]:
            raise InvalidInput("--path does not apply to a clone, whose files stay where they are")
        if options.branch not in (None, branch):
            raise InvalidInput(
                f"the clone is on {branch}; to publish {options.branch}, switch to it first"
            )
