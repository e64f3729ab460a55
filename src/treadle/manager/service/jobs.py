"""Changes to jobs that have been submitted."""

import re
import time
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Final

from msgspec.structs import asdict

from treadle.cluster.job_view import JobView
from treadle.manager.service.caller import Caller
from treadle.manager.slices import in_slices
from treadle.model.errors import InputError, Refused
from treadle.model.job_spec import job_name
from treadle.model.jobs import JobState
from treadle.model.queues import ROOT
from treadle.protocol.api import Cancelled, JobChange, Selection
from treadle.security.authorize import Action, Target

MAX_REASON_LENGTH: Final = 1000
CANCELLED_AT_ONCE: Final = 500
IDS_IN_AN_ENTRY_LENGTH: Final = 600
"""In characters. The audit log cuts a long entry short."""
NEXT_POLL_S: Final = 2.0
"""A task that still waits for a job asks again within this time of its last answer."""


async def cancel(
    caller: Caller, job_id: str, reason: str = "", unless_started: bool = False, tasks: str | None = None
) -> None:
    """One that has ended stays as it ended."""
    _, progress = await caller.authorize_job(Action.CHANGE_JOB, job_id)
    if unless_started and progress.started_at is not None:
        return
    commands, user = caller.manager.cluster.jobs, caller.who.user
    said = f"cancelled by {user}" + (f": {reason[:MAX_REASON_LENGTH]}" if reason else "")
    if tasks is None and commands.cancel(job_id, said, time.time(), user):
        await caller.commit(f"cancelled job {job_id}")
    elif tasks is not None and commands.cancel_tasks(job_id, tasks, user, time.time()):
        await caller.commit(f"cancelled tasks of job {job_id}: {tasks}")


async def cancel_selected(caller: Caller, selection: Selection) -> Cancelled:
    """A few at a time, each lot with its own commit, so that the manager goes on with its other work."""
    if selection == Selection():
        raise InputError("select jobs by user, name, states or queue; the user * is everyone")
    if selection.queue == "":
        raise InputError("the queue's name is empty; root selects every queue")
    who, commands = caller.who, caller.manager.cluster.jobs
    is_selected, said = (
        _test_for(selection, caller.view.queue_path(selection.queue or ROOT)),
        f"cancelled by {who.user}",
    )
    only_own, answer = selection.user is None and selection.name is not None, Cancelled(0, [], 0)
    found: list[JobView] = []
    async for some in in_slices(list(caller.view.jobs.values()), CANCELLED_AT_ONCE):
        found += filter(is_selected, some)
    # Those that wait go first, newest first. Else one could start in freed room, or fail as a dependent.
    found.sort(key=lambda run: run.progress.state is JobState.WAITING)
    while found:
        now, cancelled, authorizer = time.time(), [], caller.term.authorizer
        for run in filter(is_selected, (found.pop() for _ in range(min(len(found), CANCELLED_AT_ONCE)))):
            target = Target(f"job {run.id}", run.submission.user, run.progress.queue)
            if (only_own and target.user != who.user) or not authorizer.allows(who, Action.CHANGE_JOB, target):
                answer.left_alone += 1
            elif commands.cancel(run.id, said, now, who.user):
                cancelled.append(run)
        answer.count += len(cancelled)
        answer.stopping += (run.id for run in cancelled if not run.progress.state.is_final)
        ids = ", ".join(run.id for run in reversed(cancelled))
        for line in re.findall(rf"(\d.{{0,{IDS_IN_AN_ENTRY_LENGTH}}})(?:, |$)", ids):
            caller.audit(f"cancelled {'jobs' if ',' in line else 'job'} {line}")
        await caller.manager.committed()
    if answer.left_alone and selection.user is not None:
        caller.audit(f"was refused: {who.user} may not cancel {answer.left_alone} selected jobs of other users")
    return answer


def _test_for(selection: Selection, path: str) -> Callable[[JobView], bool]:
    def is_selected(run: JobView) -> bool:
        spec, progress, pattern = run.submission.spec, run.progress, selection.name
        return (
            not progress.state.is_final
            and selection.user in (None, "*", run.submission.user)
            and (not selection.states or progress.state in selection.states)
            and f"{progress.queue}.".startswith(f"{path}.")
            and (
                pattern is None or (name := job_name(spec.name, spec.command)) == pattern or fnmatchcase(name, pattern)
            )
        )

    return is_selected


async def requeue(caller: Caller, job_id: str, tasks: str | None, hold: bool) -> None:
    await caller.authorize_job(Action.CHANGE_JOB, job_id)
    caller.manager.cluster.jobs.requeue(job_id, caller.who, time.time(), tasks, hold)
    await caller.commit(f"requeued{' and held' * hold} job {job_id}" + f", tasks {tasks}" * (tasks is not None))


async def move(caller: Caller, job_id: str, queue: str) -> None:
    _, progress = await caller.authorize_job(Action.CHANGE_JOB, job_id)
    caller.manager.cluster.jobs.move(job_id, queue, caller.who, time.time())
    await caller.commit(f"moved job {job_id} to {progress.queue}")


async def update(caller: Caller, job_id: str, change: JobChange) -> None:
    await caller.authorize_job(Action.CHANGE_JOB, job_id)
    values = {name: value for name, value in asdict(change).items() if value is not None}
    caller.manager.cluster.jobs.change(job_id, caller.who, time.time(), **values)
    await caller.commit(f"updated job {job_id}: " + ", ".join(f"{name} = {value}" for name, value in values.items()))


async def set_lifetime(caller: Caller, job_id: str, ends_at: float) -> None:
    await caller.authorize_job(Action.CHANGE_JOB, job_id)
    caller.manager.cluster.jobs.change(job_id, caller.who, time.time(), ends_at=ends_at)
    await caller.commit(f"changed the lifetime of job {job_id}")


async def fail_master(caller: Caller, job_id: str, number: int) -> None:
    """An earlier master has ended already, and nothing happens."""
    _, progress = await caller.authorize_job(Action.CHANGE_JOB, job_id)
    if progress.ending:
        raise Refused(f"job {job_id} has ended")
    if progress.application and progress.application.master.number == number:
        caller.manager.cluster.masters.fail(job_id, f"it was failed by {caller.who.user}", time.time())
        await caller.commit(f"failed the master of job {job_id}")


def note_nested_wait(caller: Caller, task: str, awaited: Sequence[str], wait_s: float) -> None:
    """The caller's own task, given as `JOB/INDEX`, waits for those jobs. Only `why` uses this, so it is not stored."""
    (job_id, _, index), now = task.partition("/"), time.time()
    job = caller.view.jobs.get(job_id)
    if job and job.submission.user == caller.who.user and re.fullmatch(r"[0-9]{1,18}", index):
        until = now + wait_s + NEXT_POLL_S
        caller.manager.cluster.jobs.note_nested_wait(job_id, int(index), tuple(awaited), now, until)
