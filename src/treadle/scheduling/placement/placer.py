"""Choosing a node: a preferred place first, then the fewest cards to program, the fewest GPUs stranded, the fewest
free devices, the oldest node.

So tasks pack, whole machines stay free, and tasks without devices keep off free devices while they can.
A gang takes the fewest nodes first, then the fewest racks.
"""

from collections.abc import Iterator
from itertools import chain, takewhile
from operator import itemgetter
from typing import Final

from treadle.model.constraints import AllOf, Cardinality, Constraint, LabelTest
from treadle.model.resources import FPGAS, GPUS, MILLI, Resources
from treadle.scheduling.nodes.index import ALL_NODES, above
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.domains import Domains
from treadle.scheduling.placement.feasibility import capable_of, labels_allow, names_allow, rejection
from treadle.scheduling.placement.fragmentation import GpuDemand
from treadle.scheduling.placement.gangs import has_places, most_compact, places_in, plan_gang
from treadle.scheduling.placement.ledger import Ledger
from treadle.scheduling.placement.maximums import within_maximums
from treadle.scheduling.placement.plan import Plan
from treadle.scheduling.placement.quotas import quota_owners, within_quota
from treadle.scheduling.placement.vacancies import Vacancies
from treadle.scheduling.tags import owner_of
from treadle.scheduling.work import Ask, Shape

# A task that would strand GPUs wherever it goes is compared on only so many nodes, the fullest with room for it.
ENOUGH_CHOICES: Final = 64
# A gang that has found room is compared on only so many nodes more than it has tasks.
ENOUGH_FOR_A_GANG: Final = 256


class NodeFilter:
    """Keeps tasks off nodes that have room for them, as a reservation does."""

    def admits(self, node: Node, shape: Shape, time_limit_s: float) -> bool:
        raise NotImplementedError

    def concerns(self, node: Node) -> bool:
        """If not, it admits every task there."""
        raise NotImplementedError


