"""Finds the process that a command is for. If there is none, this one stands in."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from branchworker import command_sockets
from branchworker.cli.client import Client, Unreachable
from branchworker.events.errors import InvalidInput
from branchworker.events.text import listed


class Processes:
    """Each `watch` and `serve` on a state directory. A folder's target belongs to its watcher."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.clients: list[Client] = []
        self.owners: dict[str, Client] = {}
        self.folders: set[str] = set()  # the targets whose folders are watched
        for client in map(Client, command_sockets.sockets_in(state_dir)):
            with suppress(Unreachable):  # it was killed, or is stopping
                for target in client.ask("GET", "targets"):
                    self.owners.setdefault(name := target["name"], client)
                    if target["has_folder"]:
                        self.owners[name] = client
                        self.folders.add(name)
                self.clients.append(client)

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
            from branchworker.workers.journal.queries import JournalReader

            with JournalReader(self.state_dir).snapshot() as snapshot:
                known = [*snapshot.targets(), *snapshot.unfinished_targets()]
            names = [it.policy.target for it in known]
        if len(names := list(dict.fromkeys(names))) != 1:
            raise InvalidInput(f"say which one with --target: {listed(names) or 'there is none'}")
        return names[0]

    @contextmanager
    def reaching(self, name: str, config: Path | None) -> Iterator[Client]:
        if self.clients:
            yield self.client_for(name)
            return
        from branchworker.server.config import load
        from branchworker.server.running import answering
        from branchworker.service import Service

        options = load(config).service_options if config else {}  # for its committer
        with ExitStack() as held:
            service = Service(self.state_dir, resume=False, **options)
            held.callback(service.close, flush=False)
            # Not among the state directory's sockets, where other commands would count on it.
            path = Path(held.enter_context(TemporaryDirectory(prefix="branchworker-")), "socket")
            listener = held.enter_context(command_sockets.listening(path))
            held.enter_context(closing(answering(service, listener)))
            yield Client(path)
