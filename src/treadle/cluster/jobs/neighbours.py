"""Jobs whose constraints count the tasks of other jobs, as `--near` does."""

from collections import defaultdict
from collections.abc import Mapping

from treadle.cluster.jobs.run import JobRun
from treadle.model.constraints import ANY_TASK, Constraint, cardinalities, neighbours
from treadle.scheduling.scheduler import Scheduler


def jobs_counted(constraint: Constraint | None, own_id: str) -> list[str]:
    """Whose tasks it counts by `*`."""
    return [test.namespace.name or own_id for test in cardinalities(constraint) if test.tag == ANY_TASK]


class Neighbours:
    def __init__(self, scheduler: Scheduler, runs: Mapping[str, JobRun]) -> None:
        self._scheduler = scheduler
        self._runs = runs
        self._wanting: dict[str, dict[JobRun, None]] = defaultdict(dict)
        """For a job's id, the jobs that want to run near it."""

    def add(self, run: JobRun) -> None:
        if run.ask.constraint is not None:
            self.tag(jobs_counted(run.ask.constraint, run.id))
            for job_id in neighbours(run.ask.constraint):
                self._wanting[job_id][run] = None
        if run.id in self._wanting:
            self.tag([run.id])

    def tag(self, job_ids: list[str]) -> None:
        """Counting tags costs time, so only the jobs that someone counts get the tag `*`."""
        for run in filter(None, map(self._runs.get, job_ids)):
            for ask in run.task_asks():
                self._scheduler.add_tag(ask, ANY_TASK)

    def remove(self, run: JobRun) -> list[JobRun]:
        """Returns the jobs that wanted to run near the one that has ended."""
        if not self._wanting:
            return []
        for job_id in neighbours(run.ask.constraint):
            self._wanting[job_id].pop(run, None)
            if not self._wanting[job_id]:
                del self._wanting[job_id]
        left_alone = list(self._wanting.pop(run.id, ()))
        for other in left_alone:
            other.ended_neighbours += (run.id,)
        return left_alone
