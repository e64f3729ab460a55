"""Running a step from a command line: its input, its output, its signals and its exit code."""

import math
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Final, Literal

from msgspec.structs import replace

from treadle.client.api import Api
from treadle.client.attach import attach_or_cancel, own_terminal
from treadle.client.console import note, write_bytes
from treadle.client.output import OutputCopy
from treadle.client.reader import Reader
from treadle.client.signals import STOP_SIGNALS, on_stop_signals
from treadle.client.step_input import start_feeding, with_input
from treadle.model.containers import Cause, Outcome
from treadle.model.errors import InputError, TreadleError
from treadle.model.job_spec import JobSpec, Step
from treadle.model.jobs import JobState
from treadle.model.reports import JobReport
from treadle.model.signals import signal_name
from treadle.protocol.api import Signal

Input = Literal["all", "none"] | int
PASSED_ON: Final = (signal.SIGUSR1, signal.SIGUSR2)
MPI_INIT_FAILED: Final = (14, 15, 16)
"""How Open MPI 5, MPICH 4 and MPICH 5 exit for lack of PMI. Their own messages do not always say so."""


def as_step(
    spec: JobSpec,
    *,
    job: str | None = None,
    task: int | None = None,
    nodes: int | None = None,
    on_nodes: Sequence[str] = (),
    max_per_node: int | None = None,
    overlap: bool = False,
    keep_going: bool = False,
    shares_vcores: bool = False,
    mpi_guard: bool = True,
) -> JobSpec:
    """With no `job`, of the task in which this process runs. Its ranks are told of each other as a gang's tasks are."""
    own_job, own_task = os.environ.get("TREADLE_JOB_ID"), os.environ.get("TREADLE_TASK_INDEX", "")
    if not (job := job or own_job):
        raise InputError("a step runs in an allocation: start it from a job with --nodes or --ranks, or name the job")
    task = int(own_task) if task is None and job == own_job and own_task.isdecimal() else task
    step = Step(job, task, nodes, tuple(on_nodes), max_per_node, mpi_guard=mpi_guard)
    step = replace(
        step,
        attempt=own_attempt(job, task),
        shares_vcores=shares_vcores,
        overlap=overlap,
        kill_on_failure=not keep_going,
    )
    return replace(spec, step=step, gang=True, script=b"", script_word=None)  # Its ranks read the file itself.


def own_attempt(job: str, task: int | None) -> int | None:
    """Its number, if this process runs in that task."""
    own_job, own_task, number = (os.environ.get(f"TREADLE_{name}", "") for name in ("JOB_ID", "TASK_INDEX", "ATTEMPT"))
    return int(number) if job == own_job and (task is None or str(task) == own_task) and number.isdecimal() else None


def run_step(
    api: Api,
    spec: JobSpec,
    *,
    label: bool = False,
    input: Input = "all",
    terminal: bool = False,
    on_submitted: Callable[[str], None] = lambda step_id: None,
) -> int:
    """Returns the highest exit code of its ranks. It waits through a restart of the manager, as the ranks do."""
    assert spec.step
    is_guarded = spec.step.mpi_guard
    spec = replace(spec, step=replace(spec.step, input_rank=input if isinstance(input, int) else None))
    if terminal:
        own_terminal()
        spec = replace(spec, attach="terminal")
    elif input != "none":
        spec = with_input(spec)
    if "TREADLE_JOB_ID" in os.environ:  # A script must not fail, or go on, for the manager's being away.
        api.connection.patience_s = math.inf
    # Signals wait until the step's id is known. Threads that start meanwhile go on blocking them.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, (*STOP_SIGNALS, *PASSED_ON))
    try:
        spec = replace(spec, reader=Reader(api).name, ends_with_reader=True)
        step = api.job(api.submit(spec, note))
        api.connection.patience_s = math.inf
        if spec.attach == "input":
            start_feeding(api, step.id, [input] if isinstance(input, int) else list(range(step.tasks.total)))
        on_submitted(step.id)
        relay = _SignalRelay(api.clone(), step.id)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, {*before, *PASSED_ON})
    if step.state is JobState.WAITING and step.why:
        note(f"the step waits: {step.why.message}")
    if terminal:
        attach_or_cancel(api, step.id)
    copy = OutputCopy({"stdout": write_bytes, "stderr": partial(write_bytes, is_stderr=True)}, note, label=label)
    try:
        copy.run(api, step, follow=True, reader=spec.reader)
    except (BrokenPipeError, TreadleError) as error:
        api.cancel(step.id)
        if isinstance(error, TreadleError):
            raise
        return 128 + signal.SIGPIPE
    code = _exit_code(api, api.job(step.id), bool(copy.with_gaps), relay.stopped_by)
    if code in MPI_INIT_FAILED and is_guarded and step.tasks.total > 1:
        note("if this is an MPI program, start it with mpirun: a step has no PMI")
    return code


def _exit_code(api: Api, step: JobReport, lacks_output: bool, stopped_by: int | None) -> int:
    if step.state is JobState.SUCCEEDED:
        if lacks_output:
            raise TreadleError("the step succeeded, but this copy of its output is not whole")
        return 0
    outcomes = [attempt.outcome for attempt in api.attempts(step.id) if attempt.outcome]
    if step.tasks.total > 1 or not outcomes or _is_unexplained(outcomes[-1]):
        with suppress(OSError):
            note(f"the step {'was cancelled' if step.state is JobState.CANCELLED else 'failed'}: {step.message}")
    return step.exit_code or (128 + stopped_by if stopped_by else 1)


def _is_unexplained(outcome: Outcome) -> bool:
    """A supervisor writes its own reasons into the rank's output, and so does a program, unless a signal ends it."""
    return outcome.cause is Cause.LOST or (outcome.cause is Cause.EXITED and (outcome.exit_code or 0) > 128)


def _is_for_whole_job(sender: int) -> bool:
    """A signal from outside the task that this runs in is its supervisor's, and reaches the ranks by itself."""
    try:
        return "TREADLE_CONTAINER" in os.environ and os.getsid(sender) != os.getsid(0)
    except ProcessLookupError:
        return False


class _SignalRelay:
    """After a signal to stop, the ranks' last output is still shown. A second Ctrl-C leaves at once."""

    def __init__(self, api: Api, step_id: str) -> None:
        self.stopped_by: int | None = None
        self._api = api
        self._step_id = step_id
        on_stop_signals(self._stop)
        threading.Thread(target=self._pass_on, daemon=True).start()

    def _pass_on(self) -> None:
        while True:
            received = signal.sigwaitinfo(PASSED_ON)
            if not _is_for_whole_job(received.si_pid):
                self._call(
                    partial(Api.signal, job_id=self._step_id, signal=Signal(signal_name(str(received.si_signo))))
                )

    def _stop(self, number: int, frame: object) -> None:
        if self.stopped_by is None:
            self.stopped_by = number
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            self._call(lambda api: api.cancel(self._step_id))

    def _call(self, action: Callable[[Api], object]) -> None:
        """On a connection of its own, since a signal may come in the middle of any call."""
        try:
            action(self._api.clone())
        except TreadleError as error:
            note(str(error))
