"""What the backlog knows of one waiting ask, and of all the waiting asks of one shape."""

from __future__ import annotations

from bisect import bisect_left, insort
from enum import Enum, auto

from treadle.scheduling.nodes.index import ALL_NODES
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.placement.placer import NodeFilter
from treadle.scheduling.placement.vacancies import Vacancies
from treadle.scheduling.queues.schedulable import Contender
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.sparse import add_count, enter_member
from treadle.scheduling.work import Ask


class State(Enum):
    READY = auto()
    """Worth trying. It is in its job's `ready` heap."""
    BLOCKED = auto()
    """No node has unreserved room for it. It is in its job's `blocked` heap: such asks reserve in their order."""
    PARKED = auto()
    """Kept back by anything else: a limit or a constraint."""
    FOLLOWING = auto()
    """Queued behind an identical ask of an older job, and tried only after that one starts."""


class ShapeGroup:
    def __init__(self, vacancies: Vacancies) -> None:
        self.vacancies = vacancies
        self.ready = 0
        self.blocked = 0
        self.by_time_limit: dict[float, dict[Entry, None]] = {}
        """Its entries, but for those that follow another."""
        self.time_limits: list[float] = []
        """Those keys, shortest first."""
        self.queues: dict[Queue, int] = {}
        """How many of its asks wait below each."""

    def count(self, ask: Ask, step: int) -> None:
        for queue in ask.job.leaf.lineage:
            add_count(self.queues, queue, step)
        for name in ask.shape.size.named:
            for node in ask.job.branch[:-1]:
                add_count(node.wanted, name, step)

    def enter_contender(self, entry: Entry, sign: int) -> None:
        limit_s = entry.ask.time_limit_s
        if limit_s not in self.by_time_limit:
            insort(self.time_limits, limit_s)
        enter_member(self.by_time_limit, limit_s, entry, sign)
        if limit_s not in self.by_time_limit:
            del self.time_limits[bisect_left(self.time_limits, limit_s)]

    def has_room(self, only: NodeFilter, time_limit_s: float) -> bool:
        vacancies, position = self.vacancies, 0
        while (node := vacancies.nth_with_room(position)) is not None:
            if only.admits(node, vacancies.shape, time_limit_s):
                return True
            position += 1
        return False


class Entry(Contender):
    def __init__(self, ask: Ask, group: ShapeGroup) -> None:
        self.ask = ask
        self.group = group
        self.state = State.FOLLOWING
        self.turn = 0
        """Rises with each change of state. A job's asks of one priority are tried in this order."""
        self.awaits: tuple[object, ...] = ()
        """While blocked or parked: the keys of the wait lists that it is on."""
        self.allowed = ALL_NODES
        """While it waits for room: the nodes on which freed room is worth waking it for."""

        # Since it last started a container.
        self.blocked_since: float | None = None
        self.reserved_nodes: list[Node] = []
