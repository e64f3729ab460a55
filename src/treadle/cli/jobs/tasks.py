"""`treadle tasks`."""

import time

import click

from treadle.cli.jobs.selection import EVERYONE, STATES
from treadle.cli.options import TIMESTAMP, with_api
from treadle.cli.output.printing import json_option, print_json, print_table
from treadle.cli.output.tables import local_time
from treadle.client.api import Api
from treadle.model.errors import NotFound
from treadle.model.hostlists import fold
from treadle.model.jobs import JobState
from treadle.model.task_reports import JobTasks, TaskReport
from treadle.model.units import format_duration
from treadle.protocol.api import SomeTasks, TasksQuery

Words = tuple[str, ...]


@click.command()
@click.argument("ids", metavar="[ID[/TASKS]]...", nargs=-1)
@click.option("--all", "-a", "ended_too", is_flag=True, help="Ended tasks too, as with ids.")
@click.option("--since", type=TIMESTAMP, help="Also those that ended since a local date and time, or so long ago.")
@click.option("--until", type=TIMESTAMP, help="Only of the jobs submitted by then.")
@click.option("--user", "-u", multiple=True, help="Select this user's; '*' is everyone's.")
@click.option("--name", multiple=True, help="Select by the job's whole name.")
@click.option("--state", type=click.Choice(STATES), multiple=True, help="Select by the task's state.")
@click.option("--queue", "-q", multiple=True, help="Select those in this queue or below it.")
@json_option
@with_api()
def tasks(
    api: Api,
    ids: Words,
    ended_too: bool,
    since: float | None,
    until: float | None,
    user: Words,
    name: Words,
    state: Words,
    queue: Words,
    as_json: bool,
) -> None:
    """List jobs task by task. Those that wait for one reason share a line.

    Example: treadle tasks 7 --state failed
    """
    usual = () if ids or ended_too or since is not None else (JobState.WAITING, JobState.RUNNING)
    jobs = tuple(SomeTasks(job, chosen if slash else None) for job, slash, chosen in (i.partition("/") for i in ids))
    user = () if EVERYONE in user else user
    found = api.tasks(TasksQuery(jobs, name, user, queue, tuple(map(JobState, state)) or usual, since or 0.0, until))
    if found.unknown:
        raise NotFound(f"there is no job {found.unknown[0][:40]}; `treadle jobs --all` lists those that are kept")
    if as_json:
        print_json({"jobs": {job.id: job for job in found.jobs}})
    else:
        print_table(
            ["ID", "TASKS", "NAME", "USER", "QUEUE", "STATE", "NODES", "STARTED", "ELAPSED", "EXIT", "WHY"],
            (_row(job, task) for job in found.jobs for task in job.tasks),
        )


def _row(job: JobTasks, task: TaskReport) -> list[object]:
    started_s = task.started_s
    cause = f"by {task.cancelled_by}" if task.cancelled_by else task.cause if task.state is JobState.FAILED else None
    return [
        *(job.id, task.tasks if len(task.tasks) <= 40 else f"{task.tasks[:37]}...", job.name[:40], job.user, job.queue),
        *(task.state, fold(task.nodes) or None, started_s and local_time(started_s)),
        started_s and format_duration(max(0, round((task.finished_s or time.time()) - started_s))),
        task.exit_code,
        f"{task.why.reason}: {task.why.message}" if task.why else cause or "",
    ]
