"""A stretch of a cluster's history, on a clock that starts with it."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from treadle.model.arrays import TaskArray
from treadle.model.errors import InputError
from treadle.model.resources import FPGAS, GPUS, VCORES
from treadle.protocol.history import History, PastAttempt, PastCluster, PastJob, PastWindow
from treadle.simulator.fates import Fate, TaskRun, Work, waits_of_application, work_of_tasks
from treadle.simulator.summary import Course, Stretch, Use


class Past(NamedTuple):
    cluster: PastCluster
    began_at_s: float
    """Since 1970."""
    jobs: list[PastJob]
    """In the order of submission. An attempt that still ran ends where the history does, with no `ending`."""
    warnings: list[str]
    windows: Sequence[PastWindow] = ()

    def usual_task_s(self) -> float:
        ended = (attempt for job in self.jobs for attempt in job.attempts if ran_its_course(attempt))
        return median([length_s(attempt) for attempt in ended] or [0.0])

    def course(self) -> Course:
        """What really happened."""
        used = Use()
        for job in self.jobs:
            size = {VCORES: job.spec.vcores, GPUS: job.spec.gpus, FPGAS: job.spec.fpgas}
            for each in job.attempts:
                one = each.terms.size if each.terms else each.whole_node or each.size or size
                # Only an allocation's head is recorded, so its other whole nodes count as alike.
                held = {name: amount * job.spec.parts for name, amount in one.items()}
                used.enter(job.queue, each.started_s, _end_s(each), held)
        taken_s = max(0.0, self.cluster.taken_s - self.began_at_s)
        end_s = max(taken_s if job.finished_s is None else job.finished_s for job in self.jobs)
        nodes = self.cluster.nodes
        amounts = {
            VCORES: sum(node.size.get(VCORES, 0) for node in nodes),
            GPUS: sum(len(node.hardware.gpus) for node in nodes),
            FPGAS: sum(len(node.hardware.fpgas) for node in nodes),
        }
        capacity = {name: [Stretch(0, end_s, amount)] for name, amount in amounts.items()}
        return Course(end_s, capacity, used, [_fate(job) for job in self.jobs])


def _fate(job: PastJob) -> Fate:
    if is_application(job):
        work = work_of_application(job, job.started_s, job.finished_s, _grants_s(job))
    else:
        runs = (
            TaskRun(each.task, each.started_s, _end_s(each), each.ending is not None and not ran_its_course(each))
            for each in job.attempts
        )
        work = work_of_tasks(job.spec.count or 1, job.submitted_s, job.finished_s, runs)
    preempted = sum(attempt.ending == "preempted" for attempt in job.attempts)
    return Fate(job.id, job.queue, job.state, job.submitted_s, job.started_s, job.finished_s, preempted, work)


def is_application(job: PastJob) -> bool:
    return job.kind in ("application", "unmanaged_application")


def work_of_application(
    job: PastJob, started_s: float | None, finished_s: float | None, granted_s: list[float]
) -> Work:
    """Given a run's times. Its requests are not recorded, so it is taken to ask when it was really granted."""
    asked_s = [max(0.0, at_s - (job.started_s or 0)) for at_s in _grants_s(job)]
    waits = waits_of_application(job.submitted_s, started_s, finished_s, asked_s, granted_s)
    if started_s is None or job.started_s is None:
        return Work(waits, None)
    return Work(waits, max([job.finished_s or 0, *map(_end_s, job.attempts)]) - job.started_s)


def _grants_s(job: PastJob) -> list[float]:
    return [attempt.started_s for attempt in job.attempts if attempt.terms]


def _end_s(attempt: PastAttempt) -> float:
    return attempt.started_s + length_s(attempt)


def length_s(attempt: PastAttempt) -> float:
    return max(0.0, (attempt.ended_s or 0.0) - attempt.started_s)


def usual_grace_used_s(attempts: Iterable[PastAttempt], otherwise_s: float) -> float:
    used = [each.grace_used_s for each in attempts if each.ending == "preempted" and each.grace_used_s is not None]
    return median(used or [otherwise_s])


def ran_its_course(attempt: PastAttempt) -> bool:
    return attempt.ending in ("succeeded", "failed")


