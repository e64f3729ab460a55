"""Whether an ask may grow its queue, job and user. Each limit is tested with the new containers counted."""

from enum import StrEnum

from treadle.model.resources import Resources
from treadle.scheduling.queues.allotments import Cap, part_of
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.shares.shares import Shares
from treadle.scheduling.work import Ask, Job, User


class Limit(StrEnum):
    QUEUE_MAX = "queue_max"
    CONTAINER_MAX = "container_max"
    MASTER_SHARE = "master_share"
    JOB_MAX = "job_max"
    USER_MAX = "user_max"
    PARTITION_MAX = "partition_max"
    USER_MAX_IN_LEAF = "user_max_in_leaf"
    USER_MASTER_SHARE = "user_master_share"


class Limits:
    def __init__(self, shares: Shares) -> None:
        self._shares = shares

    def reached(self, ask: Ask) -> Limit | None:
        if not (ask.job.leaf.has_limits or ask.is_master or ask.job.user.maximum):
            return None
        if ask.caps and cap_reached(ask, ask.batch, Limit.PARTITION_MAX):
            return Limit.PARTITION_MAX
        return Limit.QUEUE_MAX if ask.job.leaf.capped and queue_at_maximum(ask, ask.batch) else self.own(ask)

    def own(self, ask: Ask) -> Limit | None:
        """The limits that no other job's eviction is meant to lift."""
        job, leaf, size = ask.job, ask.job.leaf, ask.size
        if leaf.max_container and exceeds(Resources(), ask.size_as_asked(), 1, leaf.max_container):
            return Limit.CONTAINER_MAX
        # A first master may always start, and a job's first task, or a small limit would block them for ever.
        if ask.is_master and leaf.masters_used and exceeds(leaf.masters_used, size, 1, self.master_budget(leaf)):
            return Limit.MASTER_SHARE
        if ask.is_master and cap_reached(ask, 1, Limit.USER_MASTER_SHARE):
            return Limit.USER_MASTER_SHARE
        if leaf.max_per_job and _has_a_task(job) and exceeds(job.used, size, ask.batch, leaf.max_per_job):
            return Limit.JOB_MAX
        if job.user.maximum and exceeds(job.user.used, size, ask.batch, job.user.maximum):
            return Limit.USER_MAX
        if ask.caps and cap_reached(ask, ask.batch, Limit.USER_MAX_IN_LEAF):
            return Limit.USER_MAX_IN_LEAF
        return None

    def master_budget(self, leaf: Queue) -> dict[str, int]:
        part = leaf.settings.max_master_share
        if part is None or part < 0:
            return {}
        share = self._shares.instantaneous(leaf.lineage[0] if leaf.is_reclaimable else leaf)
        return part_of(share.amounts(), part)


def has_limits(ask: Ask) -> bool:
    """Whether what runs elsewhere could keep it back."""
    leaf, user = ask.job.leaf, ask.job.user
    return bool(leaf.has_limits or leaf.model_capped or ask.is_master or user.maximum or user.model_maximum)


def queue_at_maximum(ask: Ask, count: int) -> Queue | None:
    """The nearest queue that `count` more containers would take over its maximum."""
    for queue in ask.job.leaf.capped:
        if exceeds(queue.used, ask.size, count, queue.maximum):
            return queue
    return None


def cap_reached(ask: Ask, count: int, kind: Limit | None = None) -> Cap | None:
    """The narrowest cap, of that kind if one is given, that `count` more containers would pass."""
    for cap in ask.caps:
        is_passed = exceeds(cap.used, ask.size, count, cap.maximum) and not spares(cap, ask)
        if is_passed and (kind is None or kind is _kind_of(cap)):
            return cap
    return None


def spares(cap: Cap, ask: Ask) -> bool:
    """As in YARN, a user's first master and first task may always start, or a small cap would block them for ever."""
    return cap.user is not None and ask.batch == 1 and not (bool(cap.used) if ask.is_master else cap.tasks)


def _kind_of(cap: Cap) -> Limit:
    if cap.user is None:
        return Limit.PARTITION_MAX
    return Limit.USER_MASTER_SHARE if cap.of_masters else Limit.USER_MAX_IN_LEAF


def owner_at_maximum(ask: Ask) -> Queue | User | Cap | None:
    """The cap, the nearest queue, or else the user, that one more container would take over its maximum."""
    user = ask.job.user
    nearer = cap_reached(ask, 1) or queue_at_maximum(ask, 1)
    return nearer or (user if exceeds(user.used, ask.size, 1, user.maximum) else None)


def counts_in(owner: Queue | User | Cap, ask: Ask) -> bool:
    return ask.job.user is owner or owner in ask.job.leaf.lineage or owner in ask.caps


def exceeds(used: Resources, size: Resources, count: int, maximum: dict[str, int]) -> bool:
    """A lowered maximum that is already passed stops only the asks that want more of that resource."""
    for name, limit in maximum.items():
        wanted = size.get(name)
        if wanted and used.get(name) + wanted * count > limit:
            return True
    return False


def _has_a_task(job: Job) -> bool:
    """One that runs, or has room booked. A nomination is unbooked while it is judged, so it does not count itself."""
    containers = job.containers.values()
    if any(not container.ask.is_master for container in containers):
        return True
    return job.used != Resources.total(master.size for master in containers)
