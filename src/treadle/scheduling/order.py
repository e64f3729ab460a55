"""Who comes next. The order is taken from the root down, from usage, minimum and weight, never from computed shares.

Every queue keeps its children in three heaps, so that the first job of each kind is found in O(depth):
those with an ask that is worth trying, those with one that lacks room, and, by age, those with any ask that waits.
A change to one job rekeys one path: O(depth * log(children)).
"""

from __future__ import annotations

from heapq import heapify, heappop, heappush, heapreplace
from typing import TYPE_CHECKING, Final, Generic, TypeVar

from treadle.model.resources import MEMORY, VCORES, Resources

if TYPE_CHECKING:
    from treadle.scheduling.history import History
    from treadle.scheduling.queues import Queue
    from treadle.scheduling.work import Ask, Job

NOT_WAITING: Final = 1 << 62
OWED_HEAD_START: Final = 1 << 50
BELOW_MINIMUM: Final = 0
WEIGHTED: Final = 1
WEIGHTLESS: Final = 2


class Member:
    """A queue or a job: what takes a place in a parent's order."""

    __slots__ = ("history", "key", "seniority", "used")

    def __init__(self) -> None:
        self.used = Resources()
        self.history: History | None = None
        self.seniority = NOT_WAITING
        """Of its oldest waiting job. No two waiting siblings share one, so it settles every tie."""
        self.key: tuple[int, float, int] = (0, 0.0, NOT_WAITING)


M = TypeVar("M", bound=Member)


class Line(Generic[M]):
    """A heap of members whose keys change. Outdated entries are skipped, and swept out when they are the most."""

    __slots__ = ("_heap", "_serial", "entries")

    def __init__(self) -> None:
        self.entries: dict[M, tuple[int, float, int, int, M]] = {}
        self._heap: list[tuple[int, float, int, int, M]] = []
        self._serial = 0

    def put(self, member: M, key: tuple[int, float, int]) -> None:
        heap = self._heap
        kind, amount, seniority = key
        serial = self._serial = self._serial + 1
        entry = self.entries[member] = (kind, amount, seniority, serial, member)
        if heap and heap[0][4] is member:
            heapreplace(heap, entry)
        elif len(heap) < 2 * len(self.entries) + 8:
            heappush(heap, entry)
        else:
            self._heap = list(self.entries.values())
            heapify(self._heap)

    def discard(self, member: M) -> None:
        if self.entries.pop(member, None) is not None and not self.entries:
            self._heap.clear()

    def first(self) -> M:
        while True:
            entry = self._heap[0]
            if self.entries.get(entry[4]) is entry:
                return entry[4]
            heappop(self._heap)


def dominant(used: Resources, minimum: Resources, cluster: Resources, left_out: set[str]) -> str:
    """The resource of which `used` is the largest part of the cluster. In a tie, one that has a minimum."""
    names = [MEMORY, VCORES, *(name for name in cluster.named if name not in left_out)]
    return max(names, key=lambda name: (used.get(name) / (cluster.get(name) or 1), minimum.get(name) > 0))


class Order:
    def __init__(self, root: Queue) -> None:
        self._root = root
        self.cluster = Resources()
        self.exhausted: set[str] = set()
        """Named resources with none free. Holding them must not make a queue look served in what is free."""

    def first_ready(self) -> Ask | None:
        queue = self._root
        if queue.is_full or not queue.children_ready.entries:
            return None
        while not queue.is_leaf:
            queue = queue.children_ready.first()
        return queue.jobs_ready.first().ready[0]

    def first_blocked(self) -> Ask | None:
        queue = self._root
        if queue.is_full or not queue.children_blocked.entries:
            return None
        while not queue.is_leaf:
            queue = queue.children_blocked.first()
        return queue.jobs_blocked.first().blocked[0]

    def precedes(self, one: Ask, other: Ask) -> bool:
        if one.job is other.job:
            return one.priority < other.priority
        for mine, theirs in zip(one.job.leaf.lineage, other.job.leaf.lineage, strict=False):
            if mine is not theirs:
                return mine.key < theirs.key
        return one.job.key < other.job.key

    def set_waiting(self, job: Job, waiting: bool) -> None:
        """Bring the age of the oldest waiting job up to date along the job's path. `rekey` must follow."""
        job.seniority = job.sequence - OWED_HEAD_START * job.owed if waiting else NOT_WAITING
        member: Member = job
        for queue in reversed(job.leaf.lineage):
            if member.seniority == NOT_WAITING:
                queue.waiting.discard(member)
            else:
                queue.waiting.put(member, (0, 0.0, member.seniority))
            queue.seniority = queue.waiting.first().seniority if queue.waiting.entries else NOT_WAITING
            member = queue

    def rekey(self, job: Job) -> None:
        """After any change to the job's usage, priority or asks."""
        self.rekey_job(job)
        self.rekey_path(job.leaf)

    def rekey_job(self, job: Job) -> None:
        leaf = job.leaf
        if leaf.policy == "fifo":
            job.key = (-job.priority, 0.0, job.sequence)
        else:
            job.key = (-job.priority, self._usage(job, leaf.policy == "drf", 1.0), job.seniority)
        if job.ready:
            leaf.jobs_ready.put(job, job.key)
        else:
            leaf.jobs_ready.discard(job)
        if job.blocked:
            leaf.jobs_blocked.put(job, job.key)
        elif leaf.jobs_blocked.entries:
            leaf.jobs_blocked.discard(job)

    def rekey_path(self, queue: Queue) -> None:
        while (parent := queue.parent) is not None:
            by_dominant = parent.policy == "drf"
            if queue.has_minimum and (need := self._part_of_minimum(queue, by_dominant)) < 1.0:
                key = (BELOW_MINIMUM, need, queue.seniority)
            elif queue.weight:
                key = (WEIGHTED, self._usage(queue, by_dominant, queue.weight), queue.seniority)
            else:
                key = (WEIGHTLESS, self._usage(queue, by_dominant, 1.0), queue.seniority)
            queue.key = key
            if (queue.jobs_ready.entries or queue.children_ready.entries) and not queue.is_full:
                parent.children_ready.put(queue, key)
            else:
                parent.children_ready.discard(queue)
            if (queue.jobs_blocked.entries or queue.children_blocked.entries) and not queue.is_full:
                parent.children_blocked.put(queue, key)
            elif parent.children_blocked.entries:
                parent.children_blocked.discard(queue)
            queue = parent

    def _part_of_minimum(self, queue: Queue, by_dominant: bool) -> float:
        name = dominant(queue.used, queue.minimum, self.cluster, self.exhausted) if by_dominant else MEMORY
        minimum = queue.minimum.get(name)
        return queue.used.get(name) / minimum if minimum else 1.0

    def _usage(self, member: Member, by_dominant: bool, weight: float) -> float:
        """One division a resource, so that usages in the ratio of their weights tie exactly."""
        used = member.used if member.history is None else member.used.plus(member.history.remembered)
        cluster = self.cluster
        usage = used.memory / ((cluster.memory or 1) * weight)
        if by_dominant:
            cpu = used.millicores / ((cluster.millicores or 1) * weight)
            if cpu > usage:
                usage = cpu
            if used.named:
                for name, amount in used.named.items():
                    if name not in self.exhausted and cluster.named.get(name):
                        usage = max(usage, amount / (cluster.named[name] * weight))
        return usage
