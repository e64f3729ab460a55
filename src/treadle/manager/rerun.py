"""An ended job as a new one."""

from itertools import groupby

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
    array, succeeded = array_of(spec), records.succeeded_tasks(job_id)
    rest = sorted(index for index in map(array.index, range(array.count)) if index not in succeeded)
    if not rest:
        raise Refused(f"every task of job {job_id} succeeded")
    if spec.gang:
        return spec
    runs = ([index for _, index in run] for _, run in groupby(enumerate(rest), key=lambda pair: pair[1] - pair[0]))
    listed = ",".join(f"{run[0]}-{run[-1]}" for run in runs)
    return replace(spec, count=None, array=listed, throttle=spec.throttle or array.throttle)
