"""What the store needs of a database."""

import re
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager
from typing import Any, Final, Protocol

from treadle.model.errors import InputError, TreadleError

FORMAT_VERSION: Final = 3
"""New fields in the records raise it too, since an older reader would refuse or drop them."""

FIRST_SCHEMA: Final = """
CREATE TABLE facts (name TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE nodes (name TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE environments (digest TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE submissions (
    job BIGINT PRIMARY KEY, owner TEXT NOT NULL, request_key TEXT, environment TEXT NOT NULL, body BLOB NOT NULL,
    is_application INTEGER NOT NULL);
CREATE INDEX applications ON submissions (job) WHERE is_application = 1;
CREATE UNIQUE INDEX submissions_by_key ON submissions (owner, request_key);
CREATE INDEX submissions_by_environment ON submissions (environment);
CREATE TABLE progress (
    job BIGINT PRIMARY KEY, queue TEXT NOT NULL, state TEXT NOT NULL, finished_at DOUBLE PRECISION, body BLOB NOT NULL);
CREATE INDEX progress_by_end ON progress (finished_at);
CREATE TABLE attempts (
    job BIGINT, serial BIGINT, task BIGINT NOT NULL, is_open INTEGER NOT NULL, body BLOB NOT NULL,
    PRIMARY KEY (job, serial));
CREATE INDEX open_attempts ON attempts (job) WHERE is_open = 1;
CREATE TABLE credentials (kind TEXT, name TEXT, body BLOB NOT NULL, PRIMARY KEY (kind, name));
CREATE TABLE audit (at DOUBLE PRECISION NOT NULL, actor TEXT NOT NULL, body BLOB NOT NULL);
CREATE INDEX audit_by_time ON audit (at);
CREATE TABLE usage (
    day BIGINT, digest TEXT, owner TEXT, queue TEXT, resource TEXT, seconds DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (day, digest))
"""
MIGRATIONS: Final = {
    3: """
CREATE TABLE steps (
    step BIGINT PRIMARY KEY, job BIGINT NOT NULL, owner TEXT NOT NULL, request_key TEXT, is_open INTEGER NOT NULL,
    submission BLOB NOT NULL, progress BLOB);
CREATE TABLE environment_bases (digest TEXT PRIMARY KEY, base TEXT NOT NULL);
CREATE INDEX environments_by_base ON environment_bases (base);
CREATE INDEX steps_by_job ON steps (job, step);
CREATE INDEX open_steps ON steps (step) WHERE is_open = 1;
CREATE UNIQUE INDEX steps_by_key ON steps (owner, request_key);
CREATE TABLE job_names (job BIGINT PRIMARY KEY, name TEXT NOT NULL);
CREATE INDEX jobs_by_name ON job_names (name, job);
CREATE INDEX attempts_by_task ON attempts (job, task, serial);
CREATE TABLE outbox (id BIGINT PRIMARY KEY, body BLOB NOT NULL)
""",
}
"""By the format that each leads to."""
SCHEMA: Final = ";".join([FIRST_SCHEMA, *MIGRATIONS.values()])


def migration_from(version: int) -> list[str]:
    return [statement for to, script in MIGRATIONS.items() if to > version for statement in script.split(";")]


def tables_of(version: int) -> list[str]:
    scripts = [FIRST_SCHEMA, *(script for to, script in MIGRATIONS.items() if to <= version)]
    return re.findall(r"CREATE TABLE (\w+)", "".join(scripts))


def marks(values: Sized) -> str:
    """`?, ?, ?`: a parameter for each value."""
    return ", ".join("?" * len(values))


class StoreFailed(TreadleError):
    """The database could not be reached, read or written. It is not known whether the last write was committed."""


def newer_format(name: str, version: int) -> InputError:
    return InputError(
        f"the store {name} has format {version}, from a newer Treadle; this one reads format {FORMAT_VERSION}. "
        "It was left untouched"
    )


class Database(Protocol):
    """Used from one thread. Statements mark their parameters with `?`."""

    name: str
    version: int
    """Its format. One that is only read is not migrated."""

    def transaction(self) -> AbstractContextManager[None]:
        """Durable once it is left. Any failure of the database is a `StoreFailed`."""

    def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]: ...

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None: ...

    def snapshot(self) -> AbstractContextManager[None]:
        """Reads inside it see one moment, and hold up no writer."""

    def scan(self, table: str) -> Iterator[Sequence[object]]: ...

    def keep_reserve(self) -> None:
        """Between transactions: set room aside for a time when the disk is full."""

    def is_full(self) -> bool:
        """From any thread: whether the disk is full, so that writes use the reserve."""

    def interrupt(self) -> None:
        """From any thread: make a call that hangs fail."""

    def close(self) -> None: ...
