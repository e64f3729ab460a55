"""What becomes of a job that holds idle GPUs: it is reported, and in a queue with a limit warned and then stopped."""

import math

from treadle.cluster.effects import IdleNotice
from treadle.cluster.jobs.allocation import AllocationRun
from treadle.cluster.jobs.run import JobRun
from treadle.cluster.state import State
from treadle.model.containers import Cause
from treadle.model.hardware import IdleGpus
from treadle.model.jobs import Attempt, JobState, Stopping
from treadle.model.units import format_duration


class IdleGpuCommands:
    def __init__(self, state: State) -> None:
        self._nodes = state.nodes
        self._jobs = state.jobs
        self._scheduler = state.scheduler

    def report(self, node: str, idle: IdleGpus, now: float, notice_after_s: float = math.inf) -> bool:
        """Only an agent's fresh figures lead anywhere, never the clock. Returns whether any job has changed."""
        if self._nodes.get(node).idle_gpus == idle:
            return False
        self._nodes.update(node, idle_gpus=idle)
        has_changed = False
        for container, idleness in idle.holders.items():
            attempt = self._jobs.attempts.get(container)
            if attempt is None or attempt.node != node or attempt.stopping:
                continue
            run = self._jobs.by_id[attempt.job]
            if idleness.unused_s is not None:
                has_changed |= self._enforce(run, attempt, now)
            idle_s = idleness.longest_s
            if idle_s >= notice_after_s and not _is_within(run.progress.idle_reported_at, idle_s, now):
                run.progress.idle_reported_at, has_changed = now, True
                self._jobs.effects.idle_notices.append(IdleNotice(run.id, node, idle_s))
                self._jobs.advance(run, now)
        return has_changed

    def _enforce(self, run: JobRun, attempt: Attempt, now: float) -> bool:
        """The warning comes at half the limit, and at least that long before the stop."""
        progress, limit_s = run.progress, run.job.leaf.settings.max_gpu_idle_s
        if not limit_s:
            return False
        together = _working_with(run, attempt)
        idle_s = self._unused_s(together)
        if idle_s < limit_s / 2:
            return False
        setting = self._scheduler.tree.config.spelled("max_gpu_idle")
        limit = f"{setting} of {progress.queue} is {format_duration(limit_s)}"
        idle = f"its GPUs have been idle for {format_duration(round(idle_s))}"
        if (warned_at := progress.idle_warned_at) is None or not _is_within(warned_at, idle_s, now):
            progress.idle_warned_at = progress.idle_reported_at = now
            task = f"task {attempt.turn.task}: " * (len(together) == 1 < run.submission.tasks)
            run.note(now, "idle", f"{task}{idle}; it will be stopped unless it uses them, since {limit}")
            self._jobs.effects.idle_notices.append(IdleNotice(run.id, attempt.node, idle_s, limit_s / 2))
        elif idle_s < limit_s or now - warned_at < limit_s / 2:
            return False
        elif run.submission.application:
            run.decide(JobState.FAILED, f"stopped: {idle}, and {limit}")
        else:
            for each in together:
                if each.head is None and each.ends_as is None:
                    self._jobs.overrule(each, Stopping(Cause.IDLE_GPUS, f"stopped: {idle}, and {limit}"))
        self._jobs.advance(run, now)
        return True

    def _unused_s(self, attempts: list[Attempt]) -> float:
        """For how long it is certain that none of their cards has worked."""
        shortest_s = math.inf
        for attempt in attempts:
            if attempt.launched and attempt.assignment.gpus:
                idleness = self._nodes.by_name[attempt.node].idle_gpus.holders.get(attempt.container)
                if idleness is None or idleness.unused_s is None:
                    return 0.0
                shortest_s = min(shortest_s, idleness.unused_s)
        return shortest_s if shortest_s < math.inf else 0.0


def _working_with(run: JobRun, attempt: Attempt) -> list[Attempt]:
    """With itself. One of these may wait while another computes."""
    if isinstance(run, AllocationRun):
        return run.together_with(attempt)
    return run.attempts() if run.submission.spec.gang or run.submission.application else [attempt]


def _is_within(moment: float | None, idle_s: float, now: float) -> bool:
    """Whether it lies in the present spell of idleness."""
    return moment is not None and moment >= now - idle_s
