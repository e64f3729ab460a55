"""Stands in for an application's master, through the commands that a real one gives. It follows a script."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Final, NamedTuple

from treadle.cluster.cluster import Cluster
from treadle.cluster.effects import Effects
from treadle.model.applications import Application, FinalStatus, RequestKey
from treadle.model.containers import Cause, Outcome
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt
from treadle.model.principal import Principal
from treadle.model.requirements import Requirements, requirements_of
from treadle.model.resources import MEMORY, VCORES, Size
from treadle.model.standing import Standing
from treadle.simulator.agenda import Agenda, Phase

SUCCEEDED: Final = Outcome(Cause.EXITED, 0)
OVERRAN: Final = Outcome(Cause.TIME_LIMIT, message="it overran its time limit")


class Cue(NamedTuple):
    """Containers that a master asks for at one time."""

    after_s: float
    """From the master's start."""
    key: RequestKey
    needs: Requirements
    lasts_s: float
    containers: int = 1


class Script(NamedTuple):
    cues: Sequence[Cue]
    lingers_s: float = 0.0
    """How long the master stays after its last container."""
    verdict: FinalStatus = "succeeded"
    cancelled_after_s: float = math.inf


def end_of_task(lasts_s: float, time_limit_s: float | None) -> tuple[float, Outcome]:
    return (lasts_s, SUCCEEDED) if time_limit_s is None or lasts_s <= time_limit_s else (time_limit_s, OVERRAN)


class StandInMaster:
    def __init__(self, cluster: Cluster, agenda: Agenda, job_id: str, script: Script) -> None:
        self._cluster = cluster
        self._agenda = agenda
        self._job = cluster.view.applications[job_id]
        self._script = script
        self._waiting: dict[RequestKey, deque[Cue]] = defaultdict(deque)
        """One entry for each container that is yet to be granted."""
        self._running: dict[str, Cue] = {}
        self._gang_is_broken = False
        self._left: int | None = None
        """How many containers have yet to succeed, once the script has begun."""
        if self._job.application.unmanaged:
            self.started()

    def started(self) -> None:
        """A new master does all the work again, unless the application keeps its containers."""
        self._cluster.masters.register(self._job.id, "simulation", -1, "", self._agenda.now)
        if self._left is not None and self._job.application.keeps_containers:
            for waiting in filter(None, self._waiting.values()):
                self._ask(waiting[0], 0)
        else:
            self._left = sum(cue.containers for cue in self._script.cues)
            self._waiting.clear()
            self._running.clear()
            for cue in self._script.cues:
                self._after(cue.after_s, partial(self._ask, cue, cue.containers))
            self._after(self._script.cancelled_after_s, partial(self._sign_off, "cancelled", "cancelled"))
        self._sign_off_if_done()

    def granted(self, attempt: Attempt) -> None:
        """Safe to repeat."""
        if attempt.terms is None or attempt.container in self._running:
            return
        cue = self._running[attempt.container] = self._waiting[attempt.terms.key].popleft()
        if attempt.outcome is None:
            self._cluster.masters.mark_launched(attempt.container)
            self._cluster.masters.take_grants(attempt.job, [attempt.serial])
            lasts_s, outcome = end_of_task(cue.lasts_s, cue.needs.time_limit_s)
            self._agenda.add(
                self._agenda.now + lasts_s, Phase.TASK_ENDS, partial(self._end, attempt.container, outcome)
            )

    def ended(self, attempt: Attempt) -> None:
        """Safe to repeat."""
        job, cue = self._job, self._running.pop(attempt.container, None)
        if cue is None or attempt.outcome is None or job.progress.ending:
            return
        self._cluster.masters.acknowledge_ends(job.id, [attempt.serial])
        if attempt.outcome.cause is Cause.TIME_LIMIT:
            self._sign_off("failed", attempt.outcome.message)
        elif attempt.outcome.is_success and not self._gang_is_broken:
            self._left = (self._left or 0) - 1
            self._sign_off_if_done()
        elif not cue.needs.gang:
            self._after(0, partial(self._ask, cue, 1))
        elif not self._running:
            self._gang_is_broken, self._left = False, cue.containers
            self._after(0, partial(self._ask, cue, cue.containers))
        elif not self._gang_is_broken:
            self._gang_is_broken = True
            for container in job.running:
                self._cluster.masters.stop(container, "stopped")

    def _end(self, container: str, outcome: Outcome) -> None:
        if attempt := self._cluster.view.attempts.get(container):
            self._cluster.nodes.container_ended(attempt.node, container, outcome, self._agenda.now)
            self.ended(attempt)

    def _ask(self, cue: Cue, more: int) -> None:
        waiting = self._waiting[cue.key]
        waiting += [cue] * more
        self._cluster.masters.request(self._job.id, cue.key, cue.needs, len(waiting), self._agenda.now)

    def _sign_off_if_done(self) -> None:
        if not self._left:
            self._after(self._script.lingers_s, partial(self._sign_off, self._script.verdict, ""), Phase.TASK_ENDS)

    def _sign_off(self, verdict: FinalStatus, diagnostics: str) -> None:
        job = self._job
        self._cluster.masters.sign_off(job.id, verdict, diagnostics, self._agenda.now)
        for attempt in reversed(job.attempts()):  # The master first.
            has_succeeded = attempt.is_master and verdict == "succeeded"
            self._end(attempt.container, SUCCEEDED if has_succeeded else Outcome(Cause.CANCELLED))

    def _after(self, delay_s: float, action: Callable[[], None], phase: Phase = Phase.EVENT) -> None:
        """Unless the job is over by then, or its work has been started anew."""
        number = self._job.state.master.number

        def act() -> None:
            job = self._job
            if (job.state.master.number == number or job.application.keeps_containers) and not job.progress.ending:
                action()

        self._agenda.add(self._agenda.now + delay_s, phase, act)


