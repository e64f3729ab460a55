"""Where, and how soon, an ask that lacks room is likely to have it."""

import math
from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from treadle.scheduling.backfill.reservation import Rank, Reservation
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.feasibility import lack, rejection
from treadle.scheduling.placement.gangs import plan_gang
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.plan import Plan
from treadle.scheduling.sparse import add_count
from treadle.scheduling.work import Ask, Container


class Forecast:
    """How one node would come to have room, if its containers ended in their likeliest order."""

    def __init__(self, node: Node, ask: Ask, lingering_before: float, ledger: Ledger) -> None:
        self.node = node
        self._ask = ask
        self._lingering_before = lingering_before
        self._ledger = ledger
        self._reclaims = ledger.reclaims and not ask.job.leaf.is_reclaimable
        self._leaving: list[Container] | None = None
        self._gone = 0

    def best_case(self) -> Rank:
        """The rank that it would have if any one container made the room."""
        if lack(self.node, self._ask) is None:
            return self._rank_if(-math.inf, math.inf)
        first_end, last_start = math.inf, -math.inf
        for container in self._containers():
            first_end = min(first_end, self._gone_by(container))
            last_start = max(last_start, container.started_at)
        return self._rank_if(first_end, last_start)

    def rank(self, plan: Plan) -> Rank | None:
        mark, gone = plan.mark(), self._gone
        in_the_way = self.make_room(plan)
        plan.rewind(mark)
        self._gone = gone
        if in_the_way is None:
            return None
        return self._rank_if(self.start_after(in_the_way), self.oldest_endless(in_the_way))

    def make_room(self, plan: Plan) -> list[Container] | None:
        """Vacate containers until the shape fits. Returns all that are gone by then, or `None` if it never fits."""
        if self._leaving is None:
            self._leaving = sorted(self._containers(), key=self._likely_to_end_first)
        while lack(self.node, self._ask) is not None:
            if self._gone == len(self._leaving):
                return None
            plan.vacate(self._leaving[self._gone])
            self._gone += 1
        return self._leaving[: self._gone]

    def start_after(self, in_the_way: list[Container]) -> float:
        gone_by, calendar = self._gone_by(in_the_way[-1]) if in_the_way else -math.inf, self._ledger.calendar
        return calendar.opening(self.node, self._ask, gone_by) if calendar.windows else gone_by

    def oldest_endless(self, in_the_way: list[Container]) -> float:
        """When the first of those with no time limit started."""
        return min([c.started_at for c in in_the_way if self._gone_by(c) == math.inf], default=math.inf)

    def gives_way(self, container: Container) -> bool:
        return self._reclaims and container.ask.job.leaf.is_reclaimable

    def _gone_by(self, container: Container) -> float:
        return min(container.ends_by, container.protected_until()) if self.gives_way(container) else container.ends_by

    def _likely_to_end_first(self, container: Container) -> tuple[float, bool, float]:
        return self._gone_by(container), container.ask.is_master, -container.started_at

    def _containers(self) -> list[Container]:
        return [*self._ledger.containers_on[self.node].values(), *self._ledger.placeholders.get(self.node, ())]

    def _rank_if(self, ends_by: float, started_at: float) -> Rank:
        lingers = ends_by == math.inf and started_at <= self._lingering_before
        return ends_by, lingers, self._ask.shape.size_on(self.node).part_missing_in(self.node.free), self.node.slot


def reserve_among(nodes: int, ask: Ask, since: float, now: float, ledger: Ledger) -> Reservation | None:
    """The nodes that have room soonest for an ask that has been blocked `since` then; `None` if they never have."""
    reservation, plan = Reservation(ask), Plan(ledger)
    forecasts = [Forecast(node, ask, (since + now) / 2, ledger) for node in ledger.index.nodes(nodes)]
    return reservation if plan_gang(ask, ask.batch, _soonest_first(forecasts, reservation, since, plan), plan) else None


def _soonest_first(forecasts: list[Forecast], reservation: Reservation, since: float, plan: Plan) -> Iterator[Node]:
    # A true rank takes a trial, so each node is ranked by its best case until it comes to the front.
    heap = [(forecast.best_case(), False, forecast) for forecast in forecasts]
    heapify(heap)
    while heap:
        reservation.rank, is_ranked, forecast = heappop(heap)
        if is_ranked:
            in_the_way, node = forecast.make_room(plan), forecast.node
            if in_the_way is None or rejection(node, reservation.ask, plan.ledger) is not None:
                continue
            add_count(reservation.containers_on, node, 1)
            reservation.nodes |= node.bit
            reservation.awaited |= {c.ask.job for c in in_the_way if c.ask.is_master and not forecast.gives_way(c)}
            reservation.start = max(reservation.start, forecast.start_after(in_the_way))
            if reservation.rank[:2] == (math.inf, False):
                reservation.lingers_from = min(
                    reservation.lingers_from, 2 * forecast.oldest_endless(in_the_way) - since
                )
            yield node
        if (rank := forecast.rank(plan)) is not None:
            heappush(heap, (rank, True, forecast))
