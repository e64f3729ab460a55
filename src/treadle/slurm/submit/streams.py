"""`--input`, `--output` and `--error` of `srun`. It opens a file itself, unless each rank must work out its name."""

import os
import re
from pathlib import Path
from typing import Any, Final

from treadle.client.step import Input
from treadle.model.errors import InputError, os_errors_as
from treadle.model.placeholders import fill
from treadle.slurm.submit import patterns
from treadle.slurm.submit.options import Request
from treadle.slurm.submit.steps import Room

_VARYING: Final = re.compile(r"\{(step|rank|node_rank|node)[:}]")


def redirect(request: Request, room: Room) -> tuple[dict[str, Any], Input]:
    """Points this process's own streams at their files. Returns the fields of the step, and which ranks get input."""
    values = {"job": room.job, "id": room.id, "task": str(room.task), "name": room.name, "user": room.user}

    def pattern_of(text: str | None) -> str | None:
        path = {"all": None, "none": "/dev/null"}.get(text or "all", text)
        return path and patterns.translate(path, patterns.OF_A_STEP, room.task is not None)

    def join(pattern: str, stream: int, flags: int) -> None:
        path = Path(request.chdir or ".", fill(pattern, values))
        with os_errors_as(f"cannot open {path}"):
            opened = os.open(path, flags, 0o666)
        os.dup2(opened, stream)
        os.close(opened)

    for option, text in (("output", request.output), ("error", request.error)):
        if text and text.isdecimal():
            raise InputError(f"--{option}={text}: Treadle cannot show one rank alone; give each a file, with %t")
    output, error = pattern_of(request.output), pattern_of(request.error)
    fields: dict[str, Any] = {}
    if any(_VARYING.search(pattern or "") for pattern in (output, error)):
        if request.label:
            raise InputError("--label does not go with a file for each rank, node or step; leave one of them out")
        fields = {"output": output, "error": error, "truncate_output": not request.append}
    else:
        writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if request.append else os.O_TRUNC)
        for stream, pattern in ((1, output), (2, error or output)):
            if pattern:
                join(pattern, stream, writing)
    if request.input and request.input.isdecimal():
        return fields, int(request.input)
    if (source := pattern_of(request.input)) and _VARYING.search(source):
        return fields | {"input_file": source}, "none"
    if source and request.input != "none":
        join(source, 0, os.O_RDONLY)
    return fields, "none" if request.input == "none" else "all"
