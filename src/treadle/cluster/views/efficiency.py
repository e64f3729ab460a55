"""What a job has used, and what part that is of what it held."""

from collections.abc import Collection, Mapping
from typing import Final

from msgspec.structs import replace

from treadle.cluster.job_view import JobView
from treadle.cluster.nodes import KnownNode
from treadle.model.containers import Usage
from treadle.model.jobs import Progress, Submission, Tally, running_usage
from treadle.model.reports import Efficiency
from treadle.model.resources import MEMORY, VCORES
from treadle.model.sizing import suggested_size

_NOTHING: Final = Tally()


def total_usage(progress: Progress, measured: Collection[Usage]) -> Usage:
    """`measured` is of the containers that run."""
    tally = progress.tally or _NOTHING
    total = Usage(
        round(progress.cpu_s + sum(part.cpu_s for part in measured), 3),
        sum(part.memory_mib for part in measured),
        max([progress.peak_memory_mib, *(part.peak_memory_mib for part in measured)]),
    )
    parts: list[Tally | Usage] = [tally, *measured]
    with_gpus = [part for part in parts if part.gpu_measured_s or part.peak_gpu_memory_mib]
    if not with_gpus:
        return total
    return replace(
        total,
        gpu_measured_s=round(sum(part.gpu_measured_s for part in with_gpus), 3),
        gpu_busy_s=round(sum(part.gpu_busy_s for part in with_gpus), 3),
        peak_gpu_memory_mib=max(part.peak_gpu_memory_mib for part in with_gpus),
    )


def efficiency(submission: Submission, progress: Progress, total: Usage) -> Efficiency:
    """The CPU's is that of its ended attempts, until `add_running` adds the rest."""
    spec, tally = submission.spec, progress.tally or _NOTHING
    has_one_size = not (submission.application or spec.exclusive or progress.former_sizes)
    is_peak_of_a_task = has_one_size and (spec.nodes or spec.parts == 1) and total.peak_memory_mib
    return Efficiency(
        cpu=_part(tally.cpu_s, tally.held_core_s),
        memory=_part(total.peak_memory_mib, submission.size.get(MEMORY, 0)) if is_peak_of_a_task else None,
        gpu=_part(total.gpu_busy_s, total.gpu_measured_s),
        suggested=suggested_size(submission, progress),
    )


def add_running(
    parts: Efficiency, run: JobView, usage: Mapping[str, Usage], nodes: Mapping[str, KnownNode], now: float
) -> None:
    tally = run.progress.tally or _NOTHING
    cpu_s, held_core_s = tally.cpu_s, tally.held_core_s
    for attempt in run.attempts():
        if (used := running_usage(attempt, usage)) is not None:
            cpu_s += used.cpu_s
            held_core_s += run.size_of(attempt).get(VCORES, 0) * (now - attempt.started_at)
        if attempt.assignment.gpus and (idle := nodes[attempt.node].idle_gpus.holders.get(attempt.container)):
            parts.idle_gpu_s = max(parts.idle_gpu_s or 0.0, round(idle.longest_s, 1))
    parts.cpu = _part(cpu_s, held_core_s) if cpu_s else parts.cpu


def _part(used: float, held: float) -> float | None:
    return round(used / held, 4) if held > 0 else None
