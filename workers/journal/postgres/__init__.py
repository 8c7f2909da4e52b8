"""The journal on PostgreSQL. psycopg is an extra and slow to load, so it is imported on demand."""

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from branchworker.events.errors import StateError

if TYPE_CHECKING:
    from branchworker.workers.journal.definitions import Definition
    from branchworker.workers.journal.postgres.database import Database, Onlooker
    from branchworker.workers.journal.postgres.transfer import Moved


def join(state_dir: Path, url: str) -> "Database":
    require_driver()
    from branchworker.workers.journal.postgres.database import Database

    return Database(state_dir, url)


def onlooker(url: str) -> "Onlooker":
    require_driver()
    from branchworker.workers.journal.postgres.database import Onlooker

    return Onlooker(url)


def move(state_dir: Path, url: str, more: "Callable[[], Iterable[Definition]]") -> "Moved":
    require_driver()
    from branchworker.workers.journal.postgres import transfer

    return transfer.move(state_dir, url, more)


def require_driver() -> None:
    if find_spec("psycopg") is None:
        raise StateError("`database` needs psycopg; install branchworker with the extra [postgres]")
