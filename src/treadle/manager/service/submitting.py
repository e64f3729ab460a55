"""New jobs: submissions, dry runs, reruns and applications."""

import time

from msgspec.structs import asdict, replace

from treadle.manager.loop import Manager
from treadle.manager.service.caller import Caller
from treadle.manager.service.earlier_jobs import EarlierJob, earlier_jobs
from treadle.manager.service.rerun import newest_rerun, spec_to_rerun
from treadle.model.applications import Application
from treadle.model.arrays import check_typed_array
from treadle.model.constraints import missed_neighbour, parse_constraint
from treadle.model.errors import Forbidden, Refused
from treadle.model.interpreters import check_has_script
from treadle.model.job_spec import JobSpec, own_ids
from treadle.model.jobs import JobState, Progress
from treadle.model.queue_wording import priority_notice
from treadle.model.signals import allowed_grace_s, warning_notice
from treadle.model.standing import Standing
from treadle.model.task_variables import reserved_names
from treadle.model.units import format_duration
from treadle.protocol import api
from treadle.security.authorize import Action


async def submit(caller: Caller, asked: JobSpec, request_key: str | None) -> api.Submitted:
    """A repeated key gives the first job's id, so a client that got no answer can ask again."""
    caller.authorize(Action.SUBMIT)
    spec, overridden = _as_taken(asked)
    job_id = await _submit(caller, spec, request_key)
    return api.Submitted(job_id, _joined(await _notice(caller, spec, job_id), overridden, _mail_notice(caller, spec)))


async def dry_run(caller: Caller, asked: JobSpec) -> api.DryRun:
    caller.authorize(Action.SUBMIT)
    spec, overridden = _as_taken(asked)
    related = await earlier_jobs(caller.manager, spec)
    await caller.manager.committed()
    stored = _check_can_take(caller.manager, spec, related)
    submission, progress, why = caller.view.dry_run(spec, caller.who, time.time(), stored)
    elsewhere = caller.view.routing_notice("the job would be", spec.queue, progress.queue)
    notice = _joined(elsewhere, priority_notice(spec.priority, progress.priority, progress.queue), overridden)
    notice = _joined(notice, _stop_notice(caller, spec, progress), _mail_notice(caller, spec))
    return api.DryRun(progress.queue, submission.size, submission.tasks, progress.time_limit_s, why, notice)


async def rerun(caller: Caller, job_id: str, asked: api.Rerun, request_key: str | None) -> api.Submitted:
    submission, progress = await caller.authorize_job(Action.READ_JOB, job_id)
    caller.authorize(Action.SUBMIT)
    if submission.user != caller.who.user:
        raise Forbidden(f"job {job_id} is {submission.user}'s, and its command would run as you")
    if not progress.state.is_final:
        raise Refused(f"job {job_id} has not ended")
    if submission.application or submission.follows or submission.origin:
        raise Refused(
            f"job {job_id} is a YARN application, a step or an --on-end command, and cannot be run again from here"
        )
    await caller.manager.committed()
    changes = {name: value for name, value in asdict(asked).items() if value is not None and name != "failed"}
    spec = replace(await spec_to_rerun(caller.manager, job_id, asked.failed), **changes)
    new_id = await _submit(caller, spec, request_key, await newest_rerun(caller.manager, job_id))
    return api.Submitted(new_id, await _notice(caller, spec, new_id))


async def reserve_id(caller: Caller) -> str:
    """YARN's clients take an id first, and submit under it later."""
    caller.authorize(Action.SUBMIT)
    job_id = caller.manager.job_ids.reserve(caller.who.user, time.time())
    await caller.manager.committed()
    return job_id


async def submit_application(
    caller: Caller,
    job_id: str,
    spec: JobSpec,
    application: Application,
    *,
    ends_at: float | None,
    ip_id: str | None,
    token_id: str | None,
) -> None:
    """Under an id that is reserved for the caller."""
    manager, who = caller.manager, caller.who
    caller.authorize(Action.SUBMIT)
    if not manager.job_ids.is_reserved(job_id, who.user):
        raise Refused(f"the id {job_id} was not issued to {who.user}")
    manager.store.check_room()
    manager.cluster.jobs.submit_application(
        job_id, spec, application, who, time.time(), ends_at=ends_at, ip_id=ip_id, token_id=token_id
    )
    manager.job_ids.use_reserved(job_id)
    await caller.commit(f"submitted job {job_id} through YARN")


