"""`sbatch`: submit a script."""

import math
from pathlib import Path
from typing import Any

from treadle.client.api import Api
from treadle.model.errors import InputError, os_errors_as
from treadle.model.job_spec import JobSpec
from treadle.model.jobs import JobState
from treadle.model.task_variables import OF_THIS_JOB
from treadle.slurm.cluster import open_api
from treadle.slurm.submit import jobs, patterns, variables
from treadle.slurm.submit.exports import exported
from treadle.slurm.submit.options import Request
from treadle.slurm.submit.scripts import read_script, wrapped
from treadle.slurm.submit.specs import spec_of

USAGE = "sbatch [OPTION...] [SCRIPT [ARGUMENT...]]"


def main(arguments: list[str]) -> int:
    request = Request("sbatch")
    typed, words = request.command_line(USAGE, arguments)
    line = Request("sbatch").take(typed).wrap
    if line and words:
        raise InputError("Script arguments not permitted with --wrap option")
    script = wrapped(line) if line else read_script(words[0] if words else None)
    directives = [] if line else [given for each in script.directives() for given in request.directive(*each)]
    request.take(typed, directives)
    if request.wrap != line:
        raise InputError(f"{script.name}: --wrap stands in for a script, so it is no directive")
    if not line:
        if not request.ignore_pbs:
            script.refuse_other_schedulers()
        for warning in script.warnings():
            jobs.note(request, warning)
    api = open_api()
    # Scripts read their own path from `scontrol show job`, since `$0` is a copy's.
    with os_errors_as("cannot find the current directory"):
        command = [str(Path(words[0]).absolute()), *words[1:]] if words else ["wrap" if line else "sbatch"]
    spec = _job(api, request, command, script.content)
    if request.test_only:
        return jobs.test(api, request, spec)
    job_id = jobs.submit(api, request, spec)
    if request.parsable or not request.quiet:
        print(job_id if request.parsable else f"Submitted batch job {job_id}", flush=True)
    return _wait(api, job_id) if request.wait else 0


def _job(api: Api, request: Request, command: list[str], script: bytes) -> JobSpec:
    env = exported(request.export, with_login=bool(request.get_user_env), login_if_cleared=True)
    env = env._replace(inherited=variables.outside_any_job(env.inherited))
    templates = variables.OF_A_SCRIPT | (variables.OF_AN_ARRAY if request.array else {})

    def file(pattern: str | None) -> str | None:
        path = "/dev/null" if pattern == "none" else pattern
        return path and patterns.translate(path, patterns.OF_A_SCRIPT, bool(request.array))

    def build(own: dict[str, str], fields: dict[str, Any]) -> JobSpec:
        return spec_of(
            request,
            command,
            env,
            own | {OF_THIS_JOB: ",".join(own)},
            **fields,
            name=request.job_name or command[0].rpartition("/")[2],
            script=script,
            array=request.array,
            env_templates=templates | variables.of_allocation(request, fields["ranks"]),
            output=file(request.output or ("slurm-%A_%a.out" if request.array else "slurm-%j.out")),
            error=file(request.error),
            input_file=file(request.input),
            truncate_output=not request.append,
            notes_stop=True,
            no_requeue=request.no_requeue,
            keep_if_unsatisfiable=bool(fields["depends"]) and request.kill_on_invalid_dep != "yes",
        )

    return jobs.job_for(api, request, build)


def _wait(api: Api, job_id: str) -> int:
    """Of an array, the highest code."""
    api.connection.patience_s = math.inf
    job = api.wait(job_id)
    if job.state is JobState.SUCCEEDED:
        return 0
    last = {attempt.turn.task: attempt.outcome for attempt in api.attempts(job_id)}
    return max((outcome.exit_code or 0 for outcome in last.values() if outcome), default=0) or 1
