"""The tasks of a batch job that have yet to start, or to start again."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import chain
from operator import itemgetter
from typing import Final, Literal

from treadle.model.arrays import TaskArray, singly
from treadle.model.jobs import Progress, Turn
from treadle.model.task_sets import TaskSet

MAX_DELAYED: Final = 1000
"""While so many retries wait, no new task begins. The job's record would grow with each that failed."""

Hindrance = Literal["dependency", "dependency_never_satisfied", "retry"]


class WaitingTasks:
    """A view of a job's `Progress`, so it serves for a stored job too."""

    __slots__ = ("_array", "_progress")

    def __init__(self, array: TaskArray, progress: Progress) -> None:
        self._array = array
        self._progress = progress

    @property
    def count(self) -> int:
        progress, awaits = self._progress, self._progress.awaits
        blocked = len(awaits.blocked) + len(awaits.stranded) if awaits else 0
        return self._fresh_count() + len(progress.again) + len(progress.delayed) + blocked

    @property
    def startable(self) -> int:
        """How many have no hindrance of their own."""
        progress = self._progress
        return len(progress.again) + (self._fresh_count() if len(progress.delayed) < MAX_DELAYED else 0)

    @property
    def have_all_begun(self) -> bool:
        """But for those that were cancelled."""
        return self.count == len(self._progress.again) + len(self._progress.delayed)

    def by_hindrance(self) -> dict[Hindrance | None, TaskSet]:
        """Those under `None` wait for the job's own reason. `TaskArray.indexes_of` gives a set as ranges of indexes."""
        progress = self._progress
        found: dict[Hindrance | None, TaskSet] = {None: self._fresh() | self._tasks_of(progress.again)}
        if progress.delayed:
            found["retry"] = self._tasks_of(turn for _, turn in progress.delayed)
        if progress.awaits:
            found |= {"dependency": progress.awaits.blocked, "dependency_never_satisfied": progress.awaits.stranded}
        return {hindrance: tasks for hindrance, tasks in found.items() if tasks}

    def everything(self) -> TaskSet:
        return TaskSet.of(chain.from_iterable(tasks.runs() for tasks in self.by_hindrance().values()))

    def unbegun(self) -> TaskSet:
        """Those that never had a turn, and are in no `Cancellation`. In an ended job: those that its end dropped."""
        awaits = self._progress.awaits
        return self._fresh() | awaits.blocked | awaits.stranded if awaits else self._fresh()

    def take(self) -> Turn:
        progress = self._progress
        if progress.again:
            return progress.again.pop()
        position = progress.begun if progress.fresh is None else progress.fresh.pop_first()
        progress.begun += 1
        return Turn(self._array.index(position))

    def put_back(self, turns: list[Turn], due_at: float | None = None) -> None:
        if due_at is None:
            self._progress.again += turns
        else:
            delayed = self._progress.delayed
            at = bisect_right(delayed, due_at, key=itemgetter(0))
            self._progress.delayed = (*delayed[:at], *((due_at, turn) for turn in turns), *delayed[at:])

    def release_retries(self, now: float) -> None:
        progress = self._progress
        due = bisect_right(progress.delayed, now, key=itemgetter(0))
        progress.again += (turn for _, turn in progress.delayed[:due])
        progress.delayed = progress.delayed[due:]

    def add_fresh(self, tasks: TaskSet) -> None:
        self._progress.fresh = fresh = self._fresh()
        fresh.add(tasks)

    def remove(self, chosen: TaskSet) -> TaskSet:
        """Returns those of them that waited."""
        progress, position = self._progress, self._array.position
        progress.fresh = self._fresh()
        turns = [*progress.again, *(turn for _, turn in progress.delayed)]
        removed = self._tasks_of(turn for turn in turns if position(turn.task) in chosen)
        progress.again = [turn for turn in progress.again if position(turn.task) not in chosen]
        progress.delayed = tuple((at, turn) for at, turn in progress.delayed if position(turn.task) not in chosen)
        progress.out_of_touch = tuple(each for each in progress.out_of_touch if position(each.turn.task) not in chosen)
        for tasks in (
            progress.fresh,
            *((progress.awaits.blocked, progress.awaits.stranded) if progress.awaits else ()),
        ):
            removed.add(chosen & tasks)
            tasks.discard(chosen)
        return removed

    def _fresh(self) -> TaskSet:
        progress = self._progress
        return TaskSet.between(progress.begun, self._array.count) if progress.fresh is None else progress.fresh

    def _fresh_count(self) -> int:
        progress = self._progress
        return self._array.count - progress.begun if progress.fresh is None else len(progress.fresh)

    def _tasks_of(self, turns: Iterable[Turn]) -> TaskSet:
        return self._array.tasks_with(singly(turn.task for turn in turns))
