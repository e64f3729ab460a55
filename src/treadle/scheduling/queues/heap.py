"""An indexed min-heap, keyed by (rank, amount, seniority). Changing a key allocates nothing, and costs O(log n)."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Any, Final, Generic, TypeVar

M = TypeVar("M")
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

    def in_order(self) -> Iterator[M]:
        """Taking the first k costs O(k log k), however many there are."""
        heap = self._heap
        frontier = [(0, 0.0, 0, 0)] if heap else []
        while frontier:
            position = heappop(frontier)[3]
            yield heap[position].member
            for child in heap[position + position + 1 : position + position + 3]:
                heappush(frontier, (child.rank, child.amount, child.seniority, child.position))

    def keyed(self) -> Iterator[tuple[tuple[int, float, int], M]]:
        for member in self.in_order():
            item = self.items[member]
            yield (item.rank, item.amount, item.seniority), member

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
