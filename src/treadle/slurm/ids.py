"""Slurm's ids: a job `7`, a task of an array `7_3`, some of its tasks `7_[1-5]`, and a step `7.0` or `7_3.batch`."""

import re
from typing import Final, NamedTuple

from treadle.model.arrays import TaskArray
from treadle.model.errors import InputError

_ID: Final = re.compile(
    r"0*([1-9][0-9]{0,14})(?:_(?:([0-9]{1,15})|\[([0-9,:-]+)(?:%[0-9]+)?\]|\*))?(?:\.([0-9]{1,9}|batch|extern))?"
)


class JobId(NamedTuple):
    job: str
    """It may be the own id of an array's task, which is that task's SLURM_JOB_ID."""
    tasks: str | None = None
    """As `TaskArray` reads them."""
    step: str | None = None

    def __str__(self) -> str:
        tasks = "" if self.tasks is None else f"_{self.tasks}" if self.tasks.isdigit() else f"_[{self.tasks}]"
        return self.job + tasks + ("" if self.step is None else f".{self.step}")


def parse_id(text: str) -> JobId:
    if not (match := _ID.fullmatch(text.strip())):
        raise InputError(f"Invalid job id {text[:80]}")
    job, task, tasks, step = match.groups()
    if tasks:
        TaskArray.parse(tasks)
    return JobId(job, str(int(task)) if task else tasks, str(int(step)) if step and step.isdigit() else step)


def parse_ids(text: str) -> list[JobId]:
    """Commas or blanks separate them, but not within brackets."""
    return [parse_id(word) for word in re.findall(r"(?:\[[^][]*\]|[^,\s])+", text)]
