"""An ended job as a new one."""

from contextlib import suppress

from msgspec.structs import replace

from treadle.manager.loop import Manager
from treadle.model.arrays import TaskArray
from treadle.model.constraints import cardinalities, missed_neighbour, parse_constraint, with_job_replaced
from treadle.model.dependencies import Dependency, Depends
from treadle.model.errors import NotFound, Refused
from treadle.model.job_spec import JobSpec, array_of, dependencies_of
from treadle.model.jobs import JobState, Progress
from treadle.store.records import Records


async def spec_to_rerun(manager: Manager, job_id: str, failed_only: bool) -> JobSpec:
    """It runs after, and near, the newest reruns of the jobs that it ran after and near."""
    spec = await manager.store.call(_with_its_tasks, job_id, failed_only)
    had_started = (await manager.job(job_id))[1].started_at is not None
    plain = await _on_newest_reruns(manager, job_id, dependencies_of(replace(spec, depends=())), had_started)
    after = tuple(dict.fromkeys(dependency.job for (dependency,) in plain))
    depends = await _on_newest_reruns(manager, job_id, spec.depends, had_started)
    constraint = spec.constraint and await _about_newest_reruns(manager, job_id, spec.constraint)
    if spec.script_word is not None:  # The usual reason for a rerun is that the script has been mended.
        spec = replace(spec, script=b"", script_word=None)
    return replace(spec, after=after, depends=depends, constraint=constraint, hold=False, reader=None)


async def _on_newest_reruns(manager: Manager, job_id: str, groups: Depends, had_started: bool) -> Depends:
    found = []
    for group in groups:
        try:
            found.append(tuple([await _on_newest_rerun(manager, each) for each in group]))
        except NotFound:
            if had_started:  # So the group held.
                continue
            raise Refused(f"job {job_id} was to run after job {group[0].job}, which is no longer kept") from None
        if found[-1] == (Dependency(newest := found[-1][0].job),):
            state = (await manager.job(newest))[1].state
            if state.is_final and state is not JobState.SUCCEEDED:
                advice = f"use `treadle rerun {newest} {job_id}`"
                raise Refused(f"job {job_id} runs after job {newest}, which did not succeed; {advice}")
    return tuple(found)


async def _on_newest_rerun(manager: Manager, dependency: Dependency) -> Dependency:
    """A rerun of the failed tasks may lack the one that it names, which then stays where it succeeded."""
    while (rerun := (await manager.job(dependency.job))[1].rerun_as) is not None:
        array = (await manager.job(rerun))[0].spec.array
        if dependency.task is not None and array and TaskArray.parse(array).find(dependency.task) is None:
            break
        dependency = replace(dependency, job=rerun)
    return dependency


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
