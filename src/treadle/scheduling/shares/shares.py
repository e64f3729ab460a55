"""Fair shares, computed only when someone asks. Where nodes are alike they are Hadoop's, to the last MiB."""

from treadle.model.queues import NO_PARTITION
from treadle.model.resources import FPGAS, GPUS, Resources
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.queues.tree import Queue, QueueTree
from treadle.scheduling.shares.demand import Demand
from treadle.scheduling.shares.division import Claim, divide
from treadle.scheduling.shares.pools import Divisions, Pools
from treadle.scheduling.work import Reach


class Shares:
    """Steady shares count every queue, and all nodes. Instantaneous ones count the queues with an admitted job."""

    def __init__(self, tree: QueueTree, demand: Demand, ledger: Ledger) -> None:
        self._tree = tree
        self._demand = demand
        self._ledger = ledger
        self._instantaneous: dict[tuple[Queue, str], Resources] = {}
        self._steady: dict[tuple[Queue, str], Resources] = {}
        self._in_reach: dict[tuple[Queue, Reach | None], Resources] = {}
        self._pools: Pools | None = None
        self._divisions = Divisions()
        self._version = demand.version()

    def forget(self) -> None:
        self._instantaneous.clear()
        self._steady.clear()
        self._forget_pooled()

    def instantaneous(self, queue: Queue, reach: Reach | None = None) -> Resources:
        """With a `reach`, the part of the share that lies there."""
        if queue.parent_queue is None:
            return self._tree.cluster
        if not queue.has_a_share():
            return Resources()
        if (pools := self._current_pools()) is None:
            return self._of_alike_nodes(queue, NO_PARTITION, active_only=True)
        if (queue, reach) not in self._in_reach:
            self._in_reach[queue, reach] = pools.share(queue) if reach is None else self._part_in(reach, queue, pools)
        return self._in_reach[queue, reach]

    def steady(self, queue: Queue) -> Resources:
        if queue.parent_queue is None:
            return self._tree.cluster
        partitions = () if queue.is_reclaimable else self._tree.partitions
        return Resources.total(self._of_alike_nodes(queue, each, active_only=False) for each in partitions)

    def nodes_are_alike(self) -> bool:
        return self._current_pools() is None

    def _current_pools(self) -> Pools | None:
        demand = self._demand
        if self._version != demand.version():
            self._forget_pooled()
            if self._ledger.index.by_card:
                self._instantaneous.clear()
            if self._version[0] != demand.reaches_version:
                by_partition = len(self._tree.partitions) > 1
                are_alike = not by_partition and demand.nodes_are_alike()
                self._pools = None if are_alike else Pools(demand, self._ledger, by_partition, self._divisions)
            self._version = demand.version()
        return self._pools

    def _forget_pooled(self) -> None:
        self._in_reach.clear()
        if self._pools is not None:
            self._pools.forget_shares()

    def _part_in(self, reach: Reach, queue: Queue, pools: Pools) -> Resources:
        """Cards come with their part of the nodes' cores and memory, however much of those the queue has elsewhere."""
        share = pools.share(queue, reach)
        if not reach.card_resources:
            return share
        whole = pools.share(self._tree.root, reach)
        part = max(share.get(name) / (whole.get(name) or 1) for name in reach.card_resources)
        memory, millicores = int(whole.memory * part), int(whole.millicores * part)
        return Resources(max(share.memory, memory), max(share.millicores, millicores), share.named)

    def _of_alike_nodes(self, queue: Queue, partition: str, active_only: bool) -> Resources:
        if (parent := queue.parent_queue) is None:
            return self._tree.partitions[partition]
        known = self._instantaneous if active_only else self._steady
        if (queue, partition) not in known:
            siblings = [q for q in parent.children.values() if not q.is_reclaimable and (q.active or not active_only)]
            whole = self._of_alike_nodes(parent, partition, active_only)
            parts = {
                name: divide(whole.get(name), self._claims(siblings, partition, name, active_only))
                for name in self._tree.partitions[partition].amounts()
            }
            for index, sibling in enumerate(siblings):
                known[sibling, partition] = Resources.of({name: amounts[index] for name, amounts in parts.items()})
        return known[queue, partition]

    def _claims(self, siblings: list[Queue], partition: str, name: str, active_only: bool) -> list[Claim]:
        """Cards are owed only to the queues whose work takes any."""
        takers = self._demand.takers_of(name) if active_only and name in (GPUS, FPGAS) else set(siblings)
        return [queue.allotments[partition].claim(name) if queue in takers else (0, 0, 0) for queue in siblings]
