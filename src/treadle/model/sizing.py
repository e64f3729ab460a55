"""The size that a job's next run could have, going by what this one used.

A size that is too small kills a task, and one that is too large only wastes room. So any doubt means no suggestion.
"""

import math
from typing import Final

from treadle.model.jobs import JobState, Progress, Submission, Tally
from treadle.model.resources import GPUS, MEMORY, VCORES, Size

HEADROOM: Final = 1.25
MEMORY_STEP_MIB: Final = 256
WORTHWHILE: Final = 0.75
"""A suggestion is at most this part of the present amount."""


def suggested_size(submission: Submission, progress: Progress) -> Size:
    """Only a job that succeeded has shown all that it needs. Steps and YARN's masters ask for amounts of their own."""
    spec, size, tally = submission.spec, submission.size, progress.tally
    if progress.state is not JobState.SUCCEEDED or tally is None or tally.ran_steps:
        return {}
    if submission.application or spec.exclusive or spec.parts > 1:
        return {}
    if tally.successes < submission.tasks:
        return {}
    vcores = _fewer_vcores(size, tally, progress.time_limit_s)
    if tally.has_inexact_peak:
        # With no memory named, fewer cores would also mean less memory.
        return vcores if spec.memory_mib is not None else {}
    memory_mib = math.ceil(progress.peak_memory_mib * HEADROOM / MEMORY_STEP_MIB + 0.5) * MEMORY_STEP_MIB
    is_needed = spec.memory_mib is None and (bool(vcores) or progress.peak_memory_mib > size[MEMORY])
    return vcores | ({MEMORY: memory_mib} if is_needed or memory_mib <= size[MEMORY] * WORTHWHILE else {})


def _fewer_vcores(size: Size, tally: Tally, time_limit_s: float | None) -> Size:
    """None for a task with GPUs, which would wait for its cores."""
    vcores = max(1, math.ceil(tally.most_vcores * HEADROOM))
    if time_limit_s is not None:
        # An average hides bursts. At worst all the work was in those, and its time on fewer cores is added.
        spare_s = time_limit_s / HEADROOM - tally.longest_s
        if spare_s <= 0:
            return {}
        vcores = max(vcores, math.ceil(tally.most_cpu_s / spare_s))
    return {VCORES: vcores} if vcores <= size.get(VCORES, 0) * WORTHWHILE and not size.get(GPUS) else {}
