"""Queues, in the form that users and scripts read."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import asdict, replace

from treadle.cluster.jobs.run import JobRun
from treadle.cluster.state import State
from treadle.model.jobs import JobState
from treadle.model.queue_wording import terms_of
from treadle.model.queues import lineage
from treadle.model.reports import (
    ContainerCounts,
    JobCounts,
    ModelLimit,
    QueueReport,
    QueueShare,
    QueueTerms,
    UserReport,
)
from treadle.model.resources import GPUS, MEMORY, MILLI, VCORES, Resources, Size, in_user_units
from treadle.scheduling.placement.quotas import Quota
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.scheduler import Scheduler
from treadle.scheduling.work import Ask, User


class QueueLoad(NamedTuple):
    """From the scheduler's running totals, in its units. A whole `QueueReport` takes a walk over every job."""

    weight: float
    policy: str
    held: bool
    draining: bool
    used: Resources
    fair: Resources
    minimum: Resources
    maximum: Mapping[str, int]
    share_used: float
    """Infinite for a queue that has no share."""
    share_used_in: str
    terms: QueueTerms
    gpu_models: dict[str, ModelLimit]
    allocated_by_user: dict[str, Size]
    borrowing: bool


def queue_load(state: State, path: str) -> QueueLoad:
    scheduler = state.scheduler
    queue = scheduler.tree.by_path[path]
    return QueueLoad(
        queue.settings.weight,
        queue.settings.policy or "fair",
        path in state.jobs.held_queues,
        queue.draining,
        queue.used.copy(),
        scheduler.shares.instantaneous(queue).copy(),
        queue.whole_minimum(),
        queue.maximum,
        *scheduler.standing.overall(queue),
        _terms(queue),
        _model_limits(queue),
        _allocated_by_user(queue, scheduler),
        _is_borrowing(queue, scheduler),
    )


def user_reports(state: State) -> dict[str, UserReport]:
    """Of those who have both a job and a limit."""
    users = sorted({job.user for job in state.scheduler.jobs.values()}, key=lambda user: user.name)
    return {
        user.name: UserReport(
            user.max_running_jobs,
            user.admitted_jobs,
            {name: in_user_units(name, amount) for name, amount in user.maximum.items()},
            user.used.to_size(),
            _model_limits(user),
        )
        for user in users
        if user.maximum or user.model_maximum or user.max_running_jobs is not None
    }


def _is_borrowing(queue: Queue, scheduler: Scheduler) -> bool:
    has_nothing_else = not (queue.own_usage() or scheduler.shares.instantaneous(queue))
    return bool(queue.used) and (queue.is_reclaimable or has_nothing_else)


def _terms(queue: Queue) -> QueueTerms:
    """What it would have in partitions is left out while the cluster has none."""
    return QueueTerms(**terms_of(queue.settings if queue.caps else replace(queue.settings, in_partition={})))


def _model_limits(owner: Queue | User) -> dict[str, ModelLimit]:
    return {
        model: ModelLimit(in_user_units(GPUS, limit), in_user_units(GPUS, Quota(owner, model, limit).used()))
        for model, limit in owner.model_maximum.items()
    }


def _allocated_by_user(queue: Queue, scheduler: Scheduler) -> dict[str, Size]:
    if not (queue.by_users or queue.user_caps):
        return {}
    used = {name: Resources() for name in sorted(queue.jobs_by_user)}
    for job in scheduler.ledger.running.get(queue, ()):
        for container in job.containers.values():
            used[job.user.name].add(container.allocated())
    return {name: size.to_size() for name, size in used.items()}


