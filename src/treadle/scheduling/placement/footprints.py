"""Where each leaf, user and job runs, so that its usage can be taken on just the nodes and cards that others want."""

from collections.abc import Iterable

from treadle.model.resources import Resources
from treadle.scheduling.nodes.index import has
from treadle.scheduling.queues.schedulable import Schedulable
from treadle.scheduling.work import Container, Job, Reach
from treadle.topology.machine import CardKind


class Footprint:
    """On one group of nodes that no task can tell apart."""

    def __init__(self) -> None:
        self.containers = 0
        self.used = Resources()
        self.cards: dict[CardKind, int] = {}


class Footprints:
    """Only preemption reads them, and only where nodes differ. Otherwise they are not kept."""

    def __init__(self) -> None:
        self.are_kept = False
        self._of: dict[Schedulable, dict[int, Footprint]] = {}

    def reset(self, are_kept: bool, containers: Iterable[Container]) -> None:
        self.are_kept, self._of = are_kept, {}
        for container in containers if are_kept else ():
            self.enter(container, 1)

    def enter(self, container: Container, sign: int) -> None:
        slot = container.node.peer_slot
        for owner in _from_its_leaf(container.ask.job):
            by_slot = self._of.setdefault(owner, {})
            if (footprint := by_slot.get(slot)) is None:
                footprint = by_slot[slot] = Footprint()
            footprint.containers += sign
            footprint.used.add(container.size, sign)
            for card, amount in container.cards.items():
                footprint.cards[card] = footprint.cards.get(card, 0) + sign * amount
            if not footprint.containers:
                del by_slot[slot]
                if not by_slot:
                    del self._of[owner]

    def runs_in(self, reach: Reach, owner: Schedulable) -> bool:
        """Where footprints are not kept, it may."""
        return not self.are_kept or any(reach.nodes >> slot & 1 for slot in self._of.get(owner, {}))

    def used_in(self, reach: Reach, owner: Schedulable) -> Resources:
        """Of a leaf, or of what lies below one."""
        if reach.is_everything or not self.are_kept:
            return owner.used.copy()
        total = Resources()
        for slot, footprint in self._of.get(owner, {}).items():
            if reach.nodes >> slot & 1:
                _add(total, footprint.used, footprint.cards, reach)
        return total


def held_in(reach: Reach, containers: Iterable[Container]) -> Resources:
    total = Resources()
    for container in containers:
        if has(reach.nodes, container.node):
            _add(total, container.size, container.cards, reach)
    return total


def _add(total: Resources, size: Resources, cards: dict[CardKind, int], reach: Reach) -> None:
    total.add(size)
    for card, amount in cards.items():
        if amount and not reach.includes(card):
            total.named[card[0]] -= amount


def _from_its_leaf(job: Job) -> list[Schedulable]:
    return job.branch[len(job.leaf.branch) - 1 :]
