"""Whether the nodes could ever take an ask, whatever runs on them now."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from msgspec.structs import replace

from treadle.model.constraints import Cardinality, LabelTest, cardinalities, holds
from treadle.model.nodes import NodeSpec
from treadle.model.resources import FPGAS, GPUS, MILLI, Resources
from treadle.scheduling.backfill.reservation import Reservation, Reserved
from treadle.scheduling.explain.circumstances import Circumstances
from treadle.scheduling.explain.demands import has_withheld
from treadle.scheduling.explain.shortfall import gang_shortfall
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.domains import places_on_empty
from treadle.scheduling.placement.feasibility import capable_of, likeness, satisfies, shortage
from treadle.scheduling.placement.maximums import could_ever_take, owners_of_maximums, passed_maximum
from treadle.scheduling.placement.quotas import could_ever_have, quota_owners, quotas_on
from treadle.scheduling.scheduler import Scheduler
from treadle.scheduling.work import Ask, Container, Shape


class EmptyNode(NamedTuple):
    """`places` counts the tasks of one ask that it would hold, up to as many as start together."""

    capacity: Resources
    places: int


class Outlook:
    """For one moment. Asks that are alike share each answer."""

    def __init__(self, scheduler: Scheduler, circumstances: Circumstances, now: float) -> None:
        self.scheduler = scheduler
        self.circumstances = circumstances
        self.now = now
        self._usable: dict[object, list[Node]] = {}
        self._mendable: dict[object, dict[Node, EmptyNode]] = {}
        self._places: dict[object, int] = {}
        self._starts: dict[object, float | None] = {}
        self._lacking_cards: dict[object, list[Node]] = {}

    @cached_property
    def reservations(self) -> list[Reservation]:
        return self.scheduler.reserver.current(self.now)

    @cached_property
    def awaited(self) -> dict[Container, set[str]]:
        return self.circumstances.awaited(self.now)

    @cached_property
    def first_awaited_deadline(self) -> float:
        return min((self.start_by(job_id) for job_ids in self.awaited.values() for job_id in job_ids), default=math.inf)

    def reserved_against(self, ask: Ask) -> Reserved:
        return self.scheduler.reserver.binding(self.reservations, ask, self.now)

    def start_by(self, job_id: str) -> float:
        return self.circumstances.start_by.get(job_id, math.inf)

    def kind_of(self, ask: Ask) -> object:
        """Equal for asks that empty nodes take or refuse alike, tags aside."""
        owner = ask.job.user if self.scheduler.index.private else None
        limited = (ask.job.leaf, ask.job.user) if ask.shape.exclusive else tuple(quota_owners(ask))
        return ask.shape.key, ask.batch, ask.same, owner, ask.constraint, ask.node_names(), limited

    def is_possible(self, ask: Ask) -> bool:
        """Whether it could start once jobs have ended and withheld cards have returned."""
        return self.fits_when_empty(ask) or bool(self.awaits_cards_on(ask))

    def fits_when_empty(self, ask: Ask) -> bool:
        if not self.could_use(ask) or needs_its_own_first(ask):
            return False
        if not ask.gang:
            return True
        if (kind := self.kind_of(ask)) not in self._places:
            self._places[kind] = min(
                _places_when_empty(self.could_use(ask), ask), self.places_under_quotas(ask, now=False)
            )
            if ask.shape.exclusive and not could_ever_take(self.could_use(ask), ask):
                self._places[kind] = 0
        if self._places[kind] < ask.batch or not self.scheduler.placer.domains.of(ask):
            return False
        # A trial counts the job's own tags; those of other jobs may yet come or go.
        whose = {test.namespace.kind for test in cardinalities(ask.constraint)}
        if (
            whose != {"self"}
            or ask.confined
            or quota_owners(ask)
            or owners_of_maximums(ask)
            or self.scheduler.ledger.calendar.closed_to(ask)
        ):
            return True
        return not self.scheduler.placer.allowed(ask) or self._start(ask) is not None

    def latest_start(self, ask: Ask) -> float | None:
        """If the time limits of what is in its way tell."""
        own = next((reservation for reservation in self.reservations if reservation.ask is ask), None)
        start = self._start(ask) if own is None else max(self.now, own.start)
        return None if start == math.inf else start

    def places_under_quotas(self, ask: Ask, now: bool) -> int:
        """At most how many of its tasks the limits on GPU models let start: now, or with nothing else running."""
        if not quota_owners(ask):
            return ask.batch
        size, places = ask.shape.size.get(GPUS), {}
        for model in models_for(ask, self.suited(ask)):
            room = {quota: (quota.limit - now * quota.used()) // size for quota in quotas_on(model, ask)}
            if not room:
                return ask.batch
            tightest = min(room, key=room.__getitem__)
            places[tightest] = max(0, room[tightest])
        return sum(places.values())

    def suited(self, ask: Ask) -> list[Node]:
        """As `could_use`, whatever quotas and `keep_per_gpu` allow."""
        return self._allowed(ask, capable_of(ask.shape, self.scheduler.index))

    def dedicated(self, ask: Ask) -> list[Node]:
        """The nodes that would take it if they were empty, and it asked for the labels that they are dedicated to."""
        index, shape = self.scheduler.index, ask.shape
        large = sum(alike for empty, alike in index.kinds.values() if shortage(empty, shape) is None)
        nodes = self._allowed(ask, large & index.usable & reduce(or_, index.by_dedication.values(), 0))
        return [
            node
            for node in nodes
            if shape.labels.items() <= node.labels.items() and node.is_dedicated_against(shape.labels)
            if _leaves_enough(node, ask)
        ]

    def could_use(self, ask: Ask) -> list[Node]:
        """The nodes that would take it if they were empty, tags aside: those come and go."""
        if (kind := self.kind_of(ask)) not in self._usable:
            nodes = self.suited(ask)
            is_limited = self.scheduler.index.keep_per_gpu or quota_owners(ask) or ask.shape.exclusive
            self._usable[kind] = [node for node in nodes if _leaves_enough(node, ask)] if is_limited else nodes
        return self._usable[kind]

    def mendable(self, ask: Ask) -> dict[Node, EmptyNode]:
        """The nodes that withhold a card of its kind, and would take it if they were empty and the card returned."""
        shape = ask.shape
        if (kind := self.kind_of(ask)) not in self._mendable:
            found = self._mendable[kind] = {}
            for node in self._allowed(ask, self.scheduler.index.usable) if shape.needs_devices else ():
                is_open = shape.labels.items() <= node.labels.items() and not node.is_dedicated_against(shape.labels)
                if is_open and has_withheld(node, shape):
                    mended = _emptied(replace(node.spec, hardware=node.spec.hardware.mended()), ask)
                    if mended.places:
                        found[node] = mended
        return self._mendable[kind]

    def awaits_cards_on(self, ask: Ask) -> list[Node]:
        """The nodes where it is short of cards, and withheld ones would make up for that."""
        if not (mendable := self.mendable(ask)) or needs_its_own_first(ask):
            return []
        if (kind := likeness(ask, self.scheduler.ledger)) not in self._lacking_cards:
            shape, nodes = ask.shape, self.could_use(ask)
            short = gang_shortfall(shape, ask.batch, nodes) if ask.gang else {}
            needs_every_card = GPUS in short or FPGAS in short or not self.fits_when_empty(ask)
            lacking = []
            for node, mended in mendable.items():
                tasks = mended.places if needs_every_card else max(1, _places_but_cards(node, shape))
                if not _has_cards_for(node, shape, min(tasks, mended.places)):
                    lacking.append(node)
            self._lacking_cards[kind] = lacking if lacking and self._fits_if_mended(ask) else []
        return self._lacking_cards[kind]

    def _fits_if_mended(self, ask: Ask) -> bool:
        mendable = self.mendable(ask)
        missing = ask.batch - sum(mended.places for mended in mendable.values())
        others = (node for node in self.could_use(ask) if node not in mendable)
        return missing <= 0 or missing <= _places_when_empty(others, ask)

    def _allowed(self, ask: Ask, bits: int) -> list[Node]:
        index, tags = self.scheduler.index, self.scheduler.ledger.tags

        def allows(node: Node) -> bool:
            return not ask.excludes(node) and holds(
                ask.constraint, lambda test: isinstance(test, Cardinality) or satisfies(node, test, ask.job.id, tags)
            )

        nodes = index.nodes(bits & index.open_to(ask.job.user.name))
        return list(filter(allows, nodes) if ask.constraint or ask.avoid_nodes or ask.on_nodes else nodes)

    def _start(self, ask: Ask) -> float | None:
        """`None` if no room could be reserved for it."""
        if (kind := likeness(ask, self.scheduler.ledger)) not in self._starts:
            reservation = self.scheduler.reserver.alone(ask, self.now)
            self._starts[kind] = None if reservation is None else max(self.now, reservation.start)
        return self._starts[kind]


def needs_its_own_first(ask: Ask) -> bool:
    """Whether its constraint needs a container of the job's own while the job has none, so that none can ever start."""

    def can_pass(test: Cardinality | LabelTest) -> bool:
        return not (isinstance(test, Cardinality) and test.namespace.kind == "self" and test.at_least > 0)

    is_first = not ask.job.containers and all(other is ask or not other.count for other in ask.job.asks)
    return is_first and not holds(ask.constraint, can_pass)


