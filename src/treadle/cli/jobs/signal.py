"""`treadle signal`."""

import sys

import click

from treadle.cli.jobs.selection import with_jobs
from treadle.cli.options import Parsed, with_api
from treadle.client.api import Api
from treadle.client.console import note
from treadle.model.errors import TreadleError, Unreachable
from treadle.model.reports import JobReport
from treadle.model.signals import SignalName, signal_name
from treadle.protocol.api import Signal


@click.command()
@click.option("--first", is_flag=True, help="Only each task's first process, and not those that it started.")
@click.option("--task", type=click.IntRange(0), metavar="INDEX", help="Only this task.")
@with_api()
@with_jobs(changes=True)
@click.argument("sent", metavar="SIGNAL", type=Parsed("signal", signal_name))
def signal(api: Api, jobs: list[JobReport], sent: SignalName, first: bool, task: int | None) -> None:
    """Send a signal to the jobs' running tasks. The exit code is 1 if a task was missed, or a job has none.

    Example: treadle signal 7 USR1 --first
    """
    failed = False
    for job in jobs:
        try:
            api.signal(job.id, Signal(sent, "first" if first else "all", task))
        except Unreachable:
            raise
        except TreadleError as error:
            note(str(error))
            failed = True
    if failed:
        sys.exit(1)
