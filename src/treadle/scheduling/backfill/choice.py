"""Which nodes an ask compares for its reservation, and how long the answer holds."""

from itertools import islice
from typing import Final

from treadle.model.constraints import cardinalities
from treadle.scheduling.backfill.earliest_start import reserve_among
from treadle.scheduling.backfill.reservation import Reservation
from treadle.scheduling.nodes.index import ALL_NODES, NodeIndex
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.maximums import owners_of_maximums
from treadle.scheduling.placement.placer import Placer
from treadle.scheduling.placement.quotas import quota_owners
from treadle.scheduling.work import Ask

# In a large cluster a reservation compares a sample, beside the nodes that it had and those that just freed room.
# Any other node is compared when a later task is about to take it. That would cost a gang too much, so it samples more.
FEW_NODES: Final = 256
SAMPLE: Final = 16


class Choice:
    """What an ask reserved among some nodes. It is kept, from pass to pass, until something could change it."""

    def __init__(self, ask: Ask, reservation: Reservation | None, available: int, compared: int) -> None:
        self.reservation = reservation
        self.available = available
        self.compared = compared
        """The nodes that are known to be no better."""
        self.is_exact = available.bit_count() <= ask.batch + SAMPLE
        self.own = 0 if reservation is None else reservation.nodes
        counts_tags = any(ask.gang or test.namespace.kind == "not-self" for test in cardinalities(ask.constraint))
        self.is_volatile = counts_tags or bool(quota_owners(ask) or owners_of_maximums(ask))
        """What happens on any node can outdate it, in a way that the available nodes do not show."""
        self.watched = ALL_NODES if self.is_volatile else available if self.is_exact and self.own else self.own
        """The nodes on which freed room outdates it."""

    def holds(self, available: int, improved: int, now: float) -> bool:
        if self.watched & improved:
            return False
        if self.reservation is None:
            return not available & ~self.available
        has_its_nodes = available == self.available if self.is_exact else not self.own & ~available
        return has_its_nodes and now < self.reservation.lingers_from


def choose(
    ask: Ask, available: int, now: float, since: float | None, previous: int, placer: Placer, ledger: Ledger
) -> Choice:
    """`previous` is the nodes that the ask last reserved."""
    since, compared = now if since is None else since, 0
    best: Reservation | None = None
    for domain in placer.domains.of(ask):
        nodes = available & domain.nodes
        sample = _sample(ask, nodes, previous, ledger.index)
        with ask.taking(domain.model):
            reservation = reserve_among(sample, ask, since, now, ledger)
            if reservation is None and sample != nodes:
                reservation, sample = reserve_among(nodes, ask, since, now, ledger), nodes
        compared |= sample
        if reservation is not None and (best is None or reservation.rank < best.rank):
            best = reservation
    return Choice(ask, best, available, compared)


def _sample(ask: Ask, nodes: int, previous: int, index: NodeIndex) -> int:
    count = nodes.bit_count()
    is_thorough = not previous and (ask.gang or count <= FEW_NODES)
    size = ask.batch + (FEW_NODES if is_thorough else SAMPLE)
    if count <= size:
        return nodes
    for node in (*index.recently_freed, *islice(index.nodes(nodes), size)):
        previous |= node.bit
    return previous & nodes
