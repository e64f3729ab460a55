"""The asks that may reserve, in their order, and what they have reserved so far."""

from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush

from treadle.model.resources import Resources
from treadle.scheduling.backfill.reservation import Reservation
from treadle.scheduling.backlog.backlog import Backlog
from treadle.scheduling.backlog.entry import Entry, State
from treadle.scheduling.backlog.limits import exceeds
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.queues.allotments import Cap
from treadle.scheduling.queues.order import Walk
from treadle.scheduling.queues.schedulable import Schedulable
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.work import Ask, User


class Line:
    """The backlog's heaps hold only the first of equivalent asks. The next joins the line once that has reserved."""

    def __init__(self, backlog: Backlog, root: Schedulable, nodes: int, most: int, with_ready: bool = False) -> None:
        """`with_ready` adds the asks that no pass has tried yet."""
        self.left = nodes
        self.reserved: dict[Entry, Reservation] = {}
        self.by_node: dict[Node, Reservation] = {}
        self.awaits_masters = False
        self._most = most
        self._backlog = backlog
        self._blocked = Walk(root, blocked=True)
        self._next_blocked = self._blocked.next()
        self._ready = Walk(root, blocked=False) if with_ready else None
        self._others: deque[Entry] = deque()
        """In order: those that were blocked since the walk began, or else the next of the ready ones."""
        self._followers: list[tuple[tuple[int, float, int], Entry]] = []
        """Their jobs are siblings, since the line finishes with one parent's jobs before it comes to the next's."""
        self._behind: dict[Entry, Iterator[Entry]] = {}
        self._claimed: dict[Queue | User | Cap, Resources] = {}

    def is_open(self) -> bool:
        return bool(self.left) and len(self.reserved) < self._most

    def note_blocked(self, entry: Entry) -> None:
        """The pass meets them in their order."""
        self._others.append(entry)

    def next(self, before: Ask | None = None) -> Entry | None:
        """One that was blocked since the walk began may come twice."""
        if not self.is_open():
            return None
        if self._ready is not None and not self._others and isinstance(ready := self._ready.next(), Entry):
            self._others.append(ready)
        blocked = self._next_blocked if isinstance(self._next_blocked, Entry) else None
        other, follower = self._others[0] if self._others else None, self._followers[0][1] if self._followers else None
        entry = _earlier(_earlier(blocked, other), follower)
        if entry is None or (before is not None and not entry.ask.precedes(before)):
            return None
        if entry is blocked:
            self._next_blocked = self._blocked.next()
        elif entry is other:
            self._others.popleft()
        else:
            heappop(self._followers)
        return entry

    def is_over_maximum(self, ask: Ask) -> bool:
        """With the reservations before it counted: room is not kept for more than a maximum would let start."""
        return bool(self._claimed) and any(
            exceeds(self._claimed[owner], ask.size, ask.batch, owner.maximum)
            for owner in _limited(ask)
            if owner in self._claimed
        )

    def add(self, entry: Entry, reservation: Reservation) -> None:
        ask, self.reserved[entry] = entry.ask, reservation
        self.left ^= reservation.nodes
        for node in reservation.containers_on:
            self.by_node[node] = reservation
        self.awaits_masters = self.awaits_masters or bool(reservation.awaited)
        for owner in _limited(ask) if ask.job.leaf.capped or ask.job.user.maximum or ask.caps else ():
            self._claimed.setdefault(owner, owner.used.copy()).add(ask.size, ask.batch)
        behind = self._behind.pop(entry) if entry.state is State.FOLLOWING else self._backlog.followers_of(entry)
        if behind is not None and (follower := next(behind, None)) is not None:
            self._behind[follower] = behind
            heappush(self._followers, (follower.ask.job.key, follower))


def _earlier(one: Entry | None, other: Entry | None) -> Entry | None:
    return other if one is None or (other is not None and other.ask.precedes(one.ask)) else one


def _limited(ask: Ask) -> list[Queue | User | Cap]:
    owners: list[Queue | User | Cap] = [*ask.job.leaf.capped, *ask.caps]
    return [*owners, ask.job.user] if ask.job.user.maximum else owners
