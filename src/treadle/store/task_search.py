"""Reading one page of jobs, with their tasks' attempts. The cost follows what is asked for, and not what is kept.

It is one call on the store's thread, so a job's record and its attempts are from the same commit.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Final, NamedTuple

from treadle.model.arrays import TaskArray, singly
from treadle.model.errors import InputError
from treadle.model.job_spec import own_ids
from treadle.model.jobs import Attempt, Progress, Submission
from treadle.model.task_sets import TaskSet
from treadle.protocol.api import SomeTasks, TasksQuery
from treadle.store.database import marks
from treadle.store.records import IN_QUEUE, Records

JOBS_PER_PAGE: Final = 400
TASKS_PER_PAGE: Final = 2000
WEIGHT_PER_PAGE: Final = 50_000
"""Of arrays that are written as long lists, or named in many pieces. Commits wait while a page is read."""
MAX_LISTS_PER_JOB: Final = 16
SELECTIVE: Final = (1000, 30_000)
"""An index is used if it gives fewer rows than one of these. Else so many jobs match that a walk wastes little."""
_END: Final = 1 << 62


class FoundJob(NamedTuple):
    submission: Submission
    progress: Progress
    array: TaskArray | None
    """`None` for a job that is listed as a whole."""
    chosen: TaskSet | None
    """The tasks that were asked for, if not all."""
    attempts: Sequence[Attempt] = ()
    """The last of each task; or only those that run, if no ended task is wanted."""
    indexes: range = range(_END)
    """The part of its array that this page covers."""


class Page(NamedTuple):
    jobs: list[FoundJob]
    unknown: list[str]
    next: tuple[int, int] | None


class _Test(NamedTuple):
    sql: str
    values: Sequence[object]


def wants_ended(query: TasksQuery) -> bool:
    return not query.states or any(state.is_final for state in query.states)


def find_tasks(records: Records, query: TasksQuery) -> Page:
    """The query's queues are full paths."""
    chosen, unknown, following = _named_jobs(records, query.jobs, query.start[0])
    tests = _tests(query, records, list(chosen))
    clauses = " AND ".join(test.sql for test in tests) + f" ORDER BY job LIMIT {JOBS_PER_PAGE}"
    jobs = records.jobs_where(clauses, *chain.from_iterable(test.values for test in tests))
    if not query.jobs and len(jobs) == JOBS_PER_PAGE:
        following = int(jobs[-1][0].id) + 1
    found, weight = [], 0
    for submission, progress in jobs:
        if weight > WEIGHT_PER_PAGE:
            following = int(submission.id)
            break
        if query.until_s is None or submission.submitted_at <= query.until_s:
            found.append(job := _with_choice(submission, progress, chosen.get(int(submission.id), [])))
            weight += len(submission.spec.array or "") + len(job.chosen.bounds if job.chosen else ())
    found, rest = list(_with_attempts(records, found, query)), None if following is None else (following, 0)
    if found and found[-1].indexes.stop < _END:
        rest = int(found[-1].submission.id), found[-1].indexes.stop
    return Page(found, [each for each in unknown if rest is None or _number(each) < rest[0]], rest)


def array_listed(submission: Submission) -> TaskArray | None:
    spec = submission.spec
    if spec.gang or submission.application or (spec.array is None and submission.tasks == 1):
        return None
    return TaskArray.counting(submission.tasks) if spec.array is None else TaskArray.parse(spec.array)


def has_own_ids(submission: Submission) -> bool:
    """A sweep's values are stored apart, so its spec alone does not tell."""
    return bool(own_ids(submission.spec)) or (submission.spec.is_allocation and submission.tasks > 1)


# Which jobs

_Choice = list[str | int | None]
"""Of one job's tasks: indexes as an array's text, positions, or `None` for all."""


