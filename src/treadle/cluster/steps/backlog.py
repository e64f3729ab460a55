"""The steps that wait in one allocation, and the room that the others leave them."""

import heapq
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence

from treadle.cluster.steps.layout import free_in, lay_out
from treadle.cluster.steps.run import StepRun
from treadle.model.jobs import Part, Place
from treadle.model.resources import Resources


class StepBacklog:
    """Like steps wait in one line, of which only the first is tried, so a pass costs the same however many wait."""

    def __init__(self, room: list[Part], steps: Iterable[StepRun]) -> None:
        self._whole = free_in(room)
        self._free = free_in(room)
        self._lines: dict[object, OrderedDict[str, StepRun]] = {}
        self._holders: set[str] = set()
        self.unlaunched: dict[str, StepRun] = {}
        """The steps that have their places, and ranks still to launch."""
        for run in steps:
            self.note(run)

    @property
    def has_work(self) -> bool:
        return bool(self._lines or self.unlaunched)

    def note(self, run: StepRun) -> None:
        """Call it for a new step, and after each change to one."""
        progress = run.progress
        if progress.places:
            self._count(run, progress.places, taken=not progress.state.is_final)
        elif progress.state.is_final:
            self._leave_line(run)
        else:
            self._lines.setdefault(run.likeness(), OrderedDict())[run.id] = run
        if progress.again:
            self.unlaunched[run.id] = run
        else:
            self.unlaunched.pop(run.id, None)

    def take_those_that_fit(self) -> Iterator[tuple[StepRun, list[Place]]]:
        """Oldest first. One that does not fit holds up no other kind."""
        firsts = sorted(map(_first_of, self._lines.values()))
        while firsts:
            run = heapq.heappop(firsts)[-1]
            seen = self._whole if run.step.overlap else self._free
            if places := lay_out(run.step, run.submission.tasks, run.submission.size, seen):
                self._count(run, places, taken=True)
                self.unlaunched[run.id] = run
                if line := self._leave_line(run):
                    heapq.heappush(firsts, _first_of(line))
                yield run, places

    def _leave_line(self, run: StepRun) -> OrderedDict[str, StepRun]:
        line = self._lines.get(run.likeness(), OrderedDict())
        if line.pop(run.id, None) and not line:
            del self._lines[run.likeness()]
        return line

    def _count(self, run: StepRun, places: Sequence[Place], taken: bool) -> None:
        if run.step.overlap or taken == (run.id in self._holders):
            return
        self._holders ^= {run.id}
        size = Resources.from_size(run.submission.size)
        for place in places:
            self._free[place.part].count(size, place.gpus, taken)


def _first_of(line: OrderedDict[str, StepRun]) -> tuple[int, str, StepRun]:
    run = next(iter(line.values()))
    return run.origin.number, run.id, run
