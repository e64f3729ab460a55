"""A backup is a SQLite store of its own, copied from one moment of a live store of either kind."""

import time
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from treadle.model.errors import InputError
from treadle.store.batch import Batch
from treadle.store.database import Database, marks, tables_of
from treadle.store.records import Identity, Records
from treadle.store.sqlite import Sqlite


def back_up(source: Database, path: Path) -> int:
    """The file appears whole or not at all. Returns the number of jobs in it."""
    with TemporaryDirectory(dir=path.parent, prefix=".backup") as folder:
        draft = Path(folder, "store")
        with closing(Sqlite(draft)) as copy:
            with copy.transaction():
                jobs = _copy(source, copy)
            copy.query("PRAGMA journal_mode = DELETE")  # One file, which can be read from a read-only place.
        draft.replace(path)
    return jobs


def restore(source: Database, target: Database, id_gap: int) -> int:
    """Into a store that has never held a cluster. The old one may have gone on, so ids and the epoch skip ahead."""
    with target.transaction():
        if target.query("SELECT 1 FROM facts"):
            raise InputError(f"the store {target.name} already holds a cluster; restore into a new one")
        identity = Records(source).fact("identity", Identity)
        if identity is None:
            raise InputError(f"{source.name} holds no cluster")
        jobs = _copy(source, target)
        batch = Batch()
        batch.put_fact("identity", replace(identity, epoch=max(identity.epoch, int(time.time()))))
        batch.put_fact("last_job", (Records(source).fact("last_job", int) or 0) + id_gap)
        Records(target).write(batch)
    return jobs


def _copy(source: Database, target: Database) -> int:
    with source.snapshot():
        for table in tables_of(source.version):
            rows = source.scan(table)
            while chunk := list(islice(rows, 2000)):
                target.write(f"INSERT INTO {table} VALUES ({marks(chunk[0])})", chunk)
    return int(target.query("SELECT COUNT(*) FROM submissions")[0][0])
