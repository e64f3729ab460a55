"""Commands that wait for, cancel and change jobs."""

import math
import sys
import time
from typing import Any

import click

from treadle.cli.jobs.selection import NONE_SELECTED, Chosen, note_left_alone, with_choice, with_jobs
from treadle.cli.options import DURATION, MEMORY, TIME_LIMIT, all_of, wait_through_outages, with_api
from treadle.cli.output.printing import json_option, print_json
from treadle.cli.output.progress import progress_bars
from treadle.client.api import Api
from treadle.client.console import note
from treadle.client.spec_builder import BadOption, Body, build_change
from treadle.model.errors import Forbidden, InputError, NotFound
from treadle.model.jobs import JobState
from treadle.model.queue_wording import priority_notice
from treadle.model.reports import JobReport
from treadle.protocol.api import Cancelled, JobChange, Rerun, Selection

TIMED_OUT = 124
CANCEL_PATIENCE_S = 30.0
REDRAW_S = 0.5

size_options = all_of(
    click.option("--memory", "memory_mib", type=MEMORY, help="For each task that starts from now on."),
    click.option("--vcores", type=float, help="The same."),
    click.option("--gpus", type=float, help="The same."),
)


@click.command()
@click.option("--timeout", "timeout_s", type=DURATION, help=f"Give up after so long, with exit code {TIMED_OUT}.")
@json_option
@with_api()
@with_jobs(ended_too=True)
def wait(api: Api, jobs: list[JobReport], timeout_s: float | None, as_json: bool) -> None:
    """Return when the jobs have ended. The exit code is 0 if all succeeded.

    Example: treadle wait 7 8
    """
    wait_through_outages(api)
    api.connection.patience_s = math.inf if timeout_s is None else timeout_s
    jobs = wait_with_progress(api, jobs, api.connection.patience_s)
    if as_json:
        print_json({"jobs": {job.id: job for job in jobs}})
    for job in jobs:
        if not job.state.is_final:
            note(f"job {job.id} is still {job.state}")
        elif job.state is not JobState.SUCCEEDED:
            note(f"job {job.id} {job.state}: {job.message}")
    if not all(job.state.is_final for job in jobs):
        sys.exit(TIMED_OUT)
    sys.exit(0 if all(job.state is JobState.SUCCEEDED for job in jobs) else 1)


def wait_with_progress(api: Api, jobs: list[JobReport], timeout_s: float) -> list[JobReport]:
    deadline, jobs = time.monotonic() + timeout_s, list(jobs)
    with progress_bars() as show:
        for at in range(len(jobs)):
            while not jobs[at].state.is_final:
                if show:
                    done = sum(job.tasks.ended for job in jobs)
                    show("tasks", done, sum(job.tasks.total for job in jobs))
                jobs[at] = api.wait(jobs[at].id, min(deadline - time.monotonic(), REDRAW_S if show else math.inf))
                if time.monotonic() >= deadline:
                    break
    return jobs


@click.command()
@click.option("--tasks", metavar="3,7-9", help="Only these tasks. The rest go on, and the job does not succeed.")
@click.option("--no-wait", is_flag=True, help="Return once the order is on disk, before the processes are gone.")
@with_api()
@with_choice()
def cancel(api: Api, chosen: Chosen, tasks: str | None, no_wait: bool) -> None:
    """End every process of the jobs. They get SIGTERM, then SIGKILL after the grace period.

    Example: treadle cancel 7, or treadle cancel --name 'trial-*' --state waiting
    """
    if chosen.ids or tasks is not None:
        # Newest first, or a job could fail as a dependent, or start in freed room, before it is cancelled itself.
        jobs = sorted(_not_ended(chosen.reports(api, changes=True)), key=lambda job: -int(job.id))
        jobs = [api.cancel(job.id, tasks=tasks) for job in jobs]
        done = Cancelled(len(jobs), [job.id for job in jobs if not job.state.is_final], 0)
    else:
        done = api.cancel_selected(
            Selection(chosen.user, chosen.name, tuple(map(JobState, chosen.state)), chosen.queue)
        )
        note_left_alone(0 if chosen.user else done.left_alone)
        if not (done.count or (chosen.user and done.left_alone)):
            raise NotFound(NONE_SELECTED)
    if done.count > 1 and tasks is None:
        note(f"cancelling {done.count} jobs")
    deadline = time.monotonic() + CANCEL_PATIENCE_S
    for job_id in () if no_wait or tasks is not None else done.stopping:
        if not api.wait(job_id, deadline - time.monotonic()).state.is_final:
            note(f"job {job_id} is still being stopped")
    if chosen.user and done.left_alone:
        raise Forbidden(f"you may not cancel {done.left_alone} of the selected jobs, which are other users'")


