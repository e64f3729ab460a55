"""`sacct`: jobs and their steps, ended ones too."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from typing import Final

from treadle.client.api import Api
from treadle.protocol.api import TasksQuery
from treadle.slurm import getopt
from treadle.slurm.amounts import UNITS
from treadle.slurm.cluster import CLUSTERS_OPTION, check_clusters, open_api
from treadle.slurm.columns import TABLE_OPTIONS, print_table
from treadle.slurm.errors import UsageError
from treadle.slurm.filters import chosen_queues, chosen_users, narrowed, selection
from treadle.slurm.getopt import Option, listed_in
from treadle.slurm.ids import JobId, parse_ids
from treadle.slurm.jobs import Job, as_jobs, unfolded
from treadle.slurm.partitions import Partitions
from treadle.slurm.sacct_fields import FIELDS, Record
from treadle.slurm.states import ACTIVE, parse_states, states_to_ask_for
from treadle.slurm.steps import is_among, with_steps
from treadle.slurm.times import past_moment

OPTIONS: Final = (
    Option("jobs", "j", "IDS", "Only these jobs or steps, whenever they ran."),
    Option("name", "", "NAMES", "Only jobs with these names."),
    Option("user", "u", "USERS", "These users' jobs, and not your own.", ("uid",)),
    Option("allusers", "a", help="Everyone's."),
    Option("partition", "r", "NAMES", "Only those in these partitions."),
    Option("account", "A", "NAMES", "Only those of these accounts.", ("accounts",)),
    Option("qos", "q", "NAMES", "Only those with these QOS."),
    Option("nodelist", "N", "NODES", "Only those on these nodes."),
    Option("state", "s", "STATES", "Only those that were in one of these states between the two times."),
    Option("starttime", "S", "TIME", "Such as 2030-01-20T12:34 or now-2days. Else midnight."),
    Option("endtime", "E", "TIME", "Else now."),
    Option("allocations", "X", help="No steps."),
    Option("array", help="A line for each task of an array."),
    Option("format", "o", "FIELDS", "Such as JobID,JobName%30,State.", ("fields",)),
    Option("brief", "b", help="Only the id, the state and the exit code."),
    Option("long", "l", help="More columns."),
    Option("helpformat", "e", help="List the fields."),
    *TABLE_OPTIONS,
    Option("delimiter", "", "TEXT", "In place of |."),
    Option("units", "", "K|M|G|T|P", "For amounts of memory."),
    Option("noconvert"),
    CLUSTERS_OPTION,
    # These change nothing here.
    *(Option("allclusters", "L"), Option("local"), Option("verbose", "v")),
)
FORMATS: Final = {
    "brief": "JobID,State,ExitCode",
    "long": "JobID,JobIDRaw,JobName,Partition,MaxRSS,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,AllocTRES",
}
USUAL_FORMAT: Final = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_LISTS: Final = ("jobs", "name", "user", "partition", "account", "qos", "state", "format")


def main(arguments: list[str]) -> int:
    parsed = getopt.read("sacct [OPTION]...", arguments, OPTIONS)
    given = getopt.given_in(parsed, lists=_LISTS)
    if parsed.words:
        raise UsageError(f"Unknown arguments: {' '.join(parsed.words)}")
    if "helpformat" in given:
        print(*sorted(field.heading for field in FIELDS.all), sep="\n")
        return 0
    check_clusters(given)
    chosen = ",".join(filter(None, [*(FORMATS[name] for name in FORMATS if name in given), given.get("format")]))
    columns = FIELDS.table_format(chosen or os.environ.get("SACCT_FORMAT") or USUAL_FORMAT)
    unit = (given.get("units") or "M" * ("noconvert" in given)).upper() or None
    if unit not in (None, *UNITS):
        raise UsageError(f"--units takes one of {', '.join(UNITS)}")
    api, ids = open_api(), parse_ids(",".join(listed_in(given, "jobs")))
    jobs = _find(api, ids, given)
    jobs = list(unfolded(jobs)) if "array" in given else jobs
    records = (
        (Record(job, [], None, unit) for job in jobs) if "allocations" in given else _records(api, ids, jobs, unit)
    )
    print_table(columns, list(records), given)
    return 0


def _find(api: Api, ids: list[JobId], given: Mapping[str, str | None]) -> list[Job]:
    states = parse_states(",".join(listed_in(given, "state")))
    since_s, until_s = _window(given, bool(ids), bool(states))
    users = chosen_users(api, given)
    if not (users or ids or "allusers" in given) and not (me := api.whoami()).is_admin:
        users = (me.user,)
    is_about_now = not ids and given.keys().isdisjoint(("starttime", "endtime"))
    partitions = Partitions(api)
    query = TasksQuery(
        jobs=selection(ids),
        names=listed_in(given, "name"),
        users=() if "allusers" in given else users,
        queues=chosen_queues(partitions, given),
        states=states_to_ask_for(states) if states and (is_about_now or states.isdisjoint(ACTIVE)) else (),
        since_s=since_s,
        until_s=until_s,
    )
    jobs = narrowed(as_jobs(api.tasks(query).jobs, partitions), given)
    return [job for job in jobs if not states or _states_between(job, since_s, until_s or math.inf) & states]


def _window(given: Mapping[str, str | None], has_ids: bool, has_states: bool) -> tuple[float, float | None]:
    """Slurm's defaults. `now` is no limit, since the manager's clock may be ahead of this one."""
    start, end = given.get("starttime"), given.get("endtime")
    usual_s = 0 if has_ids else time.time() if has_states else past_moment("today")
    since_s = past_moment(start) if start else usual_s
    until_s = past_moment(end) if end else since_s if start and has_states else None
    if end and until_s is not None and until_s < since_s:
        raise UsageError("the start time is after the end time; give an earlier --starttime")
    return since_s, None if (end or "").lower() == "now" else until_s


def _states_between(job: Job, since_s: float, until_s: float) -> set[str]:
    task = job.task
    ended_s = task.finished_s or math.inf
    spans = {"PENDING": (job.job.submitted_s, task.started_s or ended_s)}
    if task.started_s:
        spans["RUNNING"] = task.started_s, ended_s
    if task.finished_s:
        spans[job.state] = ended_s, ended_s
    return {state for state, (first, last) in spans.items() if first <= until_s and last >= since_s}


def _records(api: Api, ids: list[JobId], jobs: list[Job], unit: str | None) -> Iterator[Record]:
    names_steps = any(each.step is not None for each in ids)
    for job, steps in with_steps(api, jobs):
        for step in (None, *steps):
            if not names_steps or is_among(ids, job, step):
                yield Record(job, steps, step, unit)
