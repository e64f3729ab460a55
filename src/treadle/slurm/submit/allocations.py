"""The allocation of `salloc`, or of an `srun` outside any job. It lasts as long as this process."""

import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from treadle.client.api import Api
from treadle.client.attach import send_input
from treadle.client.reader import Reader
from treadle.model.errors import TreadleError
from treadle.model.hostlists import fold, fold_counts
from treadle.model.images import labels_needed
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import Attempt
from treadle.model.placeholders import fill_variables
from treadle.model.resources import VCORES
from treadle.slurm.errors import complain
from treadle.slurm.submit import jobs, variables
from treadle.slurm.submit.exports import USUAL_PATH, Exported
from treadle.slurm.submit.options import Request
from treadle.slurm.submit.specs import spec_of

HOLDER: Final = "trap '' USR1 USR2; read -r code; exit ${code:-1}"
"""The job's command. When its work is done, it is sent the code to exit with."""
STOP_SIGNALS: Final = (signal.SIGTERM, signal.SIGHUP)
_PAUSES_S: Final = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0)


class Allocation(NamedTuple):
    job: str
    env: dict[str, str]
    """Slurm's variables for it."""


def holder_for(api: Api, request: Request, name: str) -> JobSpec:
    def build(own: dict[str, str], fields: dict[str, Any]) -> JobSpec:
        env = Exported({"PATH": USUAL_PATH}, [], {})
        spec = spec_of(
            request, ["sh", "-c", HOLDER], env, own, **fields, name=request.job_name or name, no_requeue=True
        )
        if spec.image:
            jobs.dry_run(api, spec)  # For a label alone the job would wait, though no node can run an image.
        labels = spec.labels | labels_needed(spec.image)
        return replace(spec, cwd="/", attach="input", image=None, mounts=(), labels=labels)

    return jobs.job_for(api, request, build)


@contextmanager
def allocated(api: Api, request: Request, spec: JobSpec) -> Iterator[Allocation]:
    """Waits for it to start. Unless it has been released by the end of the block, it is cancelled."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _exit)
    if not request.no_shell:
        # The reader's thread must not take the signals that are to be passed on to a step.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        spec = replace(spec, reader=Reader(api).name, ends_with_reader=True)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    job_id = jobs.submit(api, request, spec)
    try:
        api.connection.patience_s = math.inf
        yield _started(api, request, job_id, spec)
    except BaseException:
        api.connection.patience_s = 10
        with suppress(TreadleError):
            api.cancel(job_id)
        raise


def release(api: Api, job_id: str, exit_code: int) -> None:
    api.connection.patience_s = 10
    with suppress(TreadleError):  # It has ended already, or will once its reader has gone.
        for pause_s in _PAUSES_S:
            with suppress(TreadleError):
                send_input(api, job_id, b"%d\n" % exit_code)
            if api.job(job_id, pause_s).state.is_final:
                return
        api.cancel(job_id)


def _exit(number: int, frame: object) -> None:
    raise SystemExit(128 + number)


def _started(api: Api, request: Request, job_id: str, spec: JobSpec) -> Allocation:
    pauses_s, has_waited = iter(_PAUSES_S[:6]), False
    while (head := next((each for each in api.attempts(job_id) if each.outcome is None), None)) is None:
        job = api.job(job_id, next(pauses_s, _PAUSES_S[5]))
        if job.state.is_final:
            raise TreadleError(f"Unable to allocate resources: job {job_id} {job.state}: {job.message}")
        if job.why and not has_waited and not request.quiet:
            has_waited = True
            complain(request.command, job.why.message, f"job {job_id} queued and waiting for resources")
    own = {name: value for name, value in spec.env.items() if name.startswith("SLURM_")}
    return Allocation(job_id, own | fill_variables(variables.of_allocation(request, spec.ranks), _values(head, spec)))


def _values(head: Attempt, spec: JobSpec) -> dict[str, str]:
    return {
        "id": head.job,
        "name": spec.name or "",
        "nodes": str(len(head.room)),
        "hostlist": fold(part.node for part in head.room),
        "ranks_per_node": fold_counts(part.ranks for part in head.room),
        "vcores_per_node": fold_counts(part.size[VCORES] for part in head.room),
    }
