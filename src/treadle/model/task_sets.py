"""Sets of a job's tasks, kept as runs of neighbours, so that the cost follows the runs and not the tasks."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Final, Self

from msgspec import Struct

_FEW_BOUNDS: Final = 64
"""With more, building the list anew is quicker than a splice for each run."""


class TaskSet(Struct, array_like=True):
    """It holds positions, which count from 0 in the array's order. `TaskArray` turns them into indexes and back.

    `&` and `-` cost what their left side does, so put the smaller set there.
    """

    bounds: list[int] = []
    """Rising: each run's start, then its stop."""
    size: int = 0

    @classmethod
    def of(cls, runs: Iterable[range]) -> Self:
        """They have steps of 1, and may overlap and come in any order."""
        bounds: list[int] = []
        for start, stop in sorted((run.start, run.stop) for run in runs if run):
            if bounds and start <= bounds[-1]:
                bounds[-1] = max(bounds[-1], stop)
            else:
                bounds += start, stop
        return cls(bounds, sum(bounds[1::2]) - sum(bounds[::2]))

    @classmethod
    def between(cls, start: int, stop: int) -> Self:
        return cls([start, stop], stop - start) if start < stop else cls()

    def __len__(self) -> int:
        return self.size

    def __contains__(self, position: int | None) -> bool:
        return position is not None and bisect_right(self.bounds, position) % 2 == 1

    def __and__(self, other: "TaskSet") -> "TaskSet":
        return TaskSet.of(part for run in self.runs() for part in other._parts_of(run, inside=True))

    def __sub__(self, other: "TaskSet") -> "TaskSet":
        return TaskSet.of(part for run in self.runs() for part in other._parts_of(run, inside=False))

    def __or__(self, other: "TaskSet") -> "TaskSet":
        return TaskSet.of(chain(self.runs(), other.runs()))

    def runs(self) -> Iterator[range]:
        return map(range, self.bounds[::2], self.bounds[1::2])

    def add(self, other: "TaskSet") -> None:
        self._put(other, inside=True)

    def discard(self, other: "TaskSet") -> None:
        self._put(other, inside=False)

    def pop_first(self) -> int:
        first = self.bounds[0]
        self.discard(TaskSet.between(first, first + 1))
        return first

    def _put(self, other: "TaskSet", inside: bool) -> None:
        if len(other.bounds) > _FEW_BOUNDS:
            whole = self | other if inside else self - other
            self.bounds, self.size = whole.bounds, whole.size
            return
        for run in other.runs():
            changed = sum(map(len, self._parts_of(run, not inside)))
            self.size += changed if inside else -changed
            first, last = bisect_left(self.bounds, run.start), bisect_right(self.bounds, run.stop)
            self.bounds[first:last] = [edge for at, edge in ((first, run.start), (last, run.stop)) if at % 2 != inside]

    def _parts_of(self, run: range, inside: bool) -> Iterator[range]:
        """Those that lie inside this set, or outside it."""
        first, last = bisect_right(self.bounds, run.start), bisect_left(self.bounds, run.stop)
        edges = [run.start, *self.bounds[first:last], run.stop][first % 2 != inside :]
        return map(range, edges[::2], edges[1::2])
