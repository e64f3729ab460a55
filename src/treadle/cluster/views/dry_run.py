"""What would become of a job that has not been submitted."""

from collections.abc import Mapping

from treadle.cluster.jobs.allocation import batch_run
from treadle.cluster.jobs.dependencies import hear, record_awaits
from treadle.cluster.jobs.neighbours import jobs_counted
from treadle.cluster.state import State
from treadle.cluster.views.reasons import Reasons
from treadle.model.constraints import ANY_TASK
from treadle.model.jobs import JobState, Progress, Submission
from treadle.model.reports import Why
from treadle.model.standing import Standing
from treadle.scheduling.placement.plan import Plan


def why_it_would_wait(
    submission: Submission, progress: Progress, state: State, now: float, stored: Mapping[str, Standing]
) -> Why | None:
    """The job is a draft, which neither the scheduler nor the registry knows of."""
    spec, scheduler = submission.spec, state.scheduler
    earlier = state.jobs.dependencies.standings(submission, stored, now)
    record_awaits(submission, progress)
    job = scheduler.draft_job(
        submission.id,
        progress.queue,
        submission.user,
        priority=progress.priority,
        tags=dict.fromkeys(spec.job_tags),
        groups=submission.groups,
    )
    run = batch_run(submission, progress, job)
    hear(run, earlier, now)
    state.jobs.dependencies.review(run, now)
    if progress.ending:
        how = "fail" if progress.ending is JobState.FAILED else "end"
        return Why("dependency", f"it would {how} at once: {progress.message}", False)
    run.held_queue, ask = state.jobs.held_queue_of(run), run.ask
    count = min(1, run.waiting.startable) * spec.parts if spec.parts > 1 else run.waiting.startable
    job.asks, ask.count, ask.confined = [ask], count, scheduler.locality.applies_to(ask)
    scheduler.take_terms(ask)
    counted = dict.fromkeys(jobs_counted(ask.constraint, run.id))
    if run.id in counted:
        ask.tags += (ANY_TASK,)
    with Plan(scheduler.ledger) as plan:
        # A real submission would give the tag `*` to the tasks of the jobs that it counts.
        for other in filter(None, map(state.jobs.by_id.get, counted)):
            for container in other.job.containers.values():
                if container.ask is other.ask and ANY_TASK not in other.ask.tags:
                    plan.count_tag(container, ANY_TASK)
        why = Reasons(state, now, detailed=True).why(run)
    return None if why is None or why.reason == "starting" else why
