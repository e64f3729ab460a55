"""The store's jobs, attempts and windows, cut down to what a replay needs."""

import math
from collections.abc import Callable
from typing import Final

from msgspec.structs import replace

from treadle.cluster.validation import time_limit_in
from treadle.model.arrays import TaskArray, array_text
from treadle.model.containers import Cause
from treadle.model.job_spec import array_of
from treadle.model.jobs import Attempt, JobState, Progress, Submission
from treadle.model.queues import QueueConfig
from treadle.model.resources import VCORES
from treadle.model.windows import WindowRecord
from treadle.protocol.history import Ending, PastAttempt, PastCancel, PastJob, PastJobs, PastJobsQuery, PastWindow
from treadle.store.records import Records

# Commits wait behind a page.
JOBS_PER_PAGE: Final = 200
ATTEMPTS_PER_PAGE: Final = 5000

ENDINGS: Final[dict[Cause, Ending]] = {
    Cause.CANCELLED: "cancelled",
    Cause.PREEMPTED: "preempted",
    Cause.REQUEUED: "requeued",
    Cause.LOST: "lost",
    Cause.NEVER_STARTED: "lost",
}


def past_jobs(
    records: Records, query: PastJobsQuery, config: QueueConfig, may_read: Callable[[Submission, Progress], bool]
) -> PastJobs:
    page, room = PastJobs([], 0, None), ATTEMPTS_PER_PAGE
    jobs = records.jobs_alive_since(query.since_s, query.first_job, JOBS_PER_PAGE)
    for submission, progress in jobs:
        if submission.submitted_at > query.until_s:
            continue
        if not may_read(submission, progress):
            page.hidden += 1
            continue
        first = query.first_attempt if int(submission.id) == query.first_job else 0
        attempts = records.attempts(submission.id, first, room)
        page.jobs.append(_past_job(submission, progress, attempts, config))
        if not (room := room - len(attempts)):
            page.next = replace(query, first_job=int(submission.id), first_attempt=attempts[-1].serial + 1)
            return page
    if len(jobs) == JOBS_PER_PAGE:
        page.next = replace(query, first_job=int(jobs[-1][0].id) + 1, first_attempt=0)
    return page


def past_window(record: WindowRecord) -> PastWindow:
    its = record.window
    return PastWindow(its.id, its.nodes, its.start_s, its.end_s, its.users, record.added_s, record.removed_s)


def _past_job(submission: Submission, progress: Progress, attempts: list[Attempt], config: QueueConfig) -> PastJob:
    asked, application, started_s = submission.spec, submission.application, progress.started_at
    releases = [e.at_s for e in progress.timeline if e.kind == "released" and e.at_s <= (started_s or math.inf)]
    never_starts = progress.awaits is not None and not all(progress.awaits.groups)
    is_held = (progress.held and started_s is None) or never_starts
    queues_limit_s = time_limit_in(progress.queue, config.settings(progress.queue), None)
    is_queues_limit = asked.time_limit_s is None and progress.time_limit_s == queues_limit_s
    spec = replace(
        asked.for_history(),
        count=submission.tasks,
        vcores=submission.size[VCORES],
        priority=progress.priority,
        throttle=progress.throttle and min(progress.throttle, submission.tasks),
        time_limit_s=None if is_queues_limit else progress.time_limit_s,
        hold=is_held or bool(releases),
    )
    job = PastJob(
        id=submission.id,
        user=submission.user,
        groups=submission.groups,
        queue=progress.queue,
        state=progress.state,
        spec=spec,
        submitted_s=submission.submitted_at,
        started_s=started_s,
        finished_s=progress.finished_at,
        released_s=None if is_held else max(releases, default=None),
        time_limit_s=progress.time_limit_s,
        kind="on_end" if submission.follows else "tasks",
        attempts=tuple(_past_attempt(attempt, progress) for attempt in attempts),
        indexes=asked.array and asked.array.partition("%")[0],
        cancels=_cancels(submission, progress),
    )
    if application is None:
        return job
    return replace(job, kind="unmanaged_application" if application.unmanaged else "application")


def _cancels(submission: Submission, progress: Progress) -> tuple[PastCancel, ...]:
    """Those that dependencies brought about are left to the replay."""
    if not (cancels := [(each.at_s, each.tasks) for each in progress.cancellations if each.by is not None]):
        return ()
    array = array_of(submission.spec) if submission.spec.array else TaskArray.counting(submission.tasks)
    if progress.state is JobState.CANCELLED and progress.succeeded + progress.failed + progress.cancelled < array.count:
        cancels.append((progress.finished_at or 0.0, array.everything()))
    return tuple(PastCancel(at_s, array_text(array.indexes_of(tasks))) for at_s, tasks in cancels)


def _past_attempt(attempt: Attempt, progress: Progress) -> PastAttempt:
    turn, outcome = attempt.turn, attempt.outcome
    begun = PastAttempt(
        turn.task,
        attempt.started_at,
        None,
        None,
        turn.failures,
        attempt.is_master,
        attempt.terms,
        whole_node=attempt.whole_node,
        size=former[1] if (former := progress.former_size_of(attempt)) else None,
    )
    if outcome is None:
        return begun
    # In the first stored format the end is by the agent's clock, which may differ from the manager's.
    ended_s = max(attempt.started_at, min(outcome.ended_at or 0, progress.finished_at or math.inf))
    ending = "succeeded" if outcome.is_success else ENDINGS.get(outcome.cause, "failed")
    chosen_at = attempt.stopping.chosen_at if attempt.stopping else None
    grace_used_s = None if chosen_at is None else max(0.0, ended_s - chosen_at)
    return replace(begun, ended_s=ended_s, ending=ending, grace_used_s=grace_used_s)
