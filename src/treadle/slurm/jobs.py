"""A job as Slurm's commands see it: one task, or the tasks of an array that are alike."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain
from os.path import join
from typing import Final, NamedTuple

from msgspec.structs import replace

from treadle.model.arrays import TaskArray
from treadle.model.dependencies import Dependency
from treadle.model.hostlists import fold
from treadle.model.job_spec import dependencies_of
from treadle.model.jobs import JobState
from treadle.model.placeholders import fill
from treadle.model.resources import GPUS, MEMORY, VCORES, Size
from treadle.model.task_reports import JobTasks, TaskReport
from treadle.slurm import states
from treadle.slurm.amounts import cpus_in, gpu_gres, total_of
from treadle.slurm.ids import JobId
from treadle.slurm.partitions import Partitions, account_of

MIN_JOB_AGE_S: Final = 300
"""How long `squeue` and `scontrol` list a job after its end, unless it is asked for by its id."""


class Job(NamedTuple):
    job: JobTasks
    task: TaskReport
    partition: str

    @property
    def indexes(self) -> str | None:
        if not self.job.is_array:
            return None
        return self.task.tasks + f"%{self.job.throttle}" * bool(self.job.throttle and self.task.count > 1)

    @property
    def id(self) -> str:
        return str(JobId(self.job.id, self.indexes))

    @property
    def account(self) -> str:
        return account_of(self.job.queue)

    @property
    def state(self) -> str:
        task = self.task
        if task.stopping:
            return "COMPLETING"
        if task.state is JobState.FAILED and task.started_s is None:
            return "DEADLINE" if self.job.spec.start_within_s else "CANCELLED"
        return states.state_name(task.state, task.cause)

    @property
    def reason(self) -> str:
        if self.task.state is JobState.WAITING:
            return states.waiting_reason(self.task.why, self.job.held_by)
        return states.failure_reason(self.task.cause if self.task.state is JobState.FAILED else None)

    @property
    def exit_code(self) -> tuple[int, int]:
        """As in Slurm, a job that was stopped has none."""
        if self.state == "OUT_OF_MEMORY":
            return 0, 125
        return states.exit_status(self.task.exit_code if self.state == "FAILED" else None)

    @property
    def nodelist(self) -> str:
        return fold(self.task.nodes)

    @property
    def node_count(self) -> int:
        return len(self.task.nodes) or self.job.spec.nodes or 1

    @property
    def ranks(self) -> int:
        spec = self.job.spec
        return spec.ranks or spec.nodes or (self.task.count if spec.gang else 1)

    @property
    def asked(self) -> Size:
        parts = self.task.count if self.job.spec.gang else self.job.spec.parts
        return {name: amount * parts for name, amount in self.job.size.items()}

    @property
    def held(self) -> Size:
        """What it asks for, until it starts."""
        return total_of(self.task.nodes.values()) if self.task.nodes else self.asked

    @property
    def cpus_per_rank(self) -> int:
        spec = self.job.spec
        return cpus_in({VCORES: self.job.size[VCORES] / (-(-self.ranks // spec.nodes) if spec.nodes else 1)})

    @property
    def memory_mib(self) -> float:
        """For each node, or for each rank where no number of nodes was asked for."""
        return self.job.size[MEMORY]

    @property
    def gres(self) -> str | None:
        return f"gres:{gpu_gres(self.job.spec.gpu_model, gpus)}" if (gpus := self.job.size.get(GPUS)) else None

    @property
    def features(self) -> str:
        return "&".join(f"{key}={value}" for key, value in self.job.spec.labels.items())

    @property
    def elapsed_s(self) -> float:
        task = self.task
        return 0 if task.started_s is None else max(0, (task.finished_s or time.time()) - task.started_s)

    @property
    def waited_s(self) -> float:
        return max(0, (self.task.started_s or self.task.finished_s or time.time()) - self.job.submitted_s)

    @property
    def left_s(self) -> float | None:
        return self.job.time_limit_s and max(0, self.job.time_limit_s - int(self.elapsed_s))

    @property
    def start_s(self) -> float | None:
        """Until it starts, the estimate."""
        return self.task.why.estimated_start_s if self.task.why else self.task.started_s

    @property
    def end_s(self) -> float | None:
        """Until it ends, when its time is up."""
        start_s, limit_s = self.start_s, self.job.time_limit_s
        return self.task.finished_s or (start_s and limit_s and start_s + limit_s)

    @property
    def eligible_s(self) -> float | None:
        if self.reason.startswith(("JobHeld", "Dependency")):
            return None
        return max(self.job.submitted_s, self.job.spec.begin_s or 0)

    @property
    def dependency(self) -> str:
        """What it has yet to see happen."""
        if self.task.state is not JobState.WAITING:
            return ""
        job, is_hopeless = self.job, self.reason == "DependencyNeverSatisfied"
        groups = [
            "?".join(_dependency_text(each) + "(unfulfilled)" * (each in job.unmet) for each in group)
            for group in dependencies_of(job.spec)
            if is_hopeless or any(each in job.unmet or each.on == "each_task" for each in group)
        ]
        return ",".join(groups + ["singleton"] * job.spec.singleton) + "(failed)" * (is_hopeless and len(groups) == 1)

    @property
    def command(self) -> str:
        return " ".join(self.job.spec.command) if self.job.in_full else ""

    def is_named_by(self, named: JobId) -> bool:
        if named.job != self.job.id or named.tasks is None:
            return named.job in (self.job.id, self.task.id)
        return bool(TaskArray.parse(self.task.tasks).chosen_by(named.tasks))

    def file(self, pattern: str | None) -> str:
        """Placeholders that have no one value stay."""
        job, task = self.job, self.task
        known = {"job": job.id, "id": task.id, "name": job.name, "user": job.user, "queue": job.queue}
        known |= {"task": task.tasks} if task.count == 1 else {}
        known |= {"node": next(iter(task.nodes)), "node_rank": "0"} if task.nodes else {}
        return join(job.spec.cwd or "", fill(pattern, known)) if pattern else ""  # noqa: PTH118


def as_jobs(listed: Iterable[JobTasks], partitions: Partitions) -> list[Job]:
    return [Job(job, task, partitions.name_of(job.queue)) for job in listed for task in job.tasks]


def unfolded(jobs: Iterable[Job]) -> Iterator[Job]:
    for each in jobs:
        if not each.job.is_array or each.task.count == 1:
            yield each
            continue
        array = TaskArray.parse(each.task.tasks)
        for index in chain.from_iterable(array.indexes_of(array.everything())):
            yield each._replace(task=replace(each.task, tasks=str(index), count=1))


def _dependency_text(each: Dependency) -> str:
    job = JobId(each.job, None if each.task is None else str(each.task))
    return f"{states.DEPENDENCY_TYPES[each.on]}:{job}" + f"+{each.delay_s / 60:g}" * bool(each.delay_s)
