"""A job in memory: what batch jobs and applications have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Final

from treadle.cluster.jobs.lifecycle import NEXT_STAGE, Stage, Trigger, stage_of
from treadle.model.containers import Cause, Outcome
from treadle.model.jobs import Attempt, Event, EventKind, JobState, Progress, Submission, Tally, size_of_attempt
from treadle.model.resources import VCORES, Size
from treadle.model.signals import allowed_grace_s
from treadle.model.standing import NO_TASKS
from treadle.model.task_sets import TaskSet
from treadle.scheduling.work import Ask, Container, Job

MAX_TIMELINE: Final = 40
NO_BACKOFFS: Final[Mapping[str, float]] = {}


class JobRun(ABC):
    """A subclass, the job's driver, decides what to ask for and what an attempt's end means. `Jobs` carries it out."""

    ask: Ask
    """For what the job's spec describes: its tasks, or its master."""
    _last_end = (-math.inf, -math.inf)
    """When it last heard that an attempt had ended, and the latest end that it has heard of."""

    def __init__(self, submission: Submission, progress: Progress, job: Job) -> None:
        self.id = submission.id
        self.submission = submission
        self.progress = progress
        self.job = job
        self.stage = stage_of(progress, submission.spec.gang)
        self.running: dict[str, Attempt] = {}
        """By container. A master is not among them."""
        self.to_stop: tuple[str, list[Attempt]] | None = None
        """Attempts that have yet to be told to stop, and why."""
        self.held_queue: str | None = None
        """The nearest queue above it that is held."""
        self.backoffs = NO_BACKOFFS
        """The nodes that it avoids after a failed launch, and until when."""
        self.ended_neighbours: tuple[str, ...] = ()
        """The jobs that its constraint wants near, and that have ended."""
        self.succeeded_tasks = TaskSet() if submission.tasks > 1 else NO_TASKS
        """In this term only. Storing them would make each commit of a long sweep larger than the last."""

    @property
    @abstractmethod
    def unstarted(self) -> int:
        """How many more containers it wants, a master aside."""

    @property
    @abstractmethod
    def must_start_again(self) -> bool:
        """Asked only while it has no container."""

    @abstractmethod
    def wanted(self) -> list[tuple[Ask, int]]:
        """How many containers each of these asks should want now."""

    @abstractmethod
    def begin(self, container: Container, now: float) -> Attempt: ...

    @abstractmethod
    def end(self, attempt: Attempt, outcome: Outcome, now: float) -> None: ...

    @property
    def is_held(self) -> bool:
        return self.progress.held or self.held_queue is not None

    @property
    def is_hindered(self) -> bool:
        """It has tasks to start, and each waits for something of its own, such as the time of its retry."""
        return False

    @property
    def is_asking(self) -> bool:
        """It waits for room or for a limit, and not for a dependency or a release."""
        return self.job.offered and any(ask.count for ask in self.job.asks)

    @property
    def missed_neighbour(self) -> str | None:
        """A job that has ended, and without which no further task of this one can start."""
        return None

    def likeness(self) -> object:
        """Equal for jobs of one user and queue that most likely wait for the same reason."""
        job, ask = self.job, self.ask
        stage = (
            self.progress.held,
            self.held_queue,
            self.stage is Stage.DEPENDENT,
            job.admitted,
            not ask.count,
            self.is_hindered,
        )
        return (
            job.leaf.path,
            job.user.name,
            ask.shape.key,
            ask.batch,
            ask.same,
            ask.constraint,
            ask.node_names(),
            ask.time_limit_s,
            stage,
        )

    def attempts(self) -> list[Attempt]:
        return list(self.running.values())

    def size_of(self, attempt: Attempt) -> Size:
        return size_of_attempt(self.submission, self.progress, attempt)

    def ends_by(self, attempt: Attempt, time_limit_s: float | None = None, ends_at: float | None = None) -> float:
        """When the job's limits end that attempt; or when these would, in place of its own."""
        limit_s = time_limit_s or self.progress.time_limit_s or math.inf
        if (application := self.progress.application) is None:
            return attempt.started_at + limit_s
        started_at = attempt.started_at if self.progress.started_at is None else self.progress.started_at
        return min(started_at + limit_s, ends_at or application.ends_at or math.inf)

    def grace_s(self, usual_s: float, is_preempted: bool = False) -> float:
        """`usual_s` is the manager's setting for that kind of stop."""
        return allowed_grace_s(self.submission.spec.grace_s, self.job.leaf.settings.max_grace_s, usual_s, is_preempted)

    def task_asks(self) -> list[Ask]:
        """`ask`, and any that its running tasks have in place of that."""
        return [self.ask]

    def ask_of(self, attempt: Attempt) -> Ask:
        """For an attempt that is restored from its record."""
        return self.ask

    def adopt(self, attempt: Attempt) -> None:
        self.running[attempt.container] = attempt
        self.fire(Trigger.STARTED)

    def fire(self, trigger: Trigger) -> bool:
        """Returns whether the lifecycle has a row for it."""
        stage = NEXT_STAGE.get((self.stage, trigger))
        if stage is not None:
            self.stage = stage
        return stage is not None

    def decide(self, state: JobState, message: str, trigger: Trigger = Trigger.DECIDED) -> bool:
        """The job takes that state once its containers have gone. Returns False if its result was settled before."""
        if is_in_time := self.fire(trigger):
            self.progress.ending, self.progress.message = state, message
            self.to_stop = message or "its job has ended", self.attempts()
        return is_in_time

    def cancel(self, message: str, by: str | None = None) -> bool:
        if is_in_time := self.decide(JobState.CANCELLED, message, Trigger.CANCELLED):
            self.progress.cancelled_by = by
        return is_in_time

    def note(self, now: float, kind: EventKind, text: str) -> None:
        """The timeline keeps its first events and its latest."""
        timeline = self.progress.timeline
        timeline.append(Event(now, text, kind))
        if len(timeline) > MAX_TIMELINE:
            del timeline[MAX_TIMELINE // 4]

    def hear_of_end(self, outcome: Outcome, now: float) -> None:
        self._last_end = now, max(self._last_end[1], outcome.ended_at or now)

    def note_end(self, now: float) -> None:
        """A job that ends with its attempts has ended when the last did, however late the news has come."""
        heard_at, ended_at = self._last_end
        self.note(ended_at if heard_at == now else now, "ended", self.progress.state.value)

    def _count_start(self, attempt: Attempt) -> None:
        progress = self.progress
        progress.attempts += 1
        if progress.started_at is None:
            progress.started_at = attempt.started_at
            self.note(attempt.started_at, "started", f"started on {attempt.node}")
        self.adopt(attempt)

    def _count_usage(self, attempt: Attempt, outcome: Outcome) -> None:
        progress = self.progress
        progress.preempted += outcome.cause is Cause.PREEMPTED
        progress.cpu_s += outcome.usage.cpu_s
        progress.unkept_bytes += outcome.unkept_bytes
        progress.launch_failed |= outcome.cause is Cause.LAUNCH_FAILED
        progress.peak_memory_mib = max(progress.peak_memory_mib, outcome.usage.peak_memory_mib)
        if outcome.is_measured and outcome.cause is not Cause.NEVER_STARTED:
            self._tally(attempt, outcome)

    def _tally(self, attempt: Attempt, outcome: Outcome) -> None:
        tally = self.progress.tally = self.progress.tally or Tally()
        usage, took_s = outcome.usage, outcome.took_s or 0.0
        tally.cpu_s += usage.cpu_s
        tally.held_core_s += self.size_of(attempt).get(VCORES, 0) * took_s
        tally.gpu_measured_s += usage.gpu_measured_s
        tally.gpu_busy_s += usage.gpu_busy_s
        tally.peak_gpu_memory_mib = max(tally.peak_gpu_memory_mib, usage.peak_gpu_memory_mib)
        tally.most_vcores = max(tally.most_vcores, usage.cpu_s / took_s if took_s else 0.0)
        tally.most_cpu_s = max(tally.most_cpu_s, usage.cpu_s)
        tally.longest_s = max(tally.longest_s, took_s)
        tally.successes += outcome.is_success
        tally.has_inexact_peak |= outcome.is_success and not outcome.is_peak_exact
        tally.ran_steps |= attempt.steps > 0
