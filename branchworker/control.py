"""How the command line reaches a running service: a socket in its private state directory.

A request is one line of JSON, and so is its answer.
"""

import json
import os
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from branchworker.events.errors import BranchworkerError, InvalidInput
from branchworker.events.text import listed

if TYPE_CHECKING:
    from branchworker.service import Service
    from branchworker.target import Target

_SOCKET = "control.sock"
_LONGEST_ADDRESS = 100


class NotRunning(BranchworkerError):
    pass


class Commands:
    """What can be asked of a service. Arguments and results are plain JSON."""

    def __init__(self, service: "Service") -> None:
        self._service = service

    def save(self, targets: list[str] | None, author: str | None, message: str | None) -> Any:
        chosen = self._chosen(targets)
        if len(chosen) != 1:
            known = listed([target.name for target in self._service.targets]) or "there is none"
            raise InvalidInput(f"say which one target to save with --target: {known}")
        receipt = chosen[0].save(author=author, message=message)
        chosen[0].flush()
        folder = chosen[0].folder
        return asdict(receipt.wait()) | {"problems": folder.problems if folder else []}

    def flush(self, targets: list[str] | None, timeout: str | None, confirm_deletions: bool) -> Any:
        """Return what is still held back."""
        chosen = self._chosen(targets)
        folders = [target.folder for target in chosen if target.folder is not None]
        for folder in folders if confirm_deletions else ():
            folder.scan(confirm_deletions=True)
        for flushable in chosen if targets else [self._service]:
            flushable.flush(timeout)
        return [problem for folder in folders for problem in folder.problems] + [
            f"Refused: {listed(write.paths)}: {write.reason}"
            for write in self._service.refused()
            if not targets or write.target in targets
        ]

    def retry(self, refused_id: int, on_conflict: Any) -> Any:
        receipt = self._service.retry_refused(refused_id, on_conflict=on_conflict)
        with suppress(BranchworkerError):  # another branch's trouble is not this write's
            self._service.flush()
        return asdict(receipt.wait(timeout=0))

    def discard(self, refused_id: int) -> Any:
        self._service.discard_refused(refused_id)

    def discard_pending(self, targets: list[str] | None, force: bool) -> Any:
        return self._service.discard_pending(self._one_name(targets), force=force)

    def move_pending(self, targets: list[str] | None, force: bool) -> Any:
        return self._service.move_pending(self._one_name(targets), force=force)

    def suspend(self, targets: list[str] | None, suspended: bool) -> Any:
        name = self._one_name(targets)
        self._service.set_suspended(name, suspended)
        return self._service.status([name])[0].branch

    def conflicts(self, targets: list[str] | None) -> Any:
        names = targets or [target.name for target in self._service.targets]
        return [asdict(it) for name in names for it in self._service.conflicts(name)]

    def resolve(
        self, targets: list[str] | None, name: str, place: str, mine: bool | None, keep: str | None
    ) -> Any:
        """Return what to tell the user. `name` is as they typed it, and `place` its full path."""
        from branchworker.resolution import home_of, summary

        service, target = self._service, self._one_name(targets)
        with service.context.journal.snapshot() as snapshot:
            home = home_of(snapshot, target)
        path, is_clone = (home.on_branch(Path(place)), home.is_clone) if home else (None, False)
        running = [it for it in service.targets if it.name == target]
        for it in running if is_clone else ():  # so that history has the version that goes
            with suppress(BranchworkerError):
                it.flush()
        choice = service.resolve(target, path or name, mine=mine, keep=keep)
        lines = [summary(choice, mine=mine)]
        if is_clone and not running:
            return [*lines, "The next `sync` or `watch` publishes this"]
        if not is_clone and path and choice.kept != choice.path:
            lines.append("That is on the branch. The folder is one-way, so its file is unchanged")
        try:
            (running[0] if running else service).flush()
        except BranchworkerError as error:
            lines.append(f"It is not published yet: {error}")
        if any(it.copy in choice.copies for it in service.conflicts(target)):
            raise BranchworkerError(f"{choice.path} changed meanwhile; see `branchworker refused`")
        return lines

    def status(self, targets: list[str] | None, fresh: bool) -> Any:
        return [asdict(report) for report in self._service.status(targets, fresh=fresh)]

    def log(self, targets: list[str] | None, limit: int) -> Any:
        return [asdict(report) for report in self._service.log(targets, limit=limit)]

    def diff(self, targets: list[str] | None) -> Any:
        return [asdict(report) for report in self._service.diff(targets)]

    def _one_name(self, names: list[str] | None) -> str:

        if not names:
            with self._service.context.journal.snapshot() as snapshot:
                known = [*snapshot.targets(), *snapshot.unfinished_targets()]
            names = [it.name for it in self._service.targets] or [it.policy.target for it in known]
        names = list(dict.fromkeys(names))
        if len(names) != 1:
            raise InvalidInput(f"say which one with --target: {listed(names) or 'there is none'}")
        return names[0]

    def _chosen(self, names: list[str] | None) -> "list[Target]":
        return [self._service.target(name) for name in names] if names else self._service.targets


class ControlServer:
    def __init__(self, service: "Service") -> None:
        self._state_dir = service.state_dir
        commands = Commands(service)

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                with suppress(OSError, ValueError):  # the caller has gone
                    answer = _answer(commands, json.loads(self.rfile.readline()))
                    self.wfile.write(json.dumps(answer).encode() + b"\n")

        (self._state_dir / _SOCKET).unlink(missing_ok=True)
        with _address(self._state_dir) as address:
            self._server = socketserver.ThreadingUnixStreamServer(address, Handler)
        self._server.daemon_threads = True
        self._open = True
        self._thread = threading.Thread(target=self._run, name="branchworker-control", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        with suppress(OSError):
            _connect(self._state_dir).close()  # ends the wait for a request
            self._thread.join()
        self._server.server_close()
        (self._state_dir / _SOCKET).unlink(missing_ok=True)

    def _run(self) -> None:
        while self._open:
            self._server.handle_request()


def ask(state_dir: Path, command: str, **arguments: Any) -> Any:
    try:
        connection = _connect(state_dir)
    except (FileNotFoundError, ConnectionRefusedError):
        raise NotRunning(f"no `watch` or `serve` is running on {state_dir}") from None
    with connection, connection.makefile("rb") as answers:
        connection.sendall(
            json.dumps({"command": command, "arguments": arguments}).encode() + b"\n"
        )
        answer = json.loads(answers.readline() or '{"error": "the service stopped meanwhile"}')
    if "error" in answer:
        raise (InvalidInput if answer.get("invalid") else BranchworkerError)(answer["error"])
    return answer["result"]


def _answer(commands: Commands, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"result": getattr(commands, request["command"])(**request["arguments"])}
    except BranchworkerError as error:
        return {"error": str(error), "invalid": isinstance(error, InvalidInput)}
    except Exception as error:
        return {"error": repr(error)}


def _connect(state_dir: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _address(state_dir) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


@contextmanager
def _address(state_dir: Path) -> Iterator[str]:
    """A socket's address is short, so a deep directory is reached through its descriptor."""
    directory = os.open(state_dir, os.O_RDONLY)
    try:
        fits = len(os.fsencode(state_dir / _SOCKET)) <= _LONGEST_ADDRESS
        yield str(state_dir / _SOCKET) if fits else f"/proc/self/fd/{directory}/{_SOCKET}"
    finally:
        os.close(directory)
