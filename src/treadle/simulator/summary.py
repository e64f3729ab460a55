"""How each queue fared over a whole simulation."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from statistics import fmean
from typing import Final, NamedTuple

from msgspec import Struct

from treadle.model.queues import ROOT, lineage

SHORT_JOB_S: Final = 10.0
"""A shorter job counts as this long in its slowdown, or a few brief ones would make the whole mean."""


class Stretch(NamedTuple):
    """An amount that something held from one time to another."""

    start_s: float
    end_s: float
    amount: float


class Fate(NamedTuple):
    """What became of one job."""

    queue: str | None
    """`None` if it was rejected."""
    submitted_s: float
    started_s: float | None
    finished_s: float | None
    preempted: int


class QueueSummary(Struct):
    """A parent's figures cover all below it."""

    jobs: int
    rejected: int
    never_started: int
    mean_wait_s: float | None
    p95_wait_s: float | None
    mean_slowdown: float | None
    utilisation: float
    preempted: int


class Course(Struct):
    """What happened, up to `end_s`. Amounts are vcores, and a job that waits counts as one."""

    end_s: float
    capacity: list[Stretch]
    used: dict[str, list[Stretch]]
    """By leaf."""
    jobs: list[Fate]

    def waiting(self) -> dict[str, list[Stretch]]:
        waits = defaultdict(list)
        for job in self.jobs:
            if job.queue is not None:
                waits[job.queue].append(Stretch(job.submitted_s, self._wait_ended_s(job), 1))
        return waits

    def summary(self) -> dict[str, QueueSummary]:
        jobs: dict[str, list[Fate]] = defaultdict(list)
        used: dict[str, float] = defaultdict(float)
        for job in self.jobs:
            for path in [ROOT] if job.queue is None else lineage(job.queue):
                jobs[path].append(job)
        for leaf, stretches in self.used.items():
            for path in lineage(leaf):
                used[path] += area(stretches)
        whole = area(self.capacity) or math.inf
        return {path: self._of(jobs[path], used[path] / whole) for path in sorted(jobs, key=lambda p: p.split("."))}

    def _of(self, jobs: list[Fate], utilisation: float) -> QueueSummary:
        taken = [job for job in jobs if job.queue is not None]
        waits = sorted(self._wait_ended_s(job) - job.submitted_s for job in taken)
        slowdowns = [
            max(1.0, (job.finished_s - job.submitted_s) / max(SHORT_JOB_S, job.finished_s - job.started_s))
            for job in taken
            if job.started_s is not None and job.finished_s is not None
        ]
        return QueueSummary(
            jobs=len(jobs),
            rejected=len(jobs) - len(taken),
            never_started=sum(job.started_s is None for job in taken),
            mean_wait_s=fmean(waits) if waits else None,
            p95_wait_s=waits[math.ceil(0.95 * len(waits)) - 1] if waits else None,
            mean_slowdown=fmean(slowdowns) if slowdowns else None,
            utilisation=utilisation,
            preempted=sum(job.preempted for job in jobs),
        )

    def _wait_ended_s(self, job: Fate) -> float:
        """A job that never starts counts with its wait so far, or starving it would improve the mean."""
        return next(at_s for at_s in (job.started_s, job.finished_s, self.end_s) if at_s is not None)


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
