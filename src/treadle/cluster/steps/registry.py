"""Every step in memory. Steps follow their allocations by reading the effects, so `Jobs` need not know of them."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Final

from treadle.cluster.effects import StopOrder
from treadle.cluster.jobs.allocation import OVER
from treadle.cluster.jobs.registry import Jobs
from treadle.cluster.jobs.run import JobRun
from treadle.cluster.nodes import KnownNode, NodeRegistry
from treadle.cluster.steps.backlog import StepBacklog
from treadle.cluster.steps.run import StepRun
from treadle.model.containers import Cause, Outcome
from treadle.model.jobs import Attempt, JobState, Progress, Stopping, Submission, Turn
from treadle.model.nodes import NodeState

SHORTEST_LIMIT_S: Final = 0.001


class Steps:
    def __init__(self, jobs: Jobs, nodes: NodeRegistry) -> None:
        self.by_id: dict[str, StepRun] = {}
        """An ended step stays until `forget`."""
        self.attempts: dict[str, Attempt] = {}
        """Ranks that have not ended, by container."""
        self.of_head: dict[str, dict[str, StepRun]] = {}
        """Those that have not ended, oldest first, by the container of their allocation's head."""
        self._jobs = jobs
        self._nodes = nodes
        self._due: set[str] = set()
        """Heads whose steps must all be looked at."""
        self._changed: dict[str, dict[str, StepRun]] = {}
        """By head: the steps that must be looked at in any case."""
        self._followed: dict[str, tuple[Stopping | None, float] | None] = {}
        """By head: its stop and the end of its time, as its steps last saw them."""
        self._backlogs: dict[str, StepBacklog] = {}
        """By head, while its steps may start. Each is made anew when they are all looked at."""

    def add(self, submission: Submission, progress: Progress, attempts: Iterable[Attempt] = ()) -> StepRun:
        assert submission.origin
        run = self.by_id[submission.id] = StepRun(submission, progress, self._jobs.by_id[submission.origin.job])
        self._jobs.payloads_of(submission.user).count(submission.spec)
        self.of_head.setdefault(run.origin.head, {})[run.id] = run
        for attempt in attempts:
            run.running[attempt.container] = self.attempts[attempt.container] = attempt
        self._note_change(run)
        return run

    def forget(self, step_id: str) -> None:
        if run := self.by_id.pop(step_id, None):
            self._jobs.drop_payload(run.submission)

    def advance(self, now: float) -> None:
        """Last in each step of the cluster."""
        effects, due, changed = self._jobs.effects, self._due, self._changed
        self._due, self._changed = set(), {}
        if not self.of_head:
            return
        due.update(each.head or each.container for each in effects.ended)
        touched = {each.head or each.container for each in chain(effects.updated, effects.retimed)}
        for head in sorted((due | touched | changed.keys()) & self.of_head.keys()):
            self._advance(head, changed.get(head, {}).values(), head in due, now)

    def stop(self, run: StepRun, stopping: Stopping) -> bool:
        """Returns False if its result was settled before."""
        if is_in_time := not run.progress.ending:
            run.progress.ending, run.progress.message = JobState.CANCELLED, stopping.message
            run.progress.cause = run.progress.cause or stopping.cause
            self._stop_ranks(run, stopping)
            self._note_change(run)
        return is_in_time

    def end_attempt(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        run = self.by_id[attempt.job]
        del self.attempts[attempt.container]
        attempt.outcome = outcome.timed(attempt.started_at, now)
        run.last_end_at = max(run.last_end_at, attempt.outcome.ended_at or now)
        self._jobs.effects.step_attempts.append(attempt)
        if (head := self._jobs.attempts.get(run.origin.head)) and _ends_allocation(run, attempt, outcome):
            self._jobs.stop(head, Stopping(outcome.cause, f"step {run.origin.number}: {outcome.message}"))
        if stopping := run.end(attempt, outcome):
            self._stop_ranks(run, stopping)
        self._note_change(run)

    def node_connected(self, name: str, listed: set[str], now: float) -> None:
        """After the node's other attempts have been compared with what its agent lists."""
        for host in self._jobs.attempts_on(name):
            if not host.launched or (head := host.head or host.container) not in self.of_head:
                continue
            self._due.add(head)
            ranks = (attempt for run in self.of_head[head].values() for attempt in run.running.values())
            for attempt in [attempt for attempt in ranks if attempt.within == host.container]:
                if attempt.node != name:
                    attempt.node = name
                    self._jobs.effects.step_attempts.append(attempt)
                if attempt.container in listed:
                    self._repeat_stop(attempt)
                    self._jobs.effects.retimed.append(attempt)
                else:
                    self.end_attempt(attempt, Outcome(Cause.NEVER_STARTED, message="its launch did not arrive"), now)

    def follow_move(self, job: JobRun) -> None:
        """A step's queue says whose administrators may stop it."""
        for run in [run for head in job.running for run in self.of_head.get(head, {}).values()]:
            run.progress.queue = job.progress.queue
            self._note_change(run)

    def node_is_well(self, name: str) -> None:
        self._due.update(host.head or host.container for host in self._jobs.attempts_on(name))

    def _advance(self, container: str, changed: Iterable[StepRun], is_due: bool, now: float) -> None:
        head, steps = self._jobs.attempts.get(container), self.of_head[container]
        terms = (head.stopping, self._jobs.by_id[head.job].ends_by(head)) if head else None
        if is_due or container not in self._followed or self._followed[container] != terms:
            self._followed[container], changed = terms, list(steps.values())
            self._backlogs.pop(container, None)
            for run in changed:
                self._follow_allocation(run, head, now)
        backlog = self._backlogs.get(container)
        for run in (run for run in changed if run.id in steps):
            if not run.running and not run.unstarted:
                self._finish(run, now)
            if backlog:
                backlog.note(run)
        if not steps:
            del self.of_head[container], self._followed[container]
            self._backlogs.pop(container, None)
        elif head and not head.stopping:
            backlog = self._backlogs[container] = backlog or StepBacklog(head.room, steps.values())
            if backlog.has_work and all(node.state is NodeState.UP for node in self._nodes_of(head)):
                self._start_those_that_fit(head, backlog, now)

    def _follow_allocation(self, run: StepRun, head: Attempt | None, now: float) -> None:
        for attempt in run.attempts():
            if attempt.within not in self._jobs.attempts:  # An agent reports ranks first, so the node was lost.
                self.end_attempt(attempt, Outcome(Cause.LOST, message=f"{attempt.node} was lost"), now)
        if head is None or head.stopping:
            self.stop(run, head.stopping if head and head.stopping else OVER)
        elif run.running and self._set_time_limit(run, head, now):
            self._jobs.effects.retimed += run.running.values()

    def _nodes_of(self, head: Attempt) -> Iterator[KnownNode]:
        return (self._nodes.by_name[self._jobs.attempts[part.container].node] for part in head.room)

    def _has_sick_node(self, head: Attempt) -> bool:
        """One that could not take a launch, as on a full disk, would refuse it again at once."""
        return any(node.problem for node in self._nodes_of(head))

    def _start_those_that_fit(self, head: Attempt, backlog: StepBacklog, now: float) -> None:
        for run, places in backlog.take_those_that_fit():
            progress = run.progress
            progress.places, progress.again = tuple(places), list(map(Turn, range(run.submission.tasks)))
            progress.state, progress.started_at = JobState.RUNNING, now
        for run in list(backlog.unlaunched.values()):
            if run.can_launch and not (run.progress.attempts and self._has_sick_node(head)):
                self._launch(run, head, now)
                backlog.note(run)

    def _launch(self, run: StepRun, head: Attempt, now: float) -> None:
        turns, run.progress.again, attempts = sorted(run.progress.again, key=attrgetter("task")), [], []
        for turn in turns:
            part = head.room[run.progress.places[turn.task].part]
            attempts.append(run.begin(turn, part, self._jobs.attempts[part.container].node, now))
        self.attempts |= {attempt.container: attempt for attempt in attempts}
        self._set_time_limit(run, head, now)
        self._jobs.effects.step_launches.append(attempts)
        self._jobs.effects.steps[run.id] = run

    def _set_time_limit(self, run: StepRun, head: Attempt, now: float) -> bool:
        """Each node then keeps the allocation's limit by itself, with or without a manager. Returns if it changed."""
        progress = run.progress
        left_s = self._jobs.by_id[head.job].ends_by(head) - (progress.started_at or now)
        limit_s = max(SHORTEST_LIMIT_S, min(left_s, run.submission.spec.time_limit_s or math.inf))
        before, progress.time_limit_s = progress.time_limit_s, None if limit_s == math.inf else limit_s
        if before != progress.time_limit_s:
            self._jobs.effects.steps[run.id] = run
        return before != progress.time_limit_s

    def _stop_ranks(self, run: StepRun, stopping: Stopping) -> None:
        for attempt in run.running.values():
            if attempt.stopping is None:
                attempt.stopping = stopping
                self._jobs.effects.step_attempts.append(attempt)
                self._repeat_stop(attempt)

    def _repeat_stop(self, attempt: Attempt) -> None:
        if stopping := attempt.stopping:
            self._jobs.effects.stops.append(StopOrder.of(attempt, stopping))

    def _finish(self, run: StepRun, now: float) -> None:
        progress = run.progress
        has_succeeded = progress.succeeded == run.submission.tasks
        if has_succeeded:
            progress.exit_code, progress.cause, progress.message = 0, Cause.EXITED, ""
        progress.state = progress.ending = JobState.SUCCEEDED if has_succeeded else progress.ending or JobState.FAILED
        progress.finished_at, progress.again = run.last_end_at or now, []
        del self.of_head[run.origin.head][run.id]
        self._jobs.effects.steps[run.id] = run

    def _note_change(self, run: StepRun) -> None:
        self._jobs.effects.steps[run.id] = run
        self._changed.setdefault(run.origin.head, {})[run.id] = run


def _ends_allocation(run: StepRun, attempt: Attempt, outcome: Outcome) -> bool:
    """What is no fault of the step's is the allocation's to answer for: its script might not notice."""
    is_own_limit = run.progress.time_limit_s == run.submission.spec.time_limit_s
    return not attempt.stopping and (
        outcome.cause is Cause.LOST or (outcome.cause is Cause.TIME_LIMIT and not is_own_limit)
    )
