"""The tree of queues: declared ones, those made on demand, and those that drain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from treadle.model.errors import NotFound, Refused, suggestion
from treadle.model.queues import NO_PARTITION, ROOT, Options, QueueConfig, QueueSpec, full_path, lineage, parent_path
from treadle.model.resources import Resources
from treadle.scheduling.queues.allotments import Allotment, Cap, part_of
from treadle.scheduling.queues.paths import PathIndex
from treadle.scheduling.queues.schedulable import Schedulable

LAST: Final = -1
"""The priority of the branch that the reclaimable queues hang on."""


class Structure(NamedTuple):
    """Where a queue and its jobs hang in the order, and what it makes of their shapes."""

    is_reclaimable: bool
    by_users: bool
    labels: dict[str, str]
    default_partition: str | None
    memory_only: bool


class UserLevel(Schedulable):
    """One user's jobs in a leaf that is shared among its users."""

    def __init__(self, name: str, leaf: Queue) -> None:
        super().__init__(f"{leaf.path}/{name}", leaf)
        self.policy = leaf.settings.policy or "fair"
        self.jobs = 0


class Queue(Schedulable):
    def __init__(self, path: str, parent: Queue | None) -> None:
        super().__init__(path, parent)
        self.scaled_as = self
        self.parent_queue = parent
        self.lineage: list[Queue] = [*parent.lineage, self] if parent else [self]
        self.children: dict[str, Queue] = {}
        self.job_ids: set[str] = set()
        self.jobs_by_user: dict[str, int] = {}
        self.admitted_jobs = 0
        self.masters_used = Resources()
        self.gpus_by_model: dict[str, int] = {}
        self.declared = False
        self.draining = False
        """The file no longer has it: it takes no new job, and goes with its last."""

        # These can change only while no job is counted in the tree.
        self.structure = Structure(False, False, {}, None, False)
        self.is_reclaimable = False
        self.by_users = False
        self.users: dict[str, UserLevel] = {}

        # What the file says, and what follows from that on this cluster.
        self.settings = QueueSpec()
        self.options = Options()
        self.is_leaf = True
        self.allotments: dict[str, Allotment] = {}
        self.caps: dict[str, Cap] = {}
        """By partition, if there are several."""
        self.user_caps: dict[str, dict[str, list[Cap]]] = {}
        """By user and partition: that of all their containers, then any of their masters."""
        self.waits_in: list[str] = []
        """The partitions by which it is ranked, if there are several."""
        self.max_running_jobs: int | None = None
        self.maximum: dict[str, int] = {}
        """Over all partitions."""
        self.model_maximum: dict[str, int] = {}
        self.max_container: dict[str, int] = {}
        self.max_per_job: dict[str, int] = {}
        self.capped: list[Queue] = []
        """Itself and its ancestors, nearest first, where they have a maximum."""
        self.model_capped: list[Queue] = []
        """The same, where the maximum names a GPU model."""
        self.has_caps = False
        self.has_limits = False
        """Whether it has caps, or any of `capped`, `max_container` and `max_per_job` is set."""

    def resolve(self, cluster: Resources, partitions: dict[str, Resources], options: Options) -> None:
        """Work out its limits, after its parent's. Its caps start empty."""
        settings, self.options = self.settings, options
        self.is_leaf = not (settings.is_parent or self.children)
        self.policy = settings.policy or "fair"
        for level in self.users.values():
            level.policy = self.policy
        if self.policy == "fifo" and settings.share_among == "users":
            self.policy = "drf"  # That orders the users, and `fifo` each one's jobs.
        self.half_life_s = settings.usage_half_life_s
        self.max_running_jobs = settings.max_running_jobs
        self._allot(partitions)
        self.max_container = settings.max_container.resolve(cluster) if settings.max_container else {}
        self.capped = [queue for queue in reversed(self.lineage) if queue.maximum]
        self.model_maximum = settings.maximum.gpu_models if settings.maximum else {}
        self.model_capped = [queue for queue in reversed(self.lineage) if queue.model_maximum]
        self.max_per_job = {}
        if settings.max_job_share is not None:
            for name, total in cluster.amounts().items():
                reach = min([total, *(queue.maximum.get(name, total) for queue in self.capped)])
                self.max_per_job[name] = round(reach * settings.max_job_share)
        self.has_limits = bool(self.capped or self.max_container or self.max_per_job or self.has_caps)

    def _allot(self, partitions: dict[str, Resources]) -> None:
        settings, memory_only = self.settings, self.options.memory_only
        self.allotments = {
            name: Allotment(settings.within(name), size, memory_only) for name, size in partitions.items()
        }
        plain = self.allotments[NO_PARTITION]
        self.weight, self.minimum, self.maximum = plain.weight, plain.minimum, plain.maximum
        self.has_minimum, self.pairs_minimum = bool(self.minimum), self.options.paired_minimums
        self.caps, self.user_caps, self.waits_in, self.elsewhere = {}, {}, [], None
        if len(partitions) > 1:
            self.maximum = {
                resource: sum(self.allotments[n].maximum.get(resource, s.get(resource)) for n, s in partitions.items())
                for allotment in self.allotments.values()
                for resource in allotment.maximum
            }
            self.caps = {name: Cap(self.path, name, None, False, its.maximum) for name, its in self.allotments.items()}
        self.has_caps = bool(self.caps or plain.max_per_user)

    def caps_on(self, user: str, partition: str, is_master: bool) -> list[Cap]:
        """Those that a container in this leaf counts in, the widest last."""
        if (allotment := self.allotments.get(partition)) is None:
            return []
        wider = [queue.caps[partition] for queue in reversed(self.lineage) if partition in queue.caps]
        if not allotment.max_per_user:
            return wider
        by_partition = self.user_caps.setdefault(user, {})
        if partition not in by_partition:
            by_partition[partition] = [Cap(self.path, partition, user, False, allotment.max_per_user)]
            # Else a user's masters could take all that the user may have, and leave nothing for their tasks.
            if (part := self.settings.max_master_share) is not None and part >= 0:
                by_partition[partition].append(
                    Cap(self.path, partition, user, True, part_of(allotment.max_per_user, part))
                )
        return [cap for cap in by_partition[partition] if is_master or not cap.of_masters] + wider

    def used_in(self, partition: str) -> Resources:
        return self.caps[partition].used if self.caps else self.used

    def whole_minimum(self) -> Resources:
        return Resources.total(allotment.minimum for allotment in self.allotments.values())

    def rank_in(self, waits_in: list[str], partitions: dict[str, Resources]) -> None:
        """Take its weight, its minimum and its usage from just those partitions."""
        whole = sum(size.memory for size in partitions.values()) or 1
        self.waits_in = waits_in
        self.weight = sum(self.allotments[name].weight * partitions[name].memory for name in waits_in) / whole
        self.minimum = Resources.total(self.allotments[name].minimum for name in waits_in)
        self.has_minimum = bool(self.minimum)
        self.elsewhere = [cap.used for name, cap in self.caps.items() if name not in waits_in]

    def has_a_share(self) -> bool:
        return self.active > 0 and not self.is_reclaimable

    def wanted_structure(self) -> Structure:
        settings, parent = self.settings, self.parent_queue
        is_reclaimable = parent is not None and (settings.reclaimable or parent.is_reclaimable)
        by_users, partition = settings.share_among == "users", settings.default_partition
        return Structure(is_reclaimable, by_users, settings.labels, partition, self.options.memory_only)

    def parent_for(self, user: str) -> Schedulable:
        """What a job of that user hangs under. The ledger adds a new level to `users` once it counts the job."""
        return (self.users.get(user) or UserLevel(user, self)) if self.by_users else self


