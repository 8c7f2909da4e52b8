"""Brings a journal from an earlier release up to the present format."""

import sqlite3
from contextlib import closing
from importlib.resources import files

FORMAT_VERSION = 2


def format_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def upgrade(connection: sqlite3.Connection) -> None:
    """Each step is whole or not at all."""
    for version in range(format_of(connection) + 1, FORMAT_VERSION + 1):
        step = files(__package__).joinpath(f"format_{version}.sql").read_text()
        with connection:
            connection.executescript(f"BEGIN IMMEDIATE; {step} PRAGMA user_version = {version};")


def as_present_format(connection: sqlite3.Connection) -> sqlite3.Connection:
    """For a reader, which must leave the file to its owner: an older one is read in a copy."""
    if format_of(connection) == FORMAT_VERSION:
        return connection
    copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    with closing(connection):
        connection.backup(copy)
    upgrade(copy)
    return copy
