"""Runs or checks the service for `serve`, and says what happens."""

import resource
import shlex
import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from loguru import logger

from branchworker.cli import remote_choice
from branchworker.cli.console import say
from branchworker.cli.stopping import StopSignals
from branchworker.events.errors import InvalidInput
from branchworker.events.text import counted, printable
from branchworker.locations import default_service_dir, local_history
from branchworker.server import logs, tokens
from branchworker.server.config import Config, Settings, TargetSettings, load, parse_listen
from branchworker.server.running import Server
from branchworker.server.tenants import Tenants
from branchworker.server.validation import blaming
from branchworker.service import Service
from branchworker.workers.journal.postgres import onlooker
from branchworker.workers.publishing.remote import Remote

_BUILT_IN = "the built-in configuration"
_BUILT_IN_TARGET = "default"
_OPEN_FILES = 65536
# A request needs the GIL some ten times, and each time waits this long for a busy thread.
_SWITCH_INTERVAL = 0.001


def configuration(file: Path | None, listen: str | None, state_dir: Path | None) -> Config:
    if file is not None and state_dir is not None:
        raise InvalidInput(f"with --config, the state directory is the state_dir of {file}")
    config = load(file) if file else _built_in(state_dir or default_service_dir())
    if listen is None:
        return config
    with blaming("--listen"):
        parse_listen(listen)
    return replace(config, settings=config.settings.model_copy(update={"listen": listen}))


def _built_in(state_dir: Path) -> Config:
    state_dir = state_dir.expanduser().resolve()
    target = TargetSettings(remote=str(local_history(state_dir)), window=1)
    settings = Settings(state_dir=str(state_dir), targets={_BUILT_IN_TARGET: target})
    return Config(settings, _BUILT_IN, state_dir)


def check(config: Config) -> None:
    """Adds the targets to a service in a scratch directory, which applies every rule to them."""
    for name, remote in config.remotes().items():
        with blaming(f"{config.source}: remotes.{printable(name)}"):
            _check_reachable(remote)
    options = config.service_options
    if (url := options.pop("database")) is not None:
        with blaming(config.source):
            onlooker(url)  # which reads the URL, and connects to nothing
    with (
        TemporaryDirectory(prefix="branchworker-") as scratch,
        closing(Service(scratch, **options)) as service,
    ):
        Tenants(service, config, watch=False)
        targets, branches = len(service.targets), len(service.workers)
    noun = "branch" if branches == 1 else "branches"
    say(printable(f"{config.source} is valid: {counted(targets, 'target')} on {branches:,} {noun}"))


def _check_reachable(remote: Remote) -> None:
    """As far as can be told offline. A running service takes these for an outage, and waits."""
    remote_choice.check_local(remote)
    endpoint = remote.endpoint
    if endpoint.token_env is not None:
        with blaming("token_env"):
            tokens.from_variable(endpoint.token_env)
    for file in remote.local_files:
        if not endpoint.is_local and not file.is_file():
            raise InvalidInput(f"there is no file {file}; correct the path")


def serve(config: Config, *, as_json: bool, verbose: bool) -> int:
    logs.start(as_json=as_json, level="DEBUG" if verbose else "INFO")
    _allow_many_connections()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    if config.source == _BUILT_IN:
        config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        remote_choice.embedded_remote(config.state_dir)
    with StopSignals(reloads=config.as_written is not None) as stop:
        with Server(config) as server:
            if as_json:
                logger.info("Listening on {url}", url=server.url, event="listening")
            else:
                say("\n".join(map(printable, _banner(config, server))))
            stop.wait(server.reload)
            logger.info("Stopping: publishing what is left")
        if not server.unpublished:
            logger.info("Stopped: nothing is left to publish")
            return 0
        if not server.service.abandoned:
            logger.info("Stopped: the other processes publish what is left")
            return 0
        logger.warning(
            "{} could not be published yet. {}",
            counted(server.unpublished, "edit"),
            server.service.context.journal.fate_of_unpublished(),
        )
        return 1


def _banner(config: Config, server: Server) -> list[str]:
    settings, targets = config.settings, counted(len(server.service.targets), "target")
    lines = [f"Listening on {server.url} with {targets}; the status page is there too"]
    if settings.token_env is not None or settings.token_file is not None:
        return lines
    token_file = shlex.quote(str(tokens.admin_file(config.state_dir)))
    lines.append(f"The admin's token is in {token_file}")
    if config.source == _BUILT_IN:
        repository = shlex.quote(str(local_history(config.state_dir)))
        url = f"{server.url}/api/v1/targets/{_BUILT_IN_TARGET}/files/hello.md?wait=true"
        lines += [
            "To publish a file:",
            f'  curl -X PUT -H "Authorization: Bearer $(cat {token_file})"'
            f" --data-binary 'Hello' '{url}'",
            "To get the history:",
            f"  git clone {repository}",
        ]
    return lines


def _allow_many_connections() -> None:
    """Each waiting request holds a socket, and many systems start a process with 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
