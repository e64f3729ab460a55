"""Every job in memory. This keeps the scheduler and the effects in step with what each job's driver decides."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from heapq import heappop, heappush
from itertools import chain

from msgspec.structs import replace

from treadle.cluster.effects import Effects, StopOrder
from treadle.cluster.jobs.alarms import Alarms
from treadle.cluster.jobs.allocation import OVER, AllocationRun, batch_run
from treadle.cluster.jobs.application import ApplicationRun
from treadle.cluster.jobs.batch import BatchRun
from treadle.cluster.jobs.dependencies import Dependencies, hear, record_awaits
from treadle.cluster.jobs.lifecycle import Stage, Trigger, as_it_counts
from treadle.cluster.jobs.neighbours import Neighbours
from treadle.cluster.jobs.node_backoff import NodeBackoff
from treadle.cluster.jobs.payloads import Payloads
from treadle.cluster.jobs.run import JobRun
from treadle.model.constraints import neighbours
from treadle.model.containers import Cause, Outcome
from treadle.model.jobs import Attempt, JobState, Progress, Stopping, Submission
from treadle.model.queue_wording import priority_notice
from treadle.model.resources import Resources
from treadle.model.standing import Standing
from treadle.scheduling.explain.circumstances import Circumstances
from treadle.scheduling.nodes.node import Node
from treadle.scheduling.scheduler import Scheduler
from treadle.scheduling.work import Ask, Container


class Jobs:
    def __init__(self, scheduler: Scheduler) -> None:
        self.effects = Effects()
        self.by_id: dict[str, JobRun] = {}
        """Oldest first. An ended job stays until `forget`."""
        self.applications: dict[str, ApplicationRun] = {}
        """Those that have not ended."""
        self.applications_ended = 0
        self.attempts: dict[str, Attempt] = {}
        """Those that have not ended, by container."""
        self.ended_in: dict[str, Counter[JobState]] = defaultdict(Counter)
        """By the path of the leaf, which may since have gone."""
        self.payloads: dict[str, Payloads] = {}
        """By user, for those who have a job."""
        self.fetching: dict[str, frozenset[str]] = {}
        """The containers that wait for their images, by node."""
        self.held_queues: frozenset[str] = frozenset()
        self.backoff = NodeBackoff(scheduler)
        self.neighbours = Neighbours(scheduler, self.by_id)
        self.dependencies = Dependencies(self.by_id)
        self.alarms = Alarms()
        self.circumstances = Circumstances()
        self._scheduler = scheduler
        self._containers: dict[tuple[str, int], str] = {}
        """The container of each running task, by job and task."""
        self._unused_grants: list[StopOrder] = []
        self._out_of_touch: dict[str, BatchRun] = {}
        self._deadlines: list[tuple[float, str]] = []

    def add(self, submission: Submission, progress: Progress, stored: Mapping[str, Standing], now: float) -> JobRun:
        earlier = self.dependencies.standings(submission, stored, now)
        record_awaits(submission, progress)
        run = self._enter(submission, progress, now)
        run.note(now, "submitted", f"submitted to {progress.queue}")
        if cut := priority_notice(submission.spec.priority, progress.priority, progress.queue):
            run.note(now, "changed", cut)
        self.effects.submitted.append(run)
        hear(run, earlier, now)
        self.dependencies.add(run)
        if run.ask.constraint is not None:
            near = neighbours(run.ask.constraint)
            known = {i: self.by_id[i].progress if i in self.by_id else stored.get(i) for i in near}
            run.ended_neighbours = tuple(job_id for job_id, its in known.items() if its and its.state.is_final)
        self.advance(run, now)
        return run

    def restore(self, jobs: Iterable[tuple[Submission, Progress, list[Attempt]]], now: float) -> None:
        """Oldest first, after their nodes."""
        for submission, progress, attempts in jobs:
            if payloads := self.payloads.get(submission.user):
                submission = replace(submission, spec=payloads.shared(submission.spec))
            run = self._enter(submission, progress, now)
            self.dependencies.add(run)
            if progress.started_at is not None:
                self._scheduler.admit(run.job, now)
            for attempt in attempts:
                run.adopt(attempt)
                self._restore_container(run, attempt)
                self.repeat_stop(attempt)
        for run in self.by_id.values():
            run.ended_neighbours = tuple(i for i in neighbours(run.ask.constraint) if i not in self.by_id)
        for run in list(self.by_id.values()):
            self.advance(run, now)

    def forget(self, job_id: str) -> None:
        if run := self.by_id.pop(job_id, None):
            self.drop_payload(run.submission)

    def payloads_of(self, user: str) -> Payloads:
        return self.payloads.get(user) or self.payloads.setdefault(user, Payloads())

    def drop_payload(self, submission: Submission) -> None:
        (payloads := self.payloads[submission.user]).remove(submission.spec)
        if not payloads.jobs:
            del self.payloads[submission.user]

    def resize(self, run: BatchRun, submission: Submission, now: float) -> None:
        """Then `advance` it."""
        self._scheduler.set_count(run.ask, 0, now)
        run.resize(submission)
        run.note(now, "changed", f"its size became {Resources.from_size(submission.size)}")
        self.effects.resized.append(run)

    def held_queue_of(self, run: JobRun) -> str | None:
        return next((queue.path for queue in run.job.leaf.lineage if queue.path in self.held_queues), None)

    def advance(self, first: JobRun, now: float) -> None:
        """Call it after any change to a job. One end can end a long chain of dependents, hence no recursion."""
        pending = [first]
        while pending:
            run = pending.pop()
            progress, job = run.progress, run.job
            if run.stage is Stage.ENDED:
                continue
            self.effects.changed[run.id] = run
            run.held_queue = self.held_queue_of(run) if self.held_queues else None
            self._review(run, now)
            if isinstance(run, BatchRun) and run.just_ended:
                pending += self.dependencies.note_ended_tasks(run, now)
            if run.ended_neighbours and not run.running and (missed := run.missed_neighbour):
                problem = f"job {missed}, which it must run beside, has ended"
                run.decide(JobState.FAILED, f"{progress.message}; then {problem}" if progress.message else problem)
            for ask, count in run.wanted():
                self._scheduler.set_count(ask, 0 if run.is_held else count, now)
            if run.to_stop:
                (message, attempts), run.to_stop = run.to_stop, None
                for attempt in attempts:
                    self.stop(attempt, Stopping(Cause.CANCELLED, message))
            if not job.containers and not run.fire(Trigger.DRAINED) and run.must_start_again:
                run.fire(Trigger.REQUEUED)
            if progress.ending and not job.containers:
                pending += self._finish(run, progress.ending, now)
                continue
            progress.state = JobState.WAITING if run.stage in (Stage.DEPENDENT, Stage.QUEUED) else JobState.RUNNING
            if not job.containers and (run.is_held or run.is_hindered):
                self._scheduler.withdraw(job)
            elif not job.offered and run.stage in (Stage.QUEUED, Stage.RUNNING):
                self._scheduler.offer(job)

    def wake_due(self, now: float) -> None:
        for job_id in self.alarms.due(now):
            self.advance(self.by_id[job_id], now)

    def next_deadline(self) -> float:
        return self._deadlines[0][0] if self._deadlines else math.inf

    def overdue(self, now: float) -> list[JobRun]:
        """The jobs that have not started by their deadline. Each is returned once."""
        due = []
        while self.next_deadline() <= now:
            run = self.by_id.get(heappop(self._deadlines)[1])
            if run is not None and run.progress.started_at is None and run.stage is not Stage.ENDED:
                due.append(run)
        return due

    # Attempts

    def begin(self, containers: list[Container], now: float) -> bool:
        """Make an attempt of each container that the scheduler has placed. Returns whether that leads to new asks."""
        gangs: dict[Ask, list[Attempt]] = defaultdict(list)
        for container in _gangs_by_node(containers):
            run = self.effects.changed[container.ask.job.id] = self.by_id[container.ask.job.id]
            attempt = self.attempts[container.id] = run.begin(container, now)
            attempt.assignment = container.assignment
            if container.ask.shape.exclusive:
                attempt.whole_node = container.size.to_size()
            _note_gpu_models(attempt, container.node)
            if attempt.head is None:
                self._containers[run.id, attempt.turn.task] = container.id
            self.circumstances.start_by.pop(run.id, None)
            run.progress.state = JobState.RUNNING
            for dependent in self.dependencies.note_start(run, attempt, now):
                self.effects.changed[dependent.id] = dependent
                self.alarms.set(dependent.id, now)  # The next step takes it up.
            if not attempt.launched:
                self.effects.updated.append(attempt)
            elif container.ask.gang:
                gangs[container.ask].append(attempt)
            else:
                self.effects.launches.append([attempt])
        self.effects.launches += gangs.values()
        with_more = [run for ask in gangs if (run := self.by_id[ask.job.id]).unstarted and isinstance(run, BatchRun)]
        for run in with_more:
            self.advance(run, now)
        return bool(with_more)

    def end_attempt(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        run, outcome = self.by_id[attempt.job], as_it_counts(attempt, outcome)
        if isinstance(run, AllocationRun) and run.awaits_rest(attempt, outcome):
            run.progress.unjudged = {attempt.container: outcome.timed(attempt.started_at, now), **run.progress.unjudged}
            self.effects.changed[run.id] = run
            self.stop(attempt, OVER)
            return
        del self.attempts[attempt.container]
        if self._containers.get(task := (run.id, attempt.turn.task)) == attempt.container:
            del self._containers[task]
        self._scheduler.release(run.job.containers[attempt.container], now)
        if isinstance(run, AllocationRun):
            outcome = run.outcome_of(attempt, outcome)
        attempt.outcome = outcome.timed(attempt.started_at, now)
        self.effects.ended.append(attempt)
        run.hear_of_end(attempt.outcome, now)
        run.end(attempt, outcome, now)
        if isinstance(run, AllocationRun):
            self._end_allocation(run, attempt, outcome, now)
        if outcome.cause is Cause.LAUNCH_FAILED and isinstance(run, BatchRun) and not run.progress.ending:
            self.backoff.begin(run, attempt.node, now)
        self.advance(run, now)

    def _end_allocation(self, run: AllocationRun, ended: Attempt, outcome: Outcome, now: float) -> None:
        """It is of use only whole."""
        if ended.stopping is None and (rest := run.together_with(ended)):
            self.stop(rest[0], run.why_rest_stops(ended, outcome))
        for rider in run.riding_on(ended):
            self.end_attempt(rider, Outcome(outcome.cause, took_s=outcome.took_s), now)
        if failure := run.failure_after(ended, outcome):
            self.end_attempt(*failure, now)

    def stop(self, attempt: Attempt, stopping: Stopping) -> None:
        """The first cause stands."""
        if attempt.stopping is None:
            run = self.by_id[attempt.job]
            for each in run.together_with(attempt) if isinstance(run, AllocationRun) else [attempt]:
                each.stopping = stopping
                self.effects.updated.append(each)
                self.repeat_stop(each)

    def overrule(self, attempt: Attempt, ends_as: Stopping) -> None:
        """Stop it, and have it count as `ends_as` however it then ends."""
        attempt.ends_as = ends_as
        self.effects.updated.append(attempt)
        self.stop(attempt, Stopping(Cause.CANCELLED, ends_as.message))

    def repeat_stop(self, attempt: Attempt) -> None:
        if attempt.stopping and attempt.launched:
            self.effects.stops.append(StopOrder.of(attempt, attempt.stopping))
        elif attempt.stopping and attempt.head is None:  # Room that joins another container's is free when that is.
            self._unused_grants.append(StopOrder.of(attempt, attempt.stopping))

    def end_unused_grants(self, now: float) -> None:
        """A grant that was told to stop has no process to wait for."""
        while self._unused_grants:
            order = self._unused_grants.pop()
            if attempt := self.attempts.get(order.container):
                self.end_attempt(attempt, Outcome(order.cause, message=order.message), now)

    def container_of(self, run: JobRun, task: int) -> Container | None:
        """If that task runs."""
        return run.job.containers.get(self._containers.get((run.id, task), ""))

    def attempts_on(self, node_name: str) -> list[Attempt]:
        node = self._scheduler.index.by_name.get(node_name)
        return [self.attempts[container] for container in self._scheduler.ledger.containers_on[node]] if node else []

    # Nodes that are lost, and come back

    def give_up(self, attempts: list[Attempt], outcome: Outcome, now: float) -> None:
        """End the attempts of a node that has been silent too long. They may be running still, so some are kept."""
        by_job: dict[str, list[Attempt]] = defaultdict(list)
        for attempt in attempts:
            by_job[attempt.job].append(attempt)
        for job_id, own in by_job.items():
            run = self.by_id[job_id]
            may_return = run.could_take_back(own) if isinstance(run, BatchRun) else []
            kept = [replace(attempt, charged_until=now) for attempt in may_return]
            for attempt in own:
                if attempt.outcome is None:
                    self.end_attempt(attempt, outcome, now)
            if kept and isinstance(run, BatchRun) and not run.progress.ending:
                run.progress.out_of_touch += tuple(kept)
                self._out_of_touch[job_id] = run

    def take_back_listed(self, node_name: str, containers: set[str], now: float) -> None:
        """Attempts that were given up, and that a returning node still has, running or ended."""
        for run in list(self._out_of_touch.values()):
            if attempts := run.take_back(containers, now):
                if not run.job.admitted:
                    self._scheduler.admit(run.job, now)
                for attempt in attempts:
                    attempt.node = node_name
                    self._restore_container(run, attempt)
                self.effects.updated += attempts
                self.advance(run, now)

    def may_run(self, attempt: Attempt) -> bool:
        """Whether it runs, or was given up and may yet be taken back."""
        run = self._out_of_touch.get(attempt.job)
        given_up = run.progress.out_of_touch if run else ()
        return attempt.container in self.attempts or any(each.container == attempt.container for each in given_up)

    def rehome(self, attempt: Attempt, node_name: str, now: float) -> None:
        """Its agent came back under another name."""
        run = self.effects.changed[attempt.job] = self.by_id[attempt.job]
        self._scheduler.release(run.job.containers[attempt.container], now)
        attempt.node = node_name
        self._restore_container(run, attempt)
        self.effects.updated.append(attempt)

    def _enter(self, submission: Submission, progress: Progress, now: float) -> JobRun:
        spec, job_id = submission.spec, submission.id
        submission = self.payloads_of(submission.user).add(submission)
        tags = tuple(dict.fromkeys(spec.job_tags))
        job = self._scheduler.add_job(
            job_id,
            progress.queue,
            submission.user,
            now,
            priority=progress.priority,
            tags=tags,
            groups=submission.groups,
        )
        progress.queue = job.leaf.path  # Equal, and one copy serves all.
        if submission.application is None:
            self.by_id[job_id] = batch = batch_run(submission, progress, job)
            if progress.out_of_touch:
                self._out_of_touch[job_id] = batch
        else:
            self.by_id[job_id] = self.applications[job_id] = ApplicationRun(submission, progress, job)
        run = self.by_id[job_id]
        self.neighbours.add(run)
        if spec.start_within_s is not None and progress.started_at is None:
            from_s = max(submission.submitted_at, spec.begin_s or 0)
            start_by = self.circumstances.start_by[job_id] = from_s + spec.start_within_s
            heappush(self._deadlines, (start_by, job_id))
        return run

    def _review(self, run: JobRun, now: float) -> None:
        """Take in what time has changed, and set the job's alarm for the next such change."""
        progress, next_at = run.progress, self.dependencies.review(run, now)
        if progress.delayed and isinstance(run, BatchRun):
            run.waiting.release_retries(now)
            next_at = progress.delayed[0][0] if progress.delayed else None
        self.alarms.set(run.id, next_at)

    def _restore_container(self, run: JobRun, attempt: Attempt) -> None:
        ask = run.ask_of(attempt)
        self._scheduler.set_count(ask, ask.count, attempt.started_at)
        node = self._scheduler.index.by_name[attempt.node]
        self._scheduler.restore(
            attempt.container, ask, node, attempt.started_at, attempt.assignment, attempt.whole_node
        )
        _note_gpu_models(attempt, node)  # Store format 1 has none.
        self.attempts[attempt.container] = attempt
        if attempt.head is None:
            self._containers[run.id, attempt.turn.task] = attempt.container

    def _finish(self, run: JobRun, state: JobState, now: float) -> list[JobRun]:
        """Returns the jobs that this end concerns."""
        progress = run.progress
        progress.state, progress.finished_at, progress.again, progress.out_of_touch = state, now, [], ()
        progress.delayed = ()
        self.alarms.set(run.id, None)
        self._out_of_touch.pop(run.id, None)
        self.circumstances.start_by.pop(run.id, None)
        if state is JobState.SUCCEEDED:
            progress.exit_code = 0
        elif state is JobState.FAILED and progress.failed > 1 and isinstance(run, BatchRun):
            progress.message = f"{progress.failed} of {run.array.count} tasks failed, first {progress.message}"
        run.note_end(now)
        self.ended_in[progress.queue][state] += 1
        self.applications_ended += self.applications.pop(run.id, None) is not None
        self._scheduler.remove_job(run.job, now)
        return self.dependencies.note_end(run, now) + self.neighbours.remove(run)


def _note_gpu_models(attempt: Attempt, node: Node) -> None:
    if attempt.assignment.gpus and not attempt.gpu_models:
        for gpu in node.spec.hardware.gpus:
            if held := attempt.assignment.gpus.get(gpu.uuid):
                attempt.gpu_models[gpu.model] = attempt.gpu_models.get(gpu.model, 0) + held


def _gangs_by_node(containers: list[Container]) -> list[Container]:
    """Frameworks work a rank out from its node's number, so a node's ranks must follow one another."""
    together: dict[object, list[Container]] = defaultdict(list)
    for container in containers:
        together[(container.ask, container.node) if container.ask.gang else None].append(container)
    return containers if together.keys() == {None} else list(chain.from_iterable(together.values()))
