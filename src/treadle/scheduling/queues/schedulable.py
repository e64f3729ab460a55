"""The one kind of node in the tree that the cluster is shared over.

Queues, jobs and the users of a leaf that is shared among them are all such nodes. The order treats every level alike.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from treadle.model.queues import Policy
from treadle.model.resources import Resources
from treadle.scheduling.queues.decayed_usage import DecayedUsage
from treadle.scheduling.queues.heap import Heap

NOT_WAITING: Final = 1 << 60
NO_MINIMUM: Final = Resources()


class Scale:
    """What usage is taken as a part of: the nodes that some queues compete for."""

    def __init__(self, capacity: Resources, nodes: int = 0) -> None:
        self.capacity = capacity
        self.nodes = nodes
        self.accounts: list[Callable[[], Resources]] = []
        """Together, all that those queues use."""
        self.exhausted: set[str] = set()
        """Named resources with none free. Using them must not make a queue look served in what is free."""

    def has_free(self, name: str) -> bool:
        """Of a named resource, which these nodes may lack altogether."""
        return name in self.capacity.named and name not in self.exhausted


NO_SCALE: Final = Scale(Resources())
_NO_CHILDREN: Final[Heap[Schedulable]] = Heap()
_NOTHING_BELOW: Final[dict[str, int]] = {}
"""These three serve all jobs, which are made with no path."""


class Contender:
    """A member of a node's heaps: a child node or, under a job, the backlog's entry for one of its asks."""

    __slots__ = ()


class Schedulable(Contender):
    __slots__ = (
        "active",
        "blocked",
        "branch",
        "decayed",
        "elsewhere",
        "half_life_s",
        "has_minimum",
        "is_full",
        "key",
        "lent",
        "minimum",
        "pairs_minimum",
        "parent",
        "part_of_cards",
        "path",
        "policy",
        "priority",
        "ready",
        "scale",
        "scaled_as",
        "seniority",
        "sequence",
        "used",
        "waiting",
        "wanted",
        "weight",
        "wins_ties",
    )  # fmt: skip

    def __init__(self, path: str, parent: Schedulable | None) -> None:
        self.path = path
        """Names its decayed usage: `root.etl`, or `root.etl/ann` for all of that user's jobs in the leaf."""
        self.parent = parent
        self.branch: list[Schedulable] = [*parent.branch, self] if parent else [self]
        """From the root down to itself."""
        self.active = 0
        """How many admitted jobs have it on their branch."""

        # What ranks it among its siblings.
        self.used = Resources()
        self.lent: Resources | None = None
        """The part of `used` that is of reclaimable queues below it, and so does not count against it."""
        self.elsewhere: list[Resources] | None = None
        """The parts of `used` in partitions where it waits for nothing, which do not count against it either."""
        self.decayed: DecayedUsage | None = None
        self.scale: Scale = parent.scale if parent else Scale(Resources()) if path else NO_SCALE
        self.scaled_as: Schedulable = parent.scaled_as if parent else self
        """The nearest queue, which may be itself. Only a queue's `scale` is kept up to date."""
        self.priority = 0
        self.weight = 1.0
        self.minimum = NO_MINIMUM
        self.has_minimum = False
        self.pairs_minimum = False
        """YARN's files must name memory and vcores together. As in YARN, the policy then heeds one of the two."""
        self.wanted: dict[str, int] = {} if path else _NOTHING_BELOW
        """For each device or named resource, how many asks wait for it below."""
        self.part_of_cards = 1.0
        """Below 1 while cards are free that it, or a leaf below it, is starved of: the part that it has."""
        self.sequence = 0
        """Lower is older."""
        self.wins_ties = 0
        """For a job that does: its number among those that have come to, from 1. The lowest wins."""
        self.seniority = NOT_WAITING
        """That of the oldest waiting job at or below it. No two waiting siblings share one, so it settles every tie."""
        self.is_full = False
        """Nothing that waits below it fits under its maximum, so the order skips it whole."""
        self.key = (0, 0.0, NOT_WAITING)
        """What `Order` last worked out from all that. Lower comes first."""

        # How it ranks its children.
        self.policy: Policy = "fair"
        self.half_life_s: float | None = None
        self.ready: Heap[Contender] = Heap()
        """By key, those with an ask that is worth trying."""
        self.blocked: Heap[Contender] = Heap()
        """By key, those with an ask that lacks room."""
        self.waiting: Heap[Schedulable] = Heap() if path else _NO_CHILDREN
        """By seniority, those with any ask that waits."""

    def own_usage(self) -> Resources:
        return self.used if self.lent is None else self.used.plus(self.lent, -1)

    def ranked_usage(self) -> Resources:
        used = self.own_usage()
        return used if self.elsewhere is None else used.plus(Resources.total(self.elsewhere), -1)

    def precedes(self, other: Schedulable) -> bool:
        """Compares the two siblings at which their branches part. Neither node may be an ancestor of the other."""
        depth = 0
        while self.branch[depth] is other.branch[depth]:
            depth += 1
        return self.branch[depth].key < other.branch[depth].key
