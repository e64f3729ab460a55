"""Taking room back for the starved. docs/scheduling.md has the argument that no two jobs evict each other for ever.

Unlike YARN, nothing is evicted unless that lets a whole task or gang start, on nodes that it can use.
"""

import math
from collections.abc import Callable

from treadle.scheduling.feasibility import rejection
from treadle.scheduling.holds import Holds
from treadle.scheduling.ledger import Ledger, Plan
from treadle.scheduling.limits import own_limit, queue_at_maximum
from treadle.scheduling.nodes import Node
from treadle.scheduling.placement import Placer
from treadle.scheduling.queues import Queue, QueueTree
from treadle.scheduling.reservations import Reservation
from treadle.scheduling.shares import Shares
from treadle.scheduling.starvation import Standing
from treadle.scheduling.victims import VictimSearch
from treadle.scheduling.work import Ask, Container, Job


class Eviction:
    __slots__ = ("container", "for_job")

    def __init__(self, container: Container, for_job: Job) -> None:
        self.container = container
        self.for_job = for_job


class Round:
    """One look at who is starved. It costs O(leaves), and more only for those whose timeout has run out."""

    def __init__(
        self,
        tree: QueueTree,
        shares: Shares,
        ledger: Ledger,
        holds: Holds,
        reservation_binding: Callable[[Ask], Reservation | None],
        now: float,
    ) -> None:
        self._tree = tree
        self._shares = shares
        self._ledger = ledger
        self._holds = holds
        self._reservation_binding = reservation_binding
        self._now = now
        self._standing = Standing(tree, shares)
        self._hopeless: set[object] = set()
        self.evictions: list[Eviction] = []
        self.held_any = False
        self.next_timeout = math.inf

    def run(self) -> None:
        leaves = [queue for queue in self._tree.by_path.values() if queue.is_leaf]
        for leaf in sorted(leaves, key=lambda leaf: [queue.key for queue in leaf.lineage]):
            while self._leaf_is_due(leaf):
                donors = [other for other in leaves if other is not leaf and other.settings.preemptable and other.used]
                donors = sorted(
                    filter(self._standing.keeps_its_share, donors), key=self._standing.of_leaf, reverse=True
                )
                if not any(self._make_room(job, donors) for job in _waiting_in_order(leaf)):
                    break
        for leaf in leaves:
            if leaf.policy != "fifo" and leaf.settings.preemptable and leaf.settings.fair_share_timeout_s is not None:
                for job in _waiting_in_order(leaf):
                    while self._job_is_due(job) and self._make_room(job, [leaf]):
                        pass

    def _leaf_is_due(self, leaf: Queue) -> bool:
        waits, settings = bool(leaf.waiting.entries), leaf.settings
        below_minimum = waits and self._standing.below_minimum(leaf)
        below_share = waits and settings.fair_share_timeout_s is not None and self._standing.leaf_below_threshold(leaf)
        leaf.below_minimum_since = self._since(leaf.below_minimum_since, below_minimum)
        leaf.below_share_since = self._since(leaf.below_share_since, below_share)
        minimum_due = self._is_due(leaf.below_minimum_since, settings.min_share_timeout_s)
        return self._is_due(leaf.below_share_since, settings.fair_share_timeout_s) or minimum_due

    def _job_is_due(self, job: Job) -> bool:
        starved = job in job.leaf.waiting.entries and self._standing.job_below_threshold(job)
        job.starved_since = self._since(job.starved_since, starved)
        return self._is_due(job.starved_since, job.leaf.settings.fair_share_timeout_s)

    def _since(self, since: float | None, starved: bool) -> float | None:
        return (self._now if since is None else since) if starved else None

    def _is_due(self, since: float | None, timeout_s: float | None) -> bool:
        if since is None or timeout_s is None:
            return False
        if since + timeout_s > self._now:
            self.next_timeout = min(self.next_timeout, since + timeout_s)
        return since + timeout_s <= self._now

    def _make_room(self, job: Job, donors: list[Queue]) -> bool:
        for ask in job.asks:
            if ask.vacancies is None or own_limit(ask, self._shares):
                continue
            # Of a leaf's many like asks, one failed search answers for all.
            picky = ask.constraint or ask.avoid_nodes or ask.confined
            likeness = (job.leaf, donors == [job.leaf], ask if picky else (ask.shape.key, ask.batch))
            if likeness in self._hopeless:
                continue
            if (found := self._search(ask, donors, ask.vacancies.capable)) is None:
                self._hopeless.add(likeness)
                continue
            nodes, victims = found
            self._holds.add(ask, nodes, victims)
            self.evictions += [Eviction(victim, job) for victim in victims]
            self.held_any = True
            self._hopeless.clear()
            return True
        return False

    def _search(self, ask: Ask, donors: list[Queue], allowed: int) -> tuple[list[Node], list[Container]] | None:
        ledger, holds = self._ledger, self._holds
        if ask.confined:
            allowed &= Placer(ledger).permitted(ask)
        if not queue_at_maximum(ask, ask.batch) and (reservation := self._reservation_binding(ask)):
            # Free room that it was refused is kept for a job that comes before it, and starving gives no right to that.
            allowed &= ~sum(n.bit for n in reservation.containers_on if rejection(n, ask, ledger.tags) is None)
        for hold in holds.all:
            holds.book(hold, -1)
        with Plan(ledger) as plan:
            for container in holds.evicting:
                plan.evict(container)
            for hold in holds.all:
                for node in hold.nodes:
                    plan.promise(hold.ask, node)
            found = VictimSearch(ask, donors, plan, set(holds.evicting), ledger, self._standing).find(allowed)
        for hold in holds.all:
            holds.book(hold, 1)
        return found


def _waiting_in_order(leaf: Queue) -> list[Job]:
    return sorted((job for job in leaf.jobs.values() if job in leaf.waiting.entries), key=lambda job: job.key)
