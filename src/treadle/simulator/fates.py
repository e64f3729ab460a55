"""What became of one job, in a simulation or in a cluster's history."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest
from typing import NamedTuple

from msgspec import Struct

from treadle.model.jobs import JobState


class TaskRun(NamedTuple):
    """One attempt at one task."""

    task: int
    start_s: float
    end_s: float
    interrupted: bool
    """It was preempted, lost or stopped, and did not end by itself."""


class Wait(Struct, frozen=True, gc=False, array_like=True):
    """A time during which some tasks waited. If they never started, it ends at infinity."""

    spells: tuple[tuple[float, float], ...]
    tasks: int = 1


class Work(Struct, frozen=True, gc=False, array_like=True):
    waits: tuple[Wait, ...]
    length_s: float | None
    """How long the job takes with nothing in its way, as far as it has run."""


class Fate(Struct, frozen=True, gc=False, array_like=True):
    id: str
    queue: str
    """Of a rejected job: the one that it was meant for, or else `root`."""
    state: JobState
    submitted_s: float
    started_s: float | None
    finished_s: float | None
    preempted: int
    work: Work
    overran: bool = False
    """A time limit stopped a task of it."""
    reason: str = ""
    """Why it was rejected, failed or still waits."""
    ran_s: float = 0.0
    """Task-seconds, without those that a preemption or a lost node threw away."""
    running: int = 0
    """Tasks, when the run ended."""


def work_of_tasks(count: int, submitted_s: float, finished_s: float | None, runs: Iterable[TaskRun]) -> Work:
    """A task waits whenever it has work left and does not run. Each task's `runs` are in order."""
    by_task: dict[int, list[TaskRun]] = defaultdict(list)
    for run in runs:
        by_task[run.task].append(run)
    over_s = math.inf if finished_s is None else finished_s
    waits, lengths_s = [], []
    for own in by_task.values():
        last = own[-1]
        ready = [submitted_s, *(run.end_s for run in own)]
        starts = [*(run.start_s for run in own), over_s if last.interrupted else last.end_s]
        waits.append(Wait(tuple(spell for spell in zip(ready, starts, strict=True) if spell[0] < spell[1])))
        lengths_s.append(sum(run.end_s - run.start_s for run in own if run is last or not run.interrupted))
    if count > len(by_task):
        waits.append(Wait(((submitted_s, over_s),), count - len(by_task)))
    return Work(tuple(waits), max(lengths_s, default=None))


def waits_of_application(
    submitted_s: float, started_s: float | None, finished_s: float | None, asked_s: list[float], granted_s: list[float]
) -> tuple[Wait, ...]:
    """Its master's, then its containers'. `asked_s` count from its start, and asks are taken to be met in order."""
    over_s = math.inf if finished_s is None else finished_s
    if started_s is None:
        return Wait(((submitted_s, over_s),)), Wait((), len(asked_s))
    pairs = zip_longest(sorted(asked_s), sorted(granted_s)[: len(asked_s)], fillvalue=over_s)
    spells = [(submitted_s, started_s), *((min(started_s + after_s, at_s), at_s) for after_s, at_s in pairs)]
    return tuple(Wait((spell,)) for spell in spells)


class JobKind(NamedTuple):
    """What decides whether a queue's setting can have a bearing on a job."""

    queue: str
    user: str
    groups: tuple[str, ...]
    priority: int
    has_master: bool
    has_time_limit: bool
