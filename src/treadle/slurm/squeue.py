"""`squeue`: the jobs that wait or run."""

import sys
import time
from collections.abc import Mapping
from typing import Final

from treadle.client.api import Api
from treadle.model.errors import Unreachable
from treadle.model.text import printable
from treadle.protocol.api import TasksQuery
from treadle.slurm import getopt
from treadle.slurm.cluster import CLUSTER_NAME, CLUSTERS_OPTION, check_clusters, open_api
from treadle.slurm.columns import print_columns
from treadle.slurm.errors import UNREACHABLE, UsageError
from treadle.slurm.filters import chosen_queues, chosen_users, narrowed, selection
from treadle.slurm.getopt import Option, listed_in
from treadle.slurm.ids import JobId, parse_ids
from treadle.slurm.jobs import MIN_JOB_AGE_S, Job, as_jobs, unfolded
from treadle.slurm.partitions import Partitions
from treadle.slurm.repeating import repeat
from treadle.slurm.squeue_fields import JOB_FIELDS, STEP_FIELDS
from treadle.slurm.states import ACTIVE, parse_states, states_to_ask_for
from treadle.slurm.steps import is_among, with_steps

OPTIONS: Final = (
    Option("jobs", "j", "[IDS]", "Only these jobs.", ("job",)),
    Option("name", "n", "NAMES", "Only jobs with these names."),
    Option("user", "u", "USERS", "Only these users' jobs.", ("users",)),
    Option("me", help="Only your own."),
    Option("partition", "p", "NAMES", "Only those in these partitions.", ("partitions",)),
    Option("account", "A", "NAMES", "Only those of these accounts.", ("accounts",)),
    Option("qos", "q", "NAMES", "Only those with these QOS."),
    Option("nodelist", "w", "NODES", "Only those on these nodes.", ("nodes",)),
    Option("states", "t", "STATES", "Only those in these states; `all` adds the jobs that ended lately."),
    Option("array", "r", help="A line for each task of an array."),
    Option("steps", "s", "[IDS]", "List steps."),
    Option("start", help="When the waiting jobs are expected to start."),
    Option("format", "o", "FORMAT", "Such as '%.18i %j %T'."),
    Option("Format", "O", "FIELDS", "Such as JobID,Name:30,State."),
    Option("long", "l", help="More columns."),
    Option("sort", "S", "LETTERS", "Such as P,-M."),
    Option("noheader", "h", help="Print no headings."),
    Option("iterate", "i", "SECONDS", "Print it again and again."),
    CLUSTERS_OPTION,
    # These change nothing here.
    *(Option("all", "a"), Option("hide"), Option("local"), Option("only-job-state"), Option("verbose", "v")),
)
VARIABLES: Final = {
    **{name: f"SQUEUE_{name.upper()}" for name in ("account", "array", "format", "partition", "qos", "sort", "states")},
    **{"Format": "SQUEUE_FORMAT2", "name": "SQUEUE_NAMES", "user": "SQUEUE_USERS"},
}
FORMATS: Final = {
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
}
USUAL_FORMAT: Final = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"


def main(arguments: list[str]) -> int:
    parsed = getopt.read("squeue [OPTION]...", arguments, OPTIONS)
    given = getopt.given_in(parsed, VARIABLES)
    # What is typed comes before a variable, whichever notation each is in.
    if not {"format", "Format", *FORMATS}.isdisjoint(typed := dict(parsed.options)):
        given = {name: value for name, value in given.items() if name in typed or name.lower() != "format"}
    if parsed.words[int("jobs" in given or "steps" in given) :]:
        raise UsageError(f"Unrecognized option: {parsed.words[-1]}")
    check_clusters(given)
    ids = parse_ids(",".join([*listed_in(given, "jobs"), *listed_in(given, "steps"), *parsed.words]))
    if parsed.words and not ids:
        raise UsageError("Invalid job id: the list is empty")
    api = open_api()
    try:
        return repeat(given, lambda: _show(api, ids, given))
    except Unreachable as error:  # Tools tell this line from a job that has gone.
        return _load_error(f"{UNREACHABLE}: {error}")


def _show(api: Api, ids: list[JobId], given: Mapping[str, str | None]) -> int:
    long_format, header = given.get("Format"), "noheader" not in given
    text = given.get("format") or next((FORMATS[name] for name in FORMATS if name in given), USUAL_FORMAT)
    if (jobs := _find(api, ids, given)) is None:
        return _load_error("Invalid job id specified")
    if header and ("long" in given or "iterate" in given):
        print(time.ctime())
    if header and "clusters" in given:
        print(f"CLUSTER: {CLUSTER_NAME}")
    if "steps" in given:
        running = (step for _, steps in with_steps(api, jobs) for step in steps if step.state == "RUNNING")
        rows = [step for step in running if not ids or is_among(ids, step.job, step)]
        STEP_FIELDS.sort(rows, given.get("sort") or "P,i")
        print_columns(STEP_FIELDS.columns(text, long_format), rows, header)
    else:
        JOB_FIELDS.sort(jobs, given.get("sort") or ("S" if "start" in given else "P,t,-p"))
        print_columns(JOB_FIELDS.columns(text, long_format), unfolded(jobs) if "array" in given else jobs, header)
    return 0


def _find(api: Api, ids: list[JobId], given: Mapping[str, str | None]) -> list[Job] | None:
    """`None` if one job is asked for, and there is no such job."""
    states = parse_states(given.get("states") or ("PENDING" if "start" in given else ",".join(ACTIVE)))
    partitions = Partitions(api)
    query = TasksQuery(
        jobs=selection(ids),
        names=listed_in(given, "name"),
        users=chosen_users(api, given),
        queues=chosen_queues(partitions, given),
        states=states_to_ask_for(states),
        since_s=0 if ids else time.time() - MIN_JOB_AGE_S,
        estimates="start" in given,
    )
    found = api.tasks(query)
    if found.unknown and len(ids) == 1:
        return None
    return [job for job in narrowed(as_jobs(found.jobs, partitions), given) if job.state in states]


def _load_error(message: str) -> int:
    print(f"slurm_load_jobs error: {printable(message)}", file=sys.stderr)
    return 1
