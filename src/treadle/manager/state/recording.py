"""What a step of the cluster must store. `recovery` rebuilds the cluster from it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from treadle.cluster.effects import Effects
from treadle.cluster.job_view import JobView
from treadle.model.containers import Cause, Usage
from treadle.model.jobs import Attempt
from treadle.model.resources import GPUS, MEMORY, MILLI, VCORES
from treadle.store.batch import Batch, UsageKey, usage_by_day

GPU_MODEL: Final = f"{GPUS}:"
"""Before a model's name, it is a resource in the records of usage, beside the total of all models."""
USED: Final = "used:"
MEASURED: Final = "measured:"
"""Likewise before a resource's name: what was held while its use was known, and above, the part that was used."""


def usage_of(run: JobView, attempt: Attempt, until: float) -> Iterator[tuple[UsageKey, float]]:
    """What has not been recorded yet."""
    # PostgreSQL's text can hold no NUL, and an agent names the models.
    models = {GPU_MODEL + model.replace("\0", ""): held / MILLI for model, held in attempt.gpu_models.items()}
    size, since = {**run.size_of(attempt), **models}, attempt.charged_until or attempt.started_at
    return usage_by_day(run.submission.user, run.progress.queue, size, since, until)


def use_of(run: JobView, attempt: Attempt, used: Usage, until: float) -> Iterator[tuple[UsageKey, float]]:
    """Spread evenly over the whole attempt: nothing was recorded of it when its node was lost."""
    size, lasted_s = run.size_of(attempt), until - attempt.started_at
    if lasted_s <= 0:
        return iter(())
    rates = {
        MEASURED + VCORES: size.get(VCORES, 0),
        MEASURED + MEMORY: size.get(MEMORY, 0),
        MEASURED + GPUS: used.gpu_measured_s / lasted_s,
        USED + VCORES: used.cpu_s / lasted_s,
        USED + MEMORY: used.peak_memory_mib,
        USED + GPUS: used.gpu_busy_s / lasted_s,
    }
    nonzero = {name: rate for name, rate in rates.items() if rate}
    return usage_by_day(run.submission.user, run.progress.queue, nonzero, attempt.started_at, until)


def record(effects: Effects, request_keys: dict[str, str], now: float, batch: Batch) -> None:
    for name, node in effects.nodes.items():
        batch.put_node(name, node)
    for window_id, window in effects.windows.items():
        batch.put_window(window_id, window)
    if effects.last_window is not None:
        batch.put_fact("last_window", effects.last_window)
    for run in effects.submitted:
        batch.put_submission(run.submission, request_keys.get(run.id))
    for run in effects.resized:
        batch.amend_submission(run.submission)
    for run in effects.changed.values():
        batch.put_progress(run.id, run.progress)
    for step in effects.new_steps:
        batch.add_step(step.submission, request_keys.get(step.id))
    for step in effects.steps.values():
        batch.put_step(step.submission, step.progress)
    for attempts in (*effects.launches, effects.updated, effects.ended, *effects.step_launches, effects.step_attempts):
        for attempt in attempts:
            batch.put_attempt(attempt)
    usage: dict[UsageKey, float] = defaultdict(float)
    for attempt in effects.ended:
        run, outcome = effects.changed[attempt.job], attempt.outcome
        if outcome is not None and outcome.cause is not Cause.NEVER_STARTED:
            until = outcome.ended_at or now
            used = use_of(run, attempt, outcome.usage, until) if outcome.is_measured else ()
            for key, seconds in (*usage_of(run, attempt, until), *used):
                usage[key] += seconds
    for key, seconds in usage.items():
        batch.add_usage(key, seconds)
    if effects.held_queues is not None:
        batch.put_fact("held_queues", effects.held_queues)
    if effects.decayed_usage:
        batch.put_fact("histories", effects.decayed_usage)
