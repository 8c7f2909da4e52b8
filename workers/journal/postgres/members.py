"""Who has a PostgreSQL journal open: a row for each, judged by the database's clock."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from loguru import logger

from branchworker.workers.clock import monotonic
from branchworker.workers.journal.members import SILENT_AFTER
from branchworker.workers.journal.sql import Connection

SILENCE = "extract(epoch FROM clock_timestamp() - seen_at)::float8"
ROLL = f"SELECT id, home, {SILENCE} FROM members WHERE NOT has_left AND {SILENCE} < 86400"

_KEPT_FOR = "30 days"  # for which a state directory that is not in use still gets its erasures
_GRACE = 3.0  # for the others to come back too, once the database has


def live_in(db: Connection) -> set[int]:
    return {member for member, _, silence in db.execute(ROLL) if silence < SILENT_AFTER}


class Members:
    spreads = True

    def __init__(self, home: str, look: Callable[[], None]) -> None:
        self.own = int.from_bytes(os.urandom(7)) + 1
        self.home = home
        self.peers: frozenset[int] = frozenset()
        self.met = {self.own}
        self.has_silent_peer = False
        self._look = look
        self._homes: set[str] = set()
        self._heard_at: dict[int | None, float] = {}  # of each peer, at the earliest
        self._lenient_until = 0.0
        self._has_departures = False

    def is_present(self, member: int) -> bool:
        """One that was silent puts its uses back when it returns."""
        return self.is_live(member)

    def is_live(self, member: int | None) -> bool:
        return member == self.own or member in self.peers

    def is_live_peer(self, member: int | None) -> bool:
        return member in self.peers

    def is_unheard_since(self, member: int | None, moment: float) -> bool:
        return self._heard_at.get(member, moment) < moment

    def has_live_at(self, home: str) -> bool:
        return home in self._homes

    def look(self) -> None:
        self._look()

    def take_departures(self) -> bool:
        departed, self._has_departures = self._has_departures, False
        return departed

    def note_absence(self) -> None:
        """If it was the database that was away, their silence is not theirs."""
        self._lenient_until = monotonic() + _GRACE

    def see(self, roll: Iterable[Any], asked_at: float) -> None:
        spared = self.peers if monotonic() < self._lenient_until else ()
        others = [it for it in roll if it[0] != self.own]
        live = {it: home for it, home, silence in others if silence < SILENT_AFTER or it in spared}
        for member, home, _ in others:
            if member in self.peers and member not in live:
                logger.warning("The replica {} is silent, so the others take its branches", home)
        self._has_departures |= not self.peers <= live.keys()
        self.peers, self._homes = frozenset(live), set(live.values())
        # After `peers`, which a thread that waits on this reads next.
        self._heard_at = {it: asked_at - silence for it, _, silence in others if it in live}
        self.has_silent_peer = len(live) < len(others)
        self.met |= self.peers

    def enter(self, db: Connection) -> None:
        """With the turn to write."""
        db.execute(
            f"DELETE FROM members WHERE seen_at < now() - interval '{_KEPT_FOR}'"
            f" OR (home = ? AND (has_left OR {SILENCE} > ?))",
            (self.home, SILENT_AFTER),
        )
        self.beat(db)
        db.execute("INSERT INTO homes SELECT DISTINCT home FROM members ON CONFLICT DO NOTHING")
        db.execute("DELETE FROM homes WHERE home NOT IN (SELECT home FROM members)")
        db.execute("DELETE FROM erasures WHERE home NOT IN (SELECT home FROM homes)")

    def beat(self, db: Connection) -> bool:
        """Give a sign of life. Return whether the others may have given this member up."""
        (silence,) = db.execute(
            f"WITH before AS (SELECT {SILENCE} AS silence FROM members WHERE id = :own)"
            " INSERT INTO members VALUES (:own, :home, clock_timestamp())"
            " ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at"
            " RETURNING (SELECT silence FROM before)",
            {"own": self.own, "home": self.home},
        ).fetchone()
        return silence is None or silence > 0.8 * SILENT_AFTER

    def leave(self, db: Connection) -> None:
        db.execute("UPDATE members SET has_left = true WHERE id = ?", (self.own,))
