"""The jobs that a new one depends on or runs near, which may have left memory."""

from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from treadle.manager.loop import Manager
from treadle.model.arrays import singly
from treadle.model.constraints import neighbours, parse_constraint
from treadle.model.errors import Refused
from treadle.model.job_spec import JobSpec, array_of, dependencies_of
from treadle.model.jobs import JobState, Progress, Submission
from treadle.model.standing import NO_TASKS, Standing, standing_of
from treadle.model.task_sets import TaskSet
from treadle.store.records import Records


class EarlierJob(NamedTuple):
    """A live job's records go on changing, and it may end before the new one is taken. So ask for `standing` last."""

    submission: Submission
    progress: Progress
    succeeded_in_memory: TaskSet = NO_TASKS
    succeeded_in_store: TaskSet = NO_TASKS

    def standing(self) -> Standing:
        return standing_of(self.submission, self.progress, self.succeeded_in_memory | self.succeeded_in_store)


async def earlier_jobs(manager: Manager, spec: JobSpec) -> dict[str, EarlierJob]:
    near = [] if spec.constraint is None else neighbours(parse_constraint(spec.constraint))
    tasks_named: dict[str, set[int | None]] = {job_id: set() for job_id in near}
    for each in chain.from_iterable(dependencies_of(spec)):
        tasks_named.setdefault(each.job, set()).update([each.task] * each.is_about_tasks)
    return {job_id: await _earlier_job(manager, job_id, tasks) for job_id, tasks in tasks_named.items()}


async def _earlier_job(manager: Manager, job_id: str, tasks: set[int | None]) -> EarlierJob:
    """Attempts are read only if some of its `tasks` matter, and nothing else tells how they ended."""
    run = manager.view.jobs.get(job_id)
    submission, progress = await manager.job(job_id)
    if submission.origin:
        raise Refused(f"{job_id} is a step of job {submission.origin.job}; a job can run after or near only a job")
    if not tasks or submission.application or submission.spec.gang:
        return EarlierJob(submission, progress)
    if run is None and submission.spec.array is None:  # A stored sweep comes without its values, which give its size.
        submission = replace(submission, spec=replace(submission.spec, count=submission.tasks))
    in_memory = run.succeeded_tasks if run else NO_TASKS
    if progress.state is JobState.SUCCEEDED or len(in_memory) == progress.succeeded:
        return EarlierJob(submission, progress, in_memory)
    only = next(iter(tasks)) if len(tasks) == 1 else None
    in_store = await manager.store.call(_succeeded, submission, only)
    return EarlierJob(submission, progress, in_memory, in_store)


def _succeeded(records: Records, submission: Submission, task: int | None) -> TaskSet:
    return array_of(submission.spec).tasks_with(singly(records.succeeded_tasks(submission.id, task)))
