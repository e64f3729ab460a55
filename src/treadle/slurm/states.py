"""Slurm's names for the state of a job, the reason that it waits, and its dependencies."""

from typing import Final

from treadle.model.containers import Cause
from treadle.model.dependencies import On
from treadle.model.jobs import JobState
from treadle.model.reports import Why
from treadle.slurm.errors import UsageError

CODES: Final = {
    "PENDING": "PD",
    "RUNNING": "R",
    "SUSPENDED": "S",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "OUT_OF_MEMORY": "OOM",
    "COMPLETING": "CG",
    "CONFIGURING": "CF",
    "RESIZING": "RS",
    "RESV_DEL_HOLD": "RD",
    "REQUEUED": "RQ",
    "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH",
    "REVOKED": "RV",
    "SIGNALING": "SI",
    "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO",
    "STOPPED": "ST",
}
"""All may be asked for, though no job here is ever in some of them."""
ACTIVE: Final = ("PENDING", "RUNNING", "COMPLETING")

DEPENDENCY_TYPES: Final[dict[On, str]] = {
    "start": "after",
    "end": "afterany",
    "success": "afterok",
    "failure": "afternotok",
    "each_task": "aftercorr",
}
_PLAIN: Final = {
    JobState.WAITING: "PENDING",
    JobState.RUNNING: "RUNNING",
    JobState.SUCCEEDED: "COMPLETED",
    JobState.CANCELLED: "CANCELLED",
}
_FAILURES: Final = {
    Cause.OUT_OF_MEMORY: "OUT_OF_MEMORY",
    Cause.TIME_LIMIT: "TIMEOUT",
    Cause.PREEMPTED: "PREEMPTED",
    Cause.LOST: "NODE_FAIL",
}
_ENDINGS: Final = {
    Cause.EXITED: "NonZeroExitCode",
    Cause.LAUNCH_FAILED: "JobLaunchFailure",
    Cause.OUT_OF_MEMORY: "OutOfMemory",
    Cause.TIME_LIMIT: "TimeLimit",
    Cause.LOST: "NodeDown",
}
_REASONS: Final = {
    "dependency": "Dependency",
    "dependency_never_satisfied": "DependencyNeverSatisfied",
    "retry": "BeginTime",
    "begin": "BeginTime",
    "throttle": "JobArrayTaskLimit",
    "store_full": "SystemFailure",
    "max_running_jobs": "AssocMaxJobsLimit",
    "queue_max": "AssocGrpResourceLimit",
    "master_share": "AssocGrpResourceLimit",
    "job_max": "AssocMaxResourcePerJobLimit",
    "user_max": "QOSMaxResourcePerUserLimit",
    "no_nodes": "ReqNodeNotAvail",
    "window": "Reservation",
    "starting": "None",
}


def state_name(state: JobState, cause: Cause | None) -> str:
    return _PLAIN.get(state) or _FAILURES.get(cause or Cause.EXITED, "FAILED")


def parse_states(text: str) -> set[str]:
    names = {typed: name for name, code in CODES.items() for typed in (name, code)}
    words = set(text.upper().replace(",", " ").split())
    if unknown := words - {*names, "ALL"}:
        raise UsageError(f"Invalid job state specified: {min(unknown)[:80]}\nValid job states: {','.join(CODES)}")
    return set(CODES) if "ALL" in words else {names[word] for word in words}


def states_to_ask_for(names: set[str]) -> tuple[JobState, ...]:
    """Ours that may go by these names. The manager reads no ended job unless a final state is among them."""
    wanted = {state for state, name in _PLAIN.items() if name in names}
    if not names.isdisjoint({"FAILED", "CANCELLED", "DEADLINE", *_FAILURES.values()}):
        wanted.add(JobState.FAILED)
    return tuple(wanted | {JobState.RUNNING} if "COMPLETING" in names or not wanted else wanted)


def waiting_reason(why: Why | None, held_by: str | None) -> str:
    if why is None:
        return "None"
    if why.reason == "held":
        return {"user": "JobHeldUser", "administrator": "JobHeldAdmin"}.get(held_by or "", "PartitionDown")
    return _REASONS.get(why.reason) or ("Resources" if why.waiting_helps else "BadConstraints")


def failure_reason(cause: Cause | None) -> str:
    return _ENDINGS.get(cause, "None") if cause else "None"


def exit_status(exit_code: int | None) -> tuple[int, int]:
    """The code and the signal. As in a shell, an exit with 137 cannot be told from a death by signal 9."""
    return (0, exit_code - 128) if exit_code and 128 < exit_code < 160 else (exit_code or 0, 0)
