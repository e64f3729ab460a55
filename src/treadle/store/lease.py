"""Who leads, and who else is there. Expiry is by the database's clock, so the managers' own clocks do not matter."""

from contextlib import closing
from typing import Final, NamedTuple

import msgspec
import psycopg

from treadle.model.credentials import Authority
from treadle.protocol.files import Peer
from treadle.store.database import StoreFailed
from treadle.store.postgres import Postgres
from treadle.store.records import Records

PRESENT_FOR_S: Final = 10


class View(NamedTuple):
    peers: list[Peer]
    """Every manager that there has been."""
    present: list[Peer]
    authority: Authority | None
    leader: Peer | None


class Lease:
    def __init__(self, url: str, holder: str, duration_s: float) -> None:
        self.database = Postgres(url)
        self._holder = holder
        self._duration_s = duration_s

    def take(self) -> int | None:
        """A new term, if the lease has run out or was this manager's own."""
        try:
            with self.database.transaction():
                self.database.query("SET LOCAL lock_timeout = '500ms'")
                self.database.query("SET LOCAL idle_in_transaction_session_timeout = '1s'")
                rows = self.database.query(
                    "UPDATE lease SET holder = ?, term = term + 1, expires_at = clock_timestamp() + ? * interval '1 s'"
                    " WHERE expires_at < clock_timestamp() OR holder = ? RETURNING term",
                    [self._holder, self._duration_s, self._holder],
                )
        except StoreFailed as error:
            if not isinstance(error.__cause__, psycopg.errors.LockNotAvailable):
                raise
            self._end_frozen_writes()
            return None
        return int(rows[0][0]) if rows else None

    def renew(self, term: int, duration_s: float | None = None) -> None:
        if not self.database.query(
            "UPDATE lease SET expires_at = clock_timestamp() + ? * interval '1 s' WHERE term = ? RETURNING 1",
            [self._duration_s if duration_s is None else duration_s, term],
        ):
            raise StoreFailed("another manager has taken over")

    def announce(self, me: Peer) -> None:
        self.database.query(
            "INSERT INTO managers VALUES (?, clock_timestamp(), ?)"
            " ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, body = excluded.body",
            [me.id, msgspec.msgpack.encode(me)],
        )

    def view(self) -> View:
        peers = _peers(self.database)
        present = [peer for peer, is_present in peers if is_present]
        holders = [holder for (holder,) in self.database.query("SELECT holder FROM lease WHERE expires_at > now()")]
        leader = next((peer for peer in present if peer.id in holders), None)
        return View([peer for peer, _ in peers], present, Records(self.database).fact("authority", Authority), leader)

    def _end_frozen_writes(self) -> None:
        """A leader that froze in the middle of a write holds the lease's row for ever, though its time is up."""
        self.database.query(
            "SELECT pg_terminate_backend(pid) FROM pg_locks, lease WHERE relation = 'lease'::regclass"
            " AND mode = 'RowShareLock' AND expires_at < clock_timestamp()"
            " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )


def managers_in(url: str) -> list[Peer]:
    with closing(Postgres(url, create=False)) as database:
        return [peer for peer, _ in _peers(database)]


def _peers(database: Postgres) -> list[tuple[Peer, bool]]:
    rows = database.query(
        "SELECT body, seen_at > clock_timestamp() - ? * interval '1 s' FROM managers ORDER BY id", [PRESENT_FOR_S]
    )
    return [(msgspec.msgpack.decode(body, type=Peer), is_present) for body, is_present in rows]
