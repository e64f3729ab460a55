"""Sending a signal to a job."""

from treadle.manager.service.caller import Caller
from treadle.model.errors import Refused
from treadle.model.jobs import Attempt
from treadle.protocol.api import Signal, Signalled
from treadle.security.authorize import Action

_WHOM = {"all": "", "first": "the first processes of ", "steps": "the steps of "}


async def send(caller: Caller, job_id: str, signal: Signal) -> Signalled:
    await caller.authorize_job(Action.CHANGE_JOB, job_id)
    attempts = _running(caller, job_id, signal.task)
    ranks = [rank for head in attempts for step in caller.view.steps_in(head) for rank in step.attempts()]
    attempts = {"all": attempts + ranks, "first": attempts, "steps": ranks}[signal.to]
    what = f"job {job_id}" if signal.task is None else f"task {signal.task} of job {job_id}"
    await caller.commit(f"sent SIG{signal.name} to {_WHOM[signal.to]}{what}")  # Their launches go out with this commit.
    return await caller.term.agents.signals.send(attempts, signal.name, "all" if signal.to == "all" else "first")


def _running(caller: Caller, job_id: str, task: int | None) -> list[Attempt]:
    """With those on a lost node, which may still run."""
    if (job := caller.view.jobs_and_steps.get(job_id)) is None or job.progress.state.is_final:
        raise Refused(f"job {job_id} has ended")
    attempts = (each for each in (*job.attempts(), *job.progress.out_of_touch) if each.head is None)
    if found := [attempt for attempt in attempts if attempt.launched and task in (None, attempt.turn.task)]:
        return found
    raise Refused(
        f"job {job_id} has no running task" if task is None else f"task {task} of job {job_id} is not running"
    )
