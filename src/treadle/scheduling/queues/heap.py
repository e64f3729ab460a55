"""An indexed min-heap, keyed by (rank, amount, seniority). Changing a key allocates nothing, and costs O(log n)."""

from __future__ import annotations

from typing import Any, Final, Generic, TypeVar

M = TypeVar("M")
FIRST_BATCH: Final = 16
_NO_ITEMS: Final[dict[Any, Any]] = {}
_NO_HEAP: Final[list[Any]] = []
"""Each job has three heaps, and those of most waiting jobs never hold anything."""


class _Item(Generic[M]):
    __slots__ = ("amount", "member", "position", "rank", "seniority")

    def __init__(self, member: M, position: int) -> None:
        self.member = member
        self.position = position
        self.rank = 0
        self.amount = 0.0
        self.seniority = 0

    def precedes(self, other: _Item[M]) -> bool:
        if self.rank != other.rank:
            return self.rank < other.rank
        return self.amount < other.amount if self.amount != other.amount else self.seniority < other.seniority


class Heap(Generic[M]):
    __slots__ = ("_heap", "first", "items")

    def __init__(self) -> None:
        self.first: M | None = None
        """An attribute, because every placement reads it of several heaps."""
        self.items: dict[M, _Item[M]] = _NO_ITEMS
        self._heap: list[_Item[M]] = _NO_HEAP

    def lowest(self, count: int) -> list[M]:
        """In order. The cost follows `count`, however many there are."""
        heap = self._heap
        found: list[M] = []
        frontier = heap[:1]  # Lowest last.
        while frontier and len(found) < count:
            item = frontier.pop()
            found.append(item.member)
            for position in range(2 * item.position + 1, min(len(heap), 2 * item.position + 3)):
                child, low, high = heap[position], 0, len(frontier)
                while low < high:
                    if child.precedes(frontier[middle := (low + high) >> 1]):
                        low = middle + 1
                    else:
                        high = middle
                frontier.insert(low, child)
        return found

    def put(self, member: M, rank: int, amount: float, seniority: int) -> None:
        heap = self._heap
        # Usually it is the first member whose key changes, since that one was just served.
        item = heap[0] if self.first is member else self.items.get(member)
        if item is None:
            if heap is _NO_HEAP:
                self.items = {}
                self._heap = heap = []
            item = self.items[member] = _Item(member, len(heap))
            heap.append(item)
        elif item.amount == amount and item.rank == rank and item.seniority == seniority:
            return
        item.rank = rank
        item.amount = amount
        item.seniority = seniority
        self._sift(item, item.position)

    def discard(self, member: M) -> None:
        if (item := self.items.pop(member, None)) is not None:
            last = self._heap.pop()
            if last is not item:
                self._sift(last, item.position)
            elif not self._heap:
                self.first = None

    def _sift(self, item: _Item[M], gap: int) -> None:
        """Move the gap down to a leaf, then up to where `item` belongs: near the leaves, if it was just served."""
        heap = self._heap
        size = len(heap)
        while (child := gap + gap + 1) < size:
            moved = heap[child]
            if child + 1 < size and (right := heap[child + 1]).precedes(moved):
                moved = right
                child += 1
            heap[gap] = moved
            moved.position = gap
            gap = child
        while gap and item.precedes(moved := heap[(gap - 1) >> 1]):
            heap[gap] = moved
            moved.position, gap = gap, moved.position
        heap[gap] = item
        item.position = gap
        self.first = heap[0].member


class Cursor(Generic[M]):
    """A heap's members in order. Others may come and go meanwhile: those may be missed, or met out of order."""

    def __init__(self, heap: Heap[M]) -> None:
        self._heap = heap
        self._count = FIRST_BATCH
        self._batch = heap.lowest(FIRST_BATCH)
        self._is_last = len(self._batch) < FIRST_BATCH
        self._position = 0

    def next(self) -> M | None:
        while self._position == len(self._batch):
            if self._is_last:
                return None
            self._count *= 4
            met, lowest = set(self._batch), self._heap.lowest(self._count)
            self._batch += [member for member in lowest if member not in met]
            self._is_last = len(lowest) < self._count
        self._position += 1
        return self._batch[self._position - 1]
