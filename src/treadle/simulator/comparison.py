"""Judges one run against another. The terminal, the JSON and the page all show this one judgement.

A figure can fall because work was dropped or went to another queue, so a fall counts only between like and like.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from functools import partial
from typing import Final, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from treadle.model.jobs import JobState
from treadle.model.queues import lineage
from treadle.simulator.fates import Fate
from treadle.simulator.plots import roughly
from treadle.simulator.summary import Course, QueueSummary

RECORDED: Final = "as it happened"
LEAST_CHANGE: Final = 0.005
JOBS_NAMED: Final = 5

Verdict = Literal["better", "worse", "changed", "not comparable"]
Kind = Literal["rejected", "set_back", "worse", "regained", "moved", "no_effect"]


class Measure(NamedTuple):
    """How a figure of a queue's summary is judged and shown."""

    name: str
    show: Callable[[float], str] = "{:,}".format
    less_is_better: bool = True
    noise: float = 0.0
    """A difference that is too small to show."""
    has_bar: bool = False
    hidden_at: tuple[int | None, ...] = ()
    """Its column is left out if it has no other values."""


_time = partial(Measure, show=roughly, noise=0.05)
_utilisation = partial(Measure, show="{:.1%}".format, less_is_better=False, noise=0.0005, has_bar=True)
MEASURES: Final = {
    "jobs": Measure("Jobs", less_is_better=False),
    "rejected": Measure("Rejected"),
    "never_started": Measure("Never started"),
    "unfinished": Measure("Unfinished", hidden_at=(0,)),
    "failed": Measure("Failed", hidden_at=(0,)),
    "mean_wait_s": _time("Mean wait", has_bar=True),
    "p95_wait_s": _time("95% wait", has_bar=True),
    "mean_time_to_finish_s": _time("Time to finish", has_bar=True),
    "last_finish_s": _time("Last finish"),
    "mean_slowdown": Measure("Slowdown", "{:,.1f}".format),
    "utilisation": _utilisation("Utilisation"),
    "gpu_utilisation": _utilisation("GPU use", hidden_at=(None,)),
    "fpga_utilisation": _utilisation("FPGA use", hidden_at=(None,)),
    "preempted": Measure("Preempted"),
}


class Standing(IntEnum):
    """How far a job got, from worst to best. One that may yet run stands above one that the cluster gave up."""

    REJECTED = 0
    FAILED_BEFORE_STARTING = 1
    STOPPED_AT_A_TIME_LIMIT = 2
    NEVER_STARTED = 3
    UNFINISHED = 4
    CANCELLED = 5
    FAILED = 6
    SUCCEEDED = 7


class Finding(Struct):
    kind: Kind
    message: str
    jobs: list[str] = []


class Comparison:
    def __init__(
        self, simulated: Mapping[str, Course], recorded: Course | None = None, idle_settings: Iterable[str] = ()
    ) -> None:
        """`simulated` is one run or two, of the same jobs."""
        self.simulated = list(simulated)
        aligned = _aligned(simulated)
        self.courses = ({RECORDED: recorded} if recorded else {}) | aligned
        leaves = {job.queue for course in self.courses.values() for job in course.jobs}
        paths = {path for leaf in leaves for path in lineage(leaf)}
        self.summaries = {name: course.summary(paths) for name, course in self.courses.items()}
        """By run. All have the same queues."""
        self.changes: dict[str, dict[str, Verdict]] = {}
        """By queue, then by each figure that differs in the second run."""
        self.findings = [finding for name, course in aligned.items() for finding in _rejections(name, course)]
        if len(aligned) == 2:
            self._judge(*aligned)
        self.findings += [Finding("no_effect", text) for text in idle_settings]

    def _judge(self, first: str, second: str) -> None:
        before, after = self.courses[first], self.courses[second]
        pairs = list(zip(before.jobs, after.jobs, strict=True))
        set_back = [new for old, new in pairs if _progress(new) < _progress(old)]
        regained = [new for old, new in pairs if _progress(new) > _progress(old)]
        moves: dict[tuple[str, str], list[tuple[Fate, Fate]]] = defaultdict(list)
        for old, new in pairs:
            if old.queue != new.queue:
                moves[old.queue, new.queue].append((old, new))
        reshuffled = {path for source, target in moves for path in set(lineage(source)) ^ set(lineage(target))}
        for path, summary in self.summaries[second].items():
            # Dropped work leaves room in every queue, so then no queue's gain is to be trusted.
            is_like = not set_back and path not in reshuffled
            self.changes[path] = dict(_verdicts(self.summaries[first][path], summary, is_like))

        self.findings += _by_cause("set_back", second, (job for job in set_back if job.state is not JobState.REJECTED))
        if set_back:
            text = f"{second} does less of the work, so nothing counts as better: it sets back {_named(set_back)}"
            self.findings.insert(0, Finding("set_back", text, _ids(set_back)))
        for path, verdicts in self.changes.items():
            if worse := [MEASURES[field].name.lower() for field, verdict in verdicts.items() if verdict == "worse"]:
                self.findings.append(Finding("worse", f"{second} is worse for {path}: {', '.join(worse)}"))
        if regained:
            text = f"{second} gets further with {_named(regained)}, and the extra work can lengthen waits"
            self.findings.append(Finding("regained", text, _ids(regained)))
        self.findings += (_move(second, before, after, moved) for moved in moves.values())
        if before.jobs == after.jobs:
            self.findings.append(Finding("no_effect", f"{second} changes nothing for this work: every job fares alike"))


