"""What is allowed in a job, but likely a slip that would have it succeed at the wrong thing."""

import re
from collections.abc import Iterator

from treadle.model.errors import suggestion
from treadle.model.job_spec import JobSpec
from treadle.model.placeholders import ESCAPES, NAMES, names_in
from treadle.model.sweeps import EACH, placeholders, variable_for


def likely_slips(spec: JobSpec) -> Iterator[str]:
    texts = [*spec.command, *spec.explicit_values()] if spec.grid else []
    named, mistyped = dict.fromkeys(placeholders(texts)), False
    for name in named:  # Braces are common in commands, so only those that are close to a name are remarked on.
        if name and name not in spec.grid and (hint := suggestion(name, spec.grid)):
            mistyped = True
            yield f"{{{name}}} names no value of the grid, and stays as it is{hint}"
    for name, values in spec.grid.items():
        variable = variable_for(name)
        is_read = variable.encode(errors="replace") in spec.script or any(variable in text for text in texts)
        if not (mistyped or name == EACH or name in named or is_read or len(values) == 1):
            yield f"the command has no {{{name}}}, so tasks get that value only as ${variable}"
    yield from _in_file_names(spec)


def _in_file_names(spec: JobSpec) -> Iterator[str]:
    known = [*spec.grid, *sorted(NAMES)]
    for name in dict.fromkeys(names_in(spec.files())):
        if name not in known and name not in ESCAPES:
            hint = suggestion(name, known) or "; a task's index is {task}"
            yield f"{{{name}}} names no value, and stays in the file's name as it is{hint}"
    if slurms := re.search(r"%[0-9]*[AajJ](?![A-Za-z])", "\n".join(spec.files())):
        yield f"{slurms[0]} is Slurm's, and stays in the file's name as it is; write {{job}} and {{task}}"
