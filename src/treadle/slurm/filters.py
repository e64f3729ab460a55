"""From the ids and options that choose jobs to the parts of a query, and the filters that are applied here."""

from collections.abc import Iterable, Mapping

from treadle.client.api import Api
from treadle.model.errors import InputError
from treadle.model.hostlists import expand
from treadle.protocol.api import SomeTasks
from treadle.slurm.getopt import listed_in
from treadle.slurm.ids import JobId
from treadle.slurm.jobs import Job
from treadle.slurm.partitions import QOS, Partitions, accounts_of
from treadle.slurm.users import user_names


def selection(ids: Iterable[JobId]) -> tuple[SomeTasks, ...]:
    return tuple(SomeTasks(each.job, each.tasks) for each in ids)


def chosen_users(api: Api, given: Mapping[str, str | None]) -> tuple[str, ...]:
    if "*" in (users := listed_in(given, "user")):  # The manager would take it for everyone.
        raise InputError("Invalid user name: *")
    return (api.whoami().user,) if "me" in given else user_names(users)


def chosen_queues(partitions: Partitions, given: Mapping[str, str | None]) -> tuple[str, ...]:
    return tuple(map(partitions.path_of, listed_in(given, "partition")))


def narrowed(jobs: Iterable[Job], given: Mapping[str, str | None]) -> list[Job]:
    """By the options that `squeue`, `sacct` and `scancel` share, and that the manager does not apply."""
    nodes = set(expand(given.get("nodelist") or ""))
    accounts, qos = listed_in(given, "account"), listed_in(given, "qos")
    return [
        each
        for each in jobs
        if ("nodelist" not in given or not nodes.isdisjoint(each.task.nodes))
        and (not accounts or any(name in accounts for name in accounts_of(each.job.queue)))
        and (not qos or QOS in qos or accounts_of(each.job.queue)[-1] in qos)
    ]
