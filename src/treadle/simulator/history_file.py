"""A cluster's history in a file."""

from collections import Counter
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.cluster.validation import check_spec
from treadle.config.json_file import convert_json
from treadle.config.queues.keys import PRIORITIES
from treadle.config.settings.schema import check_kept_per_gpu
from treadle.config.state_dir import write_private
from treadle.model.arrays import TaskArray
from treadle.model.errors import InputError, errors_in, os_errors_as
from treadle.model.queues import ROOT, Bound, QueueConfig, full_path, parent_path
from treadle.model.resources import UNLIMITED
from treadle.model.units import MAX_MEMORY_MIB
from treadle.protocol.history import HISTORY_VERSION, History, PastJob


def save_history(path: Path, history: History) -> None:
    """For its owner alone, since it tells more of others' jobs than they can see of each other's."""
    with os_errors_as(f"cannot write the history {path}"):
        write_private(path, msgspec.json.encode(history) + b"\n")


def as_history(path: Path, document: object) -> History | None:
    """`None` for a JSON document of another kind."""
    if not (isinstance(document, dict) and "history_version" in document):
        return None
    if isinstance(version := document["history_version"], int) and not 1 <= version <= HISTORY_VERSION:
        raise InputError(f"{path} is a history of format {version}; this Treadle reads up to {HISTORY_VERSION}")
    history = convert_json(path, document, History)
    with errors_in(path):
        _check(history)
    return replace(history, jobs=tuple(map(_named, history.jobs))) if history.history_version == 1 else history


def _named(job: PastJob) -> PastJob:
    """Format 1 has a job's name only in place of its command."""
    return replace(job, spec=replace(job.spec, name=job.spec.name or job.spec.command[0] or None))


def _check(history: History) -> None:
    """The file may have been edited, and the scheduler trusts what it is given."""
    named = {
        "job": (job.id for job in history.jobs),
        "node": (node.name for node in history.cluster.nodes),
        "window": (window.id for window in history.cluster.windows),
    }
    for kind, names in named.items():
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(f"there are two {kind}s named {name}")
    _check_queues(history.cluster.queues)
    with errors_in("keep_per_gpu"):
        check_kept_per_gpu(history.cluster.keep_per_gpu)
    for window in history.cluster.windows:
        if window.end_s <= window.start_s or (window.removed_s is not None and window.removed_s < window.added_s):
            raise InputError(f"window {window.id} ends before it starts, or is removed before it is added")
    for job in history.jobs:
        with errors_in(f"job {job.id}"):
            _check_job(job)


def _check_job(job: PastJob) -> None:
    check_spec(job.spec)
    _check_path(job.queue)
    for tasks in (*[job.indexes] * (job.indexes is not None), *(cancel.tasks for cancel in job.cancels)):
        TaskArray.parse(tasks or "")
    for attempt in job.attempts:
        if attempt.ended_s is not None and attempt.ended_s < attempt.started_s:
            raise InputError(f"an attempt of task {attempt.task} ends before it starts")
        if attempt.terms and not all(0 <= amount <= MAX_MEMORY_MIB for amount in attempt.terms.size.values()):
            raise InputError(f"a container has the impossible size {attempt.terms.size}")


def _check_queues(config: QueueConfig) -> None:
    if ROOT not in config.queues:
        raise InputError("the queues have no root")
    for path in config.queues:
        _check_path(path)
        if path != ROOT and parent_path(path) not in config.queues:
            raise InputError(f"the queue {path} has no parent")
    queues = [*config.queues.values(), *filter(None, (queue.child_settings for queue in config.queues.values()))]
    queues += [part for queue in queues for part in queue.in_partition.values()]
    for part in (config.defaults, config.default_user, *config.users.values(), *queues):
        for name, value in msgspec.structs.asdict(part).items():
            tables = (value.amounts, value.percents, value.gpu_models) if isinstance(value, Bound) else ({name: value},)
            numbers = [number for table in tables for number in table.values()]
            lowest = {"max_master_share": -1, "max_priority": PRIORITIES[0]}.get(name, 0)
            if not all(lowest <= number < UNLIMITED for number in numbers if isinstance(number, int | float)):
                raise InputError(f"a queue or a user has an impossible {name}")


def _check_path(path: str) -> None:
    if full_path(path) != path:
        raise InputError(f"the queue {path} must be written with root. before it")
