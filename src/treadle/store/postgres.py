"""The store of several managers. Every write is fenced by the leader's lease, in the same transaction."""

import os
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final

from treadle.model.errors import InputError
from treadle.store.database import FORMAT_VERSION, SCHEMA, StoreFailed, migration_from, newer_format

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict, make_conninfo
except ImportError:
    raise InputError("a PostgreSQL store needs Treadle's `postgres` extra: pip install '.[postgres]'") from None

# A database that has gone silent is given up in seconds, not after the kernel's quarter of an hour.
_DEFAULTS: Final = {
    "connect_timeout": "3",
    "tcp_user_timeout": "5000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "application_name": "treadle",
    "client_encoding": "UTF8",
}
_ELECTION_SCHEMA: Final = f"""
CREATE TABLE treadle_format (version INTEGER NOT NULL);
INSERT INTO treadle_format VALUES ({FORMAT_VERSION});
CREATE TABLE lease (holder TEXT NOT NULL, term BIGINT PRIMARY KEY, expires_at TIMESTAMPTZ NOT NULL);
INSERT INTO lease VALUES ('', 0, '-infinity');
CREATE TABLE managers (id TEXT PRIMARY KEY, seen_at TIMESTAMPTZ NOT NULL, body BYTEA NOT NULL)
"""
_SET_UP_LOCK: Final = int.from_bytes(b"TRDL")


def without_password(url: str) -> str:
    try:
        parts = {key: value for key, value in conninfo_to_dict(url).items() if "password" not in key}
    except psycopg.Error:
        # libpq's own message would quote the password.
        raise InputError("the store is not a PostgreSQL URL, such as postgresql://user@host/database") from None
    # libpq would take the rest of such a password for the host or the database, and messages name those.
    if any("@" in str(parts.get(key, "")) for key in ("host", "port", "dbname")):
        raise InputError("in the store's URL, a password's @ and / must be written %40 and %2F")
    return make_conninfo("", **parts)


class Postgres:
    def __init__(self, url: str, term: int | None = None, create: bool = True) -> None:
        """With `term`, a transaction fails unless that term still holds the lease."""
        self.name = without_password(url)
        self._term = term
        # Of several hosts, libpq would otherwise take the first that answers, though it be a replica.
        wanted = _DEFAULTS | ({"target_session_attrs": "read-write"} if create else {}) | conninfo_to_dict(url)
        # A pooler such as PgBouncer gives each transaction any session, so nothing is prepared or set in one.
        with self._failures():
            self._connection = psycopg.connect(make_conninfo("", **wanted), autocommit=True, prepare_threshold=None)
        try:
            self._set_up(create)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._failures(), self._connection.transaction():
            if self._commits_lazily:
                self.query("SET LOCAL synchronous_commit = on")
            # The lock makes a takeover wait for this commit; a plain read would let it land after one. It covers
            # only the term, so a long write does not hold up the leader's own renewals.
            if self._term is not None and self.query("SELECT term FROM lease FOR KEY SHARE") != [(self._term,)]:
                raise StoreFailed("another manager has taken over")
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self._failures(), self._connection.transaction():
            self.query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield

    def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._failures():
            cursor = self._connection.execute(statement.replace("?", "%s"), parameters or None)
            return cursor.fetchall() if cursor.description else []

    def scan(self, table: str) -> Iterator[Sequence[object]]:
        with self._connection.cursor(f"scan_{table}") as cursor:
            cursor.itersize = 2000
            yield from cursor.execute(f"SELECT * FROM {table}")

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.cursor().executemany(statement.replace("?", "%s"), rows)

    def keep_reserve(self) -> None:
        """Its disk is the database server's to look after."""

    def is_full(self) -> bool:
        return False

    def interrupt(self) -> None:
        with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as connection:
            connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._connection.close()

    def _set_up(self, create: bool) -> None:
        # After waiting for a lock, a statement must see what its holder wrote. A stricter level would fail it.
        self._connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        self._commits_lazily = self.query("SHOW synchronous_commit") == [("off",)]
        [(encoding,)] = self.query("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise InputError(f"the store {self.name} is in {encoding}, which cannot hold every name; create it in UTF8")
        if not self._has_tables():
            if not create:
                raise InputError(f"the store {self.name} holds no cluster")
            with self.transaction():
                self.query("SELECT pg_advisory_xact_lock(?)", [_SET_UP_LOCK])
                if not self._has_tables():
                    self.query(f"{SCHEMA.replace('BLOB', 'BYTEA')}; {_ELECTION_SCHEMA}")
        [(self.version,)] = self.query("SELECT version FROM treadle_format")
        if self.version > FORMAT_VERSION:
            raise newer_format(self.name, self.version)
        # Only the leader migrates: it may be an older version than a standby.
        if self.version < FORMAT_VERSION and self._term is not None:
            with self.transaction():
                for statement in migration_from(self.version):
                    self.query(statement.replace("BLOB", "BYTEA"))
                self.query("UPDATE treadle_format SET version = ?", [FORMAT_VERSION])
            self.version = FORMAT_VERSION

    def _has_tables(self) -> bool:
        return bool(
            self.query("SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'treadle_format'")
        )

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise StoreFailed(f"the PostgreSQL store is unavailable: {' '.join(str(error).split())}") from error
