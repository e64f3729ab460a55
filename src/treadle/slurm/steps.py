"""A job's steps as Slurm's commands see them, with its script as the step `batch`."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from treadle.client.api import Api
from treadle.model.containers import Cause, Usage
from treadle.model.jobs import JobState
from treadle.model.reports import StepReport
from treadle.model.resources import Size
from treadle.slurm.amounts import total_of
from treadle.slurm.ids import JobId
from treadle.slurm.jobs import Job
from treadle.slurm.states import exit_status, state_name


class Step(NamedTuple):
    job: Job
    number: str
    name: str
    state: str
    exit_code: tuple[int, int]
    nodes: list[str]
    ranks: int
    held: Size
    started_s: float
    finished_s: float | None
    usage: Usage
    own_id: str | None = None
    """Treadle's. The script has none."""

    @property
    def id(self) -> str:
        return f"{self.job.id}.{self.number}"

    @property
    def elapsed_s(self) -> float:
        return max(0, (self.finished_s or time.time()) - self.started_s)


def with_steps(api: Api, jobs: Sequence[Job]) -> Iterator[tuple[Job, list[Step]]]:
    """Those that have started, in each job's last run."""
    ids = dict.fromkeys(each.job.id for each in jobs if each.job.spec.is_allocation and each.task.nodes)
    by_task: dict[tuple[str, str], list[StepReport]] = defaultdict(list)
    for step in api.steps(list(ids)):
        by_task[step.job, str(step.task)].append(step)
    for job in jobs:
        if (since_s := job.task.started_s) is None or not job.task.nodes:
            yield job, []
            continue
        reports = [step for step in by_task[job.job.id, job.task.tasks] if step.submitted_s >= since_s]
        steps = [_step(job, step, step.started_s) for step in reports if step.started_s is not None]
        yield job, steps if job.job.spec.ends_with_reader else [_script(job, since_s, steps), *steps]


def is_among(ids: Sequence[JobId], job: Job, step: Step | None) -> bool:
    """An id with a step names that step alone, and one without names the job and all its steps."""
    return any(
        (each.step is None or (step is not None and each.step == step.number)) and job.is_named_by(each) for each in ids
    )


def _script(job: Job, started_s: float, others: list[Step]) -> Step:
    task, (node, size) = job.task, next(iter(job.task.nodes.items()))
    state, code = _result(task.state, task.cause, task.exit_code)
    # A task's usage includes that of its steps.
    usage = replace(task.usage, cpu_s=max(0, task.usage.cpu_s - sum(step.usage.cpu_s for step in others)))
    return Step(job, "batch", "batch", state, code, [node], 1, size, started_s, task.finished_s, usage)


def _step(job: Job, step: StepReport, started_s: float) -> Step:
    state, code = _result(step.state, step.cause, step.exit_code)
    shape = list(step.nodes), step.ranks, total_of([step.size] * step.ranks)
    return Step(job, str(step.number), step.name, state, code, *shape, started_s, step.finished_s, step.usage, step.id)


def _result(state: JobState, cause: Cause | None, exit_code: int | None) -> tuple[str, tuple[int, int]]:
    """Slurm calls a step cancelled if a signal ended it, for whatever reason but a lack of memory."""
    name, code = state_name(state, cause), exit_status(exit_code)
    if name == "OUT_OF_MEMORY":
        return name, (0, 125)
    return "CANCELLED" if code[1] or name == "TIMEOUT" else name, code
