"""A cluster's past jobs, submitted again. Tasks last and end as they did; when and where they start is decided anew."""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Final

from msgspec.structs import replace

from treadle.cluster.effects import StopOrder
from treadle.config.queues.file import QueueFile, read_queue_file
from treadle.config.settings.schema import ManagerSettings
from treadle.model.applications import Application, FinalStatus, RequestKey
from treadle.model.arrays import TaskArray
from treadle.model.containers import Cause, Outcome
from treadle.model.dependencies import Dependency
from treadle.model.errors import InputError
from treadle.model.job_spec import array_of
from treadle.model.jobs import Attempt, JobState
from treadle.model.principal import Acl, Principal
from treadle.model.queues import ROOT, PlacementRule, QueueConfig
from treadle.model.reports import JobReport
from treadle.model.requirements import Requirements
from treadle.model.rules import scheduling_rules
from treadle.model.windows import Window
from treadle.protocol.history import PastAttempt, PastCluster, PastJob
from treadle.scheduling.queues.routing import route
from treadle.scheduling.queues.tree import QueueTree
from treadle.simulator.agenda import Phase
from treadle.simulator.fates import Work
from treadle.simulator.nodes import Joining
from treadle.simulator.past import (
    Past,
    is_application,
    length_s,
    ran_its_course,
    usual_grace_used_s,
    work_of_application,
)
from treadle.simulator.scenario import Scenario, ScenarioSettings
from treadle.simulator.simulation import Simulation
from treadle.simulator.stand_in_master import OVERRAN, SUCCEEDED, Cue, Script, StandInMaster

FAILED: Final = Outcome(Cause.EXITED, 1)
REQUEUED: Final = Outcome(Cause.REQUEUED, message="requeued")
VERDICTS: Final[dict[JobState, FinalStatus]] = {JobState.FAILED: "failed", JobState.CANCELLED: "cancelled"}


class _Tasks:
    """How each attempt at each task of one job ends."""

    def __init__(self, job: PastJob, unknown_s: float, usual_grace_s: float) -> None:
        self.job = job
        self._attempts: dict[int, dict[int, PastAttempt]] = {}
        self._requeued_after_s: dict[int, deque[float]] = defaultdict(deque)
        self._latest: dict[int, Attempt] = {}
        """Of the tasks that have requeues to come."""
        for attempt in job.attempts:
            if attempt.ending != "requeued":
                # The last attempt takes the place of those that were preempted or lost: a replay makes its own.
                self._attempts.setdefault(attempt.task, {})[attempt.failures] = attempt
            elif not job.spec.gang or attempt.task == job.attempts[0].task:  # One task takes its gang with it.
                self._requeued_after_s[attempt.task].append(length_s(attempt))
        whole = [length_s(attempt) for attempt in job.attempts if ran_its_course(attempt)]
        so_far = [length_s(attempt) for attempt in job.attempts if attempt.ending is None]
        self._guess_s = max(fmean(whole) if whole else unknown_s, fmean(so_far or [0.0]))
        self._usual_grace_s = usual_grace_used_s(job.attempts, usual_grace_s)
        self._graces_s: dict[int, deque[float]] = defaultdict(deque)
        for attempt in () if is_application(job) else job.attempts:
            if attempt.grace_used_s is not None:
                # One that ended in another way was still running when it did, and will end so again.
                used_s = attempt.grace_used_s if attempt.ending == "preempted" else math.inf
                self._graces_s[attempt.task].append(used_s)

    def next_grace_s(self, task: int) -> float:
        """How long the task takes to end, now that it is a victim once more."""
        recorded = self._graces_s.get(task)
        return recorded.popleft() if recorded else self._usual_grace_s

    def ending_of(self, attempt: Attempt) -> tuple[float, Outcome | None]:
        """Its length and its outcome. `None` is the point at which it was cancelled."""
        turn = attempt.turn
        if requeues := self._requeued_after_s.get(turn.task):
            earlier, self._latest[turn.task] = self._latest.get(turn.task), attempt
            if earlier and earlier.outcome and earlier.outcome.cause is Cause.REQUEUED:
                requeues.popleft()
            if requeues:
                return requeues[0], REQUEUED
        tries = self._attempts.get(turn.task, {})
        past = tries.get(turn.failures) or next(reversed(tries.values()), None)
        if past is None:
            return self._guess_s, SUCCEEDED
        if ran_its_course(past):
            return length_s(past), SUCCEEDED if past.ending == "succeeded" else FAILED
        if past.ending == "cancelled" and (self.job.cancels or self.job.state is JobState.CANCELLED):
            return length_s(past), None
        return max(length_s(past), self._guess_s), SUCCEEDED


