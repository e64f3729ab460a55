"""`/api/v1/jobs`."""

import time
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import asdict, replace

from treadle.cluster.views.job_reports import step_report
from treadle.manager.http.routing import BY_SERVICE, Call, Routes
from treadle.manager.logs.reading import read_output, why_out_of_reach
from treadle.manager.service import jobs, signals, submitting
from treadle.manager.task_listing import TaskListing
from treadle.model.job_spec import JobSpec
from treadle.model.queues import ROOT
from treadle.model.reports import JobReport
from treadle.protocol import api
from treadle.security.authorize import Action, may_read_job
from treadle.store.batch import Bulk
from treadle.store.job_search import jobs_that_ran_on
from treadle.store.records import Records
from treadle.store.task_search import find_tasks

routes = Routes()


@routes.add("POST", "/jobs", BY_SERVICE, status=201)
async def submit(call: Call, body: JobSpec) -> api.Submitted:
    """Submit a job. The answer comes once it is on disk. With an Idempotency-Key header, a repeat gives the same id."""
    submitted = await submitting.submit(call, body, call.request_key)
    if body.reader is not None:
        _note_waiting(call, [submitted.id], 0)
    return submitted


@routes.add("POST", "/dry-run", BY_SERVICE)
async def dry_run(call: Call, body: JobSpec) -> api.DryRun:
    """Where a job would go, and whether and why it would wait. Nothing is submitted."""
    return await submitting.dry_run(call, body)


@routes.add("GET", "/jobs", Action.LOOK)
async def list_jobs(call: Call, query: api.JobsQuery) -> api.JobList:
    """Jobs, oldest first, a page at a time. With node, a page may be short, or empty, and still have a next."""
    path, store = call.view.queue_path(query.queue or ROOT), call.manager.store
    await call.manager.committed()
    if query.all:
        found = await store.call(Records.jobs, query.after, query.limit, query.user, path, query.since_s)
    else:
        live = (
            (run.submission, run.progress)
            for run in call.manager.jobs_after(query.after)
            if query.user in (None, run.submission.user)
            and f"{run.progress.queue}.".startswith(f"{path}.")
            and (query.node is None or any(attempt.node == query.node for attempt in run.attempts()))
        )
        found = list(islice(live, query.limit))
    following = int(found[-1][0].id) if len(found) == query.limit else None
    if query.all and query.node is not None:
        ran_there = await jobs_that_ran_on(store, query.node, [int(job.id) for job, _ in found])
        found = [job for job in found if int(job[0].id) in ran_there]
    return api.JobList(call.job_reports(found), following)


@routes.add("POST", "/tasks", Action.LOOK)
async def list_tasks(call: Call, body: api.TasksQuery) -> api.TaskList:
    """Jobs task by task, a page at a time. The tasks of a job that wait for one reason are one entry."""
    query = replace(body, queues=tuple(map(call.view.queue_path, body.queues)))
    await call.manager.committed()
    page = await call.manager.store.call(find_tasks, query)
    reasons, listed = call.view.job_reports(time.time(), detailed=query.estimates), []
    for found in page.jobs:
        listing = TaskListing(found, reasons.why(found.submission.id), call.manager.usage)
        if report := listing.report(query, may_read_job(call.who, found.submission.user)):
            listed.append(report)
    return api.TaskList(listed, page.unknown, page.next)


@routes.add("GET", "/jobs/{job}", Action.LOOK)
async def get_job(call: Call, job: str, query: api.JobQuery) -> JobReport:
    """A job's state, and why it waits. With wait_s, the answer is held back until the job ends."""
    if query.wait_s:
        _note_waiting(call, [job], query.wait_s)
        await call.manager.ended(job, query.wait_s)
    report = await _settled_report(call, job)
    if query.check_output and (problem := await why_out_of_reach(call.manager, call.term.agents, job)):
        report.missing_output = problem
    return report


@routes.add("GET", "/jobs/{job}/spec", Action.READ_JOB)
async def get_spec(call: Call, job: str) -> JobSpec:
    """What was submitted, without the environment, the input, the script and a sweep's values."""
    return replace((await call.manager.job(job))[0].spec, **asdict(Bulk()))


@routes.add("GET", "/jobs/{job}/attempts", Action.READ_JOB)
async def list_attempts(call: Call, job: str, query: api.AttemptsQuery) -> api.AttemptList:
    """Each attempt at each task, in the order that they began."""
    return api.AttemptList(await call.manager.store.call(Records.attempts, job, query.first, query.limit))


