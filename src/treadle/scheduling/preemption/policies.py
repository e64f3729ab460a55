"""The reasons to preempt. A round tries them in the order of this file, the widest first."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from treadle.model.resources import Resources
from treadle.scheduling.backlog.backlog import Backlog
from treadle.scheduling.backlog.entry import Entry
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.preemption.policy import Parties, PreemptionPolicy, in_order
from treadle.scheduling.preemption.standing import Standing
from treadle.scheduling.preemption.starvation import Clock, Starvation
from treadle.scheduling.queues.order import lacking_minimum
from treadle.scheduling.queues.schedulable import Schedulable
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.work import Ask, Container, Job, Reach

Lack = tuple[str, str]
"""A partition, and a resource in which a leaf is below its minimum there."""


class Reclaim(PreemptionPolicy):
    """Any work takes, at once, from the reclaimable queues."""

    reason: ClassVar[str] = "since its own queue is reclaimable"
    lifts_user_max: ClassVar[bool] = True
    waits_its_turn: ClassVar[bool] = True

    def claims(self, leaves: list[Queue], clock: Clock) -> Iterator[Parties]:
        if any(leaf.is_reclaimable for leaf in self._ledger.running):
            yield [leaf for leaf in self._backlog.contenders if not leaf.is_reclaimable], []

    def owed(self, leaf: Queue, clock: Clock) -> list[Entry]:
        return in_order(self._backlog.contenders.get(leaf, ()))

    def is_owed(self, job: Job, due_from: float = -math.inf) -> bool:
        return self._ledger.reclaims

    def may_take(self, victim: Ask, ask: Ask) -> bool:
        return False


class BetweenLeaves(PreemptionPolicy):
    """A leaf that has been below its minimum or its share for too long takes from leaves that keep theirs."""

    reason: ClassVar[str] = "which was below its share"

    def __init__(self, standing: Standing, backlog: Backlog, ledger: Ledger) -> None:
        super().__init__(standing, backlog, ledger)
        self._below_minimum = Starvation()
        self._below_share = Starvation()
        self._due_for: dict[Queue, tuple[list[Lack], list[Reach]]] = {}

    def claims(self, leaves: list[Queue], clock: Clock) -> Iterator[Parties]:
        # Nominated work still waits, so that a master's tasks inherit the time for which it was starved.
        waiting = self._backlog.contenders.keys() | {ask.job.leaf for ask in self._ledger.nominated}
        waiting = {leaf for leaf in waiting if not leaf.is_reclaimable}
        for starvation in (self._below_minimum, self._below_share):
            for served in starvation.keys() - waiting:
                del starvation[served]
        self._due_for.clear()
        owed = [leaf for leaf in leaves if not leaf.is_reclaimable]
        if due := [leaf for leaf in owed if leaf in waiting and any(self._due(leaf, clock))]:
            yield due, [leaf for leaf in owed if leaf.settings.preemptable and leaf.used]

    def owed(self, leaf: Queue, clock: Clock) -> list[Entry]:
        resources, reaches = self._due_for[leaf] = self._due(leaf, clock)
        entries = self._backlog.contenders.get(leaf, ()) if resources or reaches else ()
        return in_order(entry for entry in entries if _is_for(entry.ask, resources, reaches))

    def is_owed(self, job: Job, due_from: float = -math.inf) -> bool:
        leaf, settings = job.leaf, job.leaf.settings
        for_minimum = self._below_minimum.runs_out_from(leaf, settings.min_share_timeout_s, due_from)
        return for_minimum or self._below_share.runs_out_from(leaf, settings.fair_share_timeout_s, due_from)

    def may_take(self, victim: Ask, ask: Ask) -> bool:
        leaf, size, standing = victim.job.leaf, victim.size, self._standing
        is_another = leaf is not ask.job.leaf and not leaf.is_reclaimable
        return (
            is_another and standing.has_surplus(leaf, standing.reach_of(ask), size) and _has_more_than_minimum(victim)
        )

    def owed_in(self, ask: Ask) -> list[str] | None:
        leaf, reach = ask.job.leaf, self._standing.reach_of(ask)
        resources, reaches = self._minimums_due(ask), self._due_for[leaf][1]
        if reach not in reaches:
            return resources
        cards = _cards_if_served(self._standing, leaf, reach, leaf)
        return None if cards is None else [*resources, *cards]

    def can_spare(self, victims: list[Container], ask: Ask, lacked: list[str], owed_in: list[str] | None) -> bool:
        leaf, size = victims[0].ask.job.leaf, Resources.total(victim.size for victim in victims)
        contested = lacked if owed_in is None else [name for name in lacked if name in owed_in]
        # For a minimum of what is not lacked, it takes only from a leaf that has no such claim itself.
        if not contested and owed_in is not None and not self._minimums_due(ask):
            return False
        if any(
            size.get(name) and (name in contested or not contested) for name in _lacking_without(victims[0].ask, size)
        ):
            return False
        return self._standing.can_spare(leaf, victims, self._standing.reach_of(ask), contested or lacked)

    def beneficiary(self, job: Job) -> Schedulable:
        return job.leaf

    def _minimums_due(self, ask: Ask) -> list[str]:
        return [name for partition, name in self._due_for[ask.job.leaf][0] if partition == ask.partition]

    def _due(self, leaf: Queue, clock: Clock) -> tuple[list[Lack], list[Reach]]:
        """The resources whose minimum it may preempt for, and the reaches in which it may preempt for its share."""
        standing, settings = self._standing, leaf.settings
        resources = [(each, name) for each in leaf.allotments for name in _lacking(leaf, each, leaf.used_in(each))]
        threshold = None if settings.fair_share_timeout_s is None else settings.fair_share_threshold
        reaches = (
            [r for r in standing.reaches(leaf) if r.nodes and standing.of(leaf, r, in_cards=True) < threshold]
            if threshold
            else []
        )
        lacks_minimum, lacks_share = self._waits_for(leaf, resources, []), self._waits_for(leaf, [], reaches)
        minimum_is_due = self._below_minimum.is_due(leaf, lacks_minimum, settings.min_share_timeout_s, clock)
        share_is_due = self._below_share.is_due(leaf, lacks_share, settings.fair_share_timeout_s, clock)
        return resources if minimum_is_due else [], reaches if share_is_due else []

    def _waits_for(self, leaf: Queue, resources: list[Lack], reaches: list[Reach]) -> bool:
        if not (resources or reaches):
            return False
        waiting = self._backlog.contenders.get(leaf, ())
        return any(_is_for(entry.ask, resources, reaches) for entry in waiting) or any(
            ask.job.leaf is leaf and _is_for(ask, resources, reaches) for ask in self._ledger.nominated
        )


class WithinLeaf(PreemptionPolicy):
    """A user or job that has been below its equal part for too long takes from siblings that keep theirs."""

    def __init__(self, standing: Standing, backlog: Backlog, ledger: Ledger) -> None:
        super().__init__(standing, backlog, ledger)
        self.starvation = Starvation()

    @abstractmethod
    def applies_to(self, leaf: Queue) -> bool: ...

    def claims(self, leaves: list[Queue], clock: Clock) -> Iterator[Parties]:
        for leaf in leaves:
            settings = leaf.settings
            if (
                settings.fair_share_timeout_s is not None
                and settings.preemptable
                and leaf.has_a_share()
                and self.applies_to(leaf)
            ):
                yield [leaf], [leaf]

    def owed(self, leaf: Queue, clock: Clock) -> list[Entry]:
        standing, settings = self._standing, leaf.settings
        waiting: dict[tuple[Schedulable, Reach], list[Entry]] = {}
        for entry in self._backlog.contenders.get(leaf, ()):
            waiting.setdefault((self.beneficiary(entry.ask.job), standing.reach_of(entry.ask)), []).append(entry)
        starved: dict[Schedulable, list[Entry]] = {who: [] for who, _ in waiting}
        for (who, reach), entries in waiting.items():
            if standing.of(who, reach, in_cards=True) < (settings.fair_share_threshold or 0.0):
                starved[who] += entries
        timeout_s, is_due = settings.fair_share_timeout_s, self.starvation.is_due
        due = [
            entry
            for who, entries in starved.items()
            if is_due(who, bool(entries), timeout_s, clock)
            for entry in entries
        ]
        return in_order(due) if due and (self._ledger.evicting or self._has_victims(leaf)) else []

    def is_owed(self, job: Job, due_from: float = -math.inf) -> bool:
        timeout_s = job.leaf.settings.fair_share_timeout_s
        return self.applies_to(job.leaf) and self.starvation.runs_out_from(self.beneficiary(job), timeout_s, due_from)

    def may_take(self, victim: Ask, ask: Ask) -> bool:
        who, owed = self.beneficiary(victim.job), self.beneficiary(ask.job)
        is_a_sibling = who is not owed and who.parent is owed.parent
        return is_a_sibling and self._standing.has_surplus(who, self._standing.reach_of(ask), victim.size)

    def owed_in(self, ask: Ask) -> list[str] | None:
        return _cards_if_served(self._standing, self.beneficiary(ask.job), self._standing.reach_of(ask), ask.job.leaf)

    def can_spare(self, victims: list[Container], ask: Ask, lacked: list[str], owed_in: list[str] | None) -> bool:
        who, reach = self.beneficiary(victims[0].ask.job), self._standing.reach_of(ask)
        contested = lacked if owed_in is None else [name for name in lacked if name in owed_in]
        return (owed_in is None or bool(contested)) and self._standing.can_spare(who, victims, reach, contested)

    def _has_victims(self, leaf: Queue) -> bool:
        return True


class AmongUsers(WithinLeaf):
    reason: ClassVar[str] = "whose user was below an equal part of it"

    def applies_to(self, leaf: Queue) -> bool:
        return leaf.by_users

    def claims(self, leaves: list[Queue], clock: Clock) -> Iterator[Parties]:
        for served in [user for user in self.starvation if user.waiting.first is None]:
            del self.starvation[served]
        return super().claims(leaves, clock)

    def beneficiary(self, job: Job) -> Schedulable:
        return job.branch[-2]


class ByPriority(PreemptionPolicy):
    """A job takes, at once, from those of lower priority in its leaf: of its own user, if the users share the leaf."""

    reason: ClassVar[str] = "which has a higher priority"
    lifts_user_max: ClassVar[bool] = True

    def claims(self, leaves: list[Queue], clock: Clock) -> Iterator[Parties]:
        for leaf in leaves:
            if leaf.settings.preempt_by_priority:
                yield [leaf], [leaf]

    def owed(self, leaf: Queue, clock: Clock) -> list[Entry]:
        lowest = min((job.priority for job in self._ledger.running.get(leaf, ())), default=math.inf)
        return in_order(entry for entry in self._backlog.contenders.get(leaf, ()) if entry.ask.job.priority > lowest)

    def is_owed(self, job: Job, due_from: float = -math.inf) -> bool:
        return self._ledger.reclaims and bool(job.leaf.settings.preempt_by_priority)

    def may_take(self, victim: Ask, ask: Ask) -> bool:
        return victim.job.parent is ask.job.parent and victim.job.priority < ask.job.priority


class AmongJobs(WithinLeaf):
    """The scheduler starts and stops its timeouts too: when a job that uses nothing begins to wait, and is served."""

    reason: ClassVar[str] = "which was below its share"

    def applies_to(self, leaf: Queue) -> bool:
        return leaf.settings.policy != "fifo"

    def may_take(self, victim: Ask, ask: Ask) -> bool:
        could_strike_back = victim.job.leaf.settings.preempt_by_priority and victim.job.priority > ask.job.priority
        return not could_strike_back and super().may_take(victim, ask)

    def _has_victims(self, leaf: Queue) -> bool:
        """A job of one container can spare nothing, and a backlog of small jobs is mostly those."""
        return any(len(job.containers) > 1 for job in self._ledger.running.get(leaf, ()))


def _is_for(ask: Ask, resources: list[Lack], reaches: list[Reach]) -> bool:
    return ask.reach in reaches or any(each == ask.partition and ask.size.get(name) for each, name in resources)


def _cards_if_served(standing: Standing, who: Schedulable, reach: Reach, leaf: Queue) -> list[str] | None:
    """For one that is starved in the reach: its cards, if it is starved of nothing else."""
    is_served = standing.of(who, reach) >= (leaf.settings.fair_share_threshold or 0.0)
    return sorted(reach.card_resources) if is_served else None


def _has_more_than_minimum(victim: Ask) -> bool:
    """Whether its leaf could lose one of its containers, and keep its minimum of something that it takes."""
    size = victim.size
    lacking = _lacking_without(victim, size)
    return not lacking or any(name not in lacking for name, amount in size.amounts().items() if amount)


def _lacking_without(victim: Ask, size: Resources) -> list[str]:
    leaf, partition = victim.job.leaf, victim.partition
    return _lacking(leaf, partition, leaf.used_in(partition).plus(size, -1)) if partition in leaf.allotments else []


def _lacking(leaf: Queue, partition: str, used: Resources) -> list[str]:
    minimum = leaf.allotments[partition].minimum
    return lacking_minimum(leaf, minimum, used, leaf.lineage[-2].policy == "drf") if minimum else []
