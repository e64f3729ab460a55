"""`srun`: start a step in the allocation that encloses this process, or else in one of its own."""

import os
import threading
from contextlib import suppress
from typing import Any, Final

from msgspec.structs import replace

from treadle.client.api import Api
from treadle.client.step import run_step
from treadle.model.errors import InputError, TreadleError
from treadle.model.job_spec import job_name
from treadle.model.jobs import JobState
from treadle.model.placeholders import literal
from treadle.protocol.api import SomeTasks, TasksQuery
from treadle.slurm.cluster import open_api
from treadle.slurm.errors import UsageError
from treadle.slurm.submit import jobs, variables
from treadle.slurm.submit.allocations import allocated, holder_for, release
from treadle.slurm.submit.exports import exported
from treadle.slurm.submit.options import Request
from treadle.slurm.submit.specs import spec_of
from treadle.slurm.submit.steps import Room, find_room, part_of_room, whole_room
from treadle.slurm.submit.streams import redirect

USAGE: Final = "srun [OPTION...] COMMAND [ARGUMENT...]"


def main(arguments: list[str]) -> int:
    typed, command = Request("srun").command_line(USAGE, arguments)
    named = Request("srun").take(typed, env={}).jobid
    if named and named != os.environ.get("SLURM_JOB_ID"):
        _leave_enclosing_job()
    elif not named:
        _join_native_allocation()
    request = Request("srun").take(typed)
    if not command:
        raise InputError("No command given to execute.")
    if ":" in command:
        raise UsageError("Treadle has no heterogeneous steps, which a lone : asks for")
    api = open_api()
    if request.jobid:
        room = find_room(api, request.jobid)
        fields = part_of_room(api, request, room)
        return 0 if request.test_only else _run(api, request, room, command, fields)
    holder = holder_for(api, request, _name(command))
    if request.test_only:
        return jobs.test(api, request, holder)
    with allocated(api, request, holder) as allocation:
        _leave_enclosing_job()
        os.environ.update(allocation.env)
        room = find_room(api, allocation.job)
        code = _run(api, request, room, command, whole_room(request, room, holder.ranks))
    release(api, allocation.job, code)
    return code


def _leave_enclosing_job() -> None:
    for name in os.environ.keys() - variables.outside_any_job(os.environ).keys():
        del os.environ[name]


def _join_native_allocation() -> None:
    """One that `treadle submit` made has none of Slurm's variables. A Slurm job that unsets its id wants a new job."""
    env = os.environ
    if {"TREADLE_JOB_ID", "TREADLE_NODES"} - env.keys() or {"SLURM_JOB_ID", "SLURM_JOBID"} & env.keys():
        return
    if env.get("ENVIRONMENT") == variables.OF_A_SCRIPT["ENVIRONMENT"]:
        return
    # A job of one task may be no array, and then an index would select nothing.
    index = None if env.get("TREADLE_TASK_COUNT") == "1" else env.get("TREADLE_TASK_INDEX")
    own = SomeTasks(env["TREADLE_JOB_ID"], index)
    for job in open_api().tasks(TasksQuery(jobs=(own,), states=(JobState.RUNNING,))).jobs:
        if job.spec.is_allocation and not job.spec.ends_with_reader:
            env["SLURM_JOB_ID"] = job.tasks[0].id
            env.setdefault("SLURM_NTASKS", str(job.spec.ranks or job.spec.nodes))


def _name(command: list[str]) -> str:
    """Every user sees it, and a first word such as `PASSWORD=x` may hold a secret."""
    return job_name(None, command)


def _run(api: Api, request: Request, room: Room, command: list[str], fields: dict[str, Any]) -> int:
    has_terminal = bool(request.pty) and os.isatty(0)
    if request.pty and not has_terminal:
        jobs.note(request, "Not using a pseudo-terminal, disregarding --pty option")
    is_guarded = not (request.mpi or "SLURM_EXTERNAL_LAUNCHER" in os.environ)
    fields = fields | {"step": replace(fields["step"], mpi_guard=is_guarded)}
    env = exported(request.export, with_login=False, login_if_cleared=False)
    files, input = redirect(request, room)
    spec = spec_of(
        request,
        command,
        env,
        {},
        **fields,
        **files,
        name=request.typed().job_name or _name(command),
        env_templates=_templates(request, room),
    )

    def on_submitted(step_id: str) -> None:
        if request.wait_s:
            threading.Thread(target=_stop_stragglers, args=(api.clone(), step_id, request.wait_s), daemon=True).start()

    return run_step(api, spec, label=bool(request.label), input=input, terminal=has_terminal, on_submitted=on_submitted)


def _templates(request: Request, room: Room) -> dict[str, str]:
    typed = request.typed()
    templates = variables.OF_AN_ALLOCATION | variables.OF_A_STEP | variables.SIZE_OF_A_STEP
    templates |= {} if room.task is None else variables.OF_AN_ARRAY
    # A script may have changed the name, which is how Lightning is told to start its ranks itself.
    kept = ["SLURM_JOB_NAME", *(variables.SIZE_OF_A_STEP if request.preserve_env else ())]
    own = {"JOB_NAME": typed.job_name, "CPUS_PER_TASK": request.cpus_per_task, "NTASKS_PER_NODE": typed.ntasks_per_node}
    templates = {name: template for name, template in templates.items() if name not in kept or name not in os.environ}
    return templates | {f"SLURM_{name}": literal(str(value)) for name, value in own.items() if value}


def _stop_stragglers(api: Api, step_id: str, after_s: int) -> None:
    with suppress(TreadleError):
        while not ((step := api.job(step_id, wait_s=1)).tasks.succeeded or step.tasks.failed or step.state.is_final):
            pass
        if not api.wait(step_id, after_s).state.is_final:
            api.cancel(step_id)
