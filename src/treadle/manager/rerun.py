"""An ended job as a new one."""

from msgspec.structs import replace

from treadle.cluster.job_run import array_of
from treadle.model.errors import Refused
from treadle.model.jobs import JobSpec
from treadle.store.records import Records


def spec_to_rerun(records: Records, job_id: str, failed_only: bool) -> JobSpec:
    """What it waited for has happened, so it waits for nothing. Its tasks keep their indexes, and so their values."""
    spec = replace(records.whole_spec(job_id), after=(), hold=False)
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
