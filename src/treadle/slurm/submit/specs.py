"""What a job's spec and a step's have in common: the command, its variables, its limits and its image."""

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.client.environment import as_utf8, current_shell
from treadle.client.spec_builder import BadOption, build_spec
from treadle.model.errors import InputError
from treadle.model.job_spec import JobSpec
from treadle.slurm.submit.exports import Exported
from treadle.slurm.submit.options import Request

_OPTION_OF = {
    "name": "job-name",
    "time_limit_s": "time",
    "memory_mib": "mem",
    "memory": "mem",
    "on_nodes": "nodelist",
    "avoid_nodes": "exclude",
    "input_file": "input",
    "begin_s": "begin",
    "start_within_s": "deadline",
    "depends": "dependency",
    "image": "container-image",
    "mounts": "container-mounts",
}


def spec_of(request: Request, command: Sequence[str], env: Exported, own: Mapping[str, str], **fields: Any) -> JobSpec:
    """`own` are Slurm's variables. `fields` that are `None` keep their defaults."""
    shell = current_shell()
    if request.propagate is not None and isinstance(limits := shell["limits"], dict):
        shell["limits"] = {name: limit for name, limit in limits.items() if name in request.propagate}
    options = {"cwd": request.chdir, "image": request.image, "mounts": request.mounts and request.mounts.split(",")}
    fields |= {"env": env.inherited | env.given | dict(own), "explicit_env": list(env.given), "binary_env": env.binary}
    try:
        given = {name: value for name, value in fields.items() if value is not None}
        given |= {name: as_utf8(value) for name, value in given.items() if isinstance(value, str)}
        return build_spec(command, options | {"no_copy": True}, **given, shell=shell, gpu_numbers=True)
    except BadOption as error:
        raise InputError(f"--{_OPTION_OF.get(error.option, error.option)}: {error.problem}") from None
