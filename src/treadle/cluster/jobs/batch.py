"""The driver of a batch job: which task comes next, and what the end of an attempt means for the job."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Final

from msgspec.structs import replace

from treadle.cluster.jobs.asks import new_ask
from treadle.cluster.jobs.lifecycle import Stage, Trigger, Verdict, retry_time, verdict_on
from treadle.cluster.jobs.run import JobRun
from treadle.model.applications import RequestKey
from treadle.model.arrays import singly
from treadle.model.constraints import ANY_TASK, missed_neighbour
from treadle.model.containers import Cause, Outcome
from treadle.model.job_spec import array_of
from treadle.model.jobs import Attempt, Cancellation, JobState, Progress, Submission, Turn
from treadle.model.requirements import requirements_of
from treadle.model.resources import Size
from treadle.model.task_sets import TaskSet
from treadle.model.units import format_duration
from treadle.model.waiting_tasks import WaitingTasks
from treadle.scheduling.work import Ask, Container, Job

MAX_SUPERVISORS_LOST: Final = 20
"""A lost task uses no retry, so one that kills its supervisor, or never finds its memory free, would never end."""


class BatchRun(JobRun):
    _former_asks: Mapping[int, Ask] = MappingProxyType({})
    """Of the tasks that run with one of `former_sizes`, by that entry's count."""

    def __init__(self, submission: Submission, progress: Progress, job: Job) -> None:
        super().__init__(submission, progress, job)
        self.array = array_of(submission.spec)
        self.waiting = WaitingTasks(self.array, progress)
        self.ask = self.ask_as_submitted()
        self.just_ended: tuple[tuple[TaskSet, bool], ...] = ()
        """Tasks that have ended for good and whether they succeeded, until the jobs that depend on them have heard."""

    def ask_as_submitted(self) -> Ask:
        return self._ask_for(self.submission.size)

    def task_asks(self) -> list[Ask]:
        return [self.ask, *self._former_asks.values()]

    def ask_of(self, attempt: Attempt) -> Ask:
        if (former := self.progress.former_size_of(attempt)) is None:
            return self.ask
        if former[0] not in self._former_asks:
            ask = self._ask_for(former[1])
            ask.tags, self._former_asks = self.ask.tags, {**self._former_asks, former[0]: ask}
        return self._former_asks[former[0]]

    def resize(self, submission: Submission) -> None:
        """For the attempts that begin from now on. Its ask must want nothing."""
        progress, former = self.progress, self.ask
        if progress.attempts > (progress.former_sizes[-1][0] if progress.former_sizes else 0):
            progress.former_sizes += ((progress.attempts, self.submission.size),)
            self._former_asks = {**self._former_asks, progress.attempts: former}
        if submission.spec.gang:  # Its tasks must all be alike.
            progress.out_of_touch = ()
        self.submission = submission
        self._former_asks = {count: ask for count, ask in self._former_asks.items() if ask.running}
        self.job.asks = [ask for ask in self.job.asks if ask.running]
        self.ask = self.ask_as_submitted()
        self.ask.avoid_nodes = former.avoid_nodes
        self.ask.tags += (ANY_TASK,) * (ANY_TASK in former.tags and ANY_TASK not in self.ask.tags)

    @property
    def unstarted(self) -> int:
        return 0 if self.progress.ending else self.waiting.count

    @property
    def must_start_again(self) -> bool:
        return bool(self.progress.again or self.progress.delayed) or self.is_hindered

    @property
    def is_hindered(self) -> bool:
        return not self.waiting.startable and self.unstarted > 0

    @property
    def missed_neighbour(self) -> str | None:
        return missed_neighbour(self.ask.constraint, self.ended_neighbours) if self.unstarted else None

    def wanted(self) -> list[tuple[Ask, int]]:
        tasks, throttle = 0 if self.progress.ending else self.waiting.startable, self.progress.throttle
        return [(self.ask, tasks if throttle is None else max(0, min(tasks, throttle - len(self.running))))]

    def begin(self, container: Container, now: float) -> Attempt:
        progress, turn = self.progress, self.waiting.take()
        if progress.out_of_touch:
            others = () if self.submission.spec.gang else progress.out_of_touch
            progress.out_of_touch = tuple(attempt for attempt in others if attempt.turn.task != turn.task)
        attempt = Attempt(container.id, self.id, progress.attempts, turn, container.node.name, now)
        self._count_start(attempt)
        return attempt

    def end(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        progress, verdict = self.progress, verdict_on(outcome)
        del self.running[attempt.container]
        self._count_usage(attempt, outcome)
        if self.submission.spec.no_requeue and self._is_half_launched(attempt, verdict):
            self.fire(Trigger.PEER_LOST)
            progress.restarting, verdict = None, Verdict.FAILED
            outcome = Outcome(Cause.LOST, message="only some of its gang was launched")
        elif verdict is Verdict.INTERRUPTED and self.submission.spec.no_requeue:
            verdict = Verdict.FAILED
        elif outcome.cause in (Cause.LOST, Cause.PREEMPTED):
            self._forgive_gang(attempt)
        if attempt.ends_as and attempt.ends_as.cause is Cause.CANCELLED:
            progress.cancelled += 1
            self._note_end(attempt, succeeded=False)
        elif verdict is Verdict.SUCCEEDED:
            progress.succeeded += 1
            self._note_end(attempt, succeeded=True)
        elif self.stage is Stage.RUNNING:
            self._retry_or_fail(attempt, outcome, verdict, now)
        elif progress.ending and progress.exit_code is None:
            progress.exit_code = outcome.exit_code
        if progress.restarting is not None and not self.running:
            self._restart_gang(progress.restarting, attempt, now)
        self._decide_if_done()

    def running_among(self, chosen: TaskSet) -> list[Attempt]:
        """Without those whose tasks are cancelled already."""
        return [
            attempt
            for attempt in self.running.values()
            if self.array.position(attempt.turn.task) in chosen
            and not (attempt.ends_as and attempt.ends_as.cause is Cause.CANCELLED)
        ]

    def cancel_tasks(self, chosen: TaskSet, by: str | None, now: float) -> TaskSet:
        """Returns those that had not ended. The caller stops the ones that run, with `Jobs.overrule`."""
        progress, waited = self.progress, self.waiting.remove(chosen)
        tasks = waited | self.array.tasks_with(singly(each.turn.task for each in self.running_among(chosen)))
        if tasks:
            if (record := next((each for each in progress.cancellations if each.by == by), None)) is None:
                progress.cancellations += (record := Cancellation(by, now, TaskSet()),)
            record.at_s = now
            record.tasks.add(tasks)
            progress.cancelled, progress.cancelled_by = progress.cancelled + len(waited), by or progress.cancelled_by
            self.just_ended += ((waited, False),)
            self._decide_if_done()
        return tasks

    def could_take_back(self, attempts: list[Attempt]) -> list[Attempt]:
        """Which of a lost node's attempts may count again. A gang's other tasks are stopped, so it must have none."""
        tasks = [attempt for attempt in attempts if not (attempt.stopping or self.submission.spec.no_requeue)]
        return [] if self.submission.spec.gang and len(tasks) < len(self.running) else tasks

    def take_back(self, containers: set[str], now: float) -> list[Attempt]:
        """Undo the loss of the attempts that a returning node lists in `containers`."""
        progress, is_gang = self.progress, self.submission.spec.gang
        found = [attempt for attempt in progress.out_of_touch if attempt.container in containers]
        if not found or progress.ending or (is_gang and len(found) < len(progress.out_of_touch)):
            return []
        tasks = {attempt.turn.task for attempt in found}
        progress.out_of_touch = tuple(each for each in progress.out_of_touch if each.turn.task not in tasks)
        progress.again = [] if is_gang else [turn for turn in progress.again if turn.task not in tasks]
        if is_gang:
            progress.succeeded = self.array.count - len(found)
        for attempt in found:
            self.adopt(attempt)
        self.note(
            now, "taken_back", f"{found[0].node} is back before a new attempt began; what it ran counts after all"
        )
        return found

    def _ask_for(self, size: Size) -> Ask:
        return new_ask(self.job, requirements_of(self.submission.spec, size, self.progress.time_limit_s), RequestKey())

    def _retry_or_fail(self, attempt: Attempt, outcome: Outcome, verdict: Verdict, now: float) -> None:
        progress, spec, turn = self.progress, self.submission.spec, attempt.turn
        what = outcome.message or f"exited with code {outcome.exit_code}"
        supervisors_lost = turn.supervisors_lost + outcome.node_lived
        if is_hopeless := supervisors_lost >= MAX_SUPERVISORS_LOST:
            what = f"it was interrupted {supervisors_lost} times on nodes that stayed up; the last time, {what}"
        if self.array.count > 1:
            what = f"task {turn.task}: {what}"
        # Unless a node has had the image, each other task would only ask the registry again.
        is_bad_image = outcome.no_such_image and not (progress.succeeded or progress.digests)
        if is_hopeless or is_bad_image or (verdict is Verdict.FAILED and turn.failures >= spec.retries):
            self.note(now, "setback", what)
            progress.failed += 1
            self._note_end(attempt, succeeded=False)
            if progress.failed == 1:
                progress.exit_code, progress.message, progress.first_failed_task = outcome.exit_code, what, turn.task
            if spec.gang or is_bad_image or progress.failed == spec.max_failures:
                self.decide(JobState.FAILED, progress.message, Trigger.GANG_FAILED if spec.gang else Trigger.DECIDED)
            return
        due_at = None
        if verdict_on(outcome) is Verdict.FAILED:
            due_at = retry_time(spec.retry_delay_s, turn.failures + 1, attempt.started_at, now)
        if verdict is not Verdict.UNTRIED or spec.gang:
            turn = Turn(turn.task, turn.number + 1, turn.failures + (verdict is Verdict.FAILED), supervisors_lost)
            who, when = "the gang" if spec.gang else "it", f", in {format_duration(due_at - now)}" if due_at else ""
            self.note(now, "setback", f"{what}; {who} runs again as attempt {turn.number}{when}")
        if spec.gang:
            self.fire(Trigger.GANG_INTERRUPTED)
            progress.restarting, self.to_stop = turn, ("its gang starts again", self.attempts())
        else:
            self.waiting.put_back([turn], due_at)

    def _is_half_launched(self, ended: Attempt, verdict: Verdict) -> bool:
        """Whether this end shows that one task of a gang never started, and that another may have."""
        progress = self.progress
        if not self.submission.spec.gang or progress.ending:
            return False
        if progress.restarting is None:
            return verdict is Verdict.UNTRIED and progress.succeeded > 0
        return verdict is not Verdict.UNTRIED and progress.restarting.failures == ended.turn.failures

    def _forgive_gang(self, lost: Attempt) -> None:
        """The failure that stopped the gang was most likely caused by this loss, so it uses up no retry."""
        progress = self.progress
        was_charged = progress.restarting is None or progress.restarting.failures > lost.turn.failures
        if was_charged and self.fire(Trigger.PEER_LOST):
            progress.ending, progress.restarting = None, None
            progress.failed, progress.exit_code, progress.message = 0, None, ""

    def _restart_gang(self, turn: Turn, last: Attempt, now: float) -> None:
        progress, due_at = self.progress, None
        progress.restarting = None
        if not progress.ending:
            if turn.failures > last.turn.failures:
                due_at = retry_time(self.submission.spec.retry_delay_s, turn.failures, last.started_at, now)
            tasks = map(self.array.index, reversed(range(self.array.count)))
            progress.again, progress.succeeded = [], 0
            self.waiting.put_back([replace(turn, task=task) for task in tasks], due_at)

    def _note_end(self, attempt: Attempt, succeeded: bool) -> None:
        """A gang's task may yet run again with the rest, and a lone one ends with its job."""
        if self.array.count > 1 and not self.submission.spec.gang:
            position = self.array.position(attempt.turn.task)
            task = TaskSet.between(position, position + 1)
            self.just_ended += ((task, succeeded),)
            if succeeded:
                self.succeeded_tasks.add(task)

    def _decide_if_done(self) -> None:
        progress, count = self.progress, self.array.count
        if progress.succeeded + progress.failed + progress.cancelled < count:
            return
        dropped = sum(len(each.tasks) for each in progress.cancellations if each.by is None)
        if progress.failed or not progress.cancelled:
            self.decide(JobState.FAILED if progress.failed else JobState.SUCCEEDED, progress.message)
        elif dropped:
            self.decide(JobState.FAILED, f"{dropped} of {count} tasks did not run: their dependencies did not succeed")
        else:
            self.decide(
                JobState.CANCELLED, f"{progress.cancelled} of {count} tasks cancelled by {progress.cancelled_by}"
            )
