"""One step in memory. It has a job's records, so its output, its end and a way into it are found as a job's are."""

from treadle.cluster.job_view import JobView
from treadle.model.containers import Cause, Outcome
from treadle.model.hardware import Assignment
from treadle.model.jobs import Attempt, JobState, Part, Progress, Stopping, Submission, Turn
from treadle.model.resources import MILLI, Size
from treadle.model.signals import exit_text
from treadle.model.task_sets import TaskSet


class StepRun:
    is_asking = False

    def __init__(self, submission: Submission, progress: Progress, allocation: JobView) -> None:
        assert submission.origin and submission.spec.step
        self.id = submission.id
        self.submission = submission
        self.progress = progress
        self.origin = submission.origin
        self.step = submission.spec.step
        self._allocation = allocation
        self.succeeded_tasks = TaskSet()
        """It stays empty, since no job can depend on a step."""
        self.running: dict[str, Attempt] = {}
        self.last_end_at = 0.0
        """Of the ranks that have ended in this term."""

    @property
    def unstarted(self) -> int:
        progress = self.progress
        return 0 if progress.ending else len(progress.again) if progress.places else self.submission.tasks

    @property
    def can_launch(self) -> bool:
        """Ranks that have no port yet get one only all together."""
        awaits_port = self.submission.spec.gang and self.progress.port is None and self.running
        return bool(self.progress.again) and not (self.progress.ending or awaits_port)

    def attempts(self) -> list[Attempt]:
        return list(self.running.values())

    def size_of(self, attempt: Attempt) -> Size:
        return self.submission.size

    def grace_s(self, usual_s: float, is_preempted: bool = False) -> float:
        return self._allocation.grace_s(usual_s, is_preempted)

    def likeness(self) -> object:
        """Equal for steps that fit in the same places."""
        return self.step, self.submission.tasks, tuple(self.submission.size.items())

    def begin(self, turn: Turn, part: Part, node: str, now: float) -> Attempt:
        progress, held = self.progress, part.assignment
        cards = {uuid: held.gpus.get(uuid, MILLI) for uuid in progress.places[turn.task].gpus}
        attempt = Attempt(
            f"{part.container}-{self.id}-{progress.attempts}", self.id, progress.attempts, turn, node, now
        )
        attempt.assignment, attempt.within = Assignment(held.numa, cards, held.fpgas), part.container
        progress.attempts += 1
        self.running[attempt.container] = attempt
        return attempt

    def end(self, attempt: Attempt, outcome: Outcome) -> Stopping | None:
        """Returns why its other ranks must be stopped, if they must."""
        progress, turn = self.progress, attempt.turn
        del self.running[attempt.container]
        progress.cpu_s += outcome.usage.cpu_s
        progress.peak_memory_mib = max(progress.peak_memory_mib, outcome.usage.peak_memory_mib)
        progress.unkept_bytes += outcome.unkept_bytes
        progress.launch_failed |= outcome.cause is Cause.LAUNCH_FAILED
        if outcome.cause is Cause.NEVER_STARTED and not progress.ending:
            progress.again.append(turn)
            return None
        if outcome.is_success:
            progress.succeeded += 1
            return None
        progress.failed += 1
        # Ranks that were stopped for another's failure must not hide its code.
        if not (attempt.stopping and progress.first_failed_task is not None):
            self._note_failure(turn.task, outcome)
        if self.step.kill_on_failure and not progress.ending:
            progress.ending = JobState.FAILED
            return Stopping(Cause.CANCELLED, f"the step was stopped, since rank {turn.task} failed")
        return None

    def _note_failure(self, rank: int, outcome: Outcome) -> None:
        progress, code = self.progress, outcome.exit_code or 1
        if code > (progress.exit_code or 0):
            progress.exit_code, progress.cause = code, outcome.cause
            if not progress.ending:
                progress.first_failed_task = rank
                progress.message = f"rank {rank}: {outcome.message or exit_text(code)}"
