"""A reason to preempt: who is owed room, and who may be evicted for them. Finding the victims is the same for all."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

from treadle.scheduling.backlog.backlog import Backlog
from treadle.scheduling.backlog.entry import Entry
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.preemption.standing import Standing
from treadle.scheduling.preemption.starvation import Clock
from treadle.scheduling.queues.order import part_used
from treadle.scheduling.queues.schedulable import Schedulable
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.work import Ask, Container, Job

Parties = tuple[list[Queue], list[Queue]]
"""The claimants, which take turns in the order, and the donors that they take from."""
LeafRank = tuple[bool, float]
Tier = tuple[float, int]


class PreemptionPolicy(ABC):
    """Under every policy, the tasks of reclaimable queues give way first to all other work."""

    reason: ClassVar[str]
    """Ends a victim's message, which begins `preempted for job 7 of root.etl, `."""
    lifts_user_max: ClassVar[bool] = False
    """Whether a user's own tasks are evicted when that user's maximum is what binds."""
    waits_its_turn: ClassVar[bool] = False
    """Whether it takes only room that reservations would let it have, were that free."""

    def __init__(self, standing: Standing, backlog: Backlog, ledger: Ledger) -> None:
        self._standing = standing
        self._backlog = backlog
        self._ledger = ledger

    @abstractmethod
    def claims(self, leaves: list[Queue], clock: Clock) -> Iterator[Parties]:
        """Each is served in full before the next is drawn."""

    @abstractmethod
    def owed(self, leaf: Queue, clock: Clock) -> list[Entry]:
        """The asks that a claimant may preempt for now, best first. It is asked again after each success."""

    @abstractmethod
    def is_owed(self, job: Job, due_from: float = -math.inf) -> bool:
        """Whether it may preempt now, or once a timeout runs out. One that ran out before `due_from` does not count."""

    @abstractmethod
    def may_take(self, victim: Ask, ask: Ask) -> bool:
        """Whether a container of `victim` could be evicted for the ask. `can_spare` has the last word."""

    def owed_in(self, ask: Ask) -> list[str] | None:
        """The resources that it is owed, if it is not owed all. It is asked before the search, which changes usage."""
        return None

    def can_spare(self, victims: list[Container], ask: Ask, lacked: list[str], owed_in: list[str] | None) -> bool:
        """The victims are of one job. `lacked` is the resources that the ask is short of, if it is short of any."""
        return True

    def beneficiary(self, job: Job) -> Schedulable:
        """Whose standing a preemption for the job improves."""
        return job

    def reclaims(self, victim: Job, ask: Ask) -> bool:
        return self._ledger.gives_way(victim) and not ask.job.leaf.is_reclaimable

    def may_evict(self, victim: Ask, ask: Ask) -> bool:
        if self.reclaims(victim.job, ask):
            return True
        is_spared = victim.is_master or victim.job is ask.job or not victim.job.leaf.settings.preemptable
        return not is_spared and self.may_take(victim, ask)

    def rank_leaf(self, leaf: Queue, ask: Ask) -> LeafRank:
        """Victims come first from the leaf that ranks highest."""
        if leaf.is_reclaimable:
            return True, _usage(leaf) / leaf.weight if leaf.weight else float("inf")
        return False, self._standing.of(leaf, self._standing.reach_of(ask))

    def rank_job(self, job: Job) -> tuple[Tier, float]:
        """Within a leaf they come from the highest tier, and in that from the job that uses most."""
        leaf, parent = job.leaf, job.parent
        of_its_user = _usage(parent) if parent is not None and leaf.by_users else 0.0
        return (of_its_user, -job.priority if leaf.settings.preempt_by_priority else 0), _usage(job)


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    """Those of one leaf."""
    return sorted(entries, key=lambda entry: ([node.key for node in entry.ask.job.branch[-2:]], entry.ask.priority))


def _usage(who: Schedulable) -> float:
    """Unlike the order, it goes by present usage alone, and in every resource."""
    by_dominant = who.parent is not None and who.parent.policy == "drf"
    return part_used(who.used, who.scaled_as.scale.capacity, by_dominant, 1.0, set())