class Placer:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.index = ledger.index
        self.gpu_demand = GpuDemand()
        self.domains = Domains(ledger.index)

    def nodes_for(self, ask: Ask, vacancies: Vacancies | None = None, only: NodeFilter | None = None) -> list[Node]:
        """A node for the ask's next container, or one for each of a gang's; none if it cannot start.

        Without the backlog's `vacancies` for its shape, the search begins afresh.
        """
        if vacancies is None:
            vacancies = Vacancies(ask.shape, self.index)
        if not ask.gang:
            node = self._best(ask, vacancies, ALL_NODES, only)
            return [] if node is None else [node]
        if not has_places(ask, map(_with_its_room, vacancies.with_room(ALL_NODES))):
            return []
        placements, sought = [], self.index.sought_within(vacancies.capable) if ask.shape.needs_gpus else 0
        for domain in self.domains.of(ask):
            with ask.taking(domain.model):
                if nodes := self._gang_in(domain.nodes, ask, vacancies, only):
                    placements.append(((domain.model is None, *_spread(nodes, sought)), nodes))
        return min(placements, key=itemgetter(0))[1] if placements else []

    def model_on(self, nodes: list[Node], ask: Ask) -> str | None:
        """For a gang that can start on those nodes: the one model that it takes, where they have several."""
        if not ask.gang or all(len(node.gpu_models()) < 2 for node in nodes):
            return None
        bits = sum({node.bit for node in nodes})
        for domain in self.domains.of(ask):
            with ask.taking(domain.model):
                fitting = takewhile(lambda node: self._takes(node, ask, None), nodes)
                if not bits & ~domain.nodes and plan_gang(ask, len(nodes), fitting, Plan(self._ledger)):
                    return domain.model
        return None

    def allowed(self, ask: Ask, vacancies: Vacancies | None = None) -> int:
        """The nodes that may take it once room is freed."""
        capable = capable_of(ask.shape, self.index) if vacancies is None else vacancies.capable
        permitted = self.permitted(ask)
        return capable if permitted == ALL_NODES else capable & permitted

    def permitted(self, ask: Ask) -> int:
        """The nodes that its user, constraint, maximums, windows and wishes may allow, room aside."""
        bits = ALL_NODES if ask.constraint is None else self._may_satisfy(ask.constraint, ask.job.id)
        if self.index.private:
            bits &= self.index.open_to(ask.job.user.name)
        if ask.avoid_nodes or ask.on_nodes:
            bits &= names_allow(ask, self.index)
        if self._ledger.calendar.windows:
            bits &= ~self._ledger.calendar.closed_to(ask)
        if ask.shape.needs_gpus and quota_owners(ask):
            bits &= within_quota(ask, self.index)
        if ask.shape.exclusive:
            bits &= within_maximums(ask, self.index)
        if ask.confined:
            on_nodes, on_racks = self.preferred(ask)
            bits &= on_nodes | on_racks
        return bits

    def preferred(self, ask: Ask) -> tuple[int, int]:
        nodes_in = self.index.nodes_in
        return sum(nodes_in("node", n) for n in ask.prefer_nodes), sum(nodes_in("rack", r) for r in ask.prefer_racks)

    def _gang_in(self, domain: int, ask: Ask, vacancies: Vacancies, only: NodeFilter | None) -> list[Node]:
        # One that prefers some places, and does not fit in those, goes as single tasks would.
        compact: list[Node] = []
        for nodes in self.preferred(ask) if ask.prefer_nodes or ask.prefer_racks else [ALL_NODES]:
            compact = compact or most_compact(self._places(domain & nodes, ask, vacancies, only), ask.count)
        # Tags can rule the compact nodes out as they fill, and then the rest go as single tasks would.
        filling = [self._filling(node, ask, only) for node in compact]
        choices = chain(*filling, iter(lambda: self._best(ask, vacancies, domain, only), None))
        candidates = vacancies.candidates
        planned = plan_gang(ask, ask.count, choices, Plan(self._ledger))
        vacancies.reconsider(candidates)  # Nodes that the trial filled have room again.
        return planned

    def _places(self, domain: int, ask: Ask, vacancies: Vacancies, only: NodeFilter | None) -> dict[Node, int]:
        """How many of the gang's tasks each node would take, in the order in which single tasks try them."""
        shape, places, total = ask.shape, dict[Node, int](), 0
        bits = domain & self.permitted(ask)
        programmed = bits & self.index.by_free_bitstream.get(shape.wants.bitstream_sha256 or "", 0)
        for nodes in [
            *self._fullest_first(ask, vacancies, programmed),
            *self._fullest_first(ask, vacancies, bits ^ programmed),
        ]:
            for node in vacancies.with_room(nodes):
                if self._takes(node, ask, only):
                    places[node] = self._places_on(node, ask, only)
                    total += places[node]
                    if places[node] == ask.count or (
                        total >= ask.count and len(places) >= ask.count + ENOUGH_FOR_A_GANG
                    ):
                        return places
        return places

    def _places_on(self, node: Node, ask: Ask, only: NodeFilter | None) -> int:
        """It takes one. A trial is slow, so amounts and whole cards are counted where nothing else matters."""
        shape, most = ask.shape, places_in(node.free, node, ask)
        cards, part = divmod(shape.size.get(GPUS), MILLI)
        if cards:
            most = min(most, node.gpu_rests.count(MILLI) // cards)
        is_bound = shape.wants.numa or ask.constraint or (only is not None and only.concerns(node))
        picks_cards = part or shape.size.get(FPGAS) or (cards and (node.machine.gpus.is_mixed() or quota_owners(ask)))
        if most == 1 or not (is_bound or picks_cards or (node.keep_per_gpu and not cards)):
            return most
        places = 0
        with Plan(self._ledger) as plan:
            while places < ask.count and self._takes(node, ask, only):
                plan.place(ask, node)
                places += 1
        return places

    def _filling(self, node: Node, ask: Ask, only: NodeFilter | None) -> Iterator[Node]:
        while self._takes(node, ask, only):
            yield node

    def _best(self, ask: Ask, vacancies: Vacancies, bits: int, only: NodeFilter | None) -> Node | None:
        is_restricted = ask.constraint or ask.avoid_nodes or ask.on_nodes or ask.confined or ask.shape.may_take_devices
        if (is_restricted or self.index.private or self._ledger.calendar.windows) and not vacancies.are_few():
            bits &= self.permitted(ask)
        if ask.prefer_nodes or ask.prefer_racks:
            for preferred in self.preferred(ask):
                if node := self._by_cards(ask, vacancies, bits & preferred, only):
                    return node
        sought = self.index.sought_within(vacancies.capable) if ask.shape.needs_gpus else 0
        unsought = self._by_cards(ask, vacancies, bits & ~sought, only) if sought else None
        return unsought or self._by_cards(ask, vacancies, bits, only)

    def _by_cards(self, ask: Ask, vacancies: Vacancies, bits: int, only: NodeFilter | None) -> Node | None:
        if ask.shape.exclusive:
            for nodes in self._fullest_first(ask, vacancies, bits):
                if node := self._first(ask, vacancies, nodes, only):
                    return node
            return None
        if ask.shape.wants.bitstream_sha256 is not None:
            return self._by_bitstream(ask, vacancies, bits, only)
        by_free_devices = self.index.by_free_devices
        if len(by_free_devices) == 1 and 0 in by_free_devices:
            return self._first(ask, vacancies, bits, only)
        return self._least_stranding(ask, vacancies, bits, only)

    def _least_stranding(self, ask: Ask, vacancies: Vacancies, bits: int, only: NodeFilter | None) -> Node | None:
        best: Node | None = None
        least, choices = 0, 0
        for nodes in self._fullest_first(ask, vacancies, bits):
            for node in vacancies.with_room(nodes):
                stranded = self.gpu_demand.stranded_by(ask, node)
                if (best is None or stranded < least) and self._takes(node, ask, only):
                    best, least = node, stranded
                choices += 1
                if best is not None and (not least or choices >= ENOUGH_CHOICES):
                    return best
        return best

    def _fullest_first(self, ask: Ask, vacancies: Vacancies, bits: int) -> Iterator[int]:
        """The sets of nodes with equally many devices free, and enough for the ask. Whole nodes go by their size."""
        if ask.shape.exclusive:
            yield from [bits & alike for alike in self.index.smallest_first() if bits & alike]
            return
        size, by_free_devices = ask.shape.size, self.index.by_free_devices
        wanted = size.get(GPUS) + MILLI * size.get(FPGAS)
        bits &= vacancies.candidates
        for free in sorted(by_free_devices) if bits else ():
            if free >= wanted and (nodes := bits & by_free_devices[free]):
                yield nodes

    def _by_bitstream(self, ask: Ask, vacancies: Vacancies, bits: int, only: NodeFilter | None) -> Node | None:
        index, shape = self.index, ask.shape
        programmed = index.by_free_bitstream.get(shape.wants.bitstream_sha256 or "", 0)
        ranked = [
            (node.machine.cards_to_program(shape.size, shape.wants), node.machine.free_devices(), node.slot, node)
            for node in index.nodes(programmed & bits & index.usable)
            if self._first(ask, vacancies, node.bit, only)
        ]
        if ranked:
            return min(ranked)[-1]
        # Of nodes that are equally full, overwrite what is missed least: nothing, or what is idle on the most nodes.
        loaded = sorted(index.by_free_bitstream.values(), key=lambda nodes: (-nodes.bit_count(), nodes))
        blank = ALL_NODES
        for nodes in loaded:
            blank &= ~nodes
        for equally_full in self._fullest_first(ask, vacancies, bits):
            for nodes in [blank, *loaded]:
                if found := self._first(ask, vacancies, equally_full & nodes, only):
                    return found
        return None

    def _first(self, ask: Ask, vacancies: Vacancies, among: int, only: NodeFilter | None) -> Node | None:
        if among == ALL_NODES:
            position = 0
            while (node := vacancies.nth_with_room(position)) is not None and not self._takes(node, ask, only):
                position += 1
            return node
        while (node := vacancies.first_with_room(among)) is not None:
            if self._takes(node, ask, only):
                return node
            among = above(node, among)
        return None

    def _takes(self, node: Node, ask: Ask, only: NodeFilter | None) -> bool:
        is_feasible = rejection(node, ask, self._ledger) is None
        return is_feasible and (only is None or only.admits(node, ask.shape, ask.time_limit_s))

    def _may_satisfy(self, constraint: Constraint, job_id: str) -> int:
        if isinstance(constraint, LabelTest):
            return labels_allow(constraint, self.index)
        if isinstance(constraint, Cardinality):
            owner, scope, tag = owner_of(constraint.namespace, job_id), constraint.scope, constraint.tag
            bits = self._ledger.tags.nodes_with(owner, scope, tag, constraint.at_least)
            if constraint.at_most is not None:
                too_many = self._ledger.tags.nodes_with(owner, scope, tag, constraint.at_most + 1)
                if constraint.namespace.kind == "not-self":
                    # The total is too high where the job's own containers are part of it.
                    too_many &= ~self._ledger.tags.nodes_with(("app-id", job_id), scope, tag, 1)
                bits &= ~too_many
            return bits
        all_of = isinstance(constraint, AllOf)
        bits = ALL_NODES if all_of else 0
        for part in constraint.parts:
            bits = bits & self._may_satisfy(part, job_id) if all_of else bits | self._may_satisfy(part, job_id)
        return bits


def _with_its_room(node: Node) -> tuple[Node, Resources]:
    return node, node.free


def _spread(nodes: list[Node], sought: int) -> tuple[int, int, bool, int, int]:
    """Lower is better."""
    distinct = set(nodes)
    free_devices = sum(node.free_devices for node in distinct)
    is_sought = any(node.bit & sought for node in distinct)
    return (
        len(distinct),
        len({node.rack for node in distinct}),
        is_sought,
        free_devices,
        min([node.slot for node in distinct]),
    )