@click.command()
@click.option("--tasks", metavar="3,7-9", help="Only these tasks.")
@click.option("--hold", is_flag=True, help="Start nothing more of the job until `treadle release`.")
@with_api()
@with_jobs(changes=True)
def requeue(api: Api, jobs: list[JobReport], tasks: str | None, hold: bool) -> None:
    """Stop the jobs' running tasks, and run them again under the same id. It uses no retry.

    Example: treadle requeue 7
    """
    for job in jobs:
        api.requeue(job.id, tasks, hold)
        note(f"job {job.id} is requeued" + " and held" * hold)


@click.command()
@with_api()
@with_jobs(changes=True)
def hold(api: Api, jobs: list[JobReport]) -> None:
    """Start no more of the jobs' tasks. Those that run go on. For a whole queue, see `treadle queue hold`.

    Example: treadle hold 7
    """
    _change(api, jobs, JobChange(held=True), "is held")


@click.command()
@with_api()
@with_jobs(changes=True)
def release(api: Api, jobs: list[JobReport]) -> None:
    """Undo a hold.

    Example: treadle release 7
    """
    _change(api, jobs, JobChange(held=False), "is released")


@click.command()
@click.option("--time", "time_limit_s", type=TIME_LIMIT, help="Each task's time limit, for those that run too.")
@click.option(
    "--priority", type=click.IntRange(-(1 << 31) + 1, (1 << 31) - 1), help="Within its queue, higher starts first."
)
@click.option("--throttle", type=click.IntRange(0), help="How many tasks may run at once; 0 for any number.")
@size_options
@with_api()
@with_jobs(changes=True)
def update(api: Api, jobs: list[JobReport], **changes: Any) -> None:
    """Change the jobs' time limit, priority, throttle or size.

    Example: treadle update 7 --time 12h --throttle 8
    """
    if (change := _checked(JobChange, changes)) == JobChange():
        raise InputError("say what to change: --time, --priority, --throttle, --memory, --vcores or --gpus")
    _change(api, jobs, change, "is updated")


@click.command()
@with_api()
@with_jobs(changes=True)
@click.argument("target", metavar="QUEUE")
def move(api: Api, jobs: list[JobReport], target: str) -> None:
    """Move jobs, with what they run, to another queue.

    Example: treadle move 7 urgent
    """
    for job in jobs:
        moved = api.move(job.id, target)
        note(f"job {job.id} is now in {moved.queue}" + _if_cut(job.priority, moved))


@click.command()
@click.option("--failed", is_flag=True, help="Only the tasks that did not succeed.")
@click.option("--time", "time_limit_s", type=TIME_LIMIT, help="Each task's time limit.")
@size_options
@with_api()
@with_jobs(ended_too=True, changes=True)
def rerun(api: Api, jobs: list[JobReport], failed: bool, **changes: Any) -> None:
    """Submit ended jobs again, in the same order, and print the new ids.

    Example: treadle rerun 7 --failed --memory 16G
    """
    again = _checked(Rerun, {"failed": failed, **changes})
    if failed and any(job.state is not JobState.SUCCEEDED for job in jobs):
        for job in [job for job in jobs if job.state is JobState.SUCCEEDED]:
            note(f"every task of job {job.id} succeeded")
            jobs.remove(job)
    new_ids = dict.fromkeys((job.id for job in jobs), "")
    try:
        for job_id in sorted(new_ids, key=int):  # A job is younger than those that it runs after.
            new_ids[job_id] = api.rerun(job_id, again, note)
    finally:
        click.echo("".join(f"{new_id}\n" for new_id in new_ids.values() if new_id), nl=False)


def _checked(kind: type[Body], options: dict[str, Any]) -> Body:
    try:
        return build_change(kind, options)
    except BadOption as error:
        raise InputError(f"--{error.option}: {error.problem}") from None


def _change(api: Api, jobs: list[JobReport], change: JobChange, done: str) -> None:
    for job in _not_ended(jobs):
        changed = api.change(job.id, change)
        why, cut = changed.why, _if_cut(change.priority, changed)
        is_still_held = why is not None and why.reason == "held" and change.held is False
        note(f"job {job.id} {done}" + (f", but {why.message}" if why and is_still_held else "") + cut)


def _if_cut(asked: int | None, job: JobReport) -> str:
    notice = priority_notice(asked, job.priority, job.queue)
    return f"; {notice}" if notice else ""


def _not_ended(jobs: list[JobReport]) -> list[JobReport]:
    for job in jobs:
        if job.state.is_final:
            note(f"job {job.id} had already ended: {job.state}")
    return [job for job in jobs if not job.state.is_final]
