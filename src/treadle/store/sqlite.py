"""The store of a single manager: one SQLite file on a local disk."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final

from treadle.config.state_dir import write_private
from treadle.model.errors import InputError
from treadle.store.database import FORMAT_VERSION, SCHEMA, StoreFailed, migration_from, newer_format
from treadle.store.reserve import Reserve

APPLICATION_ID: Final = int.from_bytes(b"TRDL")


class NotAStore(InputError):
    """The file is empty, or some other program's."""


class Sqlite:
    def __init__(self, path: Path, read_only: bool = False, spare: Path | None = None) -> None:
        """With a place for its `spare` file, it keeps a reserve."""
        self.name = str(path)
        if sqlite3.sqlite_version_info < (3, 24):  # The first with ON CONFLICT DO UPDATE.
            raise InputError(f"this Python has SQLite {sqlite3.sqlite_version}, and Treadle needs 3.24 or later")
        with self._failures():
            if spare:
                spare.unlink(missing_ok=True)
            if not read_only and not path.exists():
                _create(path)
            _check(path)
            self._connection = _open(path, "ro" if read_only else "rw")
            [(self.version,)] = self.query("PRAGMA user_version")
            if not read_only:
                self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
                if self.version < FORMAT_VERSION:
                    with self.transaction():
                        for statement in (*migration_from(self.version), f"PRAGMA user_version = {FORMAT_VERSION}"):
                            self.query(statement)
                    self.version = FORMAT_VERSION
            self._reserve = Reserve(self._connection, spare) if spare else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._failures(), self._connection:
            self._connection.execute("BEGIN")
            yield

    def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._failures():
            return self._connection.execute(statement, parameters).fetchall()

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(statement, rows)

    def snapshot(self) -> AbstractContextManager[None]:
        return self.transaction()

    def scan(self, table: str) -> Iterator[Sequence[object]]:
        return self._connection.execute(f"SELECT * FROM {table}")

    def keep_reserve(self) -> None:
        if self._reserve:
            with self._failures():
                self._reserve.keep()

    def is_full(self) -> bool:
        return self._reserve is not None and self._reserve.is_in_use()

    def interrupt(self) -> None:
        """A local file does not hang, and the next term must not begin before this one's last write has ended."""

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreFailed(f"the store {self.name} failed: {error}") from None


def _open(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True, isolation_level=None)


def _create(path: Path) -> None:
    """The file appears whole. So one that is empty has been damaged, and is never taken for a new cluster."""
    marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}"
    # Not in memory: many builds of Python lack `Connection.serialize`.
    with TemporaryDirectory(dir=path.parent, prefix=".store") as scratch:
        draft = Path(scratch, "store")
        with closing(sqlite3.connect(draft)) as new:
            new.executescript(f"PRAGMA synchronous = OFF; {marks}; {SCHEMA}")
        write_private(path, draft.read_bytes())
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _check(path: Path) -> None:
    """Read-only: a connection that could write would fold the journal into the file as it closed."""
    fault = InputError
    with closing(_open(path, "ro")) as old:
        try:
            (application,), (version,) = (
                old.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
            )
            if application != APPLICATION_ID:
                fault, damage = NotAStore, "it is empty, or was not written by Treadle"
            elif version > FORMAT_VERSION:
                raise newer_format(str(path), version)
            elif (damage := old.execute("PRAGMA quick_check(1)").fetchone()[0]) == "ok":
                return
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                fault = NotAStore
            elif error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_CORRUPT:
                raise
            damage = str(error)
    raise fault(f"the store {path} is corrupt ({' '.join(damage.split())}). It was left untouched")