def tell_masters(masters: Mapping[str, StandInMaster], effects: Effects) -> None:
    for attempt in effects.updated:
        if attempt.terms and not attempt.launched:
            masters[attempt.job].granted(attempt)
    for attempt in effects.ended:
        if attempt.terms:
            masters[attempt.job].ended(attempt)
    for attempt, *_ in effects.launches:
        if attempt.is_master:
            masters[attempt.job].started()


def submit_with_master(
    cluster: Cluster,
    agenda: Agenda,
    job_id: str,
    spec: JobSpec,
    master: Size,
    lasts_s: float,
    who: Principal,
    stored: Mapping[str, Standing],
) -> StandInMaster:
    """An application whose master asks for the tasks that `spec` describes, all at once, and ends with the last."""
    tasks, progress = cluster.view.records_for(job_id, spec, who, agenda.now)
    own_spec = JobSpec(
        spec.command,
        queue=spec.queue,
        after=spec.after,
        depends=spec.depends,
        keep_if_unsatisfiable=spec.keep_if_unsatisfiable,
        begin_s=spec.begin_s,
        priority=spec.priority,
        job_tags=spec.job_tags,
        time_limit_s=spec.time_limit_s,
        start_within_s=spec.start_within_s,
        memory_mib=int(master[MEMORY]),
        vcores=master[VCORES],
        resources={name: int(amount) for name, amount in master.items() if name not in (MEMORY, VCORES)},
    )
    application = Application("simulated", keeps_containers=True, bitstreams_at_launch=False)
    cluster.jobs.submit_application(job_id, own_spec, application, who, agenda.now, stored)
    cue = Cue(0.0, RequestKey(), requirements_of(spec, tasks.size, progress.time_limit_s), lasts_s, tasks.tasks)
    return StandInMaster(cluster, agenda, job_id, Script([cue], lingers_s=0.0 if tasks.tasks else math.inf))