def _places_when_empty(nodes: Iterable[Node], ask: Ask) -> int:
    """One node answers for all of its kind."""
    kinds = {node: node.kind() for node in nodes}
    counts, samples = Counter(kinds.values()), {kind: node for node, kind in kinds.items()}
    return sum(counts[kind] * _emptied(node.spec, ask).places for kind, node in samples.items())


def _emptied(spec: NodeSpec, ask: Ask) -> EmptyNode:
    empty = Node(spec)
    return EmptyNode(empty.capacity, places_on_empty(empty, ask))


def _leaves_enough(node: Node, ask: Ask) -> bool:
    """Whether an empty node's GPUs would keep their cores and memory, or its quotas allow it a card there."""
    if ask.shape.exclusive and passed_maximum(node, ask, when_idle=True):
        return False
    if ask.shape.needs_gpus:
        barred = [model for model in node.gpu_models() if not could_ever_have(model, ask)]
        return not barred or node.machine.blank().has_devices(ask.shape.size, ask.shape.wants, barred)
    return ask.shape.size_on(node).fits_in(room_beside_gpus(node))


def room_beside_gpus(node: Node) -> Resources:
    """What a task without GPUs may take of the empty node."""
    kept = (node.keep_per_gpu or Resources()).times(node.capacity.get(GPUS) / MILLI)
    return node.capacity.plus(kept, -1)


def models_for(ask: Ask, nodes: Iterable[Node]) -> list[str]:
    """The GPU models on the nodes that would suit it."""
    samples = {frozenset(node.cards): node for node in nodes}.values()
    kinds = {kind for node in samples for kind in node.machine.cards_for(ask.shape.size, ask.shape.wants)}
    return sorted(model for resource, model in kinds if resource == GPUS)


def _places_but_cards(node: Node, shape: Shape) -> int:
    amounts = ((name, amount) for name, amount in shape.size.amounts().items() if name not in (GPUS, FPGAS))
    return min((node.free.get(name) // amount for name, amount in amounts if amount), default=1)


def _has_cards_for(node: Node, shape: Shape, tasks: int) -> bool:
    """Tried on the node's own machine, which is left as it was."""
    machine, wants = node.machine, replace(shape.wants, numa=None)
    trials: list[str] = []
    while len(trials) < tasks and machine.has_devices(shape.size, wants):
        trials.append(f"trial {len(trials)}")
        machine.take(trials[-1], machine.choose(shape.size, wants))
    for trial in trials:
        machine.release(trial)
    return len(trials) == tasks