class Replay(Simulation):
    checks_acls = False

    def __init__(self, past: Past, config: QueueConfig, nodes: Sequence[Joining]) -> None:
        cluster = past.cluster
        settings = ScenarioSettings(**scheduling_rules(cluster))
        # The history does not say who moved a job, so an ACL would shut out some that it let in.
        open_root = replace(config.queues[ROOT], submit_acl=Acl(everyone=True))
        opened = replace(config, queues=config.queues | {ROOT: open_root})
        placed_here = replace(opened, rules=(PlacementRule("specified"),))
        super().__init__(Scenario(until_s=None, settings=settings), placed_here, nodes=nodes)
        self.config = config
        self._former, self._placing = cluster.queues, QueueTree(opened)
        self._queue_makers = _queue_makers(past)
        self._usual_task_s = past.usual_task_s()
        attempts = (attempt for job in past.jobs for attempt in job.attempts)
        self._usual_grace_s = usual_grace_used_s(attempts, cluster.preemption_grace_s)
        self._tasks: dict[str, _Tasks] = {}
        self._past_jobs = {job.id: job for job in past.jobs}
        self._places = {job_id: place for place, job_id in enumerate(self._past_jobs)}
        for job in past.jobs:
            self.agenda.add(job.submitted_s, Phase.JOB_ARRIVES, partial(self._submit_again, job))
        for each in past.windows:
            window, commands = Window(each.id, each.nodes, each.start_s, each.end_s, each.users), self.cluster.windows
            self.agenda.add(each.added_s, Phase.WINDOW_CHANGES, partial(commands.put, [window], each.added_s))
            if each.removed_s is not None:
                self.agenda.add(each.removed_s, Phase.WINDOW_CHANGES, partial(commands.remove, each.id, each.removed_s))

    def _submit_again(self, job: PastJob) -> None:
        cluster, who = self.cluster, Principal(job.user, job.groups, is_admin=True)
        after = tuple(other for other in job.spec.after if other in cluster.view.jobs or other in self._rejected)
        depends = tuple(group for group in job.spec.depends if all(map(self._is_replayed, group)))
        withdrawn_s = _withdrawn_s(job, waits_for_others=bool(after or depends))
        unknown_s = min(self._usual_task_s, job.time_limit_s or math.inf) if withdrawn_s is None else math.inf
        try:
            spec = replace(job.spec, queue=self._queue_for(job), after=after, depends=depends)
            spec = spec if job.indexes is None else replace(spec, count=None, array=job.indexes)
            if is_application(job):
                application = Application("replayed", unmanaged=job.kind == "unmanaged_application")
                cluster.jobs.submit_application(job.id, spec, application, who, self.now)
                script = _script(job, unknown_s, cluster.view.jobs[job.id].progress.time_limit_s)
                self._masters[job.id] = StandInMaster(cluster, self.agenda, job.id, script)
            elif job.kind == "on_end" and after and after[0] in cluster.view.jobs:
                cluster.jobs.submit_follower(job.id, after[0], self.now)
            else:
                cluster.jobs.submit(job.id, spec, who, self.now, self._rejected_before(spec))
        except InputError as error:
            self._reject(job.id, job.spec, job.user, error)
            return
        self._tasks[job.id] = _Tasks(job, unknown_s, self._usual_grace_s)
        if job.released_s is not None:
            self.agenda.add(job.released_s, Phase.EVENT, partial(self._release, job.id))
        if withdrawn_s is not None:
            self.agenda.add(withdrawn_s, Phase.EVENT, partial(self.cancel, job.id))
        begun = {attempt.task for attempt in job.attempts} if job.cancels else set()
        for cancel in job.cancels:
            if unbegun := TaskArray.parse(cancel.tasks).without(begun):
                self.agenda.add(cancel.at_s, Phase.EVENT, partial(self._cancel_tasks, job.id, unbegun))

    def _is_replayed(self, dependency: Dependency) -> bool:
        """A job or a task that ended before the history began counts as having been what was waited for."""
        if (earlier := self.cluster.view.jobs.get(dependency.job)) is None:
            return dependency.job in self._rejected
        return dependency.task is None or array_of(earlier.submission.spec).find(dependency.task) is not None

    def _cancel_tasks(self, job_id: str, tasks: str) -> None:
        with suppress(InputError):
            self.cluster.jobs.cancel_tasks(job_id, tasks, self._past_jobs[job_id].user, self.now)
        self._stop_at_once()

    def _queue_for(self, job: PastJob) -> str:
        """The queue that it really had, as moves are not recorded. New placement rules route it anew."""
        config, former = self._placing.config, self._former
        is_removed = job.queue in former.queues and job.queue not in config.queues
        who = Principal(job.user, job.groups, is_admin=job.user in self._queue_makers or config.own_queues_only)
        return route(self._placing, who, job.spec.queue) if is_removed or config.rules != former.rules else job.queue

    def _meant_for(self, job: JobReport) -> str:
        return self._past_jobs[job.id].queue

    def _work(self, job: JobReport, attempts: list[Attempt]) -> Work:
        if not is_application(past := self._past_jobs[job.id]):
            return super()._work(job, attempts)
        granted_s = [attempt.started_at for attempt in attempts if attempt.terms]
        return work_of_application(past, job.started_s, job.finished_s, granted_s)

    def _release(self, job_id: str) -> None:
        if not (job := self.cluster.view.jobs[job_id]).progress.ending:
            self.cluster.jobs.change(job_id, Principal(job.submission.user), self.now, held=False)

    def _grace_used_s(self, stop: StopOrder) -> float:
        attempt = self.cluster.view.attempts.get(stop.container)
        used_s = self._tasks[attempt.job].next_grace_s(attempt.turn.task) if attempt and not attempt.head else 0.0
        return min(used_s, super()._grace_used_s(stop))

    def _plan_end(self, attempt: Attempt) -> None:
        tasks = self._tasks[attempt.job]
        lasts_s, outcome = tasks.ending_of(attempt)
        limit_s = self.cluster.view.jobs[attempt.job].progress.time_limit_s or math.inf
        # A recorded length includes the launch, so it may pass a limit that the task kept to.
        if lasts_s > limit_s and (limit_s < (tasks.job.time_limit_s or math.inf) or lasts_s == math.inf):
            lasts_s, outcome = limit_s, OVERRAN
        if outcome is None:
            self.agenda.add(self.now + lasts_s, Phase.TASK_ENDS, partial(self._cancel_with, attempt))
        else:
            self.end_after(lasts_s, attempt, outcome)

    def _cancel_with(self, attempt: Attempt) -> None:
        if attempt.outcome is None and self._past_jobs[attempt.job].cancels:
            self._cancel_tasks(attempt.job, str(attempt.turn.task))
        elif attempt.outcome is None:
            self.cancel(attempt.job)


