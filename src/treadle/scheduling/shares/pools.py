"""Shares where nodes differ. Nodes that no present work tells apart are one pool, so the cost follows the pools."""

from collections import defaultdict
from typing import Final

from treadle.model.queues import NO_PARTITION
from treadle.model.resources import FPGAS, GPUS, UNLIMITED, Resources
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.shares.demand import Demand
from treadle.scheduling.shares.max_min import Claimant, Lots, share_out
from treadle.scheduling.work import Reach
from treadle.topology.machine import CardKind

# Amounts are divided in far finer units than anyone asks for, so that what rounding leaves over is never a whole one.
FINE: Final = 1 << 32
ROUNDING: Final = 1 << 16
DIVISIONS_KEPT: Final = 1 << 14


class Supply:
    """One resource, in lots: what a pool has of it or, for cards, of one kind."""

    def __init__(self) -> None:
        self.lots: list[tuple[int, CardKind | None]] = []
        self.amounts: list[int] = []
        self._within: dict[Reach, Lots] = {}

    def add(self, pool: int, card: CardKind | None, amount: int) -> None:
        if amount:
            self.lots.append((pool, card))
            self.amounts.append(amount * FINE)

    def within(self, reach: Reach) -> Lots:
        if reach not in self._within:
            self._within[reach] = tuple(
                number
                for number, (pool, card) in enumerate(self.lots)
                if pool & reach.nodes and (card is None or reach.includes(card))
            )
        return self._within[reach]


class Divisions:
    """The last division of each resource among a parent's children. A change of demand leaves most as they were."""

    def __init__(self) -> None:
        self._last: dict[object, tuple[list[int], list[Claimant], list[list[int]]]] = {}

    def share_out(self, key: object, supply: list[int], claimants: list[Claimant]) -> list[list[int]]:
        last = self._last.get(key)
        if last is None or last[0] != supply or last[1] != claimants:
            if last is None and len(self._last) >= DIVISIONS_KEPT:
                self._last.clear()
            last = self._last[key] = supply, claimants, share_out(supply, claimants)
        return last[2]


class Pools:
    """For as long as the nodes, and the reaches of the work, stay the same."""

    def __init__(self, demand: Demand, ledger: Ledger, by_partition: bool, divisions: Divisions) -> None:
        self._demand = demand
        self._divisions = divisions
        self._needs: dict[tuple[Queue, str, str], dict[Lots, int]] = {}
        self._supplies: dict[str, Supply] = defaultdict(Supply)
        self._shares: dict[tuple[Queue, str], list[int]] = {}
        self._partitions = ledger.index.partitions() if by_partition else {NO_PARTITION: ledger.index.all}
        pools = list(filter(None, self._partitions.values()))
        for reach in demand.leaves_with:
            pools = [part for pool in pools for part in (pool & reach.nodes, pool & ~reach.nodes) if part]
        for pool in sorted(pools):
            size, cards = ledger.size_to_share(pool)
            for name, amount in size.amounts().items():
                self._supplies[name].add(pool, None, 0 if name in (GPUS, FPGAS) else amount)
            for card, amount in sorted(cards.items()):
                self._supplies[card[0]].add(pool, card, amount)

    def forget_shares(self) -> None:
        self._shares.clear()
        self._needs.clear()

    def share(self, queue: Queue, reach: Reach | None = None) -> Resources:
        """In all, or on what one reach covers. The root's is all that there is."""
        amounts = {}
        for name, supply in self._supplies.items():
            of_lots = self._of_lots(queue, name)
            amount = sum(of_lots) if reach is None else sum(of_lots[lot] for lot in supply.within(reach))
            amounts[name] = (amount + ROUNDING) // FINE
        return Resources.of(amounts)

    def _of_lots(self, queue: Queue, name: str) -> list[int]:
        if (parent := queue.parent_queue) is None:
            return self._supplies[name].amounts
        if (queue, name) not in self._shares:
            siblings = [child for _, child in sorted(parent.children.items()) if child is queue or child.has_a_share()]
            whole, parts = self._of_lots(parent, name), []
            for partition, nodes in self._partitions.items():
                there = whole
                if len(self._partitions) > 1:
                    lots = self._supplies[name].lots
                    there = [amount if pool & nodes else 0 for amount, (pool, _) in zip(whole, lots, strict=True)]
                claimants = [self._claimant(child, name, partition, there) for child in siblings]
                parts.append(self._divisions.share_out((parent.path, name, partition), there, claimants))
            for number, child in enumerate(siblings):
                own = [part[number] for part in parts]
                self._shares[child, name] = own[0] if len(own) == 1 else list(map(sum, zip(*own, strict=True)))
        return self._shares[queue, name]

    def _claimant(self, queue: Queue, name: str, partition: str, supply: list[int]) -> Claimant:
        """To need more than there is changes nothing, so it is not told apart."""
        needs = sorted(self._needs_below(queue, name, partition).items())
        weight, low, high = queue.allotments[partition].claim(name)
        cut = {lots: min(amount, sum([supply[lot] for lot in lots])) for lots, amount in needs}
        return Claimant((weight, low * FINE, high * FINE), cut)

    def _needs_below(self, queue: Queue, name: str, partition: str) -> dict[Lots, int]:
        if not queue.has_a_share():
            return {}
        if (needs := self._needs.get((queue, name, partition))) is None:
            needs = {} if queue.children else self._needs_of(queue, name, self._partitions[partition])
            for child in queue.children.values():
                for lots, amount in self._needs_below(child, name, partition).items():
                    needs[lots] = needs.get(lots, 0) + amount
            self._needs[queue, name, partition] = needs
        return needs

    def _needs_of(self, leaf: Queue, name: str, nodes: int) -> dict[Lots, int]:
        """The work that most outgrows its nodes claims without limit, as a queue does in Hadoop.

        The rest claims only what it asks for. Else one small task that could run on idle nodes would count as all of
        them, and cost its queue its part of the nodes that it really needs.
        """
        supply = self._supplies[name]
        needs: dict[Lots, int] = {}
        for reach, work in self._demand.of_leaf.get(leaf, {}).items():
            lots = supply.within(reach)
            if len(self._partitions) > 1:
                lots = tuple([lot for lot in lots if supply.lots[lot][0] & nodes])
            if lots and (amount := work.size.get(name)):
                needs[lots] = needs.get(lots, 0) + amount * FINE

        def pressure(lots: Lots) -> tuple[float, int, Lots]:
            there = sum(supply.amounts[lot] for lot in lots)
            return needs[lots] / there, there, lots

        if needs:
            needs[max(needs, key=pressure)] = UNLIMITED * FINE
        return needs