class _Totals:
    def __init__(self) -> None:
        self.allocated = Resources()
        self.pending = Resources()
        self.reserved = Resources()
        self.containers = ContainerCounts()
        self.states: Counter[JobState] = Counter()
        self.users: set[str] = set()

    def count(self, run: JobRun, reserved_for: Mapping[Ask, int]) -> None:
        job = run.job
        self.states[run.progress.state] += 1
        self.users.add(job.user.name)
        for container in job.containers.values():
            self.allocated.add(container.allocated())
        self.containers.allocated += len(job.containers)
        for ask in job.asks:
            if job.offered and ask.count:
                self.pending.add(ask.size_as_asked(), ask.count)
                self.containers.pending += ask.count
            if reserved := reserved_for.get(ask):
                self.reserved.add(ask.size_as_asked(), reserved)
                self.containers.reserved += reserved

    def add(self, child: "_Totals") -> None:
        self.allocated.add(child.allocated)
        self.pending.add(child.pending)
        self.reserved.add(child.reserved)
        self.containers.allocated += child.containers.allocated
        self.containers.pending += child.containers.pending
        self.containers.reserved += child.containers.reserved
        self.states.update(child.states)
        self.users |= child.users


def queue_reports(state: State, now: float) -> dict[str, QueueReport]:
    """Each queue before its children, and siblings by name."""
    scheduler = state.scheduler
    totals: dict[str, _Totals] = defaultdict(_Totals)
    reserved_for = dict(scheduler.ledger.nominated)
    for reservation in scheduler.reserver.current(now):
        reserved_for[reservation.ask] = max(reserved_for.get(reservation.ask, 0), reservation.ask.batch)
    for queue in reversed(scheduler.tree.by_path.values()):
        total = totals[queue.path]
        for job_id in queue.job_ids:
            total.count(state.jobs.by_id[job_id], reserved_for)
        if queue.parent_queue is not None:
            totals[queue.parent_queue.path].add(total)
    for path, states in state.jobs.ended_in.items():
        for step in lineage(path):
            totals[step].states.update(states)
    queues = sorted(scheduler.tree.by_path.values(), key=lambda queue: queue.path.split("."))
    return {
        queue.path: _queue_report(queue, totals[queue.path], scheduler, queue.path in state.jobs.held_queues)
        for queue in queues
    }


def queue_share(queue: Queue, scheduler: Scheduler) -> QueueShare:
    cluster, share = scheduler.tree.cluster, scheduler.shares.instantaneous(queue)
    maximum = {name: in_user_units(name, amount) for name, amount in queue.maximum.items()}
    return QueueShare(
        state="draining" if queue.draining else "declared" if queue.declared else "on_demand",
        weight=queue.settings.weight,
        min=queue.whole_minimum().to_size(),
        max={MEMORY: None, VCORES: None, **maximum} if maximum else None,
        fair_share=_in_whole_cores(share),
        steady_fair_share=_in_whole_cores(scheduler.shares.steady(queue)),
        cluster_share=round(share.memory / cluster.memory, 4) if cluster.memory else 0.0,
    )


def _queue_report(queue: Queue, total: _Totals, scheduler: Scheduler, held: bool) -> QueueReport:
    states, (share_used, measured_in) = total.states, scheduler.standing.overall(queue)
    return QueueReport(
        **asdict(queue_share(queue, scheduler)),
        leaf=queue.is_leaf,
        held=held,
        policy=queue.settings.policy or "fair",
        max_running_jobs=queue.settings.max_running_jobs,
        share_used=round(share_used, 4) if share_used < float("inf") else None,
        allocated=total.allocated.to_size(),
        pending=total.pending.to_size(),
        reserved=total.reserved.to_size(),
        available=scheduler.tree.headroom(queue).to_size(),
        containers=total.containers,
        running_jobs=queue.admitted_jobs,
        jobs=JobCounts(
            submitted=states.total(),
            pending=states[JobState.WAITING],
            running=states[JobState.RUNNING],
            completed=states[JobState.SUCCEEDED],
            killed=states[JobState.CANCELLED],
            failed=states[JobState.FAILED],
        ),
        active_users=sorted(total.users),
        share_used_in=measured_in if queue.used else None,
        terms=_terms(queue),
        gpu_models=_model_limits(queue),
        allocated_by_user=_allocated_by_user(queue, scheduler),
        borrowing=_is_borrowing(queue, scheduler),
    )


def _in_whole_cores(share: Resources) -> Size:
    return Resources(share.memory, share.millicores // MILLI * MILLI, share.named).to_size()
