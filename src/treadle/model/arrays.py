"""The indexes of a job's tasks, kept as ranges, so that a million tasks cost no more than one."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from heapq import merge
from itertools import accumulate, islice, pairwise
from typing import Final

from treadle.model.errors import InputError
from treadle.model.task_sets import TaskSet

MAX_TASKS: Final = 10_000_000
MAX_INTERLEAVED: Final = 100_000
MAX_RANGES: Final = 100_000


class TaskArray:
    def __init__(self, ranges: list[range], throttle: int | None = None) -> None:
        self._ranges = ranges
        self._ends = list(accumulate(map(len, ranges)))
        self.count = self._ends[-1]
        self.throttle = throttle
        """How many may run at once."""

    @staticmethod
    @lru_cache(maxsize=1)  # Validation and the job itself ask for the same one in turn.
    def parse(text: str) -> "TaskArray":
        """Slurm's syntax: `1-100`, `0-15:4`, `1,3,7-9`, each with an optional `%THROTTLE`."""
        listed, percent, throttle = text.strip().partition("%")
        if percent and not (re.fullmatch(r"\s*[0-9]{1,9}", throttle) and int(throttle)):
            raise InputError(f"in the array {text[:80]!r}, the throttle after % must be a whole number above 0")
        array = TaskArray([_range(part) for part in listed.split(",")], int(throttle) if percent else None)
        if array.count > MAX_TASKS:
            raise InputError(f"the array has {array.count:,} tasks; a job may have {MAX_TASKS:,}")
        if (index := array._repeated()) is not None:
            raise InputError(f"the array {text[:80]!r} names the index {index} twice")
        return array

    @staticmethod
    @lru_cache(maxsize=64)  # Most jobs have one task, and so share one array.
    def counting(count: int) -> "TaskArray":
        """The indexes from 0."""
        return TaskArray([range(count)])

    def index(self, position: int) -> int:
        part = bisect_right(self._ends, position)
        return self._ranges[part][position - self._ends[part]]

    def position(self, index: int) -> int:
        """The inverse of `index`."""
        position = self.find(index)
        assert position is not None
        return position

    def find(self, index: int) -> int | None:
        """The position of the task with that index, if there is one."""
        return next((run.start for run in self._runs_with(range(index, index + 1))), None)

    def everything(self) -> TaskSet:
        return TaskSet.between(0, self.count)

    def tasks_with(self, indexes: Iterable[range]) -> TaskSet:
        """Indexes that it does not have are passed over."""
        return TaskSet.of(run for some in indexes for run in self._runs_with(some))

    def indexes_of(self, tasks: TaskSet) -> Iterator[range]:
        for run in tasks.runs():
            for part in range(bisect_right(self._ends, run.start), bisect_left(self._ends, run.stop) + 1):
                first = self._ends[part] - len(self._ranges[part])
                yield self._ranges[part][max(0, run.start - first) : run.stop - first]

    def chosen_by(self, text: str) -> TaskSet:
        """Those of its tasks that a caller names, in an array's syntax."""
        check_typed_array(text)
        if (named := TaskArray.parse(text)).throttle:
            raise InputError(f"{text[:80]!r} is to name tasks, so it takes no throttle")
        runs = list(islice((run for some in named._ranges for run in self._runs_with(some)), MAX_RANGES + 1))
        if len(runs) > MAX_RANGES:
            raise InputError(f"the tasks that are named may lie in at most {MAX_RANGES:,} separate runs")
        return TaskSet.of(runs)

    @cached_property
    def _by_index(self) -> list[tuple[range, int]]:
        """Ranges that rise and do not lie within each other, each with the position of its first task."""
        parts = zip(self._ranges, [0, *self._ends], strict=False)
        ordered = sorted(parts, key=lambda part: part[0].start)
        if all(one[-1] < other.start for (one, _), (other, _) in pairwise(ordered)):
            return ordered
        each = sorted((index, position) for part, first in ordered for position, index in enumerate(part, first))
        return [(range(index, index + 1), position) for index, position in each]

    def _runs_with(self, indexes: range) -> Iterator[range]:
        parts = self._by_index
        for at in range(bisect_left(parts, indexes.start, key=lambda part: part[0][-1]), len(parts)):
            part, first = parts[at]
            if part.start >= indexes.stop:
                break
            if common := _common(part, indexes):
                start, step = first + part.index(common.start), common.step // part.step
                positions = range(start, start + len(common) * step, step)
                yield from [positions] if step == 1 else singly(positions)

    def highest(self) -> int:
        return max(part[-1] for part in self._ranges)

    def without(self, done: set[int]) -> str:
        """The other indexes, as `parse` reads them. The cost follows `done`, and not the array's size."""
        ordered, rest = sorted(done), []
        for part in self._ranges:
            first, end = bisect_left(ordered, part.start), bisect_left(ordered, part.stop)
            candidates = part if len(part) < end - first else ordered[first:end]
            gaps = [index for index in candidates if index in part and index in done]
            for before, after in pairwise([part.start - part.step, *gaps, part[-1] + part.step]):
                if after - before > part.step:
                    rest.append(f"{before + part.step}-{after - part.step}" + f":{part.step}" * (part.step > 1))
        return ",".join(rest)

    def _repeated(self) -> int | None:
        ordered = sorted(self._ranges, key=lambda part: part.start)
        if all(one[-1] < other.start for one, other in pairwise(ordered)):
            return None
        if self.count > MAX_INTERLEAVED:
            raise InputError(f"an array whose ranges lie within each other may have {MAX_INTERLEAVED:,} tasks")
        indexes = merge(*ordered)
        return next((one for one, other in pairwise(indexes) if one == other), None)


def check_typed_array(text: str | None) -> None:
    """For one that a caller sends. That of a rerun has as many ranges as the failures left."""
    if text and text.count(",") >= MAX_RANGES:
        raise InputError(f"an array may list at most {MAX_RANGES:,} ranges")


def singly(numbers: Iterable[int]) -> Iterator[range]:
    return (range(number, number + 1) for number in numbers)


def array_text(indexes: Iterable[range]) -> str:
    """As `TaskArray.parse` reads it."""
    return ",".join(
        str(part.start) if len(part) == 1 else f"{part.start}-{part[-1]}" + f":{part.step}" * (part.step > 1)
        for part in indexes
    )


def _common(one: range, other: range) -> range:
    """By the Chinese remainder theorem."""
    divisor = math.gcd(one.step, other.step)
    gap, remainder = divmod(other.start - one.start, divisor)
    if remainder:
        return range(0)
    modulus, lowest = other.step // divisor, max(one.start, other.start)
    shared, step = one.start + one.step * gap * pow(one.step // divisor, -1, modulus), one.step * modulus
    return range(lowest + (shared - lowest) % step, min(one.stop, other.stop), step)


def _range(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,15})(?:\s*-\s*([0-9]{1,15})(?::([0-9]{1,15}))?)?", text.strip())
    if not match:
        raise InputError(f"{text[:80]!r} is not part of an array; write it like 1-100, 1,3,5, 0-15:4 or 1-100%4")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first or not step:
        raise InputError(f"the range {text.strip()} of the array is empty: it must count upwards")
    return range(first, last + 1, step)
