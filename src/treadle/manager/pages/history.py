"""What the cluster and its queues have used lately, in a fixed amount of memory."""

import asyncio
import time
from array import array
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Final, Literal, NamedTuple

from treadle.manager.term import Term
from treadle.model.errors import Unreachable
from treadle.model.queues import ROOT
from treadle.model.resources import FPGAS, GPUS, MEMORY, VCORES
from treadle.scheduling.scheduler import Scheduler

Span = Literal["5m", "1h", "1d", "1w"]
SPAN_S: Final[dict[Span, int]] = {"5m": 300, "1h": 3600, "1d": 86400, "1w": 7 * 86400}
POINTS: Final = 150
SAMPLE_S: Final = SPAN_S["5m"] / POINTS
MAX_QUEUES: Final = 100
RESOURCES: Final = (VCORES, MEMORY, GPUS, FPGAS)
_NOTHING: Final = (0,) * 2 * len(RESOURCES)


class Point(NamedTuple):
    used: float
    fair: float
    """The root's is the size of the cluster."""


class _Track:
    """The mean of the samples in each step of one span."""

    def __init__(self, span_s: int) -> None:
        self._step_s = span_s / POINTS
        self._means: deque[array[float] | None] = deque(maxlen=POINTS)
        self._step = 0
        self._samples = 0

    def add(self, values: Sequence[float], now: float) -> None:
        step = int(now / self._step_s)
        if step > self._step or not self._means:
            self._means += [None] * min(step - self._step - 1, POINTS)
            self._means.append(array("f", values))
            self._step, self._samples = step, 1
        elif (means := self._means[-1]) is not None:
            self._samples += 1
            for column, value in enumerate(values):
                means[column] += (value - means[column]) / self._samples

    def points(self, resource: str) -> list[Point | None]:
        column = 2 * RESOURCES.index(resource)
        known = [None if means is None else Point(means[column], means[column + 1]) for means in self._means]
        return [None] * (POINTS - len(known)) + known


class History:
    def __init__(self) -> None:
        self._tracks: dict[str, dict[Span, _Track]] = {}
        """By queue. Those that have been idle for longest come first, and give way to new ones."""

    @asynccontextmanager
    async def kept(self, term: Callable[[], Term]) -> AsyncIterator[None]:
        sampling = asyncio.create_task(self._sample_for_ever(term))
        try:
            yield
        finally:
            sampling.cancel()

    async def _sample_for_ever(self, term: Callable[[], Term]) -> None:
        while True:
            with suppress(Unreachable):
                self.sample(term().manager.cluster.scheduler, time.time())
            await asyncio.sleep(SAMPLE_S - (time.time() - SAMPLE_S / 2) % SAMPLE_S)  # To the middle of the next step.

    def sample(self, scheduler: Scheduler, now: float) -> None:
        queues = scheduler.tree.by_path
        # Parents come before their children, so it is deep queues that go without when too many are busy.
        busy = dict.fromkeys(path for path, queue in queues.items() if queue.admitted_jobs or path == ROOT)
        idle = [path for path in reversed(self._tracks) if path not in busy]
        for path in busy:
            if path in self._tracks:
                self._tracks[path] = self._tracks.pop(path)
            elif len(self._tracks) < MAX_QUEUES or (idle and self._tracks.pop(idle.pop())):
                self._tracks[path] = {span: _Track(span_s) for span, span_s in SPAN_S.items()}
        for path, tracks in self._tracks.items():
            values: Sequence[int] = _NOTHING
            if path in busy:
                used, fair = queues[path].used, scheduler.shares.instantaneous(queues[path])
                values = [amounts.get(resource) for resource in RESOURCES for amounts in (used, fair)]
            for track in tracks.values():
                track.add(values, now)

    def points(self, path: str, resource: str, span: Span) -> list[Point | None]:
        """Oldest first, in inner units; `None` where nothing was recorded."""
        return self._tracks[path][span].points(resource) if path in self._tracks else [None] * POINTS
