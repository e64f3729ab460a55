"""Who comes next. The order is taken from the root down, from usage, minimum and weight, never from computed shares.

Every node keeps its children in heaps, so the first ask is found in O(depth), and a change to one job rekeys one
branch in O(depth * log(children)).
"""

from collections.abc import Collection
from typing import Final

from treadle.model.resources import MEMORY, VCORES, Resources
from treadle.scheduling.queues.heap import Cursor, Heap
from treadle.scheduling.queues.schedulable import NOT_WAITING, Contender, Schedulable

HEAD_START: Final = 1 << 50
"""It puts the jobs that win ties before all others."""

# Siblings of one priority fall into three tiers: below their minimum, weighted (0), and of weight 0.
BELOW_MINIMUM: Final = -1
WEIGHTLESS: Final = 1
TIERS: Final = 3

NEXT_TO_NOTHING: Final = 2.0**-200
"""The usage of one that is owed cards. It may never get them all, so it must not pass one that uses nothing."""


class Walk:
    """The asks of one kind of heap, in the order: the blocked ones, or else the ready ones."""

    def __init__(self, root: Schedulable, blocked: bool) -> None:
        self._blocked = blocked
        self._levels: list[Cursor[Contender]] = []
        self._descend(root)

    def next(self) -> Contender | None:
        while self._levels:
            if (child := self._levels[-1].next()) is None:
                self._levels.pop()
            elif isinstance(child, Schedulable):
                self._descend(child)
            else:
                return child
        return None

    def _descend(self, node: Schedulable) -> None:
        if not node.is_full:
            self._levels.append(Cursor(node.blocked if self._blocked else node.ready))


class Order:
    def __init__(self, root: Schedulable) -> None:
        self.root = root
        self.front = Schedulable(f"{root.path}/front", root)
        """Holds asks itself, in place of their jobs, and comes before every queue."""
        self.front.priority = 1

    def first_ready(self) -> Contender | None:
        first = None if self.root.is_full else self.root.ready.first
        while isinstance(first, Schedulable):
            first = first.ready.first
        return first

    def first_blocked(self) -> Contender | None:
        first = None if self.root.is_full else self.root.blocked.first
        while isinstance(first, Schedulable):
            first = first.blocked.first
        return first

    def set_waiting(self, job: Schedulable, waiting: bool) -> None:
        """Bring seniority up to date along the job's branch. `rekey` must follow."""
        job.seniority = (job.wins_ties - HEAD_START if job.wins_ties else job.sequence) if waiting else NOT_WAITING
        child = job
        while (parent := child.parent) is not None:
            if child.seniority == NOT_WAITING:
                parent.waiting.discard(child)
            else:
                parent.waiting.put(child, 0, 0.0, child.seniority)
            oldest = parent.waiting.first
            parent.seniority = NOT_WAITING if oldest is None else oldest.seniority
            child = parent

    def rekey(self, child: Schedulable, below: Schedulable | None = None) -> None:
        """After any change to a node's usage, priority or heaps: rekey it and its ancestors, or those under `below`."""
        while child is not below and (parent := child.parent) is not None:
            rank, seniority, by_dominant = -TIERS * child.priority, child.seniority, parent.policy == "drf"
            if not by_dominant and parent.policy == "fifo":
                amount, seniority = 0.0, child.sequence
            elif child.has_minimum and (amount := _part_of_minimum(child, by_dominant)) < 1.0:
                rank += BELOW_MINIMUM
            elif child.part_of_cards < 1.0:
                amount = min(_usage(child, by_dominant, 1.0), NEXT_TO_NOTHING * (1.0 + child.part_of_cards))
            elif weight := child.weight:
                amount = _usage(child, by_dominant, weight)
            else:
                rank, amount = rank + WEIGHTLESS, _usage(child, by_dominant, 1.0)
            child.key = rank, amount, seniority
            if child.ready.first is not None and not child.is_full:
                parent.ready.put(child, rank, amount, seniority)
            elif parent.ready.first is not None:
                parent.ready.discard(child)
            if child.blocked.first is not None and not child.is_full:
                parent.blocked.put(child, rank, amount, seniority)
            elif parent.blocked.first is not None:
                parent.blocked.discard(child)
            child = parent

    def refile(self, child: Schedulable) -> None:
        """After a change to its heaps alone. No key moves, so it ends at an ancestor that is filed as it should be."""
        while (parent := child.parent) is not None:
            ready_moved, blocked_moved = (
                _file(child, child.ready, parent.ready),
                _file(child, child.blocked, parent.blocked),
            )
            if not (ready_moved or blocked_moved):
                return
            child = parent

    def rekey_all(self, children: Collection[Schedulable]) -> None:
        """As `rekey` for each, but level by level, so that siblings share the work on their ancestors."""
        while children:
            for child in children:
                self.rekey(child, child.parent)
            children = {child.parent: None for child in children if child.parent is not None}


