"""How each queue fared over a whole simulation."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from statistics import fmean
from typing import Final, NamedTuple

from msgspec import Struct

from treadle.model.jobs import JobState
from treadle.model.queues import lineage
from treadle.model.resources import FPGAS, GPUS, VCORES, Size
from treadle.simulator.fates import Fate, Wait

TRACKED: Final = (VCORES, GPUS, FPGAS)
SHORT_JOB_S: Final = 10.0
"""A shorter job counts as this long in its slowdown, or a few brief ones would make the whole mean."""


class Stretch(NamedTuple):
    """An amount that something held from one time to another."""

    start_s: float
    end_s: float
    amount: float


class QueueSummary(Struct):
    """A parent's figures cover all below it."""

    jobs: int
    rejected: int
    never_started: int
    unfinished: int
    failed: int
    mean_wait_s: float | None
    p95_wait_s: float | None
    mean_time_to_finish_s: float | None
    last_finish_s: float | None
    mean_slowdown: float | None
    utilisation: float
    gpu_utilisation: float | None
    fpga_utilisation: float | None
    preempted: int


class Use:
    """What was held of each tracked resource, by leaf."""

    def __init__(self) -> None:
        self.of: dict[str, dict[str, list[Stretch]]] = {name: defaultdict(list) for name in TRACKED}

    def copy(self) -> "Use":
        copy = Use()
        for name, leaves in self.of.items():
            copy.of[name].update({leaf: list(stretches) for leaf, stretches in leaves.items()})
        return copy

    def enter(self, leaf: str, start_s: float, end_s: float, size: Size) -> None:
        for name, leaves in self.of.items():
            if amount := size.get(name):
                leaves[leaf].append(Stretch(start_s, end_s, amount))


class Course(Struct):
    """What happened, up to `end_s`."""

    end_s: float
    capacity: dict[str, list[Stretch]]
    """By tracked resource."""
    used: Use
    jobs: list[Fate]
    horizon_s: float = 0.0
    """What never starts or ends is counted up to here, if that is after `end_s`."""

    def waiting(self) -> dict[str, list[Stretch]]:
        """Tasks, by leaf."""
        waits: dict[str, list[Stretch]] = defaultdict(list)
        for job in self.jobs:
            for wait in job.work.waits:
                waits[job.queue] += (Stretch(from_s, to_s, wait.tasks) for from_s, to_s in self._spells(wait))
        return waits

    def summary(self, also: Iterable[str] = ()) -> dict[str, QueueSummary]:
        """Of the queues that have jobs, and `also` of those."""
        jobs: dict[str, list[Fate]] = defaultdict(list, {path: [] for path in also})
        for job in self.jobs:
            for path in lineage(job.queue):
                jobs[path].append(job)
        parts = {name: self._parts_used(name) for name in TRACKED if area(self.capacity[name])}
        return {
            path: self.summary_of(jobs[path], {name: part[path] for name, part in parts.items()})
            for path in sorted(jobs, key=lambda path: path.split("."))
        }

    def summary_of(self, jobs: list[Fate], parts_used: dict[str, float]) -> QueueSummary:
        taken = [job for job in jobs if job.state is not JobState.REJECTED]
        waits = sorted(
            (math.fsum(to_s - from_s for from_s, to_s in self._spells(wait)), wait.tasks)
            for job in taken
            for wait in job.work.waits
            if wait.tasks
        )
        ends = [job.finished_s for job in taken if job.finished_s is not None]
        times = [self._at_latest(job.finished_s) - job.submitted_s for job in taken]
        slowdowns = [
            max(1.0, (job.finished_s - job.submitted_s) / max(SHORT_JOB_S, job.work.length_s))
            for job in taken
            if job.work.length_s is not None and job.finished_s is not None
        ]
        return QueueSummary(
            jobs=len(jobs),
            rejected=len(jobs) - len(taken),
            never_started=sum(job.started_s is None for job in taken),
            unfinished=len(taken) - len(ends),
            failed=sum(job.state is JobState.FAILED for job in taken),
            mean_wait_s=fmean(*zip(*waits, strict=True)) if waits else None,
            p95_wait_s=_percentile(waits, 0.95) if waits else None,
            mean_time_to_finish_s=fmean(times) if times else None,
            last_finish_s=float(max(ends)) if ends and len(ends) == len(jobs) else None,
            mean_slowdown=fmean(slowdowns) if slowdowns else None,
            utilisation=parts_used.get(VCORES, 0.0),
            gpu_utilisation=parts_used.get(GPUS),
            fpga_utilisation=parts_used.get(FPGAS),
            preempted=sum(job.preempted for job in jobs),
        )

    def _parts_used(self, resource: str) -> dict[str, float]:
        parts: dict[str, float] = defaultdict(float)
        whole = area(self.capacity[resource])
        for leaf, stretches in self.used.of[resource].items():
            part = area(stretches) / whole
            for path in lineage(leaf):
                parts[path] += part
        return parts

    def _spells(self, wait: Wait) -> Iterator[tuple[float, float]]:
        last_s = self._at_latest(None)
        return ((min(from_s, last_s), min(to_s, last_s)) for from_s, to_s in wait.spells)

    def _at_latest(self, at_s: float | None) -> float:
        """What has not happened counts with its time so far, or starving a job would improve the mean."""
        return max(self.end_s, self.horizon_s) if at_s is None else at_s


def _percentile(weighted: list[tuple[float, int]], part: float) -> float:
    """Of sorted values, each with how often it occurs."""
    counts = list(accumulate(count for _, count in weighted))
    return weighted[bisect_left(counts, math.ceil(part * counts[-1]))][0]


def area(stretches: Iterable[Stretch]) -> float:
    return sum((end_s - start_s) * amount for start_s, end_s, amount in stretches)


def means(stretches: Iterable[Stretch], end_s: float, slices: int) -> list[float]:
    """The mean total in each of so many equal slices of time."""
    partial, whole = [0.0] * (slices + 1), [0.0] * (slices + 2)
    for start_s, stop_s, amount in stretches if end_s else ():
        for at_s, change in ((start_s, amount), (stop_s, -amount)):
            index, into = divmod(min(slices, slices * at_s / end_s), 1)
            partial[int(index)] += change * (1 - into)
            whole[int(index) + 1] += change
    return [max(0.0, one + other) for one, other in zip(partial[:slices], accumulate(whole), strict=False)]
