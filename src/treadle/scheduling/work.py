"""What is scheduled: a job has asks, an ask wants containers of one shape, and a container runs on a node."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from sys import intern
from typing import Final

from treadle.model.constraints import Constraint
from treadle.model.hardware import Assignment, Wants
from treadle.model.queues import NO_PARTITION, PARTITION_LABEL
from treadle.model.resources import FPGAS, GPUS, Resources
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.queues.allotments import Cap
from treadle.scheduling.queues.schedulable import Schedulable
from treadle.scheduling.queues.tree import Queue, Structure
from treadle.topology.machine import CardKind

NOTHING_ASSIGNED: Final = Assignment()
NO_CARDS: Final[dict[CardKind, int]] = {}
NOTHING: Final = Resources()
NO_CAPS: Final[list[Cap]] = []


class Shape:
    """What a container needs of a node, whichever job it belongs to. Equal shapes share one `key`."""

    def __init__(
        self,
        size: Resources,
        labels: Mapping[str, str] | None = None,
        wants: Wants | None = None,
        exclusive: bool = False,
    ) -> None:
        self.size = size
        self.exclusive = exclusive
        """It takes all of an empty node that would hold `size`."""
        self.labels = dict(labels or {})
        self.wants = wants or Wants()
        self.needs_gpus = bool(size.get(GPUS))
        self.needs_devices = bool(size.get(GPUS) or size.get(FPGAS))
        self.may_take_devices = self.needs_devices or exclusive
        self.key = intern(repr((size.amounts(), sorted(self.labels.items()), self.wants, exclusive)))
        """Text, since that keeps its hash, and every pass looks shapes up."""

    def size_on(self, node: Node) -> Resources:
        return node.capacity if self.exclusive else self.size

    def matches_labels_of(self, node: Node) -> bool:
        return all(node.labels.get(key) == value for key, value in self.labels.items())


def counted_size(asked: Shape, memory_only: bool) -> Resources:
    """A task that is bound to NUMA nodes or has a whole node takes cores, whatever else is scheduled by."""
    size, takes_cores = asked.size, asked.exclusive or asked.wants.numa is not None
    return Resources(size.memory, 0, size.named) if memory_only and not takes_cores else size


def shape_under(queue: Structure, asked: Shape) -> Shape:
    if not (queue.labels or queue.default_partition or queue.memory_only):
        return asked
    default = {PARTITION_LABEL: queue.default_partition} if queue.default_partition else {}
    labels = default | asked.labels | queue.labels
    return Shape(counted_size(asked, queue.memory_only), labels, asked.wants, asked.exclusive)


class Reach:
    """The nodes, and the kinds of card, that some work can use."""

    def __init__(self, nodes: int, cards: frozenset[CardKind]) -> None:
        self.nodes = nodes
        self.cards = cards
        self.card_resources = {resource for resource, _ in cards}
        self.is_everything = False
        self.width = not cards, nodes.bit_count(), len(cards), nodes, sorted(cards)
        """Orders all reaches, narrowest first. Work that needs cards is narrower than any that needs none."""

    def includes(self, card: CardKind) -> bool:
        """Whether such a card counts, on one of its nodes."""
        return card in self.cards or card[0] not in self.card_resources

    def meets(self, other: Reach) -> bool:
        """Whether the other's work competes for what this one's needs."""
        return bool(self.nodes & other.nodes and (not self.cards or self.cards & other.cards))


@dataclass(eq=False)
class User:
    """One user's totals and limits, over all queues."""

    name: str
    groups: tuple[str, ...] = ()
    """As of the newest job."""
    jobs: int = 0
    admitted_jobs: int = 0
    used: Resources = field(default_factory=Resources)
    gpus_by_model: dict[str, int] = field(default_factory=dict)
    owns_nodes: bool = False
    max_running_jobs: int | None = None
    maximum: dict[str, int] = field(default_factory=dict)
    model_maximum: dict[str, int] = field(default_factory=dict)


class Job(Schedulable):
    __slots__ = ("accounts", "admitted", "asks", "containers", "id", "leaf", "offered", "tags", "user")

    def __init__(self, id: str, sequence: int, leaf: Queue, user: User, priority: int, tags: tuple[str, ...]) -> None:
        super().__init__("", None)
        self.id = id
        self.sequence = sequence
        self.user = user
        self.priority = priority
        self.tags = tags
        self.offered = False
        """Nothing outside the scheduler, such as a dependency, keeps it back."""
        self.admitted = False
        self.asks: list[Ask] = []
        self.containers: dict[str, Container] = {}
        self.attach(leaf)

    def attach(self, leaf: Queue) -> None:
        """It must be in no heap, and count in no account."""
        self.leaf = leaf
        self.parent = parent = leaf.parent_for(self.user.name)
        self.scaled_as = leaf
        self.path = intern(f"{leaf.path}/{self.user.name}")
        self.branch = [*parent.branch, self]
        self.accounts = [self.user.used, *[node.used for node in self.branch]]
        """The totals that its containers count in."""
        for queue in leaf.lineage if leaf.is_reclaimable else ():
            if not queue.is_reclaimable:
                queue.lent = Resources() if queue.lent is None else queue.lent
                self.accounts += [queue.lent] if queue in self.branch else [queue.lent, queue.used]


