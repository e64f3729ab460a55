"""An ended job as a new one."""

from contextlib import suppress

from msgspec.structs import replace

from treadle.manager.loop import Manager
from treadle.model.constraints import cardinalities, missed_neighbour, parse_constraint, with_job_replaced
from treadle.model.errors import NotFound, Refused
from treadle.model.job_spec import JobSpec, array_of
from treadle.model.jobs import JobState, Progress
from treadle.store.records import Records


async def spec_to_rerun(manager: Manager, job_id: str, failed_only: bool) -> JobSpec:
    """It runs after, and near, the newest reruns of the jobs that it ran after and near."""
    spec = await manager.store.call(_with_its_tasks, job_id, failed_only)
    had_started, after = (await manager.job(job_id))[1].started_at is not None, []
    for earlier in spec.after:
        try:
            newest, progress = await newest_rerun(manager, earlier)
        except NotFound:
            if had_started:  # So that one succeeded.
                continue
            raise Refused(f"job {job_id} was to run after job {earlier}, which is no longer kept") from None
        if progress.state.is_final and progress.state is not JobState.SUCCEEDED:
            raise Refused(
                f"job {job_id} runs after job {newest}, which did not succeed; use `treadle rerun {newest} {job_id}`"
            )
        after.append(newest)
    constraint = spec.constraint and await _about_newest_reruns(manager, job_id, spec.constraint)
    if spec.script_word is not None:  # The usual reason for a rerun is that the script has been mended.
        spec = replace(spec, script=b"", script_word=None)
    return replace(spec, after=tuple(dict.fromkeys(after)), constraint=constraint, hold=False, reader=None)


async def _about_newest_reruns(manager: Manager, job_id: str, constraint: str) -> str:
    tests, ended = cardinalities(parse_constraint(constraint)), []
    for named in {test.namespace.name for test in tests if test.namespace.kind == "app-id"}:
        with suppress(NotFound):  # The submission says so, if the job needs that one.
            newest, progress = await newest_rerun(manager, named)
            constraint = with_job_replaced(constraint, named, newest)
            ended += [newest] * progress.state.is_final
    if missed := missed_neighbour(parse_constraint(constraint), ended):
        raise Refused(f"job {job_id} runs beside job {missed}, which has ended; use `treadle rerun {missed} {job_id}`")
    return constraint


async def newest_rerun(manager: Manager, job_id: str) -> tuple[str, Progress]:
    """The job itself, if it has none."""
    progress = (await manager.job(job_id))[1]
    while progress.rerun_as is not None:
        job_id = progress.rerun_as
        progress = (await manager.job(job_id))[1]
    return job_id, progress


def _with_its_tasks(records: Records, job_id: str, failed_only: bool) -> JobSpec:
    """They keep their indexes, and so their values."""
    spec = records.whole_spec(job_id)
    if spec.attach:
        raise Refused(f"job {job_id} had its {spec.attach} from `treadle run`, which is not kept; use that again")
    if not failed_only:
        return spec
    array = array_of(spec)
    if not (rest := array.without(records.succeeded_tasks(job_id))):
        raise Refused(f"every task of job {job_id} succeeded")
    if spec.gang:
        return spec
    throttle, whole_count = spec.throttle or array.throttle, spec.whole_count or array.count
    return replace(spec, count=None, array=rest, throttle=throttle, whole_count=whole_count)
