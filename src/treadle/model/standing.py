"""How far a job has come, as the jobs that depend on it need to know."""

from typing import Final, NamedTuple

from treadle.model.arrays import TaskArray
from treadle.model.job_spec import array_of
from treadle.model.jobs import JobState, Progress, Submission
from treadle.model.task_sets import TaskSet

NO_TASKS: Final = TaskSet()


class Standing(NamedTuple):
    """News of a job has only the tasks that it is about."""

    state: JobState
    started_at: float | None = None
    """Of its last task to start, or some time after that."""
    ended_at: float | None = None
    array: TaskArray | None = None
    """`None` where its tasks count only as a whole. At the job's end, those in neither set take its state."""
    succeeded: TaskSet = NO_TASKS
    unsuccessful: TaskSet = NO_TASKS
    begun: TaskSet = NO_TASKS


def standing_of(submission: Submission, progress: Progress, succeeded: TaskSet = NO_TASKS) -> Standing:
    """From a job's records, and the tasks that are known to have succeeded."""
    together = submission.spec.gang or submission.application is not None
    started_at = progress.started_at if together or submission.tasks == 1 else None
    array = None if together else array_of(submission.spec)
    return Standing(progress.state, started_at, progress.finished_at, array, succeeded)