def _aligned(runs: Mapping[str, Course]) -> dict[str, Course]:
    """Both runs get one horizon, lest one gain by stalling early. A rejected job counts in the other run's queue."""
    horizon_s = max(course.end_s for course in runs.values())
    rejected = {job.id for run in runs.values() for job in run.jobs if job.state is JobState.REJECTED}
    others = (job for run in runs.values() for job in run.jobs if job.state is not JobState.REJECTED)
    homes = {job.id: job.queue for job in others if job.id in rejected}

    def aligned(job: Fate, run: Course) -> Fate:
        if job.state is JobState.REJECTED:
            return replace(job, queue=homes.get(job.id, job.queue))
        return replace(job, ran_s=job.ran_s + job.running * (horizon_s - run.end_s)) if job.running else job

    return {
        name: replace(run, horizon_s=horizon_s, jobs=[aligned(job, run) for job in run.jobs])
        for name, run in runs.items()
    }


def _standing(job: Fate) -> Standing:
    if not job.state.is_final:
        return Standing.NEVER_STARTED if job.started_s is None else Standing.UNFINISHED
    if job.state is JobState.FAILED and job.started_s is None:
        return Standing.FAILED_BEFORE_STARTING
    if job.overran and job.state is not JobState.SUCCEEDED:
        return Standing.STOPPED_AT_A_TIME_LIMIT
    return Standing[job.state.name]


def _progress(job: Fate) -> tuple[Standing, float]:
    standing = _standing(job)
    if standing in (Standing.UNFINISHED, Standing.CANCELLED):
        return standing, round(job.ran_s, 3)
    return standing, round(job.work.length_s or 0, 3) if standing is Standing.STOPPED_AT_A_TIME_LIMIT else 0


def _verdicts(before: QueueSummary, after: QueueSummary, is_like: bool) -> Iterator[tuple[str, Verdict]]:
    for field, measure in MEASURES.items():
        former, value = getattr(before, field), getattr(after, field)
        if former is None or value is None:
            continue
        if math.isclose(former, value, rel_tol=0 if isinstance(value, int) else LEAST_CHANGE, abs_tol=measure.noise):
            continue
        if not measure.less_is_better:
            yield field, "changed"
        elif value > former:
            yield field, "worse"
        else:
            yield field, "better" if is_like else "not comparable"


def _rejections(run: str, course: Course) -> Iterator[Finding]:
    return _by_cause("rejected", run, (job for job in course.jobs if job.state is JobState.REJECTED))


def _by_cause(kind: Kind, run: str, jobs: Iterable[Fate]) -> Iterator[Finding]:
    groups: dict[tuple[str, Standing, str], list[Fate]] = defaultdict(list)
    for job in jobs:
        groups[job.queue, _standing(job), job.reason].append(job)
    for (queue, standing, reason), alike in sorted(groups.items(), key=lambda group: -len(group[1])):
        what = standing.name.lower().replace("_", " ")
        yield Finding(kind, f"{what} in {run}: {_named(alike)} of {queue}" + f": {reason}" * bool(reason), _ids(alike))


def _move(run: str, before: Course, after: Course, moved: list[tuple[Fate, Fate]]) -> Finding:
    """These jobs are in another queue in the second run, so no queue's row compares them. This does."""
    olds, news = map(list, zip(*moved, strict=True))
    times = (course.summary_of(jobs, {}).mean_time_to_finish_s for course, jobs in ((before, olds), (after, news)))
    was, now = (roughly(time_s or 0) for time_s in times)
    text = (
        f"{run} moves {_named(news)} from {olds[0].queue} to {news[0].queue}; time to finish goes from {was} to {now}"
    )
    return Finding("moved", text, _ids(news))


def _ids(jobs: list[Fate]) -> list[str]:
    return [job.id for job in jobs]


def _named(jobs: list[Fate]) -> str:
    ids = ", ".join(_ids(jobs[:JOBS_NAMED])) + ", ..." * (len(jobs) > JOBS_NAMED)
    return f"job {ids}" if len(jobs) == 1 else f"{len(jobs):,} jobs ({ids})"
