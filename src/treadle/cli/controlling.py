"""`treadle wait`, `cancel` and `move`."""

import math
import sys
import time

import click

from treadle.cli.logs import wait_out_outages
from treadle.cli.options import DURATION, with_api
from treadle.cli.output import json_option, note, print_json
from treadle.client.api import Api
from treadle.model.jobs import JobState

TIMED_OUT = 124
CANCEL_PATIENCE_S = 30.0

job_ids_argument = click.argument("job_ids", metavar="ID...", nargs=-1, required=True)


@click.command()
@job_ids_argument
@click.option("--timeout", "timeout_s", type=DURATION, help=f"Give up after so long, with exit code {TIMED_OUT}.")
@json_option
@with_api()
def wait(api: Api, job_ids: tuple[str, ...], timeout_s: float | None, as_json: bool) -> None:
    """Return when the jobs have ended. The exit code is 0 if all succeeded.

    Example: treadle wait 7 8
    """
    jobs = [api.job(job_id) for job_id in job_ids]
    wait_out_outages(api)
    api.connection.patience_s = math.inf if timeout_s is None else timeout_s
    deadline = time.monotonic() + api.connection.patience_s
    jobs = [job if job.state.is_final else api.wait(job.id, deadline - time.monotonic()) for job in jobs]
    if as_json:
        print_json({"jobs": {job.id: job for job in jobs}})
    for job in jobs:
        if job.state is not JobState.SUCCEEDED:
            note(
                f"job {job.id} {job.state}: {job.message}"
                if job.state.is_final
                else f"job {job.id} is still {job.state}"
            )
    if not all(job.state.is_final for job in jobs):
        sys.exit(TIMED_OUT)
    sys.exit(0 if all(job.state is JobState.SUCCEEDED for job in jobs) else 1)


@click.command()
@job_ids_argument
@click.option("--no-wait", is_flag=True, help="Return once the order is on disk, before the processes are gone.")
@with_api()
def cancel(api: Api, job_ids: tuple[str, ...], no_wait: bool) -> None:
    """End every process of the jobs. They get SIGTERM, then SIGKILL after the grace period.

    Example: treadle cancel 7
    """
    # The newest first, so that no job fails as a dependent, or starts in freed room, just before its own turn.
    jobs = sorted((api.job(job_id) for job_id in job_ids), key=lambda job: -int(job.id))
    for job in jobs:
        if job.state.is_final:
            note(f"job {job.id} had already ended: {job.state}")
    stopping = [api.cancel(job.id) for job in jobs if not job.state.is_final]
    deadline = time.monotonic() + CANCEL_PATIENCE_S
    for job in () if no_wait else stopping:
        if not job.state.is_final and not api.wait(job.id, deadline - time.monotonic()).state.is_final:
            note(f"job {job.id} is still being stopped")


@click.command()
@click.argument("job_id", metavar="ID")
@click.argument("queue")
@with_api()
def move(api: Api, job_id: str, queue: str) -> None:
    """Move a job, with what it runs, to another queue.

    Example: treadle move 7 urgent
    """
    note(f"job {job_id} is now in {api.move(job_id, queue).queue}")