def _script(job: PastJob, unknown_s: float, limit_s: float | None) -> Script:
    """Only grants are recorded, so the master asks for each container as long after its start as that was granted."""
    keys: dict[object, RequestKey] = {}
    cues, started_s = [], job.started_s or 0.0
    for attempt in job.attempts:
        if terms := attempt.terms:
            likeness = frozenset(terms.size.items()), terms.priority, terms.tags, frozenset(terms.labels.items())
            key = keys.setdefault(likeness, RequestKey(terms.priority, len(keys)))
            needs = Requirements(terms.size, terms.labels, tags=terms.tags)
            cues.append(Cue(max(0.0, attempt.started_s - started_s), key, needs, length_s(attempt)))
    last_s = max([started_s, *(attempt.ended_s or 0 for attempt in job.attempts if attempt.terms)])
    end_s = max([job.finished_s or 0, last_s, *(attempt.ended_s or 0 for attempt in job.attempts)])
    return Script(
        cues,
        unknown_s if job.started_s is None else end_s - last_s,
        VERDICTS.get(job.state, "succeeded"),
        math.inf if limit_s is None or limit_s == job.time_limit_s else limit_s,
    )


def _queue_makers(past: Past) -> set[str]:
    """The history names no administrators. These users own the cluster, or have made a queue by naming it."""
    undeclared = (job for job in past.jobs if job.queue not in past.cluster.queues.queues)
    makers = {job.user for job in undeclared if job.queue in (job.spec.queue, f"{ROOT}.{job.spec.queue}")}
    return makers | {node.only_user for node in past.cluster.nodes if node.only_user}


def _withdrawn_s(job: PastJob, waits_for_others: bool) -> float | None:
    """When to cancel a job whose end the replay would not bring about, as one that was cancelled while it waited."""
    if job.state is JobState.CANCELLED:
        is_by_task = job.cancels or any(attempt.ending == "cancelled" for attempt in job.attempts)
        return None if is_by_task else job.finished_s
    has_own_cause = job.started_s is not None or waits_for_others or job.spec.start_within_s is not None
    return None if has_own_cause else job.finished_s


def read_queues_for(cluster: PastCluster, path: Path) -> QueueFile:
    """As that cluster's manager would read the file."""
    settings = ManagerSettings(
        user_as_default_queue=cluster.user_as_default_queue, allow_undeclared_queues=cluster.allow_undeclared_queues
    )
    return read_queue_file(path, None, settings)
