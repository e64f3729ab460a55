"""`treadle run` and `treadle submit`."""

import math
import shlex
import signal
import sys
from typing import Any, NoReturn

import click
from msgspec.structs import replace

from treadle.cli.jobs.control import wait_with_progress
from treadle.cli.jobs.directives import check_directives, ignore_sbatch_option
from treadle.cli.jobs.options import job_options, job_spec
from treadle.cli.jobs.port_forward import PORTS, Forwarder, Ports
from treadle.cli.jobs.run_output import RunOutput
from treadle.cli.jobs.stdin import with_stored_input
from treadle.cli.options import pty_option, wait_through_outages, with_api
from treadle.cli.output.printing import json_option, print_fields, print_json
from treadle.cli.output.tables import size_text, why_fields
from treadle.client.api import Api
from treadle.client.attach import attach_or_cancel, start_sending_input, with_attachment
from treadle.client.console import note
from treadle.client.reader import Reader
from treadle.client.signals import STOP_SIGNALS, exit_for, on_stop_signals
from treadle.model.errors import TreadleError
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import JobState
from treadle.model.reports import JobReport

NO_SUCH_PROGRAM = 127
# Whatever follows the program's name is the program's, with or without `--`.
COMMAND_ENDS_OPTIONS = {"allow_interspersed_args": False}


class Interrupted(BaseException):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@click.command(context_settings=COMMAND_ENDS_OPTIONS)
@job_options
@ignore_sbatch_option
@pty_option
@click.option("--forward", type=PORTS, multiple=True, help="Reach this port of the task at 127.0.0.1.")
@with_api(create=True)
def run(api: Api, /, ignore_sbatch: bool, pty: bool, forward: tuple[Ports, ...], **options: Any) -> None:
    """Run a job, show its output, and exit with its exit code. Ctrl-C cancels it.

    Example: treadle run --memory 4G --vcores 2 -- python train.py
    """
    spec, job_id = with_stored_input(with_attachment(job_spec(options), pty)), None
    if not ignore_sbatch:
        check_directives(spec)
    forwarders = list(map(Forwarder, forward))
    on_stop_signals(_interrupt)
    signal.signal(signal.SIGINT, _interrupt)  # Even if it is ignored, as it is after `&` in a script.
    try:
        api.connection.open()
        # Signals are blocked until the job's id is known, or an interrupt could not cancel the job.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            spec = replace(spec, reader=Reader(api).name)
            job_id = api.submit(spec, note)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        wait_through_outages(api)
        job = api.job(job_id)
        if job.state is JobState.WAITING and job.why:
            note(f"job {job_id} waits: {job.why.message}")
        for forwarder in forwarders:
            forwarder.start(api, job_id, None)
        if spec.attach == "input":
            start_sending_input(api, job_id)
        elif spec.attach == "terminal":
            attach_or_cancel(api, job_id)
        if spec.output is not None:
            wait_with_progress(api, [job], math.inf)
        output = RunOutput(api, spec)
        try:
            output.copy(job)
        except TreadleError:
            api.cancel(job_id)  # The rest of its output would be lost.
            raise
    except (Interrupted, BrokenPipeError) as error:
        _cancel_and_exit(api, job_id, error.signal_number if isinstance(error, Interrupted) else signal.SIGPIPE)
    job = api.job(job.id)
    if job.state is not JobState.SUCCEEDED:
        _explain_failure(api, job, spec, output.end_of_stderr)
        sys.exit(job.exit_code or 1)
    output.check(job)


@click.command(context_settings=COMMAND_ENDS_OPTIONS)
@job_options
@ignore_sbatch_option
@click.option("--dry-run", is_flag=True, help="Submit nothing: say where it would go, and whether it would wait.")
@json_option
@with_api(create=True)
def submit(api: Api, /, ignore_sbatch: bool, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Submit a job, and print its id once it is on disk.

    Example: treadle submit --array 1-100%4 -- sh -c 'simulate --seed $TREADLE_TASK_INDEX'
    """
    spec = with_stored_input(job_spec(options))
    if not ignore_sbatch:
        check_directives(spec)
    if not dry_run:
        job_id = api.submit(spec, note)
        print_json({"id": job_id}) if as_json else click.echo(job_id)
        return
    answer = api.dry_run(spec)
    if answer.notice:
        note(answer.notice)
    if as_json:
        print_json(answer)
    else:
        when = "at once" if answer.tasks == 1 or spec.gang else "at once, with as many tasks as room and limits allow"
        start = why_fields(answer.why) if answer.why else [("starts", when)]
        print_fields([("queue", answer.queue), ("tasks", f"{answer.tasks} of {size_text(answer.size)}"), *start])


def _interrupt(signal_number: int, frame: object) -> None:
    raise Interrupted(signal_number)


def _cancel_and_exit(api: Api, job_id: str | None, signal_number: int) -> NoReturn:
    """Cancel, and stay until the processes are gone. A second signal leaves at once."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL if number == signal.SIGINT else signal.SIG_IGN)
    if job_id is not None:
        api.connection.patience_s = 10
        api.cancel(job_id)
        if signal_number in (signal.SIGINT, signal.SIGTERM):
            note(f"cancelling job {job_id}")
        api.wait(job_id, timeout_s=30)
    exit_for(signal_number)


def _explain_failure(api: Api, job: JobReport, spec: JobSpec, end_of_stderr: bytes) -> None:
    """Prints the reason, unless it is only the exit code, or the agent already wrote it to standard error."""
    was_said = end_of_stderr.endswith(f"treadle: {job.message}\n".encode())
    if not was_said and not _failed_by_exit_code_alone(api, job):
        note(f"job {job.id} {job.state}: {job.message}")
    if job.exit_code == NO_SUCH_PROGRAM and len(spec.command) == 1 and " " in spec.command[0]:
        note(f"no shell reads the command; for one, write: sh -c {shlex.quote(spec.command[0])}")


def _failed_by_exit_code_alone(api: Api, job: JobReport) -> bool:
    """Never so with several tasks, where the reason also says which one failed."""
    if job.state is not JobState.FAILED or job.tasks.total > 1 or job.exit_code is None:
        return False
    *_, last = api.attempts(job.id)
    return last.outcome is not None and not (last.outcome.message or last.stopping)
