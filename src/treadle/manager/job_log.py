"""Log lines for the turns in a job's life, once they are on disk. They hold no command and no output."""

import logging

from treadle.cluster.effects import Effects
from treadle.cluster.job_view import JobView
from treadle.model.log_fields import LogFields

log = logging.getLogger(__name__)


def log_jobs(effects: Effects, finished: list[JobView]) -> None:
    if not log.isEnabledFor(logging.INFO):
        return

    def about(job_id: str, more: LogFields) -> LogFields:
        return LogFields(job=job_id, queue=effects.changed[job_id].progress.queue) | more

    for job in effects.submitted:
        fields = about(job.id, {"user": job.submission.user})
        log.info("job %(job)s of user %(user)s is submitted to queue %(queue)s", fields)
    for first, *_ in effects.launches:
        if first.serial == 0:
            log.info("job %(job)s in queue %(queue)s starts on node %(node)s", about(first.job, {"node": first.node}))
    for attempt in effects.ended:
        if (outcome := attempt.outcome) and not outcome.is_success and attempt.head is None:
            how = f"{outcome.cause}" + f", code {outcome.exit_code}" * (outcome.exit_code is not None)
            fields = about(attempt.job, {"task": attempt.turn.task, "node": attempt.node, "detail": how})
            log.info("task %(task)d of job %(job)s in queue %(queue)s ends on node %(node)s: %(detail)s", fields)
    for job in finished:
        log.info("job %(job)s in queue %(queue)s ends in state %(state)s", about(job.id, {"state": job.progress.state}))
