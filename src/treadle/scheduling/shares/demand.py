"""What each leaf's admitted jobs run or wait for, by the nodes and cards that they can use."""

from collections.abc import Iterable
from typing import Final

from treadle.model.resources import Resources
from treadle.scheduling.nodes.index import NodeIndex
from treadle.scheduling.placement.feasibility import labels_allow, suited_to
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.sparse import add_count
from treadle.scheduling.work import Ask, Job, Reach
from treadle.topology.machine import CardKind

SHAPES_KEPT: Final = 4096


class Work:
    """Of one leaf, with one reach."""

    def __init__(self) -> None:
        self.size = Resources()
        self.jobs: dict[Job, int] = {}


class Demand:
    """A start or an eviction changes nothing here: it only moves a task between waiting and running."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self.of_leaf: dict[Queue, dict[Reach, Work]] = {}
        self.leaves_with: dict[Reach, int] = {}
        self.reaches_version = 0
        """Rises when a leaf gains or loses a reach, or the nodes change."""
        self.amounts_version = 0
        """Rises with any other change that can move a share."""
        self._reaches: dict[object, Reach] = {}
        self._by_value: dict[tuple[int, frozenset[CardKind]], Reach] = {}

    def version(self) -> tuple[int, int]:
        return self.reaches_version, self.amounts_version

    def nodes_are_alike(self) -> bool:
        """Whether all the work can use all of them, whatever their sizes and cards."""
        return all(reach.is_everything or not reach.nodes for reach in self.leaves_with)

    def takers_of(self, resource: str) -> set[Queue]:
        """The queues with any work below them that takes it."""
        leaves = [leaf for leaf, work in self.of_leaf.items() if any(each.size.get(resource) for each in work.values())]
        return {queue for leaf in leaves if not leaf.is_reclaimable for queue in leaf.lineage}

    def update(self, ask: Ask) -> None:
        """After a change to its count, to its containers or to its job's admission."""
        self._count(ask, ask.count + ask.running if ask.job.admitted else 0)

    def remove(self, job: Job) -> None:
        for ask in job.asks:
            self._count(ask, 0)

    def recount(self, jobs: Iterable[Job]) -> None:
        """After the nodes have changed."""
        self.of_leaf, self.leaves_with, self._reaches, self._by_value = {}, {}, {}, {}
        for job in jobs:
            for ask in job.asks:
                ask.reach, ask.demanded = None, 0
                self.update(ask)

    def reach_of(self, ask: Ask) -> Reach:
        if ask.reach is not None:
            return ask.reach
        index, shape, user = self._index, ask.shape, ask.job.user
        key = shape.key, labels_allow(ask.constraint, index), user.name if user.owns_nodes else None
        if (reach := self._reaches.get(key)) is None:
            if len(self._reaches) >= SHAPES_KEPT:
                self._reaches.clear()
            reach = self._reaches[key] = self._reach(ask, suited_to(shape, index) & key[1] & index.open_to(user.name))
        return reach

    def _reach(self, ask: Ask, nodes: int) -> Reach:
        index, shape = self._index, ask.shape
        machines = [empty.machine for empty, alike in index.kinds.values() if alike & nodes and shape.needs_devices]
        cards = frozenset([card for machine in machines for card in machine.cards_for(shape.size, shape.wants)])
        if (reach := self._by_value.get((nodes, cards))) is None:
            reach = self._by_value[nodes, cards] = Reach(nodes, cards)
            reach.is_everything = nodes == index.all and all(reach.includes(card) for card in index.by_card)
        return reach

    def _count(self, ask: Ask, containers: int) -> None:
        if not (change := containers - ask.demanded):
            return
        job, size = ask.job, ask.size
        if containers and ask.demanded and len(self.leaves_with) == 1:  # The usual end of a task, with less to look up.
            ask.demanded_in.add(size, change)
            ask.demanded = containers
            return
        reach = ask.reach = self.reach_of(ask)
        if (by_reach := self.of_leaf.get(job.leaf)) is None:
            by_reach = self.of_leaf[job.leaf] = {}
        if (work := by_reach.get(reach)) is None:
            work = by_reach[reach] = Work()
            self._note_reach(reach, 1)
        work.size.add(size, change)
        ask.demanded_in = work.size
        if not (containers and ask.demanded):
            add_count(work.jobs, job, 1 if containers else -1)
            self.amounts_version += bool(size.named)
        # A leaf that has one reach is owed its part however little it asks for.
        self.amounts_version += len(by_reach) > 1
        ask.demanded = containers
        if not containers:
            ask.reach = None
        if not work.jobs:
            del by_reach[reach]
            self._note_reach(reach, -1)
            if not by_reach:
                del self.of_leaf[job.leaf]

    def _note_reach(self, reach: Reach, sign: int) -> None:
        add_count(self.leaves_with, reach, sign)
        self.reaches_version += 1
