"""`treadle logs`."""

import sys

import click

from treadle.cli.jobs.selection import with_jobs
from treadle.cli.options import wait_through_outages, with_api
from treadle.client.api import Api
from treadle.client.console import note, write_bytes
from treadle.client.output import OutputCopy
from treadle.model.containers import STREAMS, Stream
from treadle.model.errors import TreadleError
from treadle.model.reports import JobReport
from treadle.model.sweeps import filled


@click.command()
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@click.option("--task", type=click.IntRange(0), metavar="INDEX", help="Only this task's.")
@click.option("--only", type=click.Choice(STREAMS), help="Only this stream.")
@with_api()
@with_jobs(ended_too=True, only_one=True)
def logs(api: Api, job: JobReport, follow: bool, task: int | None, only: Stream | None) -> None:
    """Print a job's output. Both streams of every attempt go to standard output. If a part is missing, exit with 1.

    Example: treadle logs 7 -f
    """
    if job.output_file:
        file = job.output_file if task is None else filled(job.output_file, {"task": str(task)})
        note(f"the output of job {job.id} goes to {file}, and not to its logs")
    if follow:
        wait_through_outages(api)
    streams = [only] if only else STREAMS
    copy = OutputCopy(dict.fromkeys(streams, write_bytes), note, redrawn=streams if sys.stdout.isatty() else ())
    copy.run(api, job, follow, task)
    if copy.with_gaps:
        raise TreadleError(f"the output of job {job.id} is not whole")
    if not copy.attempts:
        note(f"job {job.id} has started no task" + f" with the index {task}" * (task is not None))
