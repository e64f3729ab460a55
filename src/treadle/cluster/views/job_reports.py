"""Jobs, in the form that users and scripts read."""

from collections import Counter
from collections.abc import Collection, Mapping
from posixpath import join

from treadle.cluster.state import State
from treadle.cluster.views.efficiency import add_running, efficiency, total_usage
from treadle.cluster.views.reasons import Reasons
from treadle.model.containers import Usage
from treadle.model.job_spec import array_of, job_name, own_id
from treadle.model.jobs import Attempt, JobState, Part, Progress, Submission, Turn
from treadle.model.placeholders import fill
from treadle.model.reports import (
    JobReport,
    StepReport,
    TaskCounts,
    Why,
)
from treadle.model.resources import Resources
from treadle.model.sweeps import values_at

_CANNOT_START = (126, 127)
_NO_ROOM_FOR_STEP = Why("steps", "other steps hold its allocation's vcores or cards, or a node is out of touch", True)
_PRIVATE = "a task failed; its owner can see why"
_UNKEPT = "{:,} bytes of output are missing from its logs, dropped over task_log or lost on a full disk"


def job_report(
    submission: Submission,
    progress: Progress,
    running: Collection[Attempt] = (),
    why: Why | None = None,
    usage: Mapping[str, Usage] | None = None,
    asked: int = 0,
    *,
    in_full: bool = False,
) -> JobReport:
    """`usage` is that of running containers, as last measured; `asked` is how many more a master wants.

    `in_full` is for those who may read the job's command, which the reason for a failed launch quotes.
    """
    is_private = not in_full and (progress.launch_failed or progress.exit_code in _CANNOT_START)
    tells_of_failure = progress.message and progress.ending is not JobState.CANCELLED
    total = submission.tasks
    if submission.application is not None:
        total = progress.succeeded + progress.failed + len(running) + asked
    places: list[Part | Attempt] = [attempt for attempt in running if not attempt.room]
    places += (part for attempt in running for part in attempt.room)
    used = total_usage(progress, [usage[place.container] for place in places if usage and place.container in usage])
    rest = total - progress.succeeded - progress.failed - progress.cancelled - len(running)
    cancelled = progress.cancelled + rest * (progress.ending is JobState.CANCELLED)
    waiting = 0 if progress.ending else rest
    return JobReport(
        id=submission.id,
        name=job_name(submission.spec.name, submission.spec.command),
        user=submission.user,
        queue=progress.queue,
        state=progress.state,
        priority=progress.priority,
        size=submission.size,
        time_limit_s=progress.time_limit_s,
        submitted_s=submission.submitted_at,
        started_s=progress.started_at,
        finished_s=progress.ended_at,
        tasks=TaskCounts(total, waiting, len(running), progress.succeeded, progress.failed, cancelled),
        running=len(running),
        preempted=progress.preempted,
        nodes=dict(sorted(Counter(place.node for place in places).items())),
        why=why,
        exit_code=progress.exit_code,
        # The lines after the first may quote the job's output, which is for its owner alone.
        message=_PRIVATE if is_private and tells_of_failure else progress.message.partition("\n")[0],
        usage=used,
        timeline=[] if is_private else progress.timeline,
        missing_output=_UNKEPT.format(progress.unkept_bytes) if progress.unkept_bytes else None,
        output_file=output_file(submission, _only_turn(submission, progress)) if in_full else None,
        comment=submission.spec.comment,
        efficiency=efficiency(submission, progress, used),
    )


def step_report(submission: Submission, progress: Progress) -> StepReport:
    origin = submission.origin
    assert origin
    ranks_in = Counter(place.part for place in progress.places)
    return StepReport(
        id=submission.id,
        job=origin.job,
        task=origin.task,
        number=origin.number,
        name=job_name(submission.spec.name, submission.spec.command),
        state=progress.state,
        cause=progress.cause if progress.state.is_final else None,
        exit_code=progress.exit_code if progress.state.is_final else None,
        nodes={origin.nodes[part]: ranks_in[part] for part in sorted(ranks_in)},
        ranks=submission.tasks,
        size=submission.size,
        submitted_s=submission.submitted_at,
        started_s=progress.started_at,
        finished_s=progress.ended_at,
        usage=Usage(round(progress.cpu_s, 3), 0, progress.peak_memory_mib),
    )


def output_file(submission: Submission, turn: Turn | None) -> str | None:
    """With no one turn, what differs between tasks stays in its braces."""
    spec, known = submission.spec, {"job": submission.id, "user": submission.user}
    if spec.output is None or submission.origin:
        return None
    known["name"] = job_name(spec.name, spec.command)
    if turn is not None:
        known["id"] = own_id(submission.id, spec, turn.task)
        known |= {"task": str(turn.task)} | ({"attempt": str(turn.number)} if turn.number else {})
        known |= values_at(spec.grid, turn.task)
    return join(spec.cwd or "", fill(spec.output, known))


def _only_turn(submission: Submission, progress: Progress) -> Turn | None:
    """Its number is 0 once there have been several."""
    if submission.tasks > 1 or submission.spec.output is None:
        return None
    return Turn(array_of(submission.spec).index(0), int(progress.attempts <= 1))


class JobReports:
    """For one moment. Reasons that jobs share are worked out once."""

    def __init__(self, state: State, now: float, detailed: bool, usage: Mapping[str, Usage]) -> None:
        self._runs = state.jobs.by_id
        self._steps = state.steps.by_id
        self._fetching = state.jobs.fetching
        self._reasons = Reasons(state, now, detailed)
        self._usage = usage
        self._nodes = state.nodes.by_name
        self._now = now

    def why(self, job_id: str) -> Why | None:
        return self._reasons.why(self._runs[job_id]) if job_id in self._runs else None

    def of(self, submission: Submission, progress: Progress, *, in_full: bool = False) -> JobReport:
        """Of a job in memory, or of one that has left it."""
        if (run := self._runs.get(submission.id)) is None:
            step = self._steps.get(submission.id)
            why = _NO_ROOM_FOR_STEP if step and step.unstarted else None
            return job_report(submission, progress, step.attempts() if step else (), why, self._usage, in_full=in_full)
        running, why = run.running.values(), self._reasons.why(run)
        report = job_report(run.submission, run.progress, running, why, self._usage, run.unstarted, in_full=in_full)
        if self._fetching:
            report.fetching_image = sum(each.container in self._fetching.get(each.node, ()) for each in running)
        if run.job.containers:
            report.allocated = Resources.total(each.allocated() for each in run.job.containers.values()).to_size()
            add_running(report.efficiency, run, self._usage, self._nodes, self._now)
        return report