def past_of(history: History, since_s: float, until_s: float) -> Past:
    """The jobs that waited or ran at some time between the two."""
    since_s = max(since_s, history.since_s)
    alive = (job for job in history.jobs if job.finished_s is None or job.finished_s >= since_s)
    jobs = sorted((job for job in alive if job.submitted_s <= until_s), key=lambda job: job.submitted_s)
    if not jobs:
        whose = f"; {history.hidden_jobs:,} are other users', for an administrator" * bool(history.hidden_jobs)
        raise InputError(f"there is no job to replay in that time{whose}")
    began_at_s = max(since_s, jobs[0].submitted_s)
    hidden, idle_nodes = history.hidden_jobs, len(history.cluster.out_of_service)
    unfinished = sum(job.finished_s is None for job in jobs)
    counts = {
        "jobs of other users, which you may not read and which are left out, so that waits come out too short": hidden,
        "jobs that had not ended, so that the lengths of their last tasks are guessed": unfinished,
        "nodes that were out of service when the history was taken, and count as in service": idle_nodes,
    }
    warnings = [f"{what}: {count:,}" for what, count in counts.items() if count]
    moved = [_from(began_at_s, history.cluster.taken_s, job) for job in jobs]
    windows = [_window_from(began_at_s, each) for each in history.cluster.windows if each.over_s > began_at_s]
    return Past(history.cluster, began_at_s, moved, warnings, windows)


def _window_from(began_at_s: float, window: PastWindow) -> PastWindow:
    times = {name: getattr(window, name) for name in ("start_s", "end_s", "added_s", "removed_s")}
    return replace(window, **{name: max(0.0, at_s - began_at_s) for name, at_s in times.items() if at_s is not None})


def _of_a_gang(attempts: tuple[PastAttempt, ...]) -> list[PastAttempt]:
    """When one task ends badly the others are stopped, which is not the job's being cancelled."""
    broken = {attempt.started_s for attempt in attempts if attempt.ending in ("failed", "preempted", "lost")}
    return [replace(a, ending="lost") if a.ending == "cancelled" and a.started_s in broken else a for a in attempts]


def _from(began_at_s: float, taken_s: float, job: PastJob) -> PastJob:
    """A job that was under way arrives at the start, with the work that it had left."""

    def moved(at_s: float) -> float:
        return max(0.0, at_s - began_at_s)

    attempts = [
        replace(each, started_s=moved(each.started_s), ended_s=moved(taken_s if each.ended_s is None else each.ended_s))
        for each in (_of_a_gang(job.attempts) if job.spec.gang else job.attempts)
    ]
    count = job.spec.count or 1
    array = TaskArray.counting(count) if job.indexes is None else TaskArray.parse(job.indexes)
    if job.kind == "tasks" and any(array.find(attempt.task) is None for attempt in attempts):
        # Format 1 does not say which indexes a job had, but its tasks began in their order.
        places = {task: place for place, task in enumerate(dict.fromkeys(attempt.task for attempt in attempts))}
        attempts = [replace(attempt, task=places[attempt.task]) for attempt in attempts]
    last_attempts, indexes = {attempt.task: attempt for attempt in attempts}, job.indexes
    done = {task for task, last in last_attempts.items() if last.ending == "succeeded" and last.ended_s == 0}
    if job.kind == "tasks" and not job.spec.gang and 0 < len(done) < count:
        attempts, count = [attempt for attempt in attempts if attempt.task not in done], count - len(done)
        indexes = array.without(done)
    times = {name: getattr(job, name) for name in ("submitted_s", "started_s", "finished_s", "released_s")}
    return replace(
        job,
        spec=replace(job.spec, count=count, array=None, grid={}, begin_s=job.spec.begin_s and moved(job.spec.begin_s)),
        attempts=tuple(attempt for attempt in attempts if attempt.ended_s or not attempt.terms),
        indexes=indexes,
        cancels=tuple(replace(cancel, at_s=moved(cancel.at_s)) for cancel in job.cancels),
        **{name: moved(at_s) for name, at_s in times.items() if at_s is not None},
    )
