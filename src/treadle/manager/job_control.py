"""What a caller may do to a live job, whichever protocol they speak. Adapters authorize first, and await the commit."""

import time
from typing import Final

from treadle.cluster.application_run import ApplicationRun
from treadle.cluster.job_run import JobRun
from treadle.manager.manager import Manager
from treadle.model.errors import Refused
from treadle.model.principal import Principal

MAX_REASON_LENGTH: Final = 1000


def live_run(manager: Manager, job_id: str) -> JobRun:
    run = manager.cluster.jobs.by_id.get(job_id)
    if run is None or run.progress.ending:
        raise Refused(f"job {job_id} has ended")
    return run


def cancel_job(manager: Manager, who: Principal, job_id: str, reason: str = "") -> None:
    """One that has ended stays as it ended. A master that has signed off is stopped, and its verdict stands."""
    run = manager.cluster.jobs.by_id.get(job_id)
    if run is None or run.is_decided:
        return
    said = f"cancelled by {who.user}" + (f": {reason[:MAX_REASON_LENGTH]}" if reason else "")
    if isinstance(run, ApplicationRun) and run.state.master.verdict:
        manager.cluster.applications.fail_master(run, said, time.time())
    else:
        manager.cluster.jobs.cancel(run, said, time.time())
    manager.audit(who.user, f"cancelled job {job_id}")


def move_job(manager: Manager, who: Principal, job_id: str, queue: str) -> None:
    run = live_run(manager, job_id)
    manager.cluster.move(run, queue, who, time.time())
    manager.audit(who.user, f"moved job {job_id} to {run.progress.queue}")
