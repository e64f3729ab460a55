"""The asks that may reserve, in their order, and what they have reserved so far."""

from collections.abc import Iterator
from heapq import heappop, heappush

from treadle.model.resources import Resources
from treadle.scheduling.backfill.reservation import Reservation
from treadle.scheduling.backlog.backlog import Backlog
from treadle.scheduling.backlog.entry import Entry, State
from treadle.scheduling.backlog.limits import exceeds
from treadle.scheduling.queues.allotments import Cap
from treadle.scheduling.queues.schedulable import Contender
from treadle.scheduling.queues.tree import Queue
from treadle.scheduling.work import Ask, User


class Line:
    """The backlog's heaps hold only the first of equivalent asks. The next joins the line once that has reserved."""

    def __init__(self, backlog: Backlog, nodes: int, most: int) -> None:
        self.left = nodes
        self.reserved: dict[Entry, Reservation] = {}
        self._most = most
        self._contenders: Iterator[Contender] = iter(())
        self._backlog = backlog
        self._upcoming: Entry | None = None
        self._followers: list[tuple[tuple[int, float, int], Entry]] = []
        """Their jobs are siblings, since the line finishes with one parent's jobs before it comes to the next's."""
        self._behind: dict[Entry, Iterator[Entry]] = {}
        self._claimed: dict[Queue | User | Cap, Resources] = {}

    def is_open(self) -> bool:
        return bool(self.left) and len(self.reserved) < self._most

    def go_on_with(self, contenders: Iterator[Contender]) -> None:
        self._contenders, self._upcoming = contenders, None

    def next(self, before: Ask | None = None) -> Entry | None:
        if not self.is_open():
            return None
        if self._upcoming is None and isinstance(contender := next(self._contenders, None), Entry):
            self._upcoming = contender
        entry = self._upcoming
        if self._followers and (entry is None or self._followers[0][1].ask.precedes(entry.ask)):
            is_due = before is None or self._followers[0][1].ask.precedes(before)
            return heappop(self._followers)[1] if is_due else None
        self._upcoming = None
        return entry if entry is not None and (before is None or entry.ask.precedes(before)) else None

    def is_over_maximum(self, ask: Ask) -> bool:
        """With the reservations before it counted: room is not kept for more than a maximum would let start."""
        return bool(self._claimed) and any(
            exceeds(self._claimed[owner], ask.size, ask.batch, owner.maximum)
            for owner in _limited(ask)
            if owner in self._claimed
        )

    def add(self, entry: Entry, reservation: Reservation) -> None:
        ask, self.reserved[entry] = entry.ask, reservation
        self.left &= ~reservation.nodes
        for owner in _limited(ask) if ask.job.leaf.capped or ask.job.user.maximum or ask.caps else ():
            self._claimed.setdefault(owner, owner.used.copy()).add(ask.size, ask.batch)
        behind = self._behind.pop(entry) if entry.state is State.FOLLOWING else self._backlog.followers_of(entry)
        if (follower := next(behind, None)) is not None:
            self._behind[follower] = behind
            heappush(self._followers, (follower.ask.job.key, follower))


def _limited(ask: Ask) -> list[Queue | User | Cap]:
    owners: list[Queue | User | Cap] = [*ask.job.leaf.capped, *ask.caps]
    return [*owners, ask.job.user] if ask.job.user.maximum else owners
