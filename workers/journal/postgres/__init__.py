"""The journal on PostgreSQL. psycopg is an extra and slow to load, so it is imported on demand."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from branchworker.events.errors import StateError

if TYPE_CHECKING:
    from branchworker.workers.journal.postgres.database import Database, Onlooker


def join(state_dir: Path, url: str) -> "Database":
    require_driver()
    from branchworker.workers.journal.postgres.database import Database

    return Database(state_dir, url)


def onlooker(url: str) -> "Onlooker":
    require_driver()
    from branchworker.workers.journal.postgres.database import Onlooker

    return Onlooker(url)


def require_driver() -> None:
    if find_spec("psycopg") is None:
        raise StateError("`database` needs psycopg; install branchworker with the extra [postgres]")