class QueueTree:
    def __init__(self, config: QueueConfig) -> None:
        self.config = config
        self.cluster = Resources()
        self.partitions = {NO_PARTITION: self.cluster}
        """Their sizes. Unless the cluster is shared by partition, all its nodes are one."""
        self.root = Queue(ROOT, None)
        self.spare = Schedulable(f"{ROOT}/reclaimable", self.root)
        """Reclaimable queues hang here, and not under their parents, so that they come after all other work."""
        self.spare.priority, self.spare.policy = LAST, "drf"
        self.by_path = {ROOT: self.root}
        """Parents come before their children."""
        self.paths = PathIndex()
        self.paths.enter(ROOT, 1)
        self.reload(config)
        self.regraft()

    def path_of(self, name: str) -> str:
        """With `short_names`, the first part of a name may be the last of any one queue. It need not exist."""
        path = full_path(name)
        first, dot, rest = name.partition(".")
        if not self.config.options.short_names or first == ROOT or f"{ROOT}.{first}" in self.by_path:
            return path
        found = sorted(self.paths.with_last_name(first))
        if len(found) > 1:
            raise Refused(f"{first} names {len(found)} queues; give a whole path, such as {found[0]} or {found[1]}")
        return full_path(found[0] + dot + rest) if found else path

    def get(self, name: str) -> Queue:
        path = self.path_of(name)
        if path not in self.by_path:
            raise NotFound(f"there is no queue {path}{suggestion(path, self.paths.like(path))}")
        return self.by_path[path]

    def reload(self, config: QueueConfig) -> None:
        """All or nothing. A parent that the file makes a leaf stays a parent until its children have drained."""
        for path, spec in config.queues.items():
            if spec.is_parent and spec.policy == "fifo":
                raise Refused(f"{path} is a parent, and fifo is only for leaves")
            if spec.is_parent and path in self.by_path and self.by_path[path].job_ids:
                raise Refused(f"{path} has jobs, so it cannot become a parent; move them or let them end first")
        self.config = config
        for path, queue in self.by_path.items():
            above = config.queues.get(parent_path(path))
            parent = queue.parent_queue
            orphaned = parent is not None and (parent.draining or not (above is None or above.is_parent))
            queue.draining = path not in config.queues and (queue.declared or queue.draining or orphaned)
            queue.declared = path in config.queues
            if not queue.draining:
                queue.settings = config.settings(path)
        for path in config.queues:
            self.ensure(path)
        for queue in list(reversed(self.by_path.values())):
            if not queue.children and queue.path in self.by_path:
                self.prune(queue)
        self.resize(self.cluster, self.partitions)

    def needs_regraft(self) -> bool:
        return any(q.wanted_structure() != q.structure for q in self.by_path.values())

    def regraft(self) -> None:
        """Hang each queue where its settings say. No job may be counted in the tree meanwhile."""
        for queue in self.by_path.values():
            self._graft(queue)

    def headroom(self, queue: Queue, caps: Sequence[Cap] = ()) -> Resources:
        """The cluster's free room, as far as the queue's maximum, its ancestors' and those caps allow."""
        room = self.cluster.plus(self.root.used, -1).amounts()
        owners: list[Queue | Cap] = [*queue.capped, *caps]
        for capped in owners:
            room |= {
                name: min(room.get(name, 0), most - capped.used.get(name)) for name, most in capped.maximum.items()
            }
        return Resources.of({name: max(0, amount) for name, amount in room.items()})

    def draining(self) -> dict[str, QueueSpec]:
        return {path: queue.settings for path, queue in self.by_path.items() if queue.draining}

    def resume_draining(self, draining: dict[str, QueueSpec]) -> None:
        """After a restart, once their jobs have brought those queues back."""
        for path, settings in draining.items():
            if path in self.by_path:
                self.by_path[path].draining, self.by_path[path].settings = True, settings
                self._resolve(self.by_path[path])

    def resize(self, cluster: Resources, partitions: dict[str, Resources]) -> None:
        self.cluster, self.partitions = cluster, partitions
        for queue in self.by_path.values():
            self._resolve(queue)

    def ensure(self, path: str) -> Queue:
        """The queue at `path`, made with its missing ancestors if need be."""
        queue = self.root
        for step in lineage(path)[1:]:
            if step not in self.by_path:
                self.by_path[step] = queue.children[step] = self._make(step, queue, self.config.settings(step))
                self.paths.enter(step, 1)
                queue.is_leaf = False
            queue = self.by_path[step]
        return queue

    def draft(self, path: str) -> Queue:
        """The queue that a new job at `path` would be in. Missing and idle queues are stand-ins, outside the tree."""
        queue = self.root
        for step in lineage(path)[1:]:
            if (real := self.by_path.get(step)) and real.admitted_jobs:
                queue = real
            else:
                queue = self._make(step, queue, real.settings if real else self.config.settings(step))
        return queue

    def prune(self, queue: Queue) -> None:
        """Remove the queue if it is undeclared and empty, and so on upwards."""
        while (parent := queue.parent_queue) and not (queue.declared or queue.job_ids or queue.children):
            del self.by_path[queue.path], parent.children[queue.path]
            self.paths.enter(queue.path, -1)
            queue = parent
            queue.is_leaf = not (queue.settings.is_parent or queue.children)

    def _make(self, path: str, parent: Queue, settings: QueueSpec) -> Queue:
        queue = Queue(path, parent)
        queue.declared, queue.settings = path in self.config.queues, settings
        self._resolve(queue)
        self._graft(queue)
        return queue

    def _resolve(self, queue: Queue) -> None:
        queue.resolve(self.cluster, self.partitions, self.config.options)

    def _graft(self, queue: Queue) -> None:
        queue.structure = structure = queue.wanted_structure()
        queue.is_reclaimable, queue.by_users = structure.is_reclaimable, structure.by_users
        if (above := queue.parent_queue) is not None:
            parent = self.spare if queue.is_reclaimable and not above.is_reclaimable else above
            queue.parent, queue.branch = parent, [*parent.branch, queue]
