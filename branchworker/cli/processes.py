"""Finds the process that a command is for. If there is none, this one stands in."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import typer

from branchworker import command_sockets
from branchworker.cli.client import Client, Silent, Unreachable
from branchworker.cli.locate import journal_of
from branchworker.events.errors import InvalidInput
from branchworker.events.text import listed, printable
from branchworker.locations import has_own_journal, is_replica

if TYPE_CHECKING:
    from branchworker.service import Service
    from branchworker.workers.journal.queries import JournalReader


class Processes:
    """Each `watch` and `serve` on a state directory. A folder's target belongs to its watcher."""

    def __init__(self, state_dir: Path, config: Path | None) -> None:
        self.state_dir = state_dir
        self.config = config
        self.clients: list[Client] = []
        self.owners: dict[str, Client] = {}
        self.folders: set[str] = set()  # the targets whose folders are watched
        silence = None
        for client in map(Client, command_sockets.sockets_in(state_dir)):
            try:
                targets = client.ask("GET", "targets")
            except Unreachable:  # it was killed, or is stopping
                continue
            except Silent as error:
                silence = error
                continue
            for target in targets:
                self.owners.setdefault(name := target["name"], client)
                if target["has_folder"]:
                    self.owners[name] = client
                    self.folders.add(name)
            self.clients.append(client)
        if silence is not None:
            if not self.clients:
                raise silence
            typer.echo(printable(f"Warning: {silence}"), err=True)

    @cached_property
    def journal(self) -> "JournalReader":
        return journal_of(self.state_dir, self.config)

    def has_distant_replica(self) -> bool:
        """For when none runs here."""
        if self.config is None and not is_replica(self.state_dir):
            return False
        journal = self.journal
        return not has_own_journal(self.state_dir) and journal.is_in_use()

    def has_program(self) -> bool:
        """For when none answers: a Python program has no socket."""
        return has_own_journal(self.state_dir) and self.journal.is_in_use()

    def client_for(self, name: str) -> Client:
        """Any of them knows what the journal says of a target that is not running."""
        return self.owners.get(name) or self.clients[0]

    def shares(self, names: list[str] | None) -> dict[Client, list[str]]:
        """Whom to ask about which. Without names, each is asked about all that it has."""
        if not names:
            return {it: [] for it in (*self.clients[:1], *self.owners.values())}
        shares: dict[Client, list[str]] = {}
        for name in names:
            shares.setdefault(self.client_for(name), []).append(name)
        return shares

    def one_name(self, names: list[str] | None) -> str:
        if not (names := names or list(self.owners)):
            with self.journal.snapshot() as snapshot:
                known = [*snapshot.targets(), *snapshot.unfinished_targets()]
            names = [it.policy.target for it in known]
        if len(names := list(dict.fromkeys(names))) != 1:
            raise InvalidInput(f"say which one with --target: {listed(names) or 'there is none'}")
        return names[0]

    @contextmanager
    def reaching(self, name: str) -> Iterator[Client]:
        if self.clients:
            yield self.client_for(name)
            return
        from branchworker.server.running import answering

        with self.standing_in() as service, ExitStack() as held:
            # Not among the state directory's sockets, where other commands would count on it.
            path = Path(held.enter_context(TemporaryDirectory(prefix="branchworker-")), "socket")
            listener = held.enter_context(command_sockets.listening(path))
            held.enter_context(closing(answering(service, listener)))
            yield Client(path)

    @contextmanager
    def standing_in(self) -> "Iterator[Service]":
        from branchworker.server.config import load
        from branchworker.service import Service

        options = load(self.config).service_options if self.config else {}  # for its committer
        service = Service(self.journal.state_dir, resume=False, **options)
        try:
            yield service
        finally:
            service.close(flush=False)
