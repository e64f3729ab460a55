"""Where, and how soon, an ask that lacks room is likely to have it."""

import math
from collections.abc import Iterable, Iterator
from heapq import heapify, heappop, heappush

from treadle.scheduling.backfill.reservation import Rank, Reservation
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import lack, rejection
from treadle.scheduling.placement.gangs import plan_gang
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.plan import Plan
from treadle.scheduling.sparse import add_count
from treadle.scheduling.work import Ask, Container


class Departures:
    """When the containers of one node will be gone. With `reclaims`, reclaimable ones go once they are unprotected."""

    def __init__(self, containers: list[Container], reclaims: bool, made_at: int) -> None:
        self.made_at = made_at
        self.first_end, self.last_start = math.inf, -math.inf
        self._reclaims = reclaims
        self._containers = containers
        self._is_sorted = False
        for container in containers:
            self.first_end = min(self.first_end, self.gone_by(container))
            self.last_start = max(self.last_start, container.started_at)

    def in_order(self) -> list[Container]:
        """The likeliest to end first."""
        if not self._is_sorted:
            self._containers.sort(key=lambda each: (self.gone_by(each), each.ask.is_master, -each.started_at))
            self._is_sorted = True
        return self._containers

    def gives_way(self, container: Container) -> bool:
        return self._reclaims and container.ask.job.leaf.is_reclaimable

    def gone_by(self, container: Container) -> float:
        return min(container.ends_by, container.protected_until()) if self.gives_way(container) else container.ends_by

    def oldest_endless(self, containers: list[Container]) -> float:
        """When the first of those with no time limit started."""
        started_at = math.inf
        for container in containers:
            if self.gone_by(container) == math.inf:
                started_at = min(started_at, container.started_at)
        return started_at


class Forecasts:
    """How nodes would come to have room, if their containers ended in their likeliest order."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._plain: dict[Node, Departures] = {}
        self._reclaiming: dict[Node, Departures] = {}

    def forget(self) -> None:
        self._plain.clear()
        self._reclaiming.clear()

    def best_case(self, node: Node, ask: Ask, since: float, now: float) -> Rank:
        """The rank that the node would have if any one container made the room."""
        missing = ask.shape.size_on(node).part_missing_in(node.free)
        if not missing and lack(node, ask) is None:
            return -math.inf, False, missing, node.slot
        departures = self._departures(node, ask)
        lingers = departures.first_end == math.inf and departures.last_start <= (since + now) / 2
        return departures.first_end, lingers, missing, node.slot

    def reserve_among(self, nodes: Iterable[Node], ask: Ask, since: float, now: float) -> Reservation | None:
        """The nodes that have room soonest for an ask that has been blocked `since` then; `None` if they never have."""
        reservation, plan = Reservation(ask), Plan(self._ledger)
        heap = [(self.best_case(node, ask, since, now), node) for node in nodes]
        heapify(heap)
        choices = self._soonest_first(heap, reservation, since, now, plan)
        return reservation if plan_gang(ask, ask.batch, choices, plan) else None

    def _soonest_first(
        self, heap: list[tuple[Rank, Node]], reservation: Reservation, since: float, now: float, plan: Plan
    ) -> Iterator[Node]:
        """A true rank takes a trial, so each node is ranked by its best case until it comes to the front."""
        ask = reservation.ask
        gone: dict[Node, int] = {}
        while heap:
            node, mark = heappop(heap)[1], plan.mark()
            departures, missing = self._departures(node, ask), ask.shape.size_on(node).part_missing_in(node.free)
            if (in_the_way := _make_room(node, ask, departures.in_order(), gone.get(node, 0), plan)) is None:
                plan.rewind(mark)
                continue
            start, oldest = self._start_after(in_the_way, node, ask, departures), departures.oldest_endless(in_the_way)
            rank = start, start == math.inf and oldest <= (since + now) / 2, missing, node.slot
            if heap and heap[0][0] < rank:
                plan.rewind(mark)
                heappush(heap, (rank, node))
            elif rejection(node, ask, self._ledger) is None:
                gone[node] = len(in_the_way)
                add_count(reservation.containers_on, node, 1)
                reservation.nodes |= node.bit
                reservation.rank, reservation.start = rank, max(reservation.start, start)
                for container in in_the_way:
                    if container.ask.is_master and not departures.gives_way(container):
                        reservation.awaited.add(container.ask.job)
                if start == math.inf and not rank[1]:
                    reservation.lingers_from = min(reservation.lingers_from, 2 * oldest - since)
                yield node
                heappush(heap, ((-math.inf, False, 0.0, node.slot), node))

    def _start_after(self, in_the_way: list[Container], node: Node, ask: Ask, departures: Departures) -> float:
        gone_by, calendar = departures.gone_by(in_the_way[-1]) if in_the_way else -math.inf, self._ledger.calendar
        return calendar.opening(node, ask, gone_by) if calendar.windows else gone_by

    def _departures(self, node: Node, ask: Ask) -> Departures:
        ledger = self._ledger
        reclaims = ledger.reclaims and not ask.job.leaf.is_reclaimable
        known = self._reclaiming if reclaims else self._plain
        departures = known.get(node)
        if departures is None or departures.made_at < node.changed_at:
            containers = [*ledger.containers_on[node].values(), *ledger.placeholders.get(node, ())]
            departures = known[node] = Departures(containers, reclaims, ledger.index.changes)
        return departures


def _make_room(node: Node, ask: Ask, leaving: list[Container], gone: int, plan: Plan) -> list[Container] | None:
    """Vacate further containers until the shape fits. Returns all that are gone by then, or `None` if it never fits."""
    while lack(node, ask) is not None:
        if gone == len(leaving):
            return None
        plan.vacate(leaving[gone])
        gone += 1
    return leaving[:gone]
