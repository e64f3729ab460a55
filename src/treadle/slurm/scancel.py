"""`scancel`: cancel jobs, tasks or steps, or send them a signal."""

import glob
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import groupby, product
from typing import Final

from treadle.client.api import Api
from treadle.model.errors import Refused, TreadleError, Unreachable
from treadle.model.jobs import JobState
from treadle.model.signals import SignalName, SignalTarget, signal_name
from treadle.protocol.api import Selection, Signal, TasksQuery
from treadle.slurm import getopt
from treadle.slurm.cluster import CLUSTERS_OPTION, check_clusters, open_api
from treadle.slurm.errors import UsageError, complain
from treadle.slurm.filters import chosen_queues, chosen_users, narrowed, selection
from treadle.slurm.getopt import Option, listed_in
from treadle.slurm.ids import JobId, parse_ids
from treadle.slurm.jobs import Job, as_jobs
from treadle.slurm.partitions import Partitions
from treadle.slurm.states import parse_states
from treadle.slurm.steps import is_among, with_steps

FILTERS: Final = (
    Option("name", "n", "NAME", "Only jobs with this name.", ("jobname",)),
    Option("user", "u", "USER", "Only this user's jobs."),
    Option("me", help="Only your own."),
    Option("partition", "p", "NAME", "Only those in this partition."),
    Option("account", "A", "NAME", "Only those of this account."),
    Option("qos", "q", "NAME", "Only those with this QOS."),
    Option("nodelist", "w", "NODES", "Only those on these nodes."),
    Option("state", "t", "STATE", "Only those that are PENDING, or RUNNING."),
)
OPTIONS: Final = (
    *FILTERS,
    Option("signal", "s", "NAME", "Send this to the jobs' steps, and cancel nothing."),
    Option("batch", "b", help="Send it to the script alone."),
    Option("full", "f", help="Send it to every process of the job."),
    Option("quiet", "Q", help="Say nothing of a job that has ended."),
    Option("verbose", "v", help="Name each job."),
    CLUSTERS_OPTION,
    *(Option("ctld"), Option("hurry", "H")),  # These change nothing here.
)

Order = tuple[str, Callable[[], object]]
"""An id to name in messages, and the call that does it."""


def main(arguments: list[str]) -> int:
    parsed = getopt.read("scancel [OPTION]... [ID]...", arguments, OPTIONS)
    given, ids = getopt.given_in(parsed), parse_ids(" ".join(parsed.words))
    if not ids and (parsed.words or not any(option.name in given for option in FILTERS)):
        raise UsageError("No job identification provided")
    check_clusters(given)
    signal = signal_name(given["signal"] or "") if "signal" in given else None
    api = open_api()
    if not (ids or signal) and given.keys().isdisjoint(("account", "qos", "nodelist", "verbose")):
        _cancel_whole_jobs(api, given)
    jobs, code = _find(api, ids, given), 0
    if "quiet" not in given and (signal or "verbose" in given):
        found = {name for job in jobs for name in (job.job.id, job.task.id)}
        for missed in (each for each in ids if each.job not in found):
            complain("scancel", f"Kill job error on job id {missed}: no such job waits or runs")
            code = int(signal is not None)
    for name, call in _orders(api, ids, jobs, signal, given):
        if "verbose" in given:
            print(f"scancel: {f'Signal {signal} to' if signal else 'Terminating'} job {name}", file=sys.stderr)
        try:
            call()
        except Unreachable:
            raise
        except TreadleError as error:
            complain("scancel", f"Kill job error on job id {name}: {error}")
            code = 1
    return code


def _cancel_whole_jobs(api: Api, given: Mapping[str, str | None]) -> None:
    """There may be a great many. What it leaves, such as the waiting tasks of an array that runs, is then listed."""
    if "PENDING" not in _states(given):
        return
    name = listed_in(given, "name") and glob.escape(given["name"] or "")
    queues = chosen_queues(Partitions(api), given)
    for user, queue in product(_users(api, [], given) or ["*"], queues or [None]):
        api.cancel_selected(Selection(user, name or None, (JobState.WAITING,) * ("state" in given), queue))


def _states(given: Mapping[str, str | None]) -> Collection[str]:
    return parse_states(",".join(listed_in(given, "state")) or "all")


def _users(api: Api, ids: list[JobId], given: Mapping[str, str | None]) -> tuple[str, ...]:
    """With none, it is everyone."""
    users = chosen_users(api, given)
    return (me.user,) if not (ids or users) and not (me := api.whoami()).is_admin else users


def _find(api: Api, ids: list[JobId], given: Mapping[str, str | None]) -> list[Job]:
    states, users = _states(given), _users(api, ids, given)
    partitions = Partitions(api)
    query = TasksQuery(
        jobs=selection(ids),
        names=listed_in(given, "name") and (given["name"] or "",),
        users=users,
        queues=chosen_queues(partitions, given),
        states=(JobState.WAITING, JobState.RUNNING),
    )
    return [job for job in narrowed(as_jobs(api.tasks(query).jobs, partitions), given) if job.state in states]


def _orders(
    api: Api, ids: list[JobId], jobs: list[Job], signal: SignalName | None, given: Mapping[str, str | None]
) -> Iterator[Order]:
    target: SignalTarget = "all" if "full" in given else "first" if "batch" in given else "steps"
    if of_steps := [each for each in ids if each.step is not None]:
        for job, steps in with_steps(api, jobs):
            for step in (step for step in steps if step.state == "RUNNING" and is_among(of_steps, job, step)):
                if step.own_id is None:
                    yield step.id, partial(_signal, api, job, signal or "KILL", "first")
                elif signal:
                    yield step.id, partial(api.signal, step.own_id, Signal(signal))
                else:
                    yield step.id, partial(api.cancel, step.own_id)
        jobs = [job for job in jobs if is_among(ids, job, None)]
    if signal and (signal != "KILL" or target == "first"):
        named = (job for job in jobs if job.task.state is JobState.RUNNING or (ids and not job.job.is_array))
        yield from ((job.id, partial(_signal, api, job, signal, target)) for job in named)
        return
    whole = {each.job for each in ids if each == JobId(each.job)}
    for job_id, group in groupby(jobs, lambda job: job.job.id):
        tasks = list(group)
        is_whole = (not ids or job_id in whole) and given.keys().isdisjoint(("state", "nodelist"))
        chosen = None if is_whole or not tasks[0].job.is_array else ",".join(job.task.tasks for job in tasks)
        yield str(JobId(job_id, chosen)), partial(api.cancel, job_id, tasks=chosen)


def _signal(api: Api, job: Job, signal: SignalName, target: SignalTarget) -> None:
    if job.task.state is JobState.WAITING:
        raise Refused("Job is pending execution")
    api.signal(job.job.id, Signal(signal, target, int(job.task.tasks) if job.job.is_array else None))
