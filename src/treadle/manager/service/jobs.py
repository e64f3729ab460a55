"""Changes to jobs that have been submitted."""

import re
import time
from collections.abc import Sequence
from typing import Final

from msgspec.structs import asdict

from treadle.manager.service.caller import Caller
from treadle.model.errors import Refused
from treadle.protocol.api import JobChange
from treadle.security.authorize import Action

MAX_REASON_LENGTH: Final = 1000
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
