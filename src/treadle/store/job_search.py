"""Finding jobs by their names, which lie inside the records. Commits get a turn between two slices of a search."""

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

import msgspec

from treadle.model.jobs import JobState, Progress, Submission, job_name
from treadle.store.records import Records
from treadle.store.store import Store

ROWS_PER_SLICE: Final = 1000


class JobFilter(NamedTuple):
    text: str = ""
    """Each of its words is the id, or a part of the name, the user or the queue, in any letter case."""
    state: JobState | None = None
    user: str = ""
    queue: str = ""
    """This queue and all below it."""


class _NamedSpec(msgspec.Struct):
    command: list[str]
    name: str | None = None


class _Named(msgspec.Struct):
    spec: _NamedSpec


_decode_named: Final = msgspec.msgpack.Decoder(_Named).decode


async def find_jobs(
    store: Store, wanted: JobFilter, beyond: int | None, newest_first: bool, limit: int, is_awaited: Callable[[], bool]
) -> list[tuple[Submission, Progress]]:
    """The first matches that come after the id `beyond`, in that order. A search that nobody awaits is given up."""
    found: list[tuple[Submission, Progress]] = []
    while True:
        some, beyond = await store.call(_slice, wanted, beyond, newest_first, limit - len(found))
        found += some
        if beyond is None or len(found) == limit or not is_awaited():
            return found


def _slice(
    records: Records, wanted: JobFilter, beyond: int | None, newest_first: bool, limit: int
) -> tuple[list[tuple[Submission, Progress]], int | None]:
    """Its matches, and the last id that it looked at unless no more follow."""
    further, order = ("job < ?", "DESC") if newest_first else ("job > ?", "ASC")
    beyond = beyond if beyond is not None else 1 << 62 if newest_first else 0
    # No index serves the filters, so it is the rows looked at that are limited, and not those found.
    edge = records.database.query(
        f"SELECT job FROM progress WHERE {further} ORDER BY job {order} LIMIT 1 OFFSET ?", [beyond, ROWS_PER_SLICE - 1]
    )
    tests: dict[str, Sequence[object]] = {further: [beyond]}
    if edge:
        tests["job >= ?" if newest_first else "job <= ?"] = edge[0]
    if wanted.state:
        tests["state = ?"] = [wanted.state.value]
    if wanted.user:
        tests["owner = ?"] = [wanted.user]
    if wanted.queue:
        tests["SUBSTR(queue || '.', 1, LENGTH(?)) = ?"] = [f"{wanted.queue}."] * 2
    words = wanted.text.casefold().split()
    most = ROWS_PER_SLICE if words else limit
    rows = records.database.query(
        f"SELECT job, owner, queue, s.body FROM progress JOIN submissions s USING (job) WHERE {' AND '.join(tests)}"
        f" ORDER BY job {order} LIMIT ?",
        [*(value for values in tests.values() for value in values), most],
    )
    matches = [row[0] for row in rows if _has_words(row, words)][:limit]
    jobs = [job for job_id in matches if (job := records.job(str(job_id)))]
    return jobs, edge[0][0] if edge else None


def _has_words(row: Sequence[Any], words: list[str]) -> bool:
    job_id, user, queue, body = row
    spec = _decode_named(body).spec
    # Only what every user may see: a search of the arguments would give them away.
    text = f"{job_name(spec.name, spec.command)} {user} {queue}".casefold()
    return all(word in text or word == str(job_id) for word in words)
