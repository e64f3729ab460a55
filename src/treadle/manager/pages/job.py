"""One job's page."""

import shlex
import time
from typing import Any, Final, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from treadle.cluster.views.job_reports import output_file
from treadle.manager.logs.reading import why_unreadable
from treadle.manager.pages.visit import ROWS, Visit
from treadle.manager.state.past_jobs import ENDINGS
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt, JobState, Progress, Submission
from treadle.model.sweeps import values_at
from treadle.model.usage_wording import usage_lines
from treadle.protocol.api import Count
from treadle.security.authorize import Action, Target
from treadle.store.job_search import find_attempts, last_attempts
from treadle.store.records import Records

MOST_TASKS_READ_TOGETHER: Final = 32
MOST_ATTEMPTS_CHECKED: Final = 200
LONGEST_COMMAND: Final = 20_000
MOST_TASKS_FOR_DETAIL: Final = 5000
"""Holders and an estimate take one unbroken walk over all running tasks, which a page would repeat at each update."""


class Query(Struct):
    state: Literal["running", "succeeded", "failed", "preempted", "requeued", "lost", "cancelled"] | None = None
    """Of the attempts that are listed."""
    first: Count = 0
    """How many of them come before this page."""
    task: Count | Literal["all"] | None = None
    """Whose output is shown."""


class AttemptRow(NamedTuple):
    attempt: Attempt
    state: str
    values: dict[str, str]
    """Its task's, in a sweep."""
    sequel: str | None = None
    """The state of its task's last attempt, if that is a later one."""


async def view(visit: Visit, query: Query, job: str) -> dict[str, Any]:
    manager = visit.manager
    submission, progress = await manager.job(job)
    target = Target(f"job {job}", submission.user, progress.queue)
    may_read = visit.may(Action.READ_JOB, target)
    is_shown = may_read and visit.visitor.is_proven
    private = await _for_its_readers(visit, query, submission, progress) if is_shown else None
    is_detailed = len(visit.view.attempts) <= MOST_TASKS_FOR_DETAIL
    report = visit.view.job_reports(time.time(), manager.usage, is_detailed).of(submission, progress, in_full=is_shown)
    return {
        "job": report,
        "used": usage_lines(report),
        "is_application": submission.application is not None,
        "is_detailed": is_detailed,
        "is_ending": progress.ending is not None and not progress.state.is_final,
        "may_cancel": not (progress.ending or progress.state.is_final) and visit.may(Action.CHANGE_JOB, target),
        "may_read": may_read,
        "private": private,
    }


async def _for_its_readers(visit: Visit, query: Query, submission: Submission, progress: Progress) -> dict[str, Any]:
    job, store = submission.id, visit.manager.store
    is_whole = job in visit.view.jobs or submission.origin is not None
    spec = submission.spec if is_whole else await store.call(Records.whole_spec, job)
    listed = await _listed(visit, query, job)
    can_read_all = (progress.attempts if submission.application else submission.tasks) <= MOST_TASKS_READ_TOGETHER
    task = query.task if query.task != "all" else None
    seeks_failure = progress.state is JobState.FAILED or query.state == "failed" or not can_read_all
    if query.task is None and seeks_failure and submission.tasks > 1:
        task = await _first_failed_task(visit, job, progress)
        if task is None and query.state == "failed" and listed:
            task = listed[0].turn.task
    if task is None and not can_read_all:
        first = await store.call(Records.attempts, job, 0, 1)
        task = first[0].turn.task if first else 0
    read = await store.call(Records.attempts, job, 0, MOST_ATTEMPTS_CHECKED, task)
    latest = _row(read[-1], spec) if read and (task is not None or submission.tasks == 1) else None
    # Nodes that are in touch are not asked: the output's own notices say what they lack.
    away = [attempt for attempt in read if attempt.node not in visit.manager.agents.channels]
    command = shlex.join(word[:LONGEST_COMMAND] for word in spec.command[:1000])
    return {
        "command": command if len(command) <= LONGEST_COMMAND else f"{command[:LONGEST_COMMAND]}…",
        "spec": spec,
        "rows": await _rows(visit, job, listed[:ROWS], spec),
        "attempt_count": progress.attempts,
        "earlier": max(0, query.first - ROWS) if query.first else None,
        "later": query.first + ROWS if len(listed) > ROWS else None,
        "task": task,
        "latest": latest,
        "can_read_all": can_read_all,
        "output_file": output_file(replace(submission, spec=spec), latest.attempt.turn if latest else None),
        "out_of_reach": await why_unreadable(visit.term.agents, away),
    }


async def _first_failed_task(visit: Visit, job: str, progress: Progress) -> int | None:
    if progress.first_failed_task is not None or not progress.failed:
        return progress.first_failed_task
    # The first stored format does not name it.
    found = await find_attempts(visit.manager.store, job, lambda each: _state_of(each) == "failed", 1, visit.is_awaited)
    return found[0].turn.task if found else None


async def _listed(visit: Visit, query: Query, job: str) -> list[Attempt]:
    """A page of attempts, and one more if there is one."""
    store = visit.manager.store
    if query.state is None:
        return await store.call(Records.attempts, job, query.first, ROWS + 1)
    found = await find_attempts(
        store, job, lambda attempt: _state_of(attempt) == query.state, query.first + ROWS + 1, visit.is_awaited
    )
    return found[query.first :]


async def _rows(visit: Visit, job: str, attempts: list[Attempt], spec: JobSpec) -> list[AttemptRow]:
    setbacks = {attempt.turn.task for attempt in attempts if attempt.outcome and not attempt.outcome.is_success}
    last = await visit.manager.store.call(last_attempts, job, setbacks)

    def sequel(attempt: Attempt) -> str | None:
        latest = last.get(attempt.turn.task, attempt)
        return _state_of(latest) if latest.serial > attempt.serial else None

    return [_row(attempt, spec, sequel(attempt)) for attempt in attempts]


def _state_of(attempt: Attempt) -> str:
    if attempt.outcome is None:
        return "running"
    return "succeeded" if attempt.outcome.is_success else ENDINGS.get(attempt.outcome.cause, "failed")


def _row(attempt: Attempt, spec: JobSpec, sequel: str | None = None) -> AttemptRow:
    values = dict(reversed(values_at(spec.grid, attempt.turn.task).items()))
    return AttemptRow(attempt, _state_of(attempt), values, sequel)