def _file(child: Schedulable, own: Heap[Contender], parents: Heap[Contender]) -> bool:
    """Returns whether the parent's heap has become empty, or has its first member."""
    was_empty = parents.first is None
    if own.first is not None and not child.is_full:
        rank, amount, seniority = child.key
        parents.put(child, rank, amount, seniority)
    elif not was_empty:
        parents.discard(child)
    return was_empty != (parents.first is None)


def place_in_order(node: Schedulable) -> list[tuple[int, float, int]]:
    """A key that sorts nodes from all over the tree."""
    return [each.key for each in node.branch]


def lacking_minimum(child: Schedulable, minimum: Resources, used: Resources, by_dominant: bool) -> list[str]:
    """The resources in which it is below its minimum."""
    lacking = minimum.short_in(used)
    if lacking and child.pairs_minimum:
        unheeded = MEMORY if by_dominant and _dominant_of_pair(used, minimum, child) == VCORES else VCORES
        return [name for name in lacking if name != unheeded]
    return lacking


def _dominant_of_pair(used: Resources, minimum: Resources, child: Schedulable) -> str:
    """In a tie, the one that has a minimum."""
    whole = child.scaled_as.scale.capacity
    memory, cpu = used.memory / (whole.memory or 1), used.millicores / (whole.millicores or 1)
    return VCORES if cpu > memory or (cpu == memory and not minimum.memory) else MEMORY


def _part_of_minimum(child: Schedulable, by_dominant: bool) -> float:
    """In the resource where it has least. A minimum of GPUs must not put it first for work that takes none."""
    used, scale, part = child.ranked_usage(), child.scaled_as.scale, 1.0
    for name in lacking_minimum(child, child.minimum, used, by_dominant):
        if name in (MEMORY, VCORES) or (name in child.wanted and scale.has_free(name)):
            part = min(part, used.get(name) / child.minimum.get(name))
    return part


def _usage(child: Schedulable, by_dominant: bool, weight: float) -> float:
    used = child.used if child.lent is None and child.elsewhere is None else child.ranked_usage()
    scale = child.scaled_as.scale
    if child.decayed is not None:
        used = used.plus(child.decayed.snapshot)
    return part_used(used, scale.capacity, by_dominant, weight, scale.exhausted)


def part_used(used: Resources, whole: Resources, by_dominant: bool, weight: float, left_out: set[str]) -> float:
    """One division a resource, so that usages in the ratio of their weights tie exactly."""
    usage = used.memory / ((whole.memory or 1) * weight)
    if by_dominant:
        cpu = used.millicores / ((whole.millicores or 1) * weight)
        if cpu > usage:
            usage = cpu
        if used.named:
            for name, amount in used.named.items():
                if name not in left_out and whole.named.get(name):
                    usage = max(usage, amount / (whole.named[name] * weight))
    return usage
