"""Which nodes an ask compares for its reservation, and how long the answer holds."""

from itertools import islice
from typing import Final

from treadle.model.constraints import cardinalities
from treadle.scheduling.backfill.earliest_start import Forecasts
from treadle.scheduling.backfill.reservation import Reservation
from treadle.scheduling.backlog.entry import Entry
from treadle.scheduling.nodes.index import ALL_NODES, NodeIndex, has
from treadle.scheduling.nodes.node import Node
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

    def __init__(self, entry: Entry, reservation: Reservation | None, available: int, index: NodeIndex) -> None:
        ask = entry.ask
        self.entry = entry
        self.reservation = reservation
        self.own = [] if reservation is None else list(reservation.containers_on)
        self.is_sampled = reservation is not None and available.bit_count() > ask.batch + SAMPLE
        self._available = 0 if self.is_sampled else available
        self._rivals = [] if self.is_sampled or reservation is None else list(index.nodes(available))
        self._made_at = index.changes
        self._compared_at: dict[Node, int] = {}
        counts_tags = ask.constraint is not None and any(
            ask.gang or test.namespace.kind == "not-self" for test in cardinalities(ask.constraint)
        )
        has_maximums = ask.shape.may_take_devices and bool(quota_owners(ask) or owners_of_maximums(ask))
        self._is_volatile = counts_tags or has_maximums
        """What happens on any node can outdate it, in a way that the available nodes do not show."""

    def is_outdated(self, counts_changed_at: int) -> bool:
        """By what has started or ended since. A start makes a node no better, so it matters only on its own."""
        if self._is_volatile and counts_changed_at > self._made_at:
            return True
        return any(node.changed_at > self._made_at for node in self.own) or any(
            node.improved_at > self._made_at for node in self._rivals
        )

    def holds_beside(self, taken: dict[Node, Reservation], permitted: int) -> bool:
        """For a sample: whether it may still have its nodes."""
        return all(node not in taken and has(permitted, node) for node in self.own)

    def holds_among(self, available: int) -> bool:
        """For one that compared all nodes."""
        return not available & ~self._available if self.reservation is None else available == self._available

    def is_worth_comparing(self, node: Node) -> bool:
        """Once, until the node frees room again."""
        is_new = self._compared_at.get(node, -1) < node.improved_at
        self._compared_at[node] = node.improved_at
        return is_new

    def move_to(self, better: Reservation, index: NodeIndex) -> None:
        self.reservation, self.own, self._made_at = better, list(better.containers_on), index.changes


def choose(
    ask: Ask, available: int, since: float, now: float, previous: list[Node], placer: Placer, forecasts: Forecasts
) -> Reservation | None:
    """`previous` is the nodes that the ask last reserved."""
    best: Reservation | None = None
    index = placer.index
    for domain in placer.domains.of(ask):
        nodes = available if domain.nodes == ALL_NODES else available & domain.nodes
        sample = _sample(ask, nodes, previous, index)
        with ask.taking(domain.model):
            reservation = None if sample is None else forecasts.reserve_among(sample, ask, since, now)
            reservation = reservation or forecasts.reserve_among(index.nodes(nodes), ask, since, now)
        if reservation is not None and (best is None or reservation.rank < best.rank):
            best = reservation
    return best


def _sample(ask: Ask, nodes: int, previous: list[Node], index: NodeIndex) -> dict[Node, None] | None:
    """`None` if the nodes are few enough to compare them all."""
    count = nodes.bit_count()
    is_thorough = not previous and (ask.gang or count <= FEW_NODES)
    size = ask.batch + (FEW_NODES if is_thorough else SAMPLE)
    if count <= size:
        return None
    sample = dict.fromkeys(islice(index.nodes(nodes), size))
    for node in [*previous, *index.recently_freed]:
        if node not in sample and node.usable and has(nodes, node):
            sample[node] = None
    return sample
