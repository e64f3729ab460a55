"""Asks that can never start, because what they need is held by containers that wait too.

A master ends only after its job's tasks, and a task that waits for another job only after that one. At first all
such containers count as stuck. A job that could start once everything else has ended will finish, which frees those
that wait for it. What is left when no more are freed waits in a circle. A time limit, a deadline to start by, a
preemption that is to come and the return of a withheld card can each break the circle.

Room is judged by amounts alone, so a deadlock over a tag, a NUMA node or a kind of card is missed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Literal

from treadle.model.resources import Resources
from treadle.scheduling.backfill.reservation import Reservation
from treadle.scheduling.backlog.admission import at_job_limit
from treadle.scheduling.backlog.limits import exceeds
from treadle.scheduling.explain.outlook import Outlook
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.gangs import has_places
from treadle.scheduling.queues.allotments import Cap
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.scheduler import Scheduler
from treadle.scheduling.sparse import add_count
from treadle.scheduling.work import Ask, Container, Job, User

Account = Node | Queue | User | Job | Cap | tuple[Literal["masters"], Queue] | tuple[Literal["tasks"], Job]


class Stuck:
    """What stuck containers use in one account."""

    def __init__(self) -> None:
        self.used = Resources()
        self.asks: dict[Ask, int] = {}
        self.jobs: dict[Job, int] = {}

    def enter(self, container: Container, change: int) -> None:
        ask = container.ask
        self.used.add(container.room, change)
        add_count(self.asks, ask, change)
        add_count(self.jobs, ask.job, change)


class Blockers:
    """The stuck containers in some accounts. Many asks share one, and it lists them only on request."""

    def __init__(self, accounts: list[Stuck]) -> None:
        self._accounts = accounts

    @cached_property
    def asks(self) -> list[Ask]:
        return list(dict.fromkeys(ask for stuck in self._accounts for ask in stuck.asks))

    @cached_property
    def masters(self) -> dict[Job, None]:
        return dict.fromkeys(ask.job for ask in self.asks if ask.is_master)

    @cached_property
    def parents(self) -> dict[Job, None]:
        return dict.fromkeys(ask.job for ask in self.asks if not ask.is_master)


class Deadlocks:
    """For one moment. Time limits and deadlines count as ways out if they come before `until`."""

    def __init__(self, outlook: Outlook, until: float) -> None:
        self._scheduler = scheduler = outlook.scheduler
        self._outlook = outlook
        self._awaited = awaited = outlook.awaited
        self._until = until
        self._stuck_in: dict[Account, Stuck] = defaultdict(Stuck)
        self._stuck = [c for c in dict.fromkeys([*awaited, *_masters_that_ask(scheduler)]) if c.ends_by >= until]
        for container in self._stuck:
            self._enter(container, 1)
        self._is_settled = False
        # The scheduler lets a master's tasks into reserved room, so only a nested job can be kept out for ever.
        self._minds_reservations = bool(awaited)
        self._fits_when_empty: dict[object, bool] = {}
        # These are kept for one sweep. Freeing a container can outdate them, but then another sweep follows.
        self._in_accounts: dict[Account, Blockers] = {}
        self._on_nodes: dict[object, Blockers | None] = {}
        self._beside_reservation: dict[object, bool] = {}
        self._of_reservations: dict[Reservation, Blockers | None] = {}
        self._can_spare: dict[object, bool] = {}

    def blockers(self, ask: Ask) -> Blockers | None:
        """What keeps it from ever starting."""
        if not self._is_settled and self._in_the_way(ask):
            self._free_all_that_can_end()
        return self._in_the_way(ask)

    def _free_all_that_can_end(self) -> None:
        self._is_settled = True
        # Children first, so that one sweep frees a whole chain of nested jobs.
        self._stuck.sort(key=lambda container: -container.ask.job.sequence)
        while True:
            for answers in (
                self._in_accounts,
                self._on_nodes,
                self._beside_reservation,
                self._of_reservations,
                self._can_spare,
            ):
                answers.clear()
            left = []
            for container in self._stuck:
                if self._can_end(container):
                    self._enter(container, -1)
                else:
                    left.append(container)
            if len(left) == len(self._stuck):
                return
            self._stuck = left

    def _can_end(self, container: Container) -> bool:
        jobs = self._scheduler.jobs
        awaited = [jobs[job_id] for job_id in self._awaited.get(container, ()) if job_id in jobs]
        return all(map(self._can_finish, [*awaited, container.ask.job] if container.ask.is_master else awaited))

    def _can_finish(self, job: Job) -> bool:
        """One ask that can start is enough, since a master may make do with what it gets."""
        if self._stuck_in["tasks", job].asks:
            return False
        asks = [ask for ask in job.asks if ask.count]
        fails_in_time = self._outlook.start_by(job.id) < self._until
        return not asks or fails_in_time or not all(map(self._in_the_way, filter(self._could_fit, asks)))

    def _could_fit(self, ask: Ask) -> bool:
        if (kind := self._outlook.kind_of(ask)) not in self._fits_when_empty:
            self._fits_when_empty[kind] = has_places(ask, self._capacities(ask).items())
        return self._fits_when_empty[kind]

    def _in_the_way(self, ask: Ask) -> Blockers | None:
        if not self._stuck or ask in self._scheduler.ledger.nominated:
            return None
        if account := self._filled_own_limit(ask):
            return self._blockers_in(account)
        owners: list[Queue | Cap] = [*ask.job.leaf.capped, *(cap for cap in ask.caps if cap.user is None)]
        full = (owner for owner in owners if self._is_filled(owner, ask, owner.maximum))
        blockers = next(map(self._blockers_in, full), None) or self._filling_the_nodes(ask)
        return None if blockers and self._may_preempt(ask, blockers) else blockers

    def _blockers_in(self, account: Account) -> Blockers:
        return self._in_accounts.setdefault(account, Blockers([self._stuck_in[account]]))

    def _filled_own_limit(self, ask: Ask) -> Account | None:
        """Of the limits that no preemption lifts."""
        job, leaf = ask.job, ask.job.leaf
        full = None if job.admitted else at_job_limit(job)
        if full and full.max_running_jobs and len(self._stuck_in[full].jobs) >= full.max_running_jobs:
            return full
        maximums: list[tuple[Account, dict[str, int]]] = [(job.user, job.user.maximum)]
        if self._stuck_in["tasks", job].asks:
            maximums.append((job, leaf.max_per_job))
        for cap in (cap for cap in ask.caps if cap.user is not None):
            # Stuck masters alone keep no first task out.
            if ask.is_master or ask.batch > 1 or any(not stuck.is_master for stuck in self._stuck_in[cap].asks):
                maximums.append((cap, cap.maximum))
        if ask.is_master:
            maximums.append((("masters", leaf), self._scheduler.limits.master_budget(leaf)))
        return next((account for account, maximum in maximums if self._is_filled(account, ask, maximum)), None)

    def _is_filled(self, account: Account, ask: Ask, maximum: dict[str, int]) -> bool:
        stuck = self._stuck_in[account]
        return bool(stuck.asks) and exceeds(stuck.used, ask.size, ask.batch, maximum)

    def _filling_the_nodes(self, ask: Ask) -> Blockers | None:
        if (kind := self._outlook.kind_of(ask)) not in self._on_nodes:
            nodes = () if self._has_places(ask, {}) else self._capacities(ask)
            stuck = [self._stuck_in[node] for node in nodes if self._stuck_in[node].asks]
            self._on_nodes[kind] = Blockers(stuck) if stuck else None
        if self._on_nodes[kind] or not self._minds_reservations:
            return self._on_nodes[kind]
        # A reservation that will be met frees its room in the end, so only those that are stuck count.
        reserved = self._outlook.reserved_against(ask).by_node
        stuck_behind = {
            each: blockers for each in dict.fromkeys(reserved.values()) if (blockers := self._blocking(each))
        }
        if not stuck_behind:
            return None
        if (key := (kind, *stuck_behind)) not in self._beside_reservation:
            rooms = {node: each.room_on(node) for each in stuck_behind for node in each.containers_on}
            self._beside_reservation[key] = self._has_places(ask, rooms)
        return None if self._beside_reservation[key] else next(iter(stuck_behind.values()))

    def _blocking(self, reservation: Reservation) -> Blockers | None:
        if reservation not in self._of_reservations:
            self._of_reservations[reservation] = self._in_the_way(reservation.ask)
        return self._of_reservations[reservation]

    def _may_preempt(self, ask: Ask, blockers: Blockers) -> bool:
        """Whether it may yet preempt, and some blocker can be spared. A timeout that ran out found no victim."""
        job = ask.job
        policies = tuple(
            policy for policy in self._scheduler.preemptor.policies if policy.is_owed(job, self._outlook.now)
        )
        if (key := (blockers, job.parent, job.priority, ask.reach, policies)) not in self._can_spare:
            self._can_spare[key] = any(policy.may_evict(victim, ask) for policy in policies for victim in blockers.asks)
        return self._can_spare[key]

    def _capacities(self, ask: Ask) -> dict[Node, Resources]:
        """Of the nodes that it could use, with their withheld cards."""
        mended = {node: mendable.capacity for node, mendable in self._outlook.mendable(ask).items()}
        return {node: node.capacity for node in self._outlook.could_use(ask)} | mended

    def _has_places(self, ask: Ask, reserved: Mapping[Node, Resources]) -> bool:
        nothing = Resources()
        rooms = (
            (node, capacity.plus(self._stuck_in[node].used, -1).plus(reserved.get(node, nothing), -1))
            for node, capacity in self._capacities(ask).items()
        )
        return has_places(ask, rooms)

    def _enter(self, container: Container, change: int) -> None:
        ask, job = container.ask, container.ask.job
        role: Account = ("masters", job.leaf) if ask.is_master else ("tasks", job)
        accounts: list[Account] = [container.node, job, job.user, role, *job.leaf.lineage, *ask.caps]
        for account in accounts:
            self._stuck_in[account].enter(container, change)


def _masters_that_ask(scheduler: Scheduler) -> Iterable[Container]:
    leaves = (queue for queue in scheduler.tree.by_path.values() if queue.masters_used)
    jobs = (job for leaf in leaves for job in scheduler.ledger.running.get(leaf, ()))
    asking = (job for job in jobs if any(ask.count for ask in job.asks))
    return (container for job in asking for container in job.containers.values() if container.ask.is_master)
