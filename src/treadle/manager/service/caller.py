"""Someone who is known, in the present term."""

import time
from collections.abc import Iterable

from treadle.manager.leadership.term import Term
from treadle.model.errors import Forbidden
from treadle.model.jobs import Progress, Submission
from treadle.model.principal import Principal
from treadle.model.reports import JobReport
from treadle.security.authorize import Action, Target, may_read_job


class Caller:
    def __init__(self, term: Term, who: Principal, service: str | None = None) -> None:
        """`service` is the proxy user that calls in their name, if one does."""
        self.term = term
        self.manager = term.manager
        self.view = term.manager.view
        self.who = who
        self.service = service

    def authorize(self, action: Action, target: Target | None = None) -> None:
        try:
            self.term.authorizer.authorize(self.who, action, target)
        except Forbidden as error:
            self.manager.audit(self.who.user, f"was refused: {error}")
            raise

    async def authorize_job(self, action: Action, job_id: str) -> tuple[Submission, Progress]:
        submission, progress = await self.manager.job(job_id)
        self.authorize(action, Target(f"job {job_id}", submission.user, progress.queue))
        return submission, progress

    def job_reports(self, jobs: Iterable[tuple[Submission, Progress]], detailed: bool = False) -> dict[str, JobReport]:
        """Each with as much as this caller may read."""
        reports = self.view.job_reports(time.time(), self.manager.usage, detailed)
        return {job.id: reports.of(job, its, in_full=may_read_job(self.who, job.user)) for job, its in jobs}

    def audit(self, what: str) -> None:
        self.manager.audit(self.who.user, what + f", by way of {self.service}" * bool(self.service))

    async def commit(self, what: str) -> None:
        """Returns once the change, and `what` in the audit log, are on disk."""
        self.audit(what)
        await self.manager.committed()