@dataclass(eq=False)
class Ask:
    """`count` containers of one shape. Within a job a lower `priority` comes first, as in YARN."""

    job: Job
    shape: Shape
    count: int = 0
    priority: int = 0
    request_id: int = 0
    is_master: bool = False
    gang: bool = False
    same: str | None = None
    """The label whose value a gang's nodes share, or `rack`."""
    time_limit_s: float = math.inf
    tags: tuple[str, ...] = ()
    constraint: Constraint | None = None
    prefer_nodes: frozenset[str] = frozenset()
    prefer_racks: frozenset[str] = frozenset()
    on_nodes: frozenset[str] = frozenset()
    """If any are named, no other will do."""
    avoid_nodes: frozenset[str] = frozenset()
    confined: bool = False
    """It takes only a place that it prefers."""

    def __post_init__(self) -> None:
        self.shape_as_asked = self.shape
        self.partition: str = NO_PARTITION
        self.caps = NO_CAPS
        self.take_terms()
        self.running = 0
        self.planned = 0
        """How many of a gang's containers a trial has placed so far."""
        self.place_in_front = 0
        """From 1 up while it comes before the whole tree, for having been overtaken."""
        self.one_model: str | None = None
        """The only GPU model that it may get, while a gang is tried on that model."""
        self.reach: Reach | None = None
        self.demanded = 0
        """How many of its containers, running or wanted, are counted in its leaf's demand."""
        self.demanded_in = NOTHING
        """The total that they are counted in."""

    def take_terms(self) -> None:
        """Those of its job's queue. It must not be in the backlog, nor its containers in any account."""
        self.shape = shape_under(self.job.leaf.structure, self.shape_as_asked)
        self.size = self.shape.size
        """The least that one of its containers takes. For whole nodes the scheduler raises it to what those have."""
        self.take_caps()

    def take_caps(self) -> None:
        leaf = self.job.leaf
        by_partition = leaf.options.by_partition
        self.partition = self.shape.labels.get(PARTITION_LABEL, NO_PARTITION) if by_partition else NO_PARTITION
        self.caps = leaf.caps_on(self.job.user.name, self.partition, self.is_master) if leaf.has_caps else NO_CAPS

    def taking(self, model: str | None) -> _Taking:
        """Within a `with` block, it may get only that GPU model."""
        return _Taking(self, model)

    @property
    def batch(self) -> int:
        """How many containers start together."""
        return self.count if self.gang else 1

    def size_as_asked(self) -> Resources:
        """As `size`, with its vcores even where those are not scheduled."""
        return self.size if self.shape.exclusive else self.shape_as_asked.size

    def excludes(self, node: Node) -> bool:
        """By its name."""
        return node.name in self.avoid_nodes or (bool(self.on_nodes) and node.name not in self.on_nodes)

    def node_names(self) -> object:
        """Equal for asks that exclude the same nodes."""
        return self.on_nodes, self.avoid_nodes

    def precedes(self, other: Ask) -> bool:
        """Whether it comes first in the order."""
        if self.place_in_front or other.place_in_front:
            return 0 < self.place_in_front < (other.place_in_front or math.inf)
        return self.priority < other.priority if self.job is other.job else self.job.precedes(other.job)


class _Taking:
    def __init__(self, ask: Ask, model: str | None) -> None:
        self._ask, self._model, self._before = ask, model, ask.one_model

    def __enter__(self) -> None:
        self._ask.one_model = self._model

    def __exit__(self, *_: object) -> None:
        self._ask.one_model = self._before


class Container:
    __slots__ = ("ask", "assignment", "cards", "ends_by", "id", "node", "room", "size", "started_at")

    def __init__(self, id: str, ask: Ask, node: Node, started_at: float, assignment: Assignment) -> None:
        self.id = id
        self.ask = ask
        self.node = node
        self.started_at = started_at
        self.ends_by = started_at + ask.time_limit_s
        self.assignment = assignment
        self.size = ask.shape.size_on(node)
        """What it counts for in usage and limits."""
        self.room = self.size
        """What it keeps others out of. That is more only on a whole node that has grown since it started."""
        self.cards = node.machine.cards_in(assignment) if ask.shape.may_take_devices else NO_CARDS
        """As they were at its start, since a later scan may not know them."""

    def allocated(self) -> Resources:
        """For reports: with its vcores, even where those are not scheduled."""
        return self.size if self.ask.shape.exclusive else self.ask.shape_as_asked.size

    def protected_until(self) -> float:
        return self.started_at + (self.ask.job.leaf.settings.protected_for_s or 0.0)

    @staticmethod
    def placeholder(ask: Ask, node: Node) -> Container:
        """It takes the amounts of one of the ask's containers, but no cards, and has no end."""
        placeholder = Container("placeholder", ask, node, 0.0, NOTHING_ASSIGNED)
        placeholder.ends_by = math.inf
        if (shape := ask.shape).exclusive:
            placeholder.cards = node.cards
        elif shape.needs_devices:
            likely = dict(sorted(node.machine.cards_for(shape.size, shape.wants)))
            placeholder.cards = {(resource, kind): shape.size.get(resource) for resource, kind in likely.items()}
        return placeholder
