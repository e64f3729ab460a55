"""Why a job waits before it asks for room: for other jobs, for its time to begin, or for that of a retry."""

from typing import Final

from treadle.cluster.jobs.dependencies import Dependencies
from treadle.cluster.jobs.lifecycle import Stage
from treadle.cluster.jobs.run import JobRun
from treadle.model.dependencies import Dependency, describe
from treadle.model.reports import Why
from treadle.model.units import format_duration
from treadle.model.waiting_tasks import MAX_DELAYED

MOST_NAMED: Final = 10


def hindrance(run: JobRun, dependencies: Dependencies, now: float) -> Why | None:
    progress, awaits = run.progress, run.progress.awaits
    if awaits and run.stage is Stage.DEPENDENT:
        if not all(awaits.groups):
            return _never(awaits.problem)
        if groups := [[each.dependency for each in group[:MOST_NAMED]] for group in awaits.groups[:MOST_NAMED]]:
            if all(group == [Dependency(group[0].job)] for group in groups):
                return Why("dependency", f"it runs after job {', '.join(group[0].job for group in groups)}", True)
            return Why("dependency", f"it waits until {describe(groups)}", True)
        if awaits.singleton:
            return Why("dependency", f"it runs after job {dependencies.namesake_before(run)}, of the same name", True)
        begin_s = awaits.begin_s or now
        return Why("begin", f"it may begin in {_time_until(begin_s, now)}", True, estimated_start_s=begin_s)
    if not run.is_hindered:
        return None
    if progress.delayed:
        due_at, turn = progress.delayed[0]
        who = "the gang" if run.submission.spec.gang else "it" if run.submission.tasks == 1 else f"task {turn.task}"
        message = f"{who} failed, and retry {turn.failures} of {run.submission.spec.retries} is due in "
        is_paused = len(progress.delayed) >= MAX_DELAYED and not run.submission.spec.gang
        rest = f"; no new task begins while {MAX_DELAYED:,} retries wait" * is_paused
        return Why("retry", message + _time_until(due_at, now) + rest, True, estimated_start_s=due_at)
    if awaits and awaits.blocked:
        jobs = ", ".join(awaits.counterparts)
        return Why("dependency", f"each task runs after the one of the same index in job {jobs}", True)
    return _never(awaits.problem if awaits else "")


def awaited(run: JobRun, dependencies: Dependencies) -> list[list[Dependency]]:
    """For a job that waits for others: its groups, without those that are sure to hold in time."""
    if (awaits := run.progress.awaits) is None:
        return []
    undecided = (group for group in awaits.groups if all(each.holds_at is None for each in group))
    groups = [[each.dependency for each in group] for group in undecided]
    if awaits.singleton and (namesake := dependencies.namesake_before(run)):
        groups.append([Dependency(namesake, "end")])
    return groups + [[Dependency(job_id, "each_task")] for job_id in awaits.counterparts]


def _never(problem: str) -> Why:
    return Why("dependency_never_satisfied", f"{problem}; it waits until it is cancelled", False)


def _time_until(at_s: float, now: float) -> str:
    return format_duration(max(0.0, at_s - now))
