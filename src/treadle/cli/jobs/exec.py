"""`treadle exec` and `treadle forward`."""

import signal
import sys
from typing import NoReturn

import click

from treadle.cli.jobs.port_forward import PORTS, Forwarder, Ports
from treadle.cli.options import pty_option, wait_through_outages, with_api
from treadle.client.api import Api
from treadle.client.attach import STDIN, attach_terminal, has_input, show
from treadle.client.console import note
from treadle.client.signals import exit_for, on_stop_signals
from treadle.model.errors import Forbidden, Refused
from treadle.protocol.session import Exec

task_option = click.option("--task", type=click.IntRange(0), metavar="INDEX", help="Else the lowest that is running.")


@click.command("exec")
@click.argument("job_id", metavar="ID")
@click.argument("command", nargs=-1, required=True)
@pty_option
@task_option
@with_api()
def exec(api: Api, job_id: str, command: tuple[str, ...], pty: bool, task: int | None) -> None:
    """Run a command inside a running task of yours, and exit with its exit code.

    Example: treadle exec 7 --pty -- bash
    """
    on_stop_signals(_leave)
    try:
        if pty:
            exited = attach_terminal(api, job_id, task, list(command))
        else:
            exited = api.session(job_id, task, Exec(list(command))).relay(STDIN if has_input() else None, show)
    except BrokenPipeError:
        exit_for(signal.SIGPIPE)
    if exited.complaint:
        note(exited.complaint)
    sys.exit(exited.code)


@click.command()
@click.argument("job_id", metavar="ID")
@click.argument("ports", metavar="[LOCAL:]PORT...", type=PORTS, nargs=-1, required=True)
@task_option
@with_api()
def forward(api: Api, job_id: str, ports: tuple[Ports, ...], task: int | None) -> None:
    """Reach a job's port at 127.0.0.1, until the job ends. Ctrl-C leaves the job running.

    Example: treadle forward 7 8888
    """
    on_stop_signals(_leave)
    job = api.job(job_id)
    if job.state.is_final:
        raise Refused(f"job {job.id} has ended")
    if job.user != (user := api.whoami().user):  # The manager would refuse only at the first connection.
        raise Forbidden(f"{user} may not enter job {job.id}, which is {job.user}'s")
    for forwarder in list(map(Forwarder, ports)):
        forwarder.start(api, job.id, task)
    wait_through_outages(api)
    note(f"job {job.id} has ended: {api.wait(job.id).state}")


def _leave(signal_number: int, frame: object) -> NoReturn:
    sys.exit(128 + signal_number)