def _named_jobs(
    records: Records, named: Sequence[SomeTasks], first: int
) -> tuple[dict[int, _Choice], list[str], int | None]:
    """A page of them, the ids that no job has, and the job to go on from."""
    wanted = sorted(((number, each) for each in named if (number := _number(each.job)) >= first), key=itemgetter(0))
    some = _among("job", [number for number, _ in wanted[:JOBS_PER_PAGE]])
    kept = {job for (job,) in records.database.query(f"SELECT job FROM progress WHERE {some.sql}", some.values)}
    chosen: dict[int, _Choice] = defaultdict(list)
    unknown: list[str] = []
    ids = range(0)
    for number, each in wanted:
        if number not in ids:
            ids = range(number, number + 1) if number in kept else _ids_of_job_before(records, number)
            job = ids.start if number in ids else number
            if len(chosen) + len(unknown) >= JOBS_PER_PAGE and job > first and job not in chosen:
                return chosen, unknown, job
        if number in ids:
            chosen[ids.start].append(each.tasks if number == ids.start else number - ids.start - 1)
        else:
            unknown.append(each.job)
    return chosen, unknown, None


def _number(job_id: str) -> int:
    """0, which no job has, for what is no id."""
    return int(job_id) if job_id.isascii() and job_id.isdigit() and len(job_id) < 18 else 0


def _ids_of_job_before(records: Records, number: int) -> range:
    """Its own id, and then those of its tasks."""
    for submission, _ in records.jobs_where("job <= ? ORDER BY job DESC LIMIT 1", number):
        return range(int(submission.id), int(submission.id) + 1 + submission.tasks * has_own_ids(submission))
    return range(0)


def _among(column: str, values: Sequence[object]) -> _Test:
    return _Test(f"{column} IN ({marks(values)})" if values else "1 = 0", values)


def _tests(query: TasksQuery, records: Records, named: Sequence[int]) -> list[_Test]:
    """Only one of them can use an index. Left to choose, a database would walk all jobs, to have them in order."""
    tests, sources = [], []
    if not wants_ended(query):
        tests.append(_Test("finished_at + 0 IS NULL", []))
        sources.append(_Test("SELECT job FROM progress WHERE finished_at IS NULL", []))
    elif query.since_s:
        tests.append(_Test("COALESCE(finished_at, ?) >= ?", [query.since_s] * 2))
        select = "SELECT job FROM progress WHERE finished_at"
        sources.append(_Test(f"{select} IS NULL UNION ALL {select} >= ?", [query.since_s]))
    if query.users:
        tests.append(_among("owner || ''", query.users))
        sources.append(_Test(f"SELECT job FROM submissions WHERE {_among('owner', query.users).sql}", query.users))
    if query.names:
        names = _among("name", query.names)
        tests.append(_Test(f"(SELECT {names.sql} FROM job_names n WHERE n.job = s.job)", query.names))
        sources.insert(0, _Test(f"SELECT job FROM job_names WHERE {names.sql}", query.names))
    if query.queues:
        below = " OR ".join([IN_QUEUE] * len(query.queues))
        tests.append(_Test(f"({below})", [f"{path}." for path in query.queues for _ in range(2)]))
    if query.jobs:
        return [_among("job", named), *tests]
    for most in SELECTIVE:
        for source in sources:
            counting = f"SELECT COUNT(*) FROM ({source.sql} LIMIT {most}) found"
            if records.database.query(counting, source.values)[0][0] < most:
                chosen = f"job IN (SELECT job FROM ({source.sql}) found WHERE job + 0 >= ?)"
                return [_Test(chosen, [*source.values, query.start[0]]), *tests]
    return [_Test("job >= ?", query.start[:1]), *tests]


