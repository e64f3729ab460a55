"""The scheduler: it is told what changes, and says who starts where. It has no clock; callers pass the time."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise

from treadle.model.hardware import Assignment
from treadle.model.nodes import NodeSpec
from treadle.model.queues import NO_PARTITION, PARTITION_LABEL, QueueConfig, QueueSpec
from treadle.model.resources import Resources, Size
from treadle.model.rules import DEFAULT_RULES
from treadle.model.windows import Window
from treadle.scheduling.backfill.reservations import Reserver
from treadle.scheduling.backlog.admission import Admission
from treadle.scheduling.backlog.backlog import Backlog, Event
from treadle.scheduling.backlog.limits import Limits
from treadle.scheduling.backlog.locality import LocalityWaits
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.passes import Passes
from treadle.scheduling.placement.feasibility import least_size
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.placer import Placer
from treadle.scheduling.preemption.preemptor import Preemptor
from treadle.scheduling.preemption.round import Round
from treadle.scheduling.preemption.standing import Standing
from treadle.scheduling.queues.order import Order
from treadle.scheduling.queues.tree import Queue, QueueTree
from treadle.scheduling.shares.demand import Demand
from treadle.scheduling.shares.scales import Scales
from treadle.scheduling.shares.shares import Shares
from treadle.scheduling.work import NOTHING_ASSIGNED, Ask, Container, Job, User


class Scheduler:
    def __init__(
        self,
        config: QueueConfig,
        *,
        epoch: int = 0,
        locality_wait_s: float = 0.0,
        preemption: bool = False,
        keep_per_gpu: Size | None = None,
        max_reservations: int = DEFAULT_RULES.max_reservations,
        short_task_s: float = DEFAULT_RULES.short_task_s,
    ) -> None:
        """`SchedulingRules` says what these mean. `preemption` promises that `preempt` will be called."""
        self.tree = tree = QueueTree(config)
        self.order = order = Order(tree.root)
        self.ledger = ledger = Ledger(Resources.from_size(keep_per_gpu or {}) or None, preemption)
        self.index = ledger.index
        self.placer = placer = Placer(ledger)
        self.demand = Demand(ledger.index)
        self.shares = Shares(tree, self.demand, ledger)
        self.scales = Scales(tree, self.demand, ledger, order)
        self.standing = standing = Standing(self.shares, self.demand, ledger)
        self.limits = limits = Limits(self.shares)
        self.backlog = backlog = Backlog(order, ledger)
        self.locality = LocalityWaits(backlog, placer, locality_wait_s)
        self.reserver = reserver = Reserver(
            order, tree.spare, backlog, ledger, placer, limits, max_reservations, short_task_s
        )
        self.preemptor = Preemptor(order, backlog, ledger, placer, limits, reserver, standing)
        self.passes = Passes(order, backlog, ledger, placer, limits, reserver, self.preemptor, self.scales, epoch)
        self.jobs: dict[str, Job] = {}
        self._demand_version = self.demand.version()
        self._admission = Admission()
        self._users: dict[str, User] = {}
        self._active: set[Queue] = set()
        self._serial = 0
        self._reshaped = False
        self._layout = ledger.index.layout

    # Nodes and queues

    def put_node(self, spec: NodeSpec) -> Node:
        """Add a node, or describe one anew."""
        self._reshape()
        return self.ledger.put_node(spec)

    def set_usable(self, node: Node, usable: bool) -> None:
        self.index.set_usable(node, usable)
        self._reshape()

    def set_leaving(self, node: Node, leaving: bool) -> None:
        """For a node that is unusable for more than a moment: it then counts in shares only for what it runs."""
        (self.index.leaving.add if leaving else self.index.leaving.discard)(node)
        self._reshape()

    def remove_node(self, node: Node) -> None:
        """Its containers must have been released."""
        self.preemptor.nominations.drop(lambda nomination: node in nomination.nodes)
        self.ledger.remove_node(node)
        self._reshape()

    def reload(self, config: QueueConfig, now: float) -> None:
        self.tree.reload(config)
        self._regraft(now)
        for job in self.jobs.values():
            self.ledger.charge_job(job, -1, now)
            self.ledger.charge_job(job, 1, now)
        self._admission.worth_trying = True
        self._reshape()

    def resume_draining(self, draining: dict[str, QueueSpec], now: float) -> None:
        """After a restart, once their jobs have brought those queues back."""
        self.tree.resume_draining(draining)
        self._regraft(now)
        self._reshape()

    def set_windows(self, windows: Iterable[Window]) -> None:
        """All that there are. They name their nodes, which need not have joined."""
        self.ledger.calendar.set(windows)
        self._reshape()

    def settle(self) -> None:
        """Bring limits, keys and the node sets up to date after nodes or queues changed: once, however many did."""
        if not self._reshaped:
            return
        self._reshaped = False
        ledger, index = self.ledger, self.index
        cluster, by_partition = ledger.size_to_share(index.all)[0], self.tree.config.options.by_partition
        self.tree.resize(cluster, ledger.partitions() if by_partition else {NO_PARTITION: cluster})
        ledger.recount_caps(self.jobs.values())
        for user in self._users.values():
            self._resolve(user)
        ledger.calendar.set(ledger.calendar.windows)
        if self._layout != index.layout:
            self._layout = index.layout
            ledger.regroup_footprints()
            for job in self.jobs.values():
                for ask in job.asks:
                    ask.size = least_size(ask, index)
            self.demand.recount(self.jobs.values())
        self.demand.reaches_version += 1  # Drained nodes change what each reach has.
        self.shares.forget()
        self.preemptor.nominations.forget()
        self.backlog.wake_all()
        self.scales.reset()
        self.scales.update()
        self.scales.note_exhausted()
        self.order.rekey_all([*self.jobs.values(), *self.tree.by_path.values()])

    # Jobs

    def add_job(
        self,
        job_id: str,
        path: str,
        user: str,
        now: float,
        *,
        priority: int = 0,
        tags: Iterable[str] = (),
        groups: tuple[str, ...] = (),
    ) -> Job:
        """Jobs are as old as the order in which they are added. Nothing of one starts until it is offered."""
        if user not in self._users:
            self._users[user] = self._resolve(User(user, groups))
        elif groups and groups != self._users[user].groups:
            self._users[user].groups = groups
            self._reshape()
        self.preemptor.note_change()
        self._serial += 1
        leaf = self.tree.ensure(path)
        job = self.jobs[job_id] = Job(job_id, self._serial, leaf, self._users[user], priority, tuple(tags))
        job.user.jobs += 1
        if not leaf.job_ids:
            self.shares.forget()  # The leaf may be new.
        self.ledger.enter_job(job, 1, now)
        return job

    def draft_job(
        self,
        job_id: str,
        path: str,
        user: str,
        *,
        priority: int = 0,
        tags: Iterable[str] = (),
        groups: tuple[str, ...] = (),
    ) -> Job:
        """A job as `add_job` would make it, but outside the scheduler: only to ask why it would wait."""
        owner = self._users.get(user) or self._resolve(User(user, groups))
        job = Job(job_id, self._serial + 1, self.tree.draft(path), owner, priority, tuple(tags))
        for parent, child in pairwise(job.branch):
            if not child.active:
                child.decayed = self.ledger.decayed.by_path.get(child.path) if parent.half_life_s else None
                self.order.rekey(child, below=parent)
        return job

    def jobs_of(self, user: str) -> int:
        return self._users[user].jobs if user in self._users else 0

    def offer(self, job: Job) -> None:
        job.offered = True
        self._admission.offer(job)

    def withdraw(self, job: Job) -> None:
        """Undo `offer`, for a job that runs nothing and asks for nothing, so that it takes no share and no place."""
        self._admission.withdraw(job)
        self.demand.remove(job)
        job.offered = False
        if not job.leaf.admitted_jobs:
            self._active.discard(job.leaf)
            self._shares_changed()

    def admit(self, job: Job, now: float) -> None:
        """Whatever the limits say: for a job that was admitted before a restart or a move."""
        self._admission.withdraw(job)
        job.offered = True
        self._admission.count(job, admitted=True)
        self._on_admitted(job, now)

    def remove_job(self, job: Job, now: float) -> None:
        """Its containers must have been released."""
        for ask in job.asks:
            self.set_count(ask, 0, now)
        self.withdraw(job)
        self.ledger.enter_job(job, -1, now)
        self.tree.prune(job.leaf)
        self.preemptor.note_removed(job)
        del self.jobs[job.id]
        job.user.jobs -= 1
        if not job.user.jobs:
            del self._users[job.user.name]

    def move_job(self, job: Job, path: str, now: float) -> None:
        """With all that it runs. The caller has checked that the new leaf can take it."""
        old_leaf, was_offered, was_admitted = job.leaf, job.offered, job.admitted
        with self._out_of_backlog(job.asks, now):
            self.withdraw(job)
            self._detach(job, now)
            self._attach(job, self.tree.ensure(path), now)
            self.tree.prune(old_leaf)
            if was_admitted and job.containers:
                self.admit(job, now)
            elif was_offered:
                self.offer(job)
        self._reshape()

    def set_priority(self, job: Job, priority: int, now: float) -> None:
        with self._out_of_backlog(job.asks, now):
            job.priority = priority
        self.preemptor.note_change()

    def set_time_limit(self, ask: Ask, time_limit_s: float, now: float) -> None:
        with self._out_of_backlog([ask], now):
            ask.time_limit_s = time_limit_s
        for container in ask.job.containers.values():
            if container.ask is ask and container not in self.ledger.evicting:
                container.ends_by = container.started_at + time_limit_s
        self.reserver.forget()

    def set_avoided(self, ask: Ask, nodes: Iterable[str], now: float) -> None:
        with self._out_of_backlog([ask], now):
            ask.avoid_nodes = frozenset(nodes)

    def take_terms(self, ask: Ask) -> None:
        """Its shape under its queue, and the least that it takes of these nodes. It must count nowhere yet."""
        ask.take_terms()
        ask.size = least_size(ask, self.index)

    def add_tag(self, ask: Ask, tag: str) -> None:
        """To the containers that the ask has, and to those that it will have."""
        if tag not in ask.tags:
            ask.tags += (tag,)
            for container in ask.job.containers.values():
                if container.ask is ask:
                    self.ledger.enter_tags(container, (tag,), 1)
            self.backlog.wake_for_tags(ask, 1)
            self.reserver.forget()

    def set_count(self, ask: Ask, count: int, now: float) -> None:
        """How many more containers the ask wants. Counts are absolute, as in YARN."""
        job, entries = ask.job, self.backlog.entries
        if ask not in job.asks:
            job.asks.append(ask)
            self.take_terms(ask)
        if count < self.ledger.nominated.get(ask, 0) or (ask.gang and count != ask.count):
            self.preemptor.nominations.drop(lambda nomination: nomination.ask is ask)
        was_waiting, resized, ask.count = ask in entries, count != ask.count, count
        self.demand.update(ask)
        if was_waiting and not resized:
            return
        self.backlog.update(ask)
        if not was_waiting and ask in entries:
            self.locality.begin(ask, now)
            self.preemptor.note_waiting(job, now)
        elif was_waiting and not count:
            self.preemptor.note_met(ask)
        elif ask.gang:
            self.backlog.wake_ask(ask)
            self.reserver.forget()

    # Containers

    def restore(
        self,
        container_id: str,
        ask: Ask,
        node: Node,
        started_at: float,
        assignment: Assignment,
        whole_node: Size | None = None,
    ) -> Container:
        """Take back a container from before a restart. `whole_node` is an exclusive one's size at its start."""
        assignment = NOTHING_ASSIGNED if assignment == NOTHING_ASSIGNED else assignment
        container = Container(container_id, ask, node, started_at, assignment)
        if whole_node is not None:
            container.size = container.room = Resources.from_size(whole_node)
        self.ledger.book(container, 1, started_at)
        self.ledger.keep_whole(container)
        self.demand.update(ask)
        self.backlog.update(ask)
        self._reshape()
        return container

    def release(self, container: Container, now: float) -> None:
        """Once its whole process tree is gone. Safe to repeat."""
        if container.id in container.ask.job.containers:
            self.preemptor.note_ended(container)
            self.ledger.book(container, -1, now)
            self.demand.update(container.ask)
            if container.ask.tags:
                self.backlog.wake_for_tags(container.ask, -1)
            self.index.note_freed(container.node)
            self.backlog.note_relieved(container.ask)
            self.order.rekey(container.ask.job)
            if container.ask.is_master:
                self.backlog.wake_on(Event.MASTER_BUDGET_CHANGED)
            if container.node in self.index.leaving:
                self._reshape()

    def schedule(self, now: float, budget: float = math.inf) -> list[Container]:
        """One pass: start all that can start, or stop after `budget` tries and set `passes.unfinished`."""
        self._catch_up(now)
        return self.passes.run(now, budget)

    def preempt(self, now: float, grace_s: Callable[[Job], float], most: float = math.inf) -> Round:
        """After a whole pass: choose victims for those who are owed room, and set it aside. The caller stops them.

        It sets room aside for `most` tasks or gangs, and leaves any others to the next round.
        """
        return self.preemptor.run([queue for queue in self.tree.by_path.values() if queue.is_leaf], now, grace_s, most)

    def next_timer(self) -> float:
        """When a pass could start something although nothing else has changed."""
        return min(self.locality.next_end(), self.ledger.calendar.next_end)

    @contextmanager
    def _out_of_backlog(self, asks: list[Ask], now: float) -> Iterator[None]:
        """Around a change to anything that the backlog indexes the asks by."""
        counts = {ask: ask.count for ask in asks}
        for ask in counts:
            self.set_count(ask, 0, now)
        yield
        for ask, count in counts.items():
            self.set_count(ask, count, now)

    def _regraft(self, now: float) -> None:
        """If the queues' settings give their jobs another place in the order, or other shapes."""
        if not self.tree.needs_regraft():
            return
        jobs = list(self.jobs.values())
        admitted = [job for job in jobs if job.admitted]
        with self._out_of_backlog([ask for job in jobs for ask in job.asks], now):
            for job in admitted:
                self._admission.count(job, admitted=False)
            for job in jobs:
                self._detach(job, now)
            self.tree.regraft()
            for job in jobs:
                self._attach(job, job.leaf, now)
            for job in admitted:
                self._admission.count(job, admitted=True)

    def _detach(self, job: Job, now: float) -> None:
        self.demand.remove(job)
        self.ledger.enter_job(job, -1, now)

    def _attach(self, job: Job, leaf: Queue, now: float) -> None:
        job.attach(leaf)
        for ask in job.asks:
            self.take_terms(ask)
        for container in job.containers.values():
            if not container.ask.shape.exclusive:  # Its vcores may count now, or no longer.
                container.node.free.add(container.room.plus(container.ask.shape.size, -1))
                container.size = container.room = container.ask.shape.size
        self.ledger.enter_job(job, 1, now)

    def _catch_up(self, now: float) -> None:
        """Before a pass: bring the backlog and the order up to date with the time, and with all that has changed."""
        calendar = self.ledger.calendar
        calendar.now = now
        if calendar.next_end <= now:
            self.set_windows([window for window in calendar.windows if window.end_s > now])
        self.settle()
        for job in self._admission.admit_due():
            self._on_admitted(job, now)
        self.locality.end_due(now)
        if self.ledger.decayed.refresh(now):
            self.order.rekey_all(self.ledger.charged)
        self.scales.update()
        if len(self.tree.partitions) > 1:
            self._rank_by_partition()
        if self._demand_version != self.demand.version():
            self._demand_version = self.demand.version()
            self.backlog.wake_on(Event.MASTER_BUDGET_CHANGED)

    def _rank_by_partition(self) -> None:
        """What a queue has in a partition where it waits for nothing has no bearing on its turn in the others."""
        partitions, waits_in = self.tree.partitions, dict[Queue, set[str]]()
        for group in self.backlog.groups.all():
            if (name := group.vacancies.shape.labels.get(PARTITION_LABEL, NO_PARTITION)) in partitions:
                for queue in group.queues:
                    waits_in.setdefault(queue, set()).add(name)
        moved = [queue for queue, names in waits_in.items() if queue.waits_in != sorted(names)]
        for queue in moved:
            queue.rank_in(sorted(waits_in[queue]), partitions)
        self.order.rekey_all(moved)

    def _on_admitted(self, job: Job, now: float) -> None:
        if job.leaf not in self._active:
            self._active.add(job.leaf)
            self._shares_changed()
        for ask in job.asks:
            self.set_count(ask, ask.count, now)

    def _shares_changed(self) -> None:
        self.shares.forget()
        self.backlog.wake_on(Event.MASTER_BUDGET_CHANGED)

    def _resolve(self, user: User) -> User:
        spec = self.tree.config.user(user.name, user.groups)
        user.max_running_jobs = spec.max_running_jobs
        user.owns_nodes = user.name in self.index.by_only_user
        user.maximum = spec.maximum.resolve(self.tree.cluster) if spec.maximum else {}
        user.model_maximum = spec.maximum.gpu_models if spec.maximum else {}
        return user

    def _reshape(self) -> None:
        self.ledger.tags.forget_nodes()
        self.placer.domains.forget()
        self.reserver.forget()
        self.preemptor.note_change()
        self._reshaped = True
