"""Stored jobs and attempts, as a report of each task."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from msgspec.structs import replace

from treadle.model.arrays import TaskArray, array_text, singly
from treadle.model.containers import Cause, Usage
from treadle.model.job_spec import JobSpec, job_name
from treadle.model.jobs import Attempt, JobState, size_of_attempt
from treadle.model.reports import Why
from treadle.model.resources import Resources, Size
from treadle.model.task_reports import JobTasks, TaskReport
from treadle.model.task_sets import TaskSet
from treadle.model.waiting_tasks import Hindrance, WaitingTasks
from treadle.protocol.api import TasksQuery
from treadle.store.task_search import FoundJob, has_own_ids

PUBLIC_FIELDS: Final = (
    *("nodes", "ranks", "gang", "exclusive", "gpu_model", "labels", "on_nodes", "avoid_nodes", "comment"),
    *("after", "depends", "singleton", "begin_s", "start_within_s", "no_requeue", "ends_with_reader"),
)
OWNERS_FIELDS: Final = ("command", "cwd", "output", "error", "input_file")
_INTERRUPTIONS: Final = (Cause.PREEMPTED, Cause.LOST, Cause.NEVER_STARTED)
_HINDRANCES: Final[dict[Hindrance, Why]] = {
    "dependency": Why("dependency", "each runs after the task of the same index in another job", True),
    "dependency_never_satisfied": Why("dependency_never_satisfied", "the tasks that they follow failed", False),
    "retry": Why("retry", "they failed, and their retries are not due yet", True),
}


class TaskListing:
    """Of one job. `why` is the job's, and `usage` that of running containers, as last measured."""

    def __init__(self, found: FoundJob, why: Why | None, usage: Mapping[str, Usage]) -> None:
        self._found, self._job, self._progress = found, found.submission, found.progress
        self._why = why
        self._usage = usage

    def report(self, query: TasksQuery, in_full: bool) -> JobTasks | None:
        """`None` if no task of it is wanted."""
        job, progress, array = self._job, self._progress, self._found.array
        tasks = [
            task
            for task in ([self._whole()] if array is None else self._parts(array))
            if (not query.states or task.state in query.states)
            and (array is None or task.finished_s is None or task.finished_s >= query.since_s)
        ]
        if not tasks:
            return None
        name = job_name(job.spec.name, job.spec.command)
        shown = {field: getattr(job.spec, field) for field in PUBLIC_FIELDS + OWNERS_FIELDS * in_full}
        awaits = progress.awaits
        return JobTasks(
            id=job.id,
            name=name,
            user=job.user,
            queue=progress.queue,
            priority=progress.priority,
            size=job.size,
            time_limit_s=progress.time_limit_s,
            submitted_s=job.submitted_at,
            is_array=array is not None,
            spec=replace(JobSpec([name]), **shown),
            in_full=in_full,
            tasks=tasks,
            throttle=progress.throttle,
            group=job.groups[0] if job.groups else None,
            held_by=("administrator" if "held" in progress.imposed else "user") if progress.held else None,
            unmet=[each.dependency for group in awaits.groups for each in group] if awaits else [],
        )

    def _whole(self) -> TaskReport:
        job, progress, attempts = self._job, self._progress, self._found.attempts
        whole = TaskReport(array_text([range(job.tasks)]), job.tasks, progress.state, job.id)
        if job.spec.array is not None:
            whole.tasks = job.spec.array.partition("%")[0]
        if attempts:
            deciding = next((each for each in attempts if each.turn.task == progress.first_failed_task), attempts[0])
            whole = replace(self._ran(deciding), tasks=whole.tasks, count=whole.count, state=whole.state)
        if len(attempts) > 1 or job.application:
            whole.nodes = _summed(self._found, attempts)
            whole.started_s = progress.started_at if job.application else whole.started_s
            whole.usage = Usage(progress.cpu_s, peak_memory_mib=progress.peak_memory_mib)
        elif progress.state.is_final and progress.attempts == 1:  # With what its other nodes used.
            whole.usage = Usage(progress.cpu_s, peak_memory_mib=progress.peak_memory_mib)
        if progress.state is JobState.WAITING:
            whole.why, whole.restarts = self._why, self._restarts_due(None)
        if progress.state is JobState.CANCELLED:
            whole.cancelled_by = progress.cancelled_by
        if progress.state.is_final and (len(attempts) != 1 or job.application):
            whole.finished_s, whole.exit_code = progress.ended_at, progress.exit_code
        whole.stopping |= progress.ending is not None and not progress.state.is_final
        return whole

    def _parts(self, array: TaskArray) -> Iterator[TaskReport]:
        found, progress, waiting = self._found, self._progress, WaitingTasks(array, self._progress)
        chosen = array.everything() if found.chosen is None else found.chosen
        by_hindrance = {} if progress.ending else waiting.by_hindrance()
        for attempt in found.attempts:
            position = array.position(attempt.turn.task)
            if position in chosen and not any(position in tasks for tasks in by_hindrance.values()):
                yield self._with_state(self._ran(attempt, self._own_id(position)), attempt, position)
        here = chosen & array.tasks_with([found.indexes])
        here -= array.tasks_with(singly(attempt.turn.task for attempt in found.attempts))
        for each in progress.cancellations:
            if tasks := here & each.tasks:
                yield replace(self._alike(array, tasks, JobState.CANCELLED), finished_s=each.at_s, cancelled_by=each.by)
        if progress.ending and (tasks := here & waiting.unbegun()):
            dropped = self._alike(array, tasks, progress.ending)
            yield replace(dropped, finished_s=progress.finished_at, cancelled_by=self._canceller())
        # With the page that covers index 0, so that a task which starts before the next is read is not missed.
        for hindrance, alike in by_hindrance.items() if 0 in found.indexes else ():
            if tasks := chosen & alike:
                is_held = self._why is not None and self._why.reason == "held"
                why = self._why if hindrance is None or is_held else _HINDRANCES[hindrance]
                task = self._alike(array, tasks, JobState.WAITING)
                yield replace(task, why=why, restarts=self._restarts_due(int(task.tasks)) if task.count == 1 else 0)

    def _with_state(self, task: TaskReport, attempt: Attempt, position: int | None) -> TaskReport:
        if (outcome := attempt.outcome) is None:
            return task
        record = next((each for each in self._progress.cancellations if position in each.tasks), None)
        was_to_run_again = outcome.cause in _INTERRUPTIONS and not self._job.spec.no_requeue
        if record or outcome.cause in (Cause.CANCELLED, Cause.REQUEUED) or (was_to_run_again and self._canceller()):
            return replace(task, state=JobState.CANCELLED, cancelled_by=record.by if record else self._canceller())
        return replace(task, state=JobState.SUCCEEDED if outcome.is_success else JobState.FAILED)

    def _ran(self, attempt: Attempt, own_id: str | None = None) -> TaskReport:
        task = TaskReport(str(attempt.turn.task), 1, JobState.RUNNING, own_id or self._job.id, attempt.turn.number - 1)
        task.nodes, task.started_s = _held(self._found, attempt), attempt.started_at
        if outcome := attempt.outcome:
            task.finished_s, task.cause, task.exit_code = outcome.ended_at, outcome.cause, outcome.exit_code
            task.usage = outcome.usage
        else:
            task.stopping, task.usage = attempt.stopping is not None, self._usage.get(attempt.container, task.usage)
        return task

    def _alike(self, array: TaskArray, tasks: TaskSet, state: JobState) -> TaskReport:
        own_id = self._own_id(tasks.bounds[0] if len(tasks) == 1 else None)
        return TaskReport(array_text(array.indexes_of(tasks)), len(tasks), state, own_id)

    def _restarts_due(self, task: int | None) -> int:
        """Of a task that waits, with the one that it waits for."""
        turns = [*self._progress.again, *(turn for _, turn in self._progress.delayed)]
        return next((turn.number - 1 for turn in turns if task in (None, turn.task)), 0)

    def _own_id(self, position: int | None) -> str:
        job = self._job
        return str(int(job.id) + 1 + position) if position is not None and has_own_ids(job) else job.id

    def _canceller(self) -> str | None:
        return self._progress.cancelled_by if self._progress.ending is JobState.CANCELLED else None


def _held(job: FoundJob, attempt: Attempt) -> dict[str, Size]:
    if attempt.room:
        return {part.node: part.size for part in attempt.room}
    return {attempt.node: size_of_attempt(job.submission, job.progress, attempt)}


def _summed(job: FoundJob, attempts: Sequence[Attempt]) -> dict[str, Size]:
    totals: dict[str, Resources] = defaultdict(Resources)
    for attempt in attempts:
        for node, size in _held(job, attempt).items():
            totals[node].add(Resources.from_size(size))
    return {node: total.to_size() for node, total in totals.items()}