def _with_choice(submission: Submission, progress: Progress, choice: _Choice) -> FoundJob:
    array = array_listed(submission)
    if not choice or None in choice:
        return FoundJob(submission, progress, array, None)
    if array is None:
        return FoundJob(submission, progress, array, TaskSet())
    texts = {each for each in choice if isinstance(each, str)}
    if len(lists := {text for text in texts if not _number(text)} - {"0"}) > MAX_LISTS_PER_JOB:
        raise InputError(f"job {submission.id} is named with over {MAX_LISTS_PER_JOB} lists of tasks; join them in one")
    sets = [*map(array.chosen_by, lists), array.tasks_with(singly(map(_number, texts - lists)))]
    sets.append(TaskSet.of(singly(each for each in choice if isinstance(each, int))))
    return FoundJob(submission, progress, array, TaskSet.of(run for tasks in sets for run in tasks.runs()))


# Their attempts


def _with_attempts(records: Records, jobs: list[FoundJob], query: TasksQuery) -> Iterator[FoundJob]:
    """Stops at the array with which the page is full."""
    running = _running(records, [job for job in jobs if not job.progress.state.is_final])
    last = _last_of_lone_tasks(records, [job for job in jobs if job.progress.state.is_final and job.array is None])
    room = TASKS_PER_PAGE
    for job in jobs:
        job_id, attempts = job.submission.id, job.progress.attempts
        if job.chosen is not None and not job.chosen:
            continue
        if job.array is None and job.submission.spec.gang and job.progress.state.is_final:
            first = max(0, attempts - job.submission.tasks)
            yield job._replace(attempts=records.attempts(job_id, first, job.submission.tasks))
        elif job.array is None or not wants_ended(query) or not attempts:
            yield job._replace(attempts=running[job_id] + last[job_id])
        else:
            start = query.start[1] if int(job_id) == query.start[0] else 0
            found = _last_of_each_task(records, job, start, room + 1)
            stop = found.pop().turn.task if len(found) > room else _END
            yield job._replace(attempts=found, indexes=range(start, stop))
            if stop < _END:
                return
            room -= len(found)


def _running(records: Records, jobs: list[FoundJob]) -> dict[str, list[Attempt]]:
    begun = _among("job", [int(job.submission.id) for job in jobs if job.progress.attempts])
    found = records.select(Attempt, f"attempts WHERE is_open = 1 AND {begun.sql}", *begun.values)
    return _by_job(sorted((attempt for attempt in found if attempt.head is None), key=attrgetter("serial")))


def _last_of_lone_tasks(records: Records, jobs: list[FoundJob]) -> dict[str, list[Attempt]]:
    """For an application, its first master's."""
    by_serial: dict[int, list[int]] = defaultdict(list)
    for job in jobs:
        if job.progress.attempts:
            by_serial[0 if job.submission.application else job.progress.attempts - 1].append(int(job.submission.id))
    return _by_job(
        attempt
        for serial, ids in by_serial.items()
        for attempt in records.select(Attempt, f"attempts WHERE serial = ? AND {_among('job', ids).sql}", serial, *ids)
    )


def _last_of_each_task(records: Records, job: FoundJob, start: int, limit: int) -> list[Attempt]:
    which = _Test("task >= ?", [start])
    if job.array and job.chosen is not None:
        ranges = list(job.array.indexes_of(job.chosen))
        if len(job.chosen) <= JOBS_PER_PAGE:
            which = _among("task", [index for index in chain.from_iterable(ranges) if index >= start])
        else:
            lowest, highest = min(part[0] for part in ranges), max(part[-1] for part in ranges)
            which = _Test("task BETWEEN ? AND ?", [max(start, lowest), highest])
    rows = records.database.query(
        f"SELECT MAX(serial) FROM attempts WHERE job = ? AND {which.sql} GROUP BY task ORDER BY task LIMIT ?",
        [int(job.submission.id), *which.values, limit],
    )
    return sorted(records.attempts_at(job.submission.id, [serial for (serial,) in rows]), key=attrgetter("turn.task"))


def _by_job(attempts: Iterable[Attempt]) -> dict[str, list[Attempt]]:
    found: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        found[attempt.job].append(attempt)
    return found
