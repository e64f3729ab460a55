"""How much of its share a leaf, a user or a job uses. One measure says who is starved and who can spare a task."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from treadle.model.resources import MEMORY, VCORES, Resources
from treadle.scheduling.placement.footprints import held_in
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.queues.schedulable import Schedulable
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.shares.demand import Demand
from treadle.scheduling.shares.shares import Shares
from treadle.scheduling.work import Ask, Container, Job, Reach


def part_of(used: Resources, share: Resources, names: Iterable[str]) -> float:
    """How much of its share is used, in the resource where that is most. No share at all counts as fully used."""
    part = 0.0 if share else math.inf
    for name in names:
        if amount := used.get(name):
            part = max(part, amount / share.get(name) if share.get(name) else math.inf)
    return part


def every_resource(used: Resources) -> list[str]:
    return [MEMORY, VCORES, *used.named]


@dataclass
class Standing:
    """It is taken within a reach. Each is measured by its parent's policy: in every resource under `drf`, and under
    `fair` in memory and in the cards that the reach is about.
    """

    _shares: Shares
    _demand: Demand
    _ledger: Ledger
    _siblings: dict[tuple[Schedulable, Reach], int] = field(default_factory=dict)

    def forget(self) -> None:
        """Before each round."""
        self._siblings.clear()

    def overall(self, queue: Queue) -> tuple[float, str]:
        """For reports: on all nodes, and the resource that gives it its value."""
        share, used = self._shares.instantaneous(queue), queue.own_usage()
        names = list(used.amounts()) if _by_dominant(queue) else [MEMORY]
        return part_of(used, share, names), max(names, key=lambda name: part_of(used, share, [name]))

    def of(self, who: Schedulable, reach: Reach, without: Iterable[Container] = (), in_cards: bool = False) -> float:
        """`in_cards` leaves out the other resources, if the reach has cards."""
        used, share = self._against_share(who, reach, without)
        cards = sorted(reach.card_resources)
        if cards and not any(map(share.get, cards)):
            return math.inf
        if cards and in_cards:
            return part_of(used, share, cards)
        return part_of(used, share, every_resource(used) if _by_dominant(who) else [MEMORY, *cards])

    def reaches(self, leaf: Queue) -> Iterable[Reach]:
        return self._demand.of_leaf.get(leaf, {})

    def reach_of(self, ask: Ask) -> Reach:
        return self._demand.reach_of(ask)

    def has_surplus(self, who: Schedulable, reach: Reach, size: Resources) -> bool:
        """Whether it could lose so much there and keep its share of any resource. A quick test, before `can_spare`."""
        used, share = self._against_share(who, reach, (), size)
        return any(used.get(name) >= share.get(name) for name in every_resource(used))

    def can_spare(self, who: Schedulable, victims: list[Container], reach: Reach, lacked: list[str]) -> bool:
        """Without the victims it must keep its share, within the preemptor's reach, of something that is `lacked`.

        Nor may it be left starved in that reach, or in a narrower one of its own: it could then strike back.
        """
        (used, share), held = (
            self._against_share(who, reach, victims),
            Resources.total(victim.size for victim in victims),
        )
        in_surplus = [name for name in lacked if held.get(name) and used.get(name) >= share.get(name)]
        if not (in_surplus if lacked else self.of(who, reach, victims) >= 1.0):
            return False
        in_cards = bool(lacked) and reach.card_resources.issuperset(lacked)
        own = (each for each in self._own_reaches(who, victims[0].ask.job.leaf) if each.width <= reach.width)
        return all(self.of(who, each, victims, in_cards) >= 1.0 for each in own if held_in(each, victims))

    def _own_reaches(self, who: Schedulable, leaf: Queue) -> list[Reach]:
        work = self._demand.of_leaf.get(leaf, {})
        if isinstance(who, Job):
            return [reach for reach in work if who in work[reach].jobs]
        return [reach for reach in work if who is leaf or any(job.parent is who for job in work[reach].jobs)]

    def _against_share(
        self, who: Schedulable, reach: Reach, without: Iterable[Container], less: Resources | None = None
    ) -> tuple[Resources, Resources]:
        """Its usage there, as if each that has an equal part of the leaf's share used as much; and that share."""
        used = self._ledger.footprints.used_in(reach, who)
        used.add(held_in(reach, without) if less is None else less, -1)
        while not isinstance(who, Queue):
            assert who.parent is not None
            who = who.parent
            used = used.times(self._sharing(who, reach)) if used else used
        return used, self._shares.instantaneous(who, reach)

    def _sharing(self, parent: Schedulable, reach: Reach) -> int:
        """How many of the users or jobs below `parent` share its part of the reach."""
        leaf = parent.scaled_as
        assert isinstance(leaf, Queue)
        if (parent, reach) not in self._siblings:
            if self._shares.nodes_are_alike() and not reach.cards:
                levels = leaf.users.values() if parent is leaf else ()
                self._siblings[parent, reach] = sum(level.active > 0 for level in levels) or parent.active
            else:
                jobs = (
                    job
                    for its, work in self._demand.of_leaf.get(leaf, {}).items()
                    if reach.meets(its)
                    for job in work.jobs
                )
                depth = len(parent.branch)
                self._siblings[parent, reach] = len(
                    {job.branch[depth] for job in jobs if job.branch[depth - 1] is parent}
                )
        return max(1, self._siblings[parent, reach])


def _by_dominant(who: Schedulable) -> bool:
    """The root has no parent, and is reported by its own policy."""
    return (who.parent or who).policy == "drf"
