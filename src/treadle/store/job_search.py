"""Finding jobs and attempts by what lies inside the records. Commits get a turn between two slices of a search."""

from collections.abc import Callable, Collection, Container, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple

import msgspec

from treadle.model.job_spec import job_name
from treadle.model.jobs import Attempt, JobState, Progress, Submission
from treadle.store.batch import Batch
from treadle.store.database import marks
from treadle.store.records import Records
from treadle.store.search_words import word_test
from treadle.store.store import Store

ROWS_PER_SLICE: Final = 1000
ATTEMPTS_PER_SLICE: Final = 5000


class JobFilter(NamedTuple):
    """Letter case does not count."""

    text: str = ""
    """Each of its words is the id, as `7` or `#7`, or is found in the name, the user or the queue."""
    ended_as: JobState | None = None
    among_live: Container[str] | None = None
    """The ids that are wanted, for what is known only in memory, such as whether a job has tasks to start."""
    user: str = ""
    queue: str = ""
    """This queue and all below it."""
    since_s: float | None = None
    until_s: float | None = None
    """It waited or ran at some time between the two."""


class _NamedSpec(msgspec.Struct):
    command: list[str]
    name: str | None = None


class _Heading(msgspec.Struct):
    submitted_at: float
    spec: _NamedSpec


class _Placed(msgspec.Struct):
    node: str


_decode_heading: Final = msgspec.msgpack.Decoder(_Heading).decode
_decode_placed: Final = msgspec.msgpack.Decoder(_Placed).decode


async def find_jobs(
    store: Store, wanted: JobFilter, beyond: int | None, newest_first: bool, limit: int, is_awaited: Callable[[], bool]
) -> list[int]:
    """The first matches that come after the id `beyond`, in that order. A search that nobody awaits is given up."""
    found: list[int] = []
    while True:
        some, beyond = await store.call(_jobs_in_slice, wanted, beyond, newest_first)
        found += some
        if beyond is None or len(found) >= limit or not is_awaited():
            return found[:limit]


def index_names(records: Records, batch: Batch) -> None:
    """For a store from before format 3, which had names only inside the records."""
    if not records.database.query("SELECT 1 FROM job_names LIMIT 1"):
        for job, body in records.database.query("SELECT job, body FROM submissions"):
            with suppress(msgspec.DecodeError):  # Whoever reads that job is told.
                spec = _decode_heading(body).spec
                batch.put_name(job, job_name(spec.name, spec.command))


def read_jobs(records: Records, ids: Sequence[int]) -> list[tuple[Submission, Progress]]:
    return [job for job_id in ids if (job := records.job(str(job_id)))]


async def find_attempts(
    store: Store, job_id: str, is_wanted: Callable[[Attempt], bool], limit: int, is_awaited: Callable[[], bool]
) -> list[Attempt]:
    """The first matches, in the order that they began."""
    found: list[Attempt] = []
    first = 0
    while len(found) < limit and is_awaited():
        if not (some := await store.call(Records.attempts, job_id, first, ROWS_PER_SLICE)):
            break
        found += filter(is_wanted, some)
        first = some[-1].serial + 1
    return found[:limit]


def last_attempts(records: Records, job_id: str, tasks: Collection[int]) -> dict[int, Attempt]:
    """By task, for a page of tasks."""
    if not tasks:
        return {}
    rows = records.database.query(
        f"SELECT MAX(serial) FROM attempts WHERE job = ? AND task IN ({marks(tasks)}) GROUP BY task",
        [int(job_id), *tasks],
    )
    return {attempt.turn.task: attempt for attempt in records.attempts_at(job_id, [serial for (serial,) in rows])}


