"""What `scontrol` can change: hold, release, requeue and update."""

import re
from collections.abc import Callable, Collection
from typing import Final

from treadle.client.api import Api
from treadle.model.errors import InputError, NotFound, Refused, TreadleError, Unreachable, errors_in
from treadle.model.hostlists import expand
from treadle.model.jobs import JobState
from treadle.model.queue_wording import priority_notice
from treadle.model.reports import JobReport
from treadle.model.task_reports import JobTasks
from treadle.protocol.api import JobChange, TasksQuery
from treadle.slurm.cluster import open_api
from treadle.slurm.errors import UsageError, complain
from treadle.slurm.filters import selection
from treadle.slurm.ids import parse_ids
from treadle.slurm.partitions import Partitions
from treadle.slurm.values import memory_mib, priority, time_limit_s, whole

_LIVE: Final = (JobState.WAITING, JobState.RUNNING)
_JOB_KEYS: Final = ("JobId", "TimeLimit", "Partition", "Priority", "Nice", "ArrayTaskThrottle", "MinMemoryNode")

Change = Callable[[JobTasks, str | None], object]
"""Takes a job, and the tasks that were named unless it was named as a whole."""


def hold(words: list[str], held: bool) -> int:
    api = open_api()
    return _for_each(api, words, lambda job, tasks: api.change(_whole(job, tasks), JobChange(held=held)))


def requeue(words: list[str], hold: bool) -> int:
    api = open_api()
    return _for_each(api, words, lambda job, tasks: api.requeue(job.id, tasks, hold))


def update(words: list[str]) -> int:
    # `TimeLimit+=10` is `TimeLimit=+10`.
    pairs = [re.sub(r"^(\w+)([-+])=", r"\1=\2", word).partition("=") for word in words]
    if len(pairs) > 1 and not pairs[0][1]:  # As in `update job 7 TimeLimit=10`.
        pairs[:2] = [(words[0], "=", words[1])]
    for word, equals, _ in pairs:
        if not equals:
            raise UsageError(f"Invalid input: {word[:80]}; write KEY=VALUE")
    typed = {key: value for key, _, value in pairs}
    for keys, change in (
        (_JOB_KEYS, _update_job),
        (("NodeName", "State", "Reason"), _update_nodes),
        (("PartitionName", "State"), _update_partition),
    ):
        if any(_key(word, keys[:1]) for word in typed):
            if unknown := [word for word in typed if not _key(word, keys)]:
                raise UsageError(f"{unknown[0][:80]} cannot be updated; with {keys[0]} there are {', '.join(keys[1:])}")
            if len(typed) == 1:
                raise UsageError("No changes specified")
            return change(open_api(), {_key(word, keys): value for word, value in typed.items()})
    raise UsageError("name what to update, with JobId=, NodeName= or PartitionName=")


def _key(word: str, keys: Collection[str]) -> str:
    return next((key for key in keys if len(word) >= 3 and key.lower().startswith(word.lower())), "")


def _update_job(api: Api, values: dict[str, str]) -> int:
    queue = Partitions(api).queue_for(values["Partition"]) if "Partition" in values else None

    def change(job: JobTasks, tasks: str | None) -> None:
        job_id, wanted = _whole(job, tasks), _job_change(job, values)
        if queue is not None:
            _warn_if_cut(job.priority if wanted.priority is None else None, api.move(job_id, queue))
        if wanted != JobChange():
            _warn_if_cut(wanted.priority, api.change(job_id, wanted))

    return _for_each(api, [values["JobId"]], change)


def _warn_if_cut(asked: int | None, job: JobReport) -> None:
    if notice := priority_notice(asked, job.priority, job.queue):
        complain("scontrol", f"job {job.id}: {notice}", "warning")


def _job_change(job: JobTasks, values: dict[str, str]) -> JobChange:
    def read(key: str, reader: Callable[[str], int]) -> int | None:
        with errors_in(key):
            return reader(values[key]) if key in values else None

    def limit_s(text: str) -> int:
        sign = {"+": 1, "-": -1}.get(text[:1], 0)
        if sign and job.time_limit_s is None:
            raise InputError("the job has none to add to, or to take from")
        seconds = int(job.time_limit_s or 0) + sign * time_limit_s(text[1:]) if sign else time_limit_s(text)
        if seconds <= 0:
            raise InputError("a time limit cannot be lifted, or be 0; give a long one")
        return seconds

    if "MinMemoryNode" in values and not job.spec.nodes and job.spec.parts > 1:
        raise Refused("MinMemoryNode: this job's memory is for each rank; change it with `treadle update --memory`")
    nice = read("Nice", priority)
    return JobChange(
        time_limit_s=read("TimeLimit", limit_s),
        priority=read("Priority", priority) if nice is None else -nice,
        memory_mib=read("MinMemoryNode", memory_mib),
        throttle=read("ArrayTaskThrottle", whole(0, 1 << 31)),
    )


def _update_nodes(api: Api, values: dict[str, str]) -> int:
    nodes, state = expand(values["NodeName"]), values.get("State", "").upper()
    if state == "DRAIN":
        api.drain(nodes, values.get("Reason", ""))
    elif state in ("RESUME", "UNDRAIN", "IDLE"):
        api.resume(nodes)
    else:
        raise UsageError("a node's State can become DRAIN or RESUME")
    return 0


def _update_partition(api: Api, values: dict[str, str]) -> int:
    if (state := values["State"].upper()) not in ("UP", "DOWN"):
        raise UsageError("a partition's State can become UP or DOWN; the rest is in the queue file")
    api.hold_queue(Partitions(api).path_of(values["PartitionName"]), state == "DOWN")
    return 0


def _whole(job: JobTasks, tasks: str | None) -> str:
    if tasks is not None:
        raise Refused(f"that can be done only to the whole array, {job.id}")
    return job.id


def _for_each(api: Api, words: list[str], change: Change) -> int:
    """Goes on after a job that is refused, and then returns 1."""
    ids, code = parse_ids(re.sub(r"(?i)\bjob(id)?=", "", " ".join(words))), 0
    if not ids or any(each.step for each in ids):
        raise UsageError("name jobs by their ids")
    for each in ids:
        try:
            found = api.tasks(TasksQuery(selection([each]), states=_LIVE))
            if not found.jobs:
                raise NotFound("Invalid job id specified" if found.unknown else "Job has already finished")
            [job] = found.jobs
            is_whole = not job.is_array or each == (job.id, None, None)
            change(job, None if is_whole else ",".join(task.tasks for task in job.tasks))
        except Unreachable:
            raise
        except TreadleError as error:
            complain("scontrol", f"job {each}: {error}")
            code = 1
    return code
