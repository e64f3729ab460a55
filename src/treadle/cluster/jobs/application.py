"""The driver of an application: its master makes the requests, and gives the verdict."""

from typing import Final

from msgspec.structs import replace

from treadle.cluster.jobs.application_hardware import bind_to_numa, leave_cards_unchanged
from treadle.cluster.jobs.asks import new_ask
from treadle.cluster.jobs.lifecycle import Verdict, verdict_on
from treadle.cluster.jobs.run import JobRun
from treadle.model.applications import Master, RequestKey, Terms
from treadle.model.constraints import ANY_TASK
from treadle.model.containers import Cause, Outcome
from treadle.model.images import labels_needed
from treadle.model.jobs import Attempt, JobState, Progress, Submission, Turn
from treadle.model.requirements import Requirements, requirements_of
from treadle.scheduling.work import Ask, Container, Job

MASTERS_KEPT: Final = 16
BEFORE_ANY_REQUEST: Final = RequestKey(priority=-(1 << 32))


class ApplicationRun(JobRun):
    def __init__(self, submission: Submission, progress: Progress, job: Job) -> None:
        super().__init__(submission, progress, job)
        assert submission.application is not None and progress.application is not None
        self.application = submission.application
        self.state = progress.application
        self.ask = new_ask(job, requirements_of(submission.spec, submission.size), BEFORE_ANY_REQUEST, is_master=True)
        self.master: Attempt | None = None
        self.requests: dict[RequestKey, tuple[Requirements, Ask]] = {}
        self.held_back: dict[Ask, int] = {}
        """While the job is held: the counts of its requests, which the scheduler gets at its release."""
        self.heard_at: float | None = None
        self.part_done = 0.0
        self._restored: dict[object, Ask] = {}
        job.tags = tuple(dict.fromkeys((*job.tags, *self.application.tags)))

    @property
    def unstarted(self) -> int:
        return sum(map(self.requested, self.requests))

    @property
    def must_start_again(self) -> bool:
        """An unmanaged master runs outside the cluster."""
        return not self.application.unmanaged

    @property
    def takes_requests(self) -> bool:
        return self.state.master.registered and not (self.state.master.verdict or self.progress.ending)

    def requested(self, key: RequestKey) -> int:
        request = self.requests.get(key)
        return self.held_back.get(request[1], request[1].count) if request else 0

    def ask_for(self, needs: Requirements, key: RequestKey) -> Ask:
        """Requests come and go, so each has the tag by which `--near` finds the job, whether or not anyone looks."""
        # A container names its image only at its launch, so its master's is the best guess.
        labels = needs.labels | labels_needed(self.submission.spec.image)
        return new_ask(self.job, replace(needs, labels=labels, tags=tuple(dict.fromkeys((*needs.tags, ANY_TASK)))), key)

    def attempts(self) -> list[Attempt]:
        return [*self.running.values(), *([self.master] if self.master else [])]

    def ask_of(self, attempt: Attempt) -> Ask:
        if attempt.terms is None:
            return self.ask
        ask = self.ask_for(
            Requirements(attempt.terms.size, attempt.terms.labels, tags=attempt.terms.tags), RequestKey()
        )
        return self._restored.setdefault((ask.shape.key, ask.tags), ask)

    def adopt(self, attempt: Attempt) -> None:
        super().adopt(attempt)
        if attempt.is_master:
            self.master = self.running.pop(attempt.container)

    def wanted(self) -> list[tuple[Ask, int]]:
        lacks_master = not (self.master or self.progress.ending or self.application.unmanaged)
        counts: dict[Ask, int] = {}
        if self.is_held or self.held_back or not self.takes_requests:
            counts = {ask: self.requested(key) if self.takes_requests else 0 for key, (_, ask) in self.requests.items()}
            self.held_back = counts if self.is_held else {}
        return [(self.ask, int(lacks_master)), *counts.items()]

    def cancel(self, message: str, by: str | None = None) -> bool:
        """A master that has signed off is only stopped: its verdict stands."""
        if self.state.master.verdict and self.master:
            self.to_stop = message, [self.master]
            return True
        return super().cancel(message, by)

    def begin(self, container: Container, now: float) -> Attempt:
        serial, master, ask = self.progress.attempts, self.state.master, container.ask
        turn = Turn(serial, master.number)
        attempt = Attempt(container.id, self.id, serial, turn, container.node.name, now, ask.is_master)
        bind_to_numa(container)
        if ask.is_master:
            master.serial, self.heard_at = serial, now
        else:
            if self.application.bitstreams_at_launch:
                leave_cards_unchanged(container)
            tags = tuple(tag for tag in ask.tags if tag != ANY_TASK)
            attempt.terms = Terms(
                ask.shape_as_asked.size.to_size(), ask.priority, ask.request_id, tags, ask.shape_as_asked.labels
            )
            attempt.launched = False
            self.state.granted.append(serial)
        self._count_start(attempt)
        return attempt

    def end(self, attempt: Attempt, outcome: Outcome, now: float) -> None:
        progress, state, verdict = self.progress, self.state, verdict_on(outcome)
        self._count_usage(attempt, outcome)
        lasted_s = max(0.0, now - attempt.started_at)
        for name, amount in self.size_of(attempt).items():
            state.resource_seconds[name] = state.resource_seconds.get(name, 0) + amount * lasted_s
        if attempt.is_master:
            self.master = None
            if not progress.ending:
                progress.exit_code = outcome.exit_code
            fault = state.master.fault
            what = fault or outcome.message or f"exited with code {outcome.exit_code} before it signed off"
            at_fault = fault is not None or outcome.node_lived or verdict in (Verdict.SUCCEEDED, Verdict.FAILED)
            self.end_master(what, at_fault, now)
            return
        del self.running[attempt.container]
        progress.succeeded += verdict is Verdict.SUCCEEDED
        progress.failed += verdict is Verdict.FAILED
        if attempt.serial in state.granted:
            state.granted.remove(attempt.serial)
        elif self.application.keeps_containers or attempt.turn.number == state.master.number:
            state.ended.append(attempt.serial)
        if verdict is Verdict.FAILED or outcome.cause in (Cause.PREEMPTED, Cause.LOST):
            what = _first_line(outcome.message) or f"exited with code {outcome.exit_code}"
            self.note(now, "setback", f"container {attempt.serial + 1}: {what}")

    def end_master(self, what: str, at_fault: bool, now: float) -> None:
        progress, state, master = self.progress, self.state, self.state.master
        master.ended_at, self.heard_at = now, None
        if progress.ending:
            return
        if master.verdict is not None:
            self.decide(JobState(master.verdict), master.diagnostics)
            return
        master.diagnostics = what
        if (window_s := self.application.failure_window_s) is None:
            state.failures += at_fault
        else:
            state.failed_at = [at for at in state.failed_at if now - at <= window_s] + [now] * at_fault
            state.failures = len(state.failed_at)
        self.note(now, "setback", f"master {master.number}: {_first_line(what)}")
        if state.failures >= self.application.max_attempts or self.application.unmanaged:
            self.decide(JobState.FAILED, f"master {master.number}: {what}")
            return
        state.masters = [*state.masters[1 - MASTERS_KEPT :], Master(master.number + 1, now)]
        state.granted = []
        if not self.application.keeps_containers:
            state.ended, self.to_stop = [], ("its master has ended", self.attempts())


def _first_line(text: str) -> str:
    return text.partition("\n")[0][:300]