def _jobs_in_slice(
    records: Records, wanted: JobFilter, beyond: int | None, newest_first: bool
) -> tuple[list[int], int | None]:
    """Searches one batch of rows. Returns the matches, and the id to go on from, or `None` at the end."""
    further, order = ("job < ?", "DESC") if newest_first else ("job > ?", "ASC")
    beyond = beyond if beyond is not None else 1 << 62 if newest_first else 0
    # No index serves the filters, so it is the rows looked at that are limited, and not those found.
    edge = records.database.query(
        f"SELECT job FROM progress WHERE {further} ORDER BY job {order} LIMIT 1 OFFSET ?", [beyond, ROWS_PER_SLICE - 1]
    )
    tests: dict[str, Sequence[object]] = {further: [beyond], **_tests_in_sql(wanted)}
    if edge:
        tests["job >= ?" if newest_first else "job <= ?"] = edge[0]
    reads_bodies = bool(wanted.text) or wanted.until_s is not None
    rows = records.database.query(
        f"SELECT job{', owner, queue, s.body' * reads_bodies} FROM progress JOIN submissions s USING (job)"
        f" WHERE {' AND '.join(tests)} ORDER BY job {order}",
        [value for values in tests.values() for value in values],
    )
    if wanted.among_live is not None:
        rows = [row for row in rows if str(row[0]) in wanted.among_live]
    if reads_bodies:
        rows = list(filter(_test_of_body(wanted), rows))
    return [row[0] for row in rows], edge[0][0] if edge else None


def _tests_in_sql(wanted: JobFilter) -> dict[str, Sequence[object]]:
    tests: dict[str, Sequence[object]] = {}
    if wanted.ended_as:
        tests["state = ?"] = [wanted.ended_as.value]
    if wanted.among_live is not None:
        tests["finished_at IS NULL"] = []
    if wanted.user:
        tests["LOWER(owner) = LOWER(?)"] = [wanted.user]
    if wanted.queue:
        tests["LOWER(SUBSTR(queue || '.', 1, LENGTH(?))) = LOWER(?)"] = [f"{wanted.queue}."] * 2
    if wanted.since_s is not None:
        tests["(finished_at IS NULL OR finished_at >= ?)"] = [wanted.since_s]
    return tests


def _test_of_body(wanted: JobFilter) -> Callable[[Sequence[Any]], bool]:
    words = [(word.removeprefix("#"), word_test(word)) for word in wanted.text.split()]

    def matches(row: Sequence[Any]) -> bool:
        job_id, user, queue, body = row
        heading = _decode_heading(body)
        if wanted.until_s is not None and heading.submitted_at > wanted.until_s:
            return False
        # Only what every user may see: a search of the arguments would give them away.
        name, queue = job_name(heading.spec.name, heading.spec.command).casefold(), queue.casefold()
        fields = name, user.casefold(), queue, queue.removeprefix("root.")
        return all(is_in(fields) or as_id == str(job_id) for as_id, is_in in words)

    return matches


async def jobs_that_ran_on(store: Store, node: str, job_ids: list[int]) -> set[int]:
    """Which of these jobs, given in rising order, had an attempt on the node."""
    found: set[int] = set()
    wanted, beyond = set(job_ids), (job_ids[0], -1) if job_ids else None
    while beyond is not None:
        some, beyond = await store.call(_attempts_in_slice, node, beyond, job_ids[-1])
        found |= some & wanted
        if beyond and (beyond[0] in found or beyond[0] not in wanted):
            beyond = beyond[0] + 1, -1  # The rest of that job's attempts can change nothing.
    return found


def _attempts_in_slice(
    records: Records, node: str, beyond: tuple[int, int], last_job: int
) -> tuple[set[int], tuple[int, int] | None]:
    """Searches one batch of attempts. Returns the matches, and the attempt to go on from, or `None` at the end."""
    rows = records.database.query(
        "SELECT job, serial, body FROM attempts WHERE (job, serial) > (?, ?) AND job <= ? ORDER BY job, serial LIMIT ?",
        [*beyond, last_job, ATTEMPTS_PER_SLICE],
    )
    matches = {job for job, _, body in rows if _decode_placed(body).node == node}
    return matches, (rows[-1][0], rows[-1][1]) if len(rows) == ATTEMPTS_PER_SLICE else None
