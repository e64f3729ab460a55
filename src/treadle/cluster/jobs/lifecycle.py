"""The stages of a job, what moves it from one to the next, and what the end of an attempt counts as."""

from enum import Enum, StrEnum, auto
from typing import Final

from msgspec.structs import replace

from treadle.model.containers import Cause, Outcome
from treadle.model.jobs import Attempt, JobState, Progress

LONGEST_RETRY_DELAY_S: Final = 300.0


class Stage(StrEnum):
    """Finer than the `JobState` that users see. A hold is no stage: it keeps a job from asking, in any of them."""

    DEPENDENT = auto()
    """It waits for other jobs, or for the time at which it may begin."""
    QUEUED = auto()
    RUNNING = auto()
    """A sweep stays here between two of its tasks, so that its state does not flicker."""
    RESTARTING = auto()
    """A gang whose tasks are being stopped, to start again together."""
    FAILING = auto()
    """A gang whose tasks are being stopped for good. A task fails when a peer vanishes, and that is often heard of
    first, so the failure stands only if none of the others turns out to be lost or preempted."""
    STOPPING = auto()
    """Its result is settled, and its containers are being stopped."""
    ENDED = auto()


class Trigger(StrEnum):
    DEPENDENCIES_MET = auto()
    STARTED = auto()
    REQUEUED = auto()
    """Nothing of it runs, and something must start again."""
    GANG_INTERRUPTED = auto()
    GANG_FAILED = auto()
    PEER_LOST = auto()
    DECIDED = auto()
    CANCELLED = auto()
    DRAINED = auto()
    """Its last container has gone."""


NEXT_STAGE: Final = {
    (Stage.DEPENDENT, Trigger.DEPENDENCIES_MET): Stage.QUEUED,
    (Stage.DEPENDENT, Trigger.DECIDED): Stage.STOPPING,
    (Stage.DEPENDENT, Trigger.CANCELLED): Stage.STOPPING,
    (Stage.QUEUED, Trigger.STARTED): Stage.RUNNING,
    (Stage.QUEUED, Trigger.DECIDED): Stage.STOPPING,
    (Stage.QUEUED, Trigger.CANCELLED): Stage.STOPPING,
    (Stage.RUNNING, Trigger.STARTED): Stage.RUNNING,
    (Stage.RUNNING, Trigger.REQUEUED): Stage.QUEUED,
    (Stage.RUNNING, Trigger.GANG_INTERRUPTED): Stage.RESTARTING,
    (Stage.RUNNING, Trigger.GANG_FAILED): Stage.FAILING,
    (Stage.RUNNING, Trigger.DECIDED): Stage.STOPPING,
    (Stage.RUNNING, Trigger.CANCELLED): Stage.STOPPING,
    (Stage.RESTARTING, Trigger.PEER_LOST): Stage.RUNNING,
    (Stage.RESTARTING, Trigger.DECIDED): Stage.STOPPING,
    (Stage.RESTARTING, Trigger.CANCELLED): Stage.STOPPING,
    (Stage.RESTARTING, Trigger.DRAINED): Stage.QUEUED,
    (Stage.FAILING, Trigger.PEER_LOST): Stage.RUNNING,
    (Stage.FAILING, Trigger.CANCELLED): Stage.STOPPING,
    (Stage.FAILING, Trigger.DRAINED): Stage.ENDED,
    (Stage.STOPPING, Trigger.DRAINED): Stage.ENDED,
}
"""A trigger with no row has come late, as a second cancel or a deadline after the end does, and changes nothing."""


def stage_of(progress: Progress, is_gang: bool) -> Stage:
    """Stages are not stored, since the record implies them."""
    if progress.ending:
        return Stage.FAILING if is_gang and progress.ending is JobState.FAILED else Stage.STOPPING
    if progress.restarting:
        return Stage.RESTARTING
    if progress.awaits and progress.awaits.keeps_job_back:
        return Stage.DEPENDENT
    return Stage.RUNNING if progress.state is JobState.RUNNING else Stage.QUEUED


class Verdict(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    """It runs again if it has a retry left."""
    INTERRUPTED = auto()
    """No fault of its own: it runs again, and uses no retry."""
    UNTRIED = auto()
    """The same turn is handed out again."""


VERDICTS: Final = {
    Cause.EXITED: Verdict.FAILED,  # but for exit code 0
    Cause.LAUNCH_FAILED: Verdict.FAILED,
    Cause.OUT_OF_MEMORY: Verdict.FAILED,
    Cause.TIME_LIMIT: Verdict.FAILED,
    Cause.IDLE_GPUS: Verdict.FAILED,
    Cause.CANCELLED: Verdict.INTERRUPTED,
    Cause.PREEMPTED: Verdict.INTERRUPTED,
    Cause.REQUEUED: Verdict.INTERRUPTED,
    Cause.LOST: Verdict.INTERRUPTED,
    Cause.NEVER_STARTED: Verdict.UNTRIED,
}


def verdict_on(outcome: Outcome) -> Verdict:
    return Verdict.SUCCEEDED if outcome.is_success else VERDICTS[outcome.cause]


def as_it_counts(attempt: Attempt, outcome: Outcome) -> Outcome:
    """Once its task is cancelled, requeued or found idle, the way that an attempt exits does not count."""
    if attempt.ends_as is None or outcome.cause in (Cause.PREEMPTED, Cause.LOST, Cause.NEVER_STARTED):
        return outcome
    if VERDICTS[attempt.ends_as.cause] is Verdict.FAILED:
        outcome = replace(outcome, exit_code=outcome.exit_code or None)
    return replace(outcome, cause=attempt.ends_as.cause, message=attempt.ends_as.message)


def retry_time(first_delay_s: float | None, failures: int, started_at: float, now: float) -> float | None:
    """When a task that has just failed may run again; `None` is at once. The delay doubles with each failure.

    The default only slows a tight loop: it spares the first retry, and counts from the failed attempt's start.
    """
    doubling = 2.0 ** min(failures - 1, 64)
    if first_delay_s is not None:
        due_at = now + min(first_delay_s * doubling, max(first_delay_s, LONGEST_RETRY_DELAY_S))
    else:
        due_at = started_at + min(doubling // 2, LONGEST_RETRY_DELAY_S)
    return due_at if due_at > now else None
