"""`treadle status`, `why` and `jobs`."""

import shlex
import time
from contextlib import suppress
from typing import Any

import click
from msgspec.structs import asdict

from treadle.cli.jobs.selection import filter_options, matching, with_jobs
from treadle.cli.options import TIMESTAMP, with_api
from treadle.cli.output.printing import json_option, print_fields, print_json, print_table
from treadle.cli.output.tables import local_time, print_jobs, size_text, why_fields
from treadle.client.api import Api
from treadle.client.console import note
from treadle.model.errors import Forbidden, NotFound, suggestion
from treadle.model.hostlists import fold
from treadle.model.jobs import Attempt
from treadle.model.reports import JobReport, StepReport
from treadle.model.text import printable
from treadle.model.units import format_duration, format_memory
from treadle.model.usage_wording import usage_lines


@click.command()
@click.option("--tasks", is_flag=True, help="List every attempt at every task.")
@click.option("--steps", is_flag=True, help="List the steps of an allocation.")
@json_option
@with_api()
@with_jobs(ended_too=True, only_one=True)
def status(api: Api, job: JobReport, tasks: bool, steps: bool, as_json: bool) -> None:
    """Show a job's state and timeline, and what it used of its size.

    Example: treadle status 7
    """
    if steps:
        _print_steps(api.steps([job.id]), as_json)
        return
    job = job if tasks else api.job(job.id, check_output=True)
    if as_json:
        print_json({"attempts": list(api.attempts(job.id))} if tasks else job)
    elif tasks:
        print_table(
            ["TASK", "ATTEMPT", "NODE", "STARTED", "TOOK", "ENDED", "EXIT", "MESSAGE"], map(_row, api.attempts(job.id))
        )
    else:
        _print_job(api, job)


@click.command()
@json_option
@with_api()
@with_jobs(ended_too=True, only_one=True)
def why(api: Api, job: JobReport, as_json: bool) -> None:
    """Say why a job waits. It tells who holds the room, and whether waiting can help.

    Example: treadle why 7
    """
    if as_json:
        print_json(job.why)
    elif job.why:
        print_fields(why_fields(job.why))
    else:
        reason = f": {job.message}" if job.message else ""
        click.echo(printable(f"nothing of job {job.id} waits; its state is {job.state}{reason}"))


@click.command()
@click.option("--all", "-a", "ended_too", is_flag=True, help="Ended jobs too.")
@click.option("--since", type=TIMESTAMP, help="Also those that ended since a local date and time, or so long ago.")
@click.option("--node", help="Select those that run on this node; with --all or --since, those that ever did.")
@filter_options
@json_option
@with_api()
def jobs(api: Api, ended_too: bool, since: float | None, node: str | None, as_json: bool, **filters: Any) -> None:
    """List the jobs that wait or run, with the reason that each waits.

    Example: treadle jobs --since 12h --queue etl
    """
    found = matching(api, ended_too or since is not None, since_s=since or 0.0, node=node, **filters)
    if as_json:
        print_json({"jobs": {job.id: job for job in found}})
    else:
        print_jobs(found, local_time, time.time())
    if node and not found and node not in (known := api.nodes().nodes):
        note(f"there is no node {node}{suggestion(node, known)}")
    if filters["queue"] and not found:
        try:
            api.queue(filters["queue"])
        except NotFound as error:  # Not a failure: a queue that is made on demand goes with its last job.
            note(str(error))


def _print_job(api: Api, job: JobReport) -> None:
    command = directory = image = None
    with suppress(Forbidden):
        spec = api.spec(job.id)
        command, directory, image = shlex.join(spec.command), spec.cwd, spec.image
    counts = job.tasks
    by_state = "".join(f"; {count} {state}" for state, count in asdict(counts).items() if count and state != "total")
    print_fields(
        [
            ("job", f"{job.id} ({job.name})"),
            ("comment", job.comment),
            ("state", job.state),
            ("message", job.message),
            ("exit code", job.exit_code),
            ("output file", job.output_file),
            ("output", job.missing_output and f"not whole: {job.missing_output}"),
            ("user", job.user),
            ("queue", job.queue),
            ("priority", job.priority or None),
            ("command", command),
            ("directory", directory),
            ("image", image),
            ("fetching", f"its image, for {job.fetching_image} of its tasks" if job.fetching_image else None),
            ("tasks", f"{counts.total} of {size_text(job.size)}{by_state}"),
            ("time limit", job.time_limit_s and format_duration(job.time_limit_s)),
            ("nodes", ", ".join(f"{node} ({count})" for node, count in job.nodes.items())),
            ("preempted", job.preempted or None),
            *(why_fields(job.why) if job.why else ()),
        ]
    )
    click.echo()
    for event in job.timeline:
        click.echo(f"{local_time(event.at_s)}  {printable(event.text)}")
    if used := usage_lines(job):
        click.echo()
        print_fields(used)


def _print_steps(steps: list[StepReport], as_json: bool) -> None:
    if as_json:
        print_json({"steps": steps})
    else:
        headings = ["ID", "TASK", "STEP", "NAME", "STATE", "RANKS", "NODES", "TOOK", "CPU", "PEAK", "EXIT"]
        print_table(headings, map(_step_row, steps))


def _step_row(step: StepReport) -> list[object]:
    took = step.started_s and format_duration(max(0.0, (step.finished_s or time.time()) - step.started_s))
    used = format_duration(step.usage.cpu_s), format_memory(step.usage.peak_memory_mib)
    where = step.ranks, fold(step.nodes) or None
    return [step.id, step.task, step.number, step.name, step.state, *where, took, *used, step.exit_code]


def _row(attempt: Attempt) -> list[object]:
    outcome = attempt.outcome
    took_s = max(0.0, ((outcome and outcome.ended_at) or time.time()) - attempt.started_at)
    ending = [outcome.cause, outcome.exit_code, outcome.message] if outcome else [None, None, ""]
    return [
        attempt.turn.task,
        attempt.turn.number,
        attempt.node,
        local_time(attempt.started_at),
        format_duration(took_s),
        *ending,
    ]