async def _submit(
    caller: Caller, spec: JobSpec, request_key: str | None, rerun_of: tuple[str, Progress] | None = None
) -> str:
    manager, who = caller.manager, caller.who
    related = await earlier_jobs(manager, spec)
    if request_key and (first := await manager.request_keys.job_with(who.user, request_key, manager.store)):
        await manager.committed()
        return first
    stored = _check_can_take(manager, spec, related)
    if spec.step:
        job_id = manager.cluster.steps.submit(manager.job_ids.peek(), spec, who, time.time()).id
    else:
        job_id = manager.cluster.jobs.submit(manager.job_ids.peek(), spec, who, time.time(), stored).id
    manager.job_ids.take(own_ids(spec))
    if spec.reader and spec.ends_with_reader:
        caller.term.agents.readers.expect(job_id, spec.reader)
    if rerun_of is not None:
        rerun_of[1].rerun_as = job_id
        manager.batch.amend_progress(*rerun_of)
    if spec.on_end is not None:
        manager.cluster.jobs.submit_follower(manager.job_ids.take(), job_id, time.time())
    if request_key:
        manager.request_keys.add(who.user, request_key, job_id)
    await caller.commit(f"started the step {job_id} in job {spec.step.job}" if spec.step else f"submitted job {job_id}")
    return job_id


def _check_can_take(manager: Manager, spec: JobSpec, related: dict[str, EarlierJob]) -> dict[str, Standing]:
    """The refusals that the cluster cannot know of. Returns where the related jobs stand."""
    manager.store.check_room()
    ended = [job_id for job_id, job in related.items() if job.progress.state.is_final]
    if ended and spec.constraint and (job_id := missed_neighbour(parse_constraint(spec.constraint), ended)):
        raise Refused(f"job {job_id} has ended, so a job that must run beside it would wait for ever")
    return {job_id: job.standing() for job_id, job in related.items()}


def _as_taken(spec: JobSpec) -> tuple[JobSpec, str | None]:
    """The job as it is submitted, and what to say of its variables that will not count."""
    check_typed_array(spec.array)
    check_has_script(spec)
    if spec.shell is not None:
        return spec, None
    # Nothing says that any of its variables was only inherited.
    replaced = sorted(reserved_names(spec).intersection(spec.env).difference(spec.explicit_env))
    notice = f"{', '.join(replaced)}: each task gets Treadle's own value, not the one in env" if replaced else None
    return replace(spec, explicit_env=tuple(name for name in spec.env if name not in replaced)), notice


async def _notice(caller: Caller, spec: JobSpec, job_id: str) -> str | None:
    """What its submitter would not expect of a job that has just been given an id."""
    live = caller.view.jobs.get(job_id)
    is_plain = spec.warning is None and spec.grace_s is None and not (spec.after or spec.depends)
    if is_plain and spec.queue is None and (live.progress.priority if live else 0) == spec.priority:
        return None
    _, progress = await caller.manager.job(job_id)
    is_doomed = progress.state.is_final and progress.started_at is None and progress.cancelled_by is None
    doom = f"job {job_id} has {'failed' if progress.state is JobState.FAILED else 'ended'} at once: {progress.message}"
    elsewhere = caller.view.routing_notice(f"job {job_id} is", spec.queue, progress.queue)
    cut = priority_notice(spec.priority, progress.priority, progress.queue)
    cut = _joined(cut, _stop_notice(caller, spec, progress))
    return _joined(elsewhere, cut, doom if is_doomed else None)


def _stop_notice(caller: Caller, spec: JobSpec, progress: Progress) -> str | None:
    """Where its warning or its grace period will not be as it asks."""
    settings, cut = caller.manager.settings, None
    if spec.grace_s is not None:
        most_s = caller.view.config.settings(progress.queue).max_grace_s
        usual_s = allowed_grace_s(spec.grace_s, most_s, settings.cancel_grace_s, False)
        preempted_s = allowed_grace_s(spec.grace_s, most_s, settings.preemption_grace_s, True)
        cuts = [format_duration(usual_s)] * (usual_s < spec.grace_s)
        cuts += [f"{format_duration(preempted_s)} if it is preempted"] * (settings.preemption and preempted_s < usual_s)
        if cuts:
            cut = f"the grace period is cut to {', and '.join(cuts)}; {progress.queue} needs a higher max_grace"
    return _joined(warning_notice(spec.warning, progress.time_limit_s), cut)


def _mail_notice(caller: Caller, spec: JobSpec) -> str | None:
    mail, user = caller.manager.settings.mail, caller.who.user
    if not spec.notify or (mail and mail.address_of(user)):
        return None
    return f"no mail will be sent: the manager's settings have no {f'address for {user}' if mail else '[manager.mail]'}"


def _joined(*notices: str | None) -> str | None:
    return "; ".join(filter(None, notices)) or None