@routes.add("POST", "/steps", Action.LOOK)
async def list_steps(call: Call, body: api.StepsQuery) -> api.StepList:
    """The steps of these jobs, oldest first. A step is started by submitting a spec that has `step`."""
    await call.manager.committed()
    steps = await call.manager.store.call(Records.steps, body.jobs, body.after, body.limit)
    return api.StepList([step_report(*step) for step in steps])


@routes.add("POST", "/jobs/{job}/output", Action.READ_JOB)
async def get_output(call: Call, job: str, body: api.OutputRequest) -> api.Output:
    """The next part of a job's output. Send the answer's cursor back until it says done."""
    if body.follow:
        _note_waiting(call, [job], body.wait_s)
    return await read_output(call.manager, call.term.agents, job, body)


@routes.add("POST", "/jobs/{job}/cancel", BY_SERVICE)
async def cancel(call: Call, job: str, body: api.Cancel) -> JobReport:
    """Stop a job, or some tasks. It counts as cancelled once all its processes are gone. What has ended stays so."""
    await jobs.cancel(call, job, unless_started=body.unless_started, tasks=body.tasks)
    return await _settled_report(call, job)


@routes.add("POST", "/cancel", BY_SERVICE)
async def cancel_selected(call: Call, body: api.Selection) -> api.Cancelled:
    """Cancel every job that is selected and that the caller may change. The answer comes once all is on disk."""
    return await jobs.cancel_selected(call, body)


@routes.add("POST", "/jobs/{job}/requeue", BY_SERVICE)
async def requeue(call: Call, job: str, body: api.Requeue) -> JobReport:
    """Stop a job's running tasks, or some of them, and run them again under the same id. It uses no retry."""
    await jobs.requeue(call, job, body.tasks, body.hold)
    return await _settled_report(call, job)


@routes.add("POST", "/jobs/{job}/signal", BY_SERVICE)
async def signal(call: Call, job: str, body: api.Signal) -> api.Signalled:
    """Send a signal to a job's running tasks. The answer comes once their nodes have sent it, or have not answered."""
    return await signals.send(call, job, body)


@routes.add("POST", "/jobs/{job}/move", BY_SERVICE)
async def move(call: Call, job: str, body: api.Move) -> JobReport:
    """Move a job, with what it runs, to another queue."""
    await jobs.move(call, job, body.queue)
    return await _settled_report(call, job)


@routes.add("POST", "/jobs/{job}/update", BY_SERVICE)
async def update(call: Call, job: str, body: api.JobChange) -> JobReport:
    """Hold or release a job, or change its size, time limit, priority or throttle."""
    await jobs.update(call, job, body)
    return await _settled_report(call, job)


@routes.add("POST", "/jobs/{job}/rerun", BY_SERVICE, status=201)
async def rerun(call: Call, job: str, body: api.Rerun) -> api.Submitted:
    """Submit an ended job of your own again, with its directory and environment."""
    return await submitting.rerun(call, job, body, call.request_key)


@routes.add("POST", "/watch", Action.LOOK)
async def watch(call: Call, body: api.Watch) -> api.EndedJobs:
    """Which of these jobs no longer wait or run. With wait_s, the answer is held back until there is one."""
    _note_waiting(call, body.jobs, body.wait_s)
    await call.manager.any_ended(body.jobs, body.wait_s)
    ended = [job_id for job_id in body.jobs if job_id not in call.view.jobs_and_steps]
    return api.EndedJobs(ended, list(call.term.agents.readers.long_outputs().intersection(body.jobs)))


def _note_waiting(call: Call, job_ids: Sequence[str], wait_s: float) -> None:
    if task := call.headers.get(api.TASK_HEADER):
        jobs.note_nested_wait(call, task, job_ids, wait_s)


async def _settled_report(call: Call, job_id: str) -> JobReport:
    if job_id in call.view.jobs_and_steps:
        await call.manager.committed()
    submission, progress = await call.manager.job(job_id)
    if progress.state.is_final and submission.tasks == 1 and submission.spec.output and not submission.origin:
        # The name of its file may hold a sweep's values, which are stored apart.
        submission = replace(submission, spec=await call.manager.store.call(Records.whole_spec, job_id))
    return call.job_reports([(submission, progress)], detailed=True)[job_id]
