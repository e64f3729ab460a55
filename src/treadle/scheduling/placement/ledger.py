"""The accounts: what runs on each node, what the nodes have free, and what jobs, users and queues use."""

from collections import Counter
from collections.abc import Iterable, Iterator

from treadle.model.nodes import NodeSpec
from treadle.model.queues import NO_PARTITION, PARTITION_LABEL
from treadle.model.resources import FPGAS, GPUS, Resources
from treadle.scheduling.nodes.index import NodeIndex
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.calendar import Calendar
from treadle.scheduling.placement.footprints import Footprints
from treadle.scheduling.queues.decayed_usage import DecayedUsage, DecayedUsages
from treadle.scheduling.queues.tree import Queue, UserLevel
from treadle.scheduling.sparse import add_count, enter_member
from treadle.scheduling.tags import TagCounts, owners_of
from treadle.scheduling.work import NOTHING_ASSIGNED, Ask, Container, Job
from treadle.topology.machine import CardKind


class Ledger:
    """Throughout, `sign` is +1 to enter a container and -1 to take it out."""

    def __init__(self, keep_per_gpu: Resources | None = None, reclaims: bool = False) -> None:
        self.reclaims = reclaims
        """Whether the tasks of reclaimable queues are preempted for other work."""
        self.index = NodeIndex(keep_per_gpu)
        self.calendar = Calendar(self.index)
        self.footprints = Footprints()
        self.tags = TagCounts(self.index.nodes_in)
        self.containers_on: dict[Node, dict[str, Container]] = {}
        self.running: dict[Queue, dict[Job, None]] = {}
        """By leaf, the jobs that have a container."""
        self.decayed = DecayedUsages()
        self.charged: dict[Job, list[DecayedUsage]] = {}
        """The jobs whose containers count in any decayed usage."""
        self.trials = 0
        self.last_trial_in: dict[Queue, int] = {}
        """The latest change to a leaf's usage that a plan has not undone. While it is the same, so is that usage."""

        # Room that is set aside for asks that have preempted, until their victims have ended.
        self.evicting: dict[Container, int] = {}
        """Those victims, numbered in the order that they were chosen."""
        self.nominated: dict[Ask, int] = {}
        """How many of an ask's containers have such room."""
        self.placeholders: dict[Node, dict[Container, None]] = {}
        """They are booked in place of those containers."""
        self.fences: dict[Node, dict[Container, None]] = {}
        """Placeholders whose asks may need more of a node than room, such as a tag gone. Others must not spoil that."""

    def put_node(self, spec: NodeSpec) -> Node:
        """Add a node, or describe one anew. Its containers stay, and their tags move with it."""
        node = self.index.by_name.get(spec.name)
        if node is None:
            node = self.index.add(spec)
            self.containers_on[node] = {}
            return node
        for container in self.containers_on[node].values():
            self.enter_tags(container, container.ask.tags, -1)
        self.index.describe(node, spec)
        for container in self.containers_on[node].values():
            self.enter_tags(container, container.ask.tags, 1)
            self.keep_whole(container)
        return node

    def keep_whole(self, container: Container) -> None:
        """An exclusive container keeps others out of what its node has gained, and is charged no more for that."""
        free = container.node.free
        if container.ask.shape.exclusive:
            gained = Resources.of({name: max(0, amount) for name, amount in free.amounts().items()})
            self.enter_room(container, -1)
            container.room = container.room.plus(gained)
            self.enter_room(container, 1)

    def remove_node(self, node: Node) -> None:
        self.index.remove(node)
        del self.containers_on[node]

    def size_to_share(self, nodes: int) -> tuple[Resources, dict[CardKind, int]]:
        """A leaving node counts only for what it runs: room that nobody can have would swell every share."""
        size, cards = Resources(), Counter[CardKind]()
        leaving = [node for node in self.index.leaving if node.bit & nodes]
        staying = nodes ^ sum(node.bit for node in leaving)
        for empty, alike in self.index.kinds.values():
            if count := (alike & staying).bit_count():
                size.add(empty.capacity, count)
                cards.update({card: amount * count for card, amount in empty.cards.items()})
        for node in leaving:
            for container in self.containers_on[node].values():
                size.add(container.size)
                cards.update(container.cards)
        return Resources.of(size.amounts()), cards

    def partitions(self) -> dict[str, Resources]:
        """Their sizes. A node that is not dedicated to its partition is open to the work outside all, too."""
        index = self.index
        nodes = index.partitions() | {NO_PARTITION: index.all & ~index.by_dedication.get(PARTITION_LABEL, 0)}
        return {name: self.size_to_share(nodes[name])[0] for name in sorted(nodes)}

    def recount_caps(self, jobs: Iterable[Job]) -> None:
        """After the queues have worked out their limits anew."""
        has_caps = False
        for job in jobs:
            for ask in job.asks:
                ask.take_caps()
                has_caps = has_caps or bool(ask.caps)
        for container in self.booked() if has_caps else ():
            for cap in container.ask.caps:
                cap.enter(container.size, container.ask.is_master, 1)

    def regroup_footprints(self) -> None:
        """After the layout of the nodes has changed. To count every container again is slow, and seldom needed."""
        if self.reclaims:
            groups, moved = self.index.find_peers()
            nodes_differ = groups > 1 or len(self.index.by_card) > 1
            is_misfiled = any(self.containers_on[node] or node in self.placeholders for node in moved)
            if is_misfiled or nodes_differ != self.footprints.are_kept:
                self.footprints.reset(nodes_differ, self.booked())

    def gives_way(self, job: Job) -> bool:
        return self.reclaims and job.leaf.is_reclaimable

    def booked(self) -> Iterator[Container]:
        for node, on_node in self.containers_on.items():
            yield from on_node.values()
            yield from self.placeholders.get(node, ())

    def book(self, container: Container, sign: int, now: float) -> None:
        """For a container that really starts or ends. A trial calls only `enter`."""
        job, on_node = container.ask.job, self.containers_on[container.node]
        self.enter(container, sign)
        self.index.note_changed(container.node)
        container.ask.running += sign
        if sign > 0:
            on_node[container.id] = job.containers[container.id] = container
        else:
            del on_node[container.id], job.containers[container.id]
        if len(job.containers) == (sign > 0):  # Its first has started, or its last has ended.
            enter_member(self.running, job.leaf, job, sign)
        if self.charged:
            for usage in self.charged.get(job, ()):
                usage.charge(container.size, sign, now)

    def enter(self, container: Container, sign: int) -> None:
        self.enter_room(container, sign)
        self.enter_usage(container, sign)
        if container.ask.tags:
            self.enter_tags(container, container.ask.tags, sign)

    def enter_room(self, container: Container, sign: int) -> None:
        node = container.node
        node.free.add(container.room, -sign)
        if self.reclaims and container.ask.job.leaf.is_reclaimable:
            node.lent.add(container.room, sign)
        if container.assignment is not NOTHING_ASSIGNED:
            # A withheld card is part of the node only for as long as a container has it.
            gpus, fpgas = node.machine.gpus.total(), node.machine.fpgas.total()
            if sign > 0:
                node.machine.take(container.id, container.assignment)
            else:
                node.machine.release(container.id)
            gpus, fpgas = node.machine.gpus.total() - gpus, node.machine.fpgas.total() - fpgas
            if gpus or fpgas:
                node.free.add(Resources.of({GPUS: gpus, FPGAS: fpgas}))
            if container.assignment.gpus or container.assignment.fpgas:
                self.index.refile_cards(node)

    def enter_usage(self, container: Container, sign: int) -> None:
        ask = container.ask
        job, size = ask.job, container.size
        size.add_to_each(job.accounts, sign)
        for cap in ask.caps:
            cap.enter(size, ask.is_master, sign)
        if ask.is_master:
            job.leaf.masters_used.add(size, sign)
        if self.footprints.are_kept:
            self.footprints.enter(container, sign)
        if container.cards:
            for (resource, model), amount in container.cards.items():
                if resource == GPUS:
                    add_count(job.user.gpus_by_model, model, sign * amount)
                    for queue in job.leaf.lineage:
                        add_count(queue.gpus_by_model, model, sign * amount)

    def enter_tags(self, container: Container, tags: tuple[str, ...], sign: int) -> None:
        job, node = container.ask.job, container.node
        self.tags.enter(owners_of(job.id, job.tags), node.name, node.rack, tags, sign)

    def enter_job(self, job: Job, sign: int, now: float) -> None:
        """Count a job, with all that it runs, into its branch of the tree or out of it."""
        (job.leaf.job_ids.add if sign > 0 else job.leaf.job_ids.remove)(job.id)
        add_count(job.leaf.jobs_by_user, job.user.name, sign)
        if job.leaf.user_caps and job.user.name not in job.leaf.jobs_by_user:
            job.leaf.user_caps.pop(job.user.name, None)
        if isinstance(level := job.parent, UserLevel):
            level.jobs += sign
            job.leaf.users[job.user.name] = level
            if not level.jobs:
                del job.leaf.users[job.user.name]
        for container in job.containers.values():
            self.enter_usage(container, sign)
            if self.gives_way(job):
                container.node.lent.add(container.room, sign)
        if job.containers:
            enter_member(self.running, job.leaf, job, sign)
        self.charge_job(job, sign, now)

    def charge_job(self, job: Job, sign: int, now: float) -> None:
        """Begin or stop charging a job to the decayed usage of each node on its branch whose parent orders by that."""
        if sign > 0:
            for child in job.branch:
                half_life_s = None if child.parent is None else child.parent.half_life_s
                child.decayed = self.decayed.open(child.path, half_life_s, now) if half_life_s else None
            if usages := [child.decayed for child in job.branch if child.decayed]:
                self.charged[job] = usages
        else:
            usages = self.charged.pop(job, [])
        for usage in usages:
            usage.jobs += sign
            usage.charge(Resources.total(c.size for c in job.containers.values()), sign, now)
